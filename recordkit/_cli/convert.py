"""Check rows against a schema, and write them as sharded TFRecords."""

import argparse
import time
from typing import TYPE_CHECKING

from recordkit._base.errors import UsageError
from recordkit._base.wording import printable, quoted
from recordkit._cli.output import print_json

if TYPE_CHECKING:
    from recordkit._dataset.info import Manifest

_NO_KEYWORDS = {"command", "json", "parser", "others"}


def _add_reading(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("reading").add_argument
    add(
        "--zip",
        action="append",
        default=[],
        metavar="NAME=FILE",
        help="pair another file's rows with the input's",
    )
    add(
        "--join",
        action="append",
        default=[],
        metavar="NAME=FILE",
        help="look each row up in another table",
    )
    add("--no-label", action="store_true", help="the input has no label or weight")
    add(
        "--max-bad-rows",
        default=0,
        metavar="N|P%",
        help="leave out and list this many bad rows (default 0)",
    )
    add(
        "--dry-run",
        action="store_true",
        help="read and check everything, but write nothing",
    )


def _add_splitting(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("splits and order").add_argument
    add(
        "--split",
        metavar="NAME|FRACTIONS",
        help="one split (default train), or train=0.8,test=0.2",
    )
    add(
        "--split-mode",
        default="hash",
        metavar="MODE",
        help="hash (default), stratified, ordered or positional",
    )
    add(
        "--group-by",
        metavar="NAME",
        help="keep rows that share this field or column in one split",
    )
    add(
        "--split-by",
        metavar="NAME",
        help="the field or column that names each row's split, or the time to cut by",
    )
    add(
        "--split-from",
        metavar="STARTS",
        help="cut --split-by at values: validation=2024-01-01,test=2024-07-01",
    )
    add("--folds", type=int, metavar="N", help="cut the first split into N folds")
    add(
        "--split-seed",
        type=int,
        default=0,
        metavar="N",
        help="another split of the same rows (default 0)",
    )
    add("--shuffle", action="store_true", help="shuffle each split as a whole")
    add("--seed", type=int, default=0, metavar="N", help="another shuffle (default 0)")


def _add_writing(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("writing").add_argument
    add("--append", action="store_true", help="add new splits to a dataset")
    add("--extend", action="store_true", help="add rows to a dataset's splits")
    add(
        "--refit",
        action="store_true",
        help="with --extend: take the encoding of `preprocess` anew, from all rows",
    )
    add(
        "--unrelated",
        action="store_true",
        help="the rows share no group, series or id with the dataset's, whatever their names",
    )
    add("--overwrite", action="store_true", help="replace a whole dataset")
    add(
        "--shards",
        type=int,
        metavar="N",
        help="shards for each split (default: by size)",
    )
    add("--compression", default="gzip", metavar="gzip|none", help="default gzip")
    add(
        "--compression-level",
        type=int,
        metavar="1..9",
        help="1 and 2 (default) are fast, the rest smaller",
    )


def _add_running(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group(
        "running", "Beam's own flags, such as --project, may be given too."
    ).add_argument
    add(
        "--workers",
        type=int,
        metavar="N",
        help="local workers (default: one for each core)",
    )
    add(
        "--runner",
        metavar="NAME",
        help="a Beam runner, such as DataflowRunner (default: embedded)",
    )
    add("--quiet", action="store_true", help="show no progress")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s INPUT... --schema FILE --output DIR [options]"
    add = parser.add_argument
    add(
        "inputs",
        nargs="+",
        metavar="INPUT",
        help="a file, folder or glob: local, gs:// or s3://",
    )
    add(
        "--schema",
        metavar="FILE",
        help="YAML or JSON; `recordkit infer` writes one. With --append or --extend, "
        "the default is the dataset's",
    )
    add("--output", required=True, metavar="DIR", help="the dataset's folder")
    _add_reading(parser)
    _add_splitting(parser)
    _add_writing(parser)
    _add_running(parser)


def _files_by_name(flag: str, pairs: list[str]) -> dict[str, str]:
    files: dict[str, str] = {}
    for pair in pairs:
        name, _, path = pair.partition("=")
        if not name or not path or name in files:
            raise UsageError(
                f"{flag} takes NAME=FILE, with a new name each time; found "
                f"{quoted(pair, 300)}."
            )
        files[name] = path
    return files


def _earlier_conversions(arguments: argparse.Namespace) -> int:
    """How many of the result's conversions will not be this command's."""
    from recordkit._dataset import manifest

    is_addition = arguments.append or arguments.extend
    if not is_addition or arguments.dry_run:
        return 0
    old = manifest.find(arguments.output)
    return len(old.conversions) if old else 0


def _print_result(
    arguments: argparse.Namespace, dataset: "Manifest", earlier: int, seconds: float
) -> None:
    from recordkit._cli.summary import summary
    from recordkit._dataset.selection import main_split, whole_splits
    from recordkit._inspect.tables import load_lines

    conversions = dataset.conversions[earlier:]
    for conversion in conversions:
        for line in summary(
            dataset, conversion, dry_run=arguments.dry_run, extended=arguments.extend
        ):
            print(printable(line))
    if arguments.dry_run:
        print(f"Dry run: nothing was written. {seconds:.1f} s")
    else:
        print(printable(f"Wrote {dataset.path} in {seconds:.1f} s"))
    written = {name for conversion in conversions for name in conversion.splits}
    names = [
        name
        for name, stored in whole_splits(dataset.splits).items()
        if written.intersection(stored)
    ]
    if names:  # A few rows that extend a series may make no record.
        print(f"\n{load_lines(dataset, main_split(names))}")


def run(arguments: argparse.Namespace) -> int:
    started = time.monotonic()
    from recordkit._convert.convert import convert

    if arguments.others:
        from recordkit.beam._flags import check_known

        check_known(arguments.others, arguments.parser.format_help())
    keywords = {
        key: value for key, value in vars(arguments).items() if key not in _NO_KEYWORDS
    }
    keywords.update(
        zip=_files_by_name("--zip", arguments.zip),
        join=_files_by_name("--join", arguments.join),
        beam_args=arguments.others,
    )
    earlier = _earlier_conversions(arguments)
    dataset = convert(**keywords)
    if arguments.json:
        print_json(dataset)
    else:
        _print_result(arguments, dataset, earlier, time.monotonic() - started)
    return 0
