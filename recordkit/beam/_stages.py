"""The PTransform of each stage. Their work is in the modules of `recordkit._stages`."""

import functools

import apache_beam as beam

from recordkit._engine import spill
from recordkit._engine.task import Step
from recordkit._job.job import Job
from recordkit._stages import read
from recordkit._stages.join import stage as join
from recordkit._stages.series import segments, stored_rows
from recordkit._stages.series.forward_fill import carry_reach
from recordkit._stages.series.ordering import needs_whole_keys
from recordkit._stages.series.tails import rows_for_records_and_tail
from recordkit._stages.split import find_cuts, stratify
from recordkit._stages.split import stage as split
from recordkit._stages.validate import stage as checking
from recordkit._stages.write import commit, leaks
from recordkit._stages.write import shards as shuffle
from recordkit._stages.write import shards as write
from recordkit.beam._stage import Elements, Stage


class ReadRows(Stage):
    """From the start to streams of raw rows."""

    def connect(self, start: Elements) -> Elements:
        to_scan = self.spread(self.each(start, read.plan_scans))
        scans = self.work(to_scan, read.scan_files)
        return self.spread(self.gather(scans, read.cut_pieces))


class FindCuts(Stage):
    """For --split-by with fractions: tells each stream the values to cut at."""

    def connect(self, streams: Elements) -> Elements:
        chunks = self.work(streams, find_cuts.count_values)
        buckets = self.exchange(chunks, whole_keys=True)
        totals = self.work(buckets, find_cuts.total_rows)
        candidates = self.work(buckets, find_cuts.propose_cuts, totals)
        cuts = self.gather(candidates, find_cuts.choose_cuts)
        return self.each(streams, find_cuts.pass_cuts_on, cuts)


class Check(Stage):
    def connect(self, streams: Elements) -> Elements:
        if self.job.has_series:  # There, bad rows go on, because they end runs.
            return self.then(streams, checking.check_batches)
        return self.then(streams, checking.check_rows)


class Split(Stage):
    def connect(self, streams: Elements) -> Elements:
        if self.job.options.split_mode != "stratified":
            return self.then(streams, split.split_rows)
        buckets = self.exchange(
            self.work(streams, stratify.take_census), whole_keys=True
        )
        totals = self.work(buckets, stratify.total_labels)
        dealt = self.work(buckets, stratify.deal_groups, totals)
        return self.pair(streams, dealt, stratify.stratify)


class Shuffle(Stage):
    def connect(self, streams: Elements) -> Elements:
        buckets = self.exchange(self.work(streams, shuffle.sort_by_hash))
        return self.each(buckets, shuffle.name_shuffled)


class WriteShards(Stage):
    def connect(self, streams: Elements) -> Elements:
        return self.work(streams, write.write_records)


class Commit(Stage):
    """From the reports of all stages to the manifest."""

    def connect(self, reports: tuple[Elements, ...]) -> Elements:
        together = reports | "Flatten" >> beam.Flatten()
        merged = self.gather(together, commit.merge_reports, by=commit.merge_key)
        draft = self.gather(merged, commit.draft_dataset)
        to_place = self.spread(self.each(draft, commit.deal_shards))
        placed = self.work(to_place, commit.place_shards)
        dataset = self.each(draft, commit.list_files, placed)
        if self.job.options.earlier_grouping and not self.job.options.dry_run:
            shards = self.spread(self.each(dataset, leaks.list_shards))
            buckets = self.exchange(self.work(shards, leaks.sort_keys), whole_keys=True)
            overlaps = self.work(buckets, leaks.compare_keys)
            dataset = self.each(dataset, leaks.refuse_leaks, overlaps)
        self.work(self.each(dataset, spill.list_spill), spill.remove_spill)
        return self.each(dataset, commit.publish)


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
        if not segments.needs_forecast(self.job.series):
            return self.each(placed, segments.cut_records)
        sizes = self.work(placed, segments.measure_size)
        forecast = self.gather(sizes, segments.forecast_size)
        return self.each(placed, segments.cut_records, forecast)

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


def lay_out(job: Job, start: Elements) -> Elements:
    """Adds a conversion to a pipeline. The result holds the new dataset's manifest.

    `start` holds one element: a `Listing` of the input, or anything else to have the
    job's inputs listed.
    """
    stages: list[type[Stage]] = [ReadRows]
    if job.options.join:
        stages.append(Join)
    if job.options.must_find_cuts:
        stages.append(FindCuts)
    stages.append(Check)
    if job.has_series:
        stages.append(CutSeries)
    stages.append(Split)
    if job.options.shuffle and not job.options.dry_run:
        stages.append(Shuffle)
    stages.append(WriteShards)

    elements = start
    reports: list[Elements] = []
    for place, stage in enumerate(stages):
        outputs = dict(elements | stage(job, place))
        elements = outputs.pop("elements")
        reports += outputs.values()
    return (tuple(reports) | Commit(job, len(stages)))["elements"]


def add_conversion(pipeline: beam.Pipeline, job: Job) -> None:
    lay_out(job, pipeline | "Start" >> beam.Impulse())
