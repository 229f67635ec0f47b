"""The PTransforms that join tables to rows, and that cut series into records."""

import functools

from recordkit._stages import join
from recordkit._stages.series import records, segments, stored_rows
from recordkit._stages.series.carry import carry_reach
from recordkit._stages.series.ordering import needs_whole_keys
from recordkit._stages.series.tails import rows_for_records_and_tail
from recordkit._stages.task import Step
from recordkit.beam._stage import Elements, Stage


class Join(Stage):
    def connect(self, streams: Elements) -> Elements:
        return self.then(streams, join.join_rows)


class CutSeries(Stage):
    """From streams of checked rows, the bad ones among them, to streams of records."""

    def connect(self, streams: Elements) -> Elements:
        line = self._in_line(streams)
        if carry_reach(self.job):
            input_rows = self.gather(streams, segments.count_input)
            placed = self._with_earlier_rows(line, carry_reach)
            line = self.work(placed, segments.carry_values, input_rows)
        placed = self._with_earlier_rows(line, rows_for_records_and_tail)
        if not records.needs_forecast(self.job.series):
            return self.each(placed, records.cut_records)
        sizes = self.work(placed, records.measure_size)
        forecast = self.gather(sizes, records.forecast_size)
        return self.each(placed, records.cut_records, forecast)

    def _in_line(self, streams: Elements) -> Elements:
        """Segments of rows, series by series and each in its order."""
        if self.job.series.order is None:
            line = self.work(streams, segments.keep_in_order)
            return self._with_tails(streams, line, stored_rows.put_tail_first)
        chunks = self.work(streams, segments.sort_rows)
        chunks = self._with_tails(streams, chunks, stored_rows.sort_tails)
        buckets = self.exchange(chunks, whole_keys=needs_whole_keys(self.job))
        return self.work(buckets, segments.merge_rows)

    def _with_tails(self, streams: Elements, new: Elements, step: Step) -> Elements:
        """For --extend, adds the stored rows, which `step` gives the form of `new`."""
        if not self.job.continues_series:
            return new
        files = self.spread(self.gather(streams, stored_rows.list_tails))
        schemas = self.gather(
            self.each(new, stored_rows.columns_of), stored_rows.any_one
        )
        chunks = self.work(files, stored_rows.read_tails, schemas)
        buckets = self.exchange(chunks, whole_keys=True)
        return self.flatten(new, self.work(buckets, step))

    def _with_earlier_rows(self, line: Elements, reach: segments.Reach) -> Elements:
        stitch = functools.partial(segments.stitch_outlines, reach=reach)
        plans = self.gather(self.each(line, segments.outline_of), stitch)
        placed = self.pair(line, plans, segments.place_segment)
        borrowed = self.each(placed, segments.lend_rows)
        return self.pair(placed, borrowed, segments.borrow_rows)
