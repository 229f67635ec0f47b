"""The Flex Template's entry point.

The template's launcher passes its parameters, and Beam's own, as flags.
"""

import argparse
import contextlib
import sys
from typing import Any

import recordkit
from recordkit._job.job import TemplateOnlyError  # This file ships with the package.

_TEXTS = (
    "schema",
    "split",
    "split_mode",
    "group_by",
    "split_by",
    "split_from",
    "max_bad_rows",
    "compression",
)
_NUMBERS = ("shards", "folds", "seed", "split_seed", "compression_level")
_SWITCHES = (
    "shuffle",
    "append",
    "extend",
    "refit",
    "unrelated",
    "overwrite",
    "no_label",
)
_NAMED_FILES = ("zip", "join")


def _named_files(text: str) -> dict[str, str]:
    return dict(pair.split("=", 1) for pair in text.split(","))


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(
        allow_abbrev=False, argument_default=argparse.SUPPRESS
    )
    for name in ("input", "output"):
        parser.add_argument(f"--{name}", required=True)
    for name in _TEXTS:
        parser.add_argument(f"--{name}")
    for name in _NUMBERS:
        parser.add_argument(f"--{name}", type=int)
    for name in _SWITCHES:
        parser.add_argument(f"--{name}", choices=("true", "false"))
    for name in _NAMED_FILES:
        parser.add_argument(f"--{name}", type=_named_files)
    known, beam_args = parser.parse_known_args(argv)
    given: dict[str, Any] = vars(known)
    for name in given.keys() & _SWITCHES:
        given[name] = given[name] == "true"
    # The launcher only wants the job described. It submits it itself.
    with contextlib.suppress(TemplateOnlyError):
        recordkit.convert(given.pop("input"), beam_args=beam_args, **given)


if __name__ == "__main__":
    try:
        main(sys.argv[1:])
    except recordkit.RecordkitError as error:
        sys.exit(f"error: {error}")
