"""The Flex Template's entry point.

The template's launcher passes its parameters, and Beam's own, as flags.
"""

import argparse
import contextlib
import sys

import recordkit
from recordkit._job.job import TemplateOnlyError

# This file ships with the package, so it may use private names.
from recordkit._job.options import DECLARATIONS


def _switch(text: str) -> bool:
    if text not in ("true", "false"):
        raise argparse.ArgumentTypeError("give true or false")
    return text == "true"


def _named_files(text: str) -> dict[str, str]:
    return dict(pair.split("=", 1) for pair in text.split(","))


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(
        allow_abbrev=False, argument_default=argparse.SUPPRESS
    )
    for name in ("input", "output"):
        parser.add_argument(f"--{name}", required=True)
    parser.add_argument("--schema")
    for name in ("zip", "join"):
        parser.add_argument(f"--{name}", type=_named_files)
    for name, flag in DECLARATIONS.items():
        if flag.metavar is None:
            parser.add_argument(f"--{name}", type=_switch)
        else:
            parser.add_argument(f"--{name}", type=int if flag.bounds else str)
    known, beam_args = parser.parse_known_args(argv)
    given = vars(known)
    # The launcher only wants the job described. It submits it itself.
    with contextlib.suppress(TemplateOnlyError):
        recordkit.convert(given.pop("input"), beam_args=beam_args, **given)


if __name__ == "__main__":
    try:
        main(sys.argv[1:])
    except recordkit.RecordkitError as error:
        sys.exit(f"error: {error}")
