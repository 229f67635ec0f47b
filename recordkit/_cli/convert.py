"""The command `convert`: its arguments, and the summary that it prints when it is done."""

import argparse
import time
from collections.abc import Iterator

from recordkit._base.errors import UsageError
from recordkit._base.wording import counted, listed, printable, quoted, size_of
from recordkit._cli import Command, print_json
from recordkit._dataset import manifest
from recordkit._dataset.additions import unseen_words
from recordkit._dataset.info import Conversion, Manifest, SeriesCounts
from recordkit._dataset.selection import main_split, whole_splits
from recordkit._job.options import (
    DECLARATIONS,
    READING,
    SPLITS,
    WRITING,
    Flags,
    spelled,
)
from recordkit._schema.resolve import record_spec

_DIALECTS_SHOWN = 5
_NAMED_FILES = {
    "zip": "pair another file's rows with the input's",
    "join": "look each row up in another table",
}
_EXAMPLE = (
    "signals.csv --schema signals.yaml --output data/signals --split train=0.8,test=0.2"
)


def _add_flags(parser: argparse.ArgumentParser) -> None:
    groups = {
        title: parser.add_argument_group(title) for title in (READING, SPLITS, WRITING)
    }
    for name, help in _NAMED_FILES.items():
        groups[READING].add_argument(
            spelled(name), action="append", default=[], metavar="NAME=FILE", help=help
        )
    for name, flag in DECLARATIONS.items():
        add = groups[flag.section].add_argument
        if flag.metavar is None:
            add(spelled(name), action="store_true", help=flag.help)
        else:
            add(
                spelled(name),
                type=int if flag.bounds else str,
                default=getattr(Flags, name),
                metavar=flag.metavar,
                help=flag.help,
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
        help="DaskRunner, or a Beam runner such as DataflowRunner (default: embedded)",
    )
    add("--quiet", action="store_true", help="show no progress")


def _add_arguments(parser: argparse.ArgumentParser) -> None:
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
    _add_flags(parser)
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


def _skipped(conversion: Conversion) -> str:
    counts = {
        "blank row": conversion.blank_rows,
        "repeated header line": conversion.repeated_headers,
    }
    skipped = [counted(count, noun) for noun, count in counts.items() if count]
    return f" ({' and '.join(skipped)} skipped)" if skipped else ""


def _sum_of(shares: dict[str, int]) -> str:
    return " + ".join(f"{n:,} {what}" for what, n in shares.items() if n) or "0"


def _series_lines(
    conversion: Conversion, series: SeriesCounts, written: str
) -> Iterator[str]:
    """Accounts for every row."""
    in_runs = {
        "in windows": series.rows_used,
        "left over": series.rows_left_over,
        f"in {counted(series.short_runs, 'run')} too short": series.rows_in_short_runs,
    }
    left_out = {"duplicates": series.duplicates, "filtered": conversion.rows_filtered}
    combined = conversion.rows_read - conversion.rows_rejected - sum(left_out.values())
    shares = ({"combined": combined} if series.bins else in_runs) | left_out
    rejected = f"{conversion.rows_rejected:,} rejected{_skipped(conversion)}"
    yield f"{conversion.rows_read:,} rows read = {_sum_of(shares)} + {rejected}"
    if series.bins:
        yield (
            f"{counted(series.bins, 'row')} after combining ({series.empty_bins:,} empty) "
            f"= {_sum_of(in_runs | {'incomplete': series.incomplete_bins})}"
        )
    if conversion.other_names:
        rows = counted(sum(conversion.other_names.values()), "row")
        yield f"  {rows} with names that no field takes: {listed(conversion.other_names)}"
    records = f"{counted(conversion.rows_written, 'record')} {written}"
    yield f"{series.series:,} series in {counted(series.runs, 'run')}: {records}"
    if series.short_series:
        yield f"  {series.short_series:,} series gave no window"
    if series.mixed_windows:
        yield f"  {counted(series.mixed_windows, 'mixed window')} left out"
    if series.windows_across_splits:
        windows = counted(series.windows_across_splits, "window")
        yield f"  {windows} left out, with a horizon in two splits"


def _row_lines(conversion: Conversion, dry_run: bool) -> Iterator[str]:
    for dialect, count in list(conversion.dialects.items())[:_DIALECTS_SHOWN]:
        yield f"Read {counted(count, 'file')}: {dialect}"
    written = "would be written" if dry_run else "written"
    if conversion.series:
        yield from _series_lines(conversion, conversion.series, written)
    else:
        filtered = conversion.rows_filtered
        yield (
            f"{conversion.rows_read:,} rows read = {conversion.rows_written:,} {written}"
            + (f" + {filtered:,} filtered" if filtered else "")
            + f" + {conversion.rows_rejected:,} rejected{_skipped(conversion)}"
        )


def _join_lines(conversion: Conversion) -> Iterator[str]:
    for name, join in conversion.joins.items():
        unused = join.table_rows - join.table_rows_matched
        if (at_edge := join.table_rows_at_edge) is not None:
            yield (
                f"Joined {quoted(name)}: of its {counted(join.table_rows, 'row')}, "
                f"{join.table_rows_matched - at_edge:,} used, {at_edge:,} at a run's "
                f"edge, {unused:,} outside the data"
            )
            continue
        yield (
            f"Joined {quoted(name)}: {counted(join.matched, 'row')} with a match and "
            f"{conversion.unmatched.get(name, 0):,} without; {unused:,} of its "
            f"{counted(join.table_rows, 'row')} matched nothing"
        )


def _split_line(dataset: Manifest, name: str, noun: str) -> str:
    split = dataset.splits[name]
    facts = [counted(split.rows, noun)]
    if split.shards:  # A dry run has none.
        size = sum(shard.bytes for shard in split.shards)
        facts += [counted(len(split.shards), "shard"), size_of(size)]
    if not split.labelled:
        facts.append("no label")
    return f"  {name}: {', '.join(facts)}"


def _defaults(dataset: Manifest, conversion: Conversion) -> Iterator[str]:
    """Of the splits as they are now, whichever conversion wrote their records."""
    statistics = [dataset.splits[name].statistics for name in conversion.splits]
    for name, field in record_spec(dataset.schema).fields.items():
        missing = sum(split[name].missing for split in statistics if name in split)
        if missing and field.may_be_missing:
            yield f"  {quoted(name)}: {missing:,} missing, stored as the default"


def _changed_values(conversion: Conversion) -> Iterator[str]:
    carried = conversion.series.carried if conversion.series else {}
    for name, count in carried.items():
        if count:
            yield f"  {quoted(name)}: {count:,} carried over from an earlier row"
    for name, count in conversion.clipped.items():
        yield f"  {quoted(name)}: {count:,} clipped to its range"


def _encoding_lines(dataset: Manifest, conversion: Conversion) -> Iterator[str]:
    if conversion.refit:
        yield "The encoding was refitted: train again any model that used `preprocess`."
        return
    yield "The encoding stays as it was, until you give --extend --refit."
    for name, words in unseen_words(dataset).items():
        yield f"  {quoted(name)}: {counted(len(words), 'word')} that the encoding lacks"


def _summary(
    dataset: Manifest, conversion: Conversion, *, dry_run: bool, extended: bool
) -> Iterator[str]:
    """The lines about one conversion."""
    yield from _row_lines(conversion, dry_run)
    yield from _changed_values(conversion)
    yield from _join_lines(conversion)
    if conversion.rejects:
        path = f"{dataset.path.rstrip('/')}/{conversion.rejects.file}"
        yield f"Rejected rows are listed in {path}"
    if extended and conversion.splits and not dry_run:
        yield "With the earlier ones, that makes:"
    for name in conversion.splits:
        yield _split_line(dataset, name, "record" if conversion.series else "row")
    yield from _defaults(dataset, conversion)
    if extended and not dry_run:
        yield from _encoding_lines(dataset, conversion)


def _earlier_conversions(arguments: argparse.Namespace) -> int:
    """How many of the result's conversions will not be this command's."""
    is_addition = arguments.append or arguments.extend
    if not is_addition or arguments.dry_run:
        return 0
    old = manifest.find(arguments.output)
    return len(old.conversions) if old else 0


def _print_result(
    arguments: argparse.Namespace, dataset: Manifest, earlier: int, seconds: float
) -> None:
    from recordkit._inspect.tables import load_lines

    conversions = dataset.conversions[earlier:]
    for conversion in conversions:
        for line in _summary(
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


def _convert(arguments: argparse.Namespace) -> int:
    """Check rows against a schema, and write them as sharded TFRecords."""
    started = time.monotonic()
    from recordkit._convert.convert import convert, is_for_dask

    keywords = dict(vars(arguments))
    del keywords["command"], keywords["json"]
    if arguments.beam_args and not is_for_dask(arguments.runner, arguments.beam_args):
        from recordkit.beam._runners import check_known

        check_known(arguments.beam_args, map(spelled, keywords))
    for name in _NAMED_FILES:
        keywords[name] = _files_by_name(spelled(name), keywords[name])
    earlier = _earlier_conversions(arguments)
    dataset = convert(**keywords)
    if arguments.json:
        print_json(dataset)
    else:
        _print_result(arguments, dataset, earlier, time.monotonic() - started)
    return 0


CONVERT = Command(_add_arguments, _convert, _EXAMPLE)
