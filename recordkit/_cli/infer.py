"""The command `infer`."""

import argparse
import sys

from recordkit._base.errors import DataError, UsageError, warn
from recordkit._base.wording import quoted
from recordkit._cli import Command, print_json

_WORDS = {"true": True, "false": False, "null": None}
_MOST_DOUBTS = 12  # On the terminal. The schema has them all.


def _add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("inputs", nargs="+", metavar="INPUT", help="a file, folder or glob")
    add(
        "--label",
        action="append",
        metavar="NAME",
        help="the column to predict; repeat it for several",
    )
    add("--id", metavar="NAME", help="the column that identifies a row")
    add(
        "--window",
        type=int,
        metavar="N",
        help="take the rows as a log, and cut it into windows of N rows",
    )
    add(
        "--csv",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="a `csv` key, such as encoding=cp1252 or names=a,b,c",
    )


def _names(text: str) -> object:
    """a,b or, as a schema has it, [a, "b, c"]."""
    from recordkit._schema import document

    if not (text.startswith("[") and text.endswith("]")):
        return text.split(",")
    plain, *_ = document.parse(f"names: {text}".encode(), "--csv names")
    assert isinstance(plain, dict)
    return plain["names"]


def _setting(pair: str) -> tuple[str, object]:
    key, equals, value = pair.partition("=")
    if not equals:
        raise UsageError(
            f"--csv takes KEY=VALUE, such as encoding=cp1252; found {quoted(pair)}."
        )
    key = key.removeprefix("csv.")
    if key == "names":
        return key, _names(value)
    if value.isascii() and value.isdigit():
        return key, int(value)
    if len(value) > 2 and value[0] == value[-1] == '"':  # As a message spells it.
        value = value[1:-1]
    return key, "\\" if value == "\\\\" else _WORDS.get(value, value)


def _infer(arguments: argparse.Namespace) -> int:
    """Print a commented schema for tables, logs or TFRecord files."""
    from recordkit._infer.infer import infer_schema

    try:
        schema, doubts = infer_schema(
            arguments.inputs,
            label=arguments.label,
            id=arguments.id,
            csv=dict(map(_setting, arguments.csv)),
            window=arguments.window,
            quiet=False,
        )
    except DataError as error:
        if not any(key.startswith("csv.") for key in error.reason.keys):
            raise
        raise DataError(f"{error} Give `infer` a key as --csv KEY=VALUE.") from None
    if arguments.json:
        print_json(schema)
    else:
        # A schema file is UTF-8 in any locale.
        sys.stdout.buffer.write(schema.to_yaml().encode())
    sys.stdout.flush()
    if more := doubts[_MOST_DOUBTS:]:
        doubts[_MOST_DOUBTS:] = [
            f"The schema's comments have {len(more):,} more to check."
        ]
    for doubt in doubts:
        warn(doubt)
    return 0


INFER = Command(_add_arguments, _infer, "signals.csv --label label > signals.yaml")
