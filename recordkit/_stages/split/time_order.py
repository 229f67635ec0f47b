"""Keeps the future out of training, where splits follow one another in time.

That takes two checks: that the mode `ordered` really cut the rows in time, and that
rows which are added later belong to the time of their split.
"""

from collections.abc import Mapping

from recordkit._base.errors import DataError
from recordkit._base.wording import listed, quoted
from recordkit._dataset.info import Split
from recordkit._engine.streams import RawRows
from recordkit._job.job import SPLIT_FROM, Job, field_for
from recordkit._job.order_key import order_keys_of, read_cut, time_as_text
from recordkit._job.time_range import TIME_MAY_NOT_MATTER, spans_rise, timestamp_spans
from recordkit._stages.validate.fields import Checked


def check_timestamps_rise(job: Job, splits: Mapping[str, Split]) -> None:
    """Refuses `ordered` splits of plain rows that no timestamp shows to be in order."""
    options = job.options
    if options.split_mode != "ordered" or options.positional or job.has_series:
        return
    spans = timestamp_spans(job.record, list(splits.values()))
    if not spans or any(map(spans_rise, spans.values())):
        return
    name, found = next(iter(spans.items()))
    at = next(at for at in range(len(found)) if not spans_rise(found[at : at + 2]))
    earlier, later = list(splits)[at : at + 2]
    raise DataError(
        f"--split-mode ordered cuts by position, but the rows are not in the order of "
        f"{listed(spans)}: {quoted(earlier)} would reach to {time_as_text(found[at][1])}, "
        f"and {quoted(later)} start at {time_as_text(found[at + 1][0])}. Nothing was "
        f"written. To cut at those fractions in time, give --split-by {quoted(name)} in "
        "place of --split-mode. To cut by position all the same, give --split-mode "
        "positional."
    )


def check_time_range(job: Job, raw: RawRows, checked: Checked) -> None:
    """Refuses the first good row that lies outside the job's `time_range`."""
    span = job.options.time_range
    assert span is not None
    name = field_for(job.row, span.name, SPLIT_FROM)
    field = job.row.fields[name]
    positions = order_keys_of(checked.all_columns[name], field)
    for bound, is_stop in ((span.start, False), (span.stop, True)):
        if bound is None:
            continue
        outside = checked.good & (
            positions.at_or_after(read_cut(bound, field)) == is_stop
        )
        if outside.any():
            number = raw.first + int(outside.argmax())
            (_, path), (unit, row) = raw.locate(number).items()
            finding = "too late" if is_stop else "too early"
            rule = "be before" if is_stop else "start at"
            raise DataError(
                f"{path}, {unit} {row}: {quoted(span.name)} is {finding} for "
                f"{listed(job.options.split_names) or 'a new split'}. {job.output} is split "
                f"in time, and those rows must {rule} {bound}, or a model would train on "
                "the future. Nothing was written. Add each row to the split of its time, "
                "as --extend with no --split does where --split-by cut the dataset, or "
                f"convert all the input again with --overwrite. {TIME_MAY_NOT_MATTER}"
            )
