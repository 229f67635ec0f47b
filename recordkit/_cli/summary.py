"""What `recordkit convert` prints when it is done."""

from collections.abc import Iterator

from recordkit._base.wording import counted, quoted, size_of
from recordkit._dataset.additions import unseen_words
from recordkit._dataset.info import Conversion, Manifest, SeriesCounts
from recordkit._schema.resolve import record_spec

_DIALECTS_SHOWN = 5


def _skipped(conversion: Conversion) -> str:
    counts = {
        "blank row": conversion.blank_rows,
        "repeated header line": conversion.repeated_headers,
    }
    skipped = [counted(count, noun) for noun, count in counts.items() if count]
    return f" ({' and '.join(skipped)} skipped)" if skipped else ""


def _series_lines(
    conversion: Conversion, series: SeriesCounts, written: str
) -> Iterator[str]:
    """Accounts for every row."""
    shares = {
        "in windows": series.rows_used,
        "left over": series.rows_left_over,
        f"in {counted(series.short_runs, 'run')} too short": series.rows_in_short_runs,
        "duplicates": series.duplicates,
    }
    terms = [f"{rows:,} {what}" for what, rows in shares.items() if rows]
    terms.append(f"{conversion.rows_rejected:,} rejected")
    read = f"{conversion.rows_read:,} rows read"
    yield f"{read} = {' + '.join(terms)}{_skipped(conversion)}"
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
        yield (
            f"{conversion.rows_read:,} rows read = {conversion.rows_written:,} {written}"
            f" + {conversion.rows_rejected:,} rejected{_skipped(conversion)}"
        )


def _join_lines(conversion: Conversion) -> Iterator[str]:
    for name, join in conversion.joins.items():
        unused = join.table_rows - join.table_rows_matched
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
        missing = sum(own[name].missing for own in statistics if name in own)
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


def summary(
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
