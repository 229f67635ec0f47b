"""The commands `infer`, `inspect`, `verify`, `check` and `export`.

Each imports its part of the library only when it runs, so that the others start sooner.
"""

import argparse
import sys
from collections import Counter

from recordkit._base.errors import DataError, UsageError, warn
from recordkit._base.wording import counted, printable, quoted
from recordkit._cli import Command, print_json
from recordkit._dataset.info import as_json
from recordkit._fs import storage
from recordkit._schema import document
from recordkit._schema.model import read_schema

_MOST_OF_A_KIND = 10  # Of the findings that `check` prints.
_WORDS = {"true": True, "false": False, "null": None}
_MOST_DOUBTS = 12  # On the terminal. The schema has them all.


def _add_infer(parser: argparse.ArgumentParser) -> None:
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
    for doubt in doubts[:_MOST_DOUBTS]:
        warn(doubt)
    if more := doubts[_MOST_DOUBTS:]:
        warn(f"The schema's comments have {len(more):,} more to check.")
    return 0


def _add_paths(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "paths",
        nargs="+",
        metavar="PATH",
        help="a dataset, a TFDS folder, or a file, folder or glob of TFRecords",
    )
    parser.add_argument("--quiet", action="store_true", help="show no progress")


def _add_paths_and_schema(parser: argparse.ArgumentParser) -> None:
    _add_paths(parser)
    parser.add_argument(
        "--schema",
        metavar="FILE",
        help="for TFRecords with no manifest (default: inferred)",
    )


def _add_inspect(parser: argparse.ArgumentParser) -> None:
    _add_paths_and_schema(parser)
    add = parser.add_argument
    add(
        "--head", type=int, default=0, metavar="N", help="also show the first N records"
    )
    add(
        "--split",
        metavar="SPLIT",
        help="the split or slice that --head shows (default train)",
    )
    add("--html", metavar="FILE", help="also write a self-contained page with charts")
    add(
        "--label",
        metavar="NAME",
        help="for TFRecords with no manifest: the feature to show classes of",
    )


def _inspect(arguments: argparse.Namespace) -> int:
    """Show the splits, fields, statistics and records of a dataset, or of anyone's TFRecords."""
    from recordkit._inspect.restoring import describe, head, json_value
    from recordkit._inspect.tables import overview, record_text
    from recordkit._page.page import page

    if arguments.head < 0:
        raise UsageError("--head takes a number of records, 0 or more.")
    schema = read_schema(arguments.schema) if arguments.schema else None
    found = describe(arguments.paths, schema, arguments.label, quiet=arguments.quiet)
    records = head(found, arguments.split, arguments.head)
    if arguments.html:
        with storage.creating(arguments.html) as file:
            file.write(page(found, quiet=arguments.quiet).encode())
    if arguments.json:
        result = as_json(found.dataset)
        if arguments.head:
            result["head"] = json_value(list(records))
        print_json(result)
        return 0
    print(overview(found.dataset, found.how_to_load))
    for number, record in enumerate(records, 1):
        print(f"\n{record_text(found.dataset, number, record)}")
    if arguments.html:
        print(f"\nWrote {printable(arguments.html)}")
    return 0


def _verify(arguments: argparse.Namespace) -> int:
    """Read every byte of a dataset or of anyone's TFRecords, and name each bad shard."""
    from recordkit._inspect.verify import verify

    report = verify(arguments.paths, quiet=arguments.quiet)
    status = 0 if report.ok else 1
    if arguments.json:
        print_json(report)
        return status
    for problem in report.problems:
        print(printable(str(problem)))
    verdict = "OK" if report.ok else counted(len(report.problems), "problem")
    records = counted(report.records, "sound record")
    summary = f"{verdict}: {records} in {counted(report.files, 'file')}."
    if not report.has_manifest:
        summary += " There is no manifest, so no counts or checksums were compared."
    print(summary)
    return status


def _add_check(parser: argparse.ArgumentParser) -> None:
    _add_paths_and_schema(parser)
    add = parser.add_argument
    add("--against", metavar="OTHER", help="also look for drift in this dataset")
    add(
        "--group-by",
        metavar="NAME",
        help="no value of this field may be in two splits (default: the conversion's)",
    )


def _check(arguments: argparse.Namespace) -> int:
    """Look for leaks between splits, drift, and features that would spoil a model."""
    from recordkit._check.check import check

    report = check(
        arguments.paths,
        arguments.against,
        arguments.group_by,
        schema=arguments.schema,
        quiet=arguments.quiet,
    )
    status = 0 if report.ok else 1
    if arguments.json:
        print_json(report)
        return status
    kinds: Counter[str] = Counter()
    for finding in report.findings:
        kinds[finding.kind] += 1
        if kinds[finding.kind] <= _MOST_OF_A_KIND:
            print(printable(str(finding)))
    for kind, count in kinds.items():
        if count > _MOST_OF_A_KIND:
            print(f"And {count - _MOST_OF_A_KIND:,} more ({kind}); --json lists all.")
    errors = sum(finding.severity == "error" for finding in report.findings)
    print(
        f"{'OK' if report.ok else 'Failed'}: {counted(errors, 'error')} and "
        f"{counted(len(report.findings) - errors, 'warning')} in "
        f"{counted(report.records, 'record')}."
    )
    return status


def _add_export(parser: argparse.ArgumentParser) -> None:
    _add_paths_and_schema(parser)
    add = parser.add_argument
    add(
        "--output",
        required=True,
        metavar="FILE",
        help="a .parquet, .csv or .jsonl file",
    )
    add(
        "--split",
        metavar="SPLIT",
        help="a name, a+b, all, or a slice such as train[:100] (default: the only "
        "split, else train)",
    )


def _export(arguments: argparse.Namespace) -> int:
    """Write records as Parquet, CSV or JSON Lines, with a schema beside them."""
    from recordkit._inspect.export import export

    result = export(
        arguments.paths,
        arguments.output,
        arguments.split,
        arguments.schema,
        quiet=arguments.quiet,
    )
    if arguments.json:
        print_json(result)
    else:
        rows = f"{counted(result.rows, 'row')} to {result.output}"
        print(printable(f"Wrote {rows}, and its schema to {result.schema_file}"))
    return 0


INFER = Command(_add_infer, _infer, "signals.csv --label label > signals.yaml")
INSPECT = Command(_add_inspect, _inspect, "data/signals --head 3 --html signals.html")
VERIFY = Command(_add_paths, _verify, "data/signals")
CHECK = Command(_add_check, _check, "data/signals")
EXPORT = Command(_add_export, _export, "data/signals --split test --output test.csv")
