"""The PTransform of each stage. Their work is in the modules of `recordkit._stages`."""

import apache_beam as beam

from recordkit._stages import (
    checking,
    commit,
    leaks,
    quantiles,
    read,
    shuffle,
    spill,
    split,
    strata,
    write,
)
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
        chunks = self.work(streams, quantiles.count_values)
        buckets = self.exchange(chunks, whole_keys=True)
        totals = self.work(buckets, quantiles.total_rows)
        candidates = self.work(buckets, quantiles.propose_cuts, totals)
        cuts = self.gather(candidates, quantiles.choose_cuts)
        return self.each(streams, quantiles.pass_cuts_on, cuts)


class Check(Stage):
    def connect(self, streams: Elements) -> Elements:
        if self.job.has_series:  # There, bad rows go on, because they end runs.
            return self.then(streams, checking.check_batches)
        return self.then(streams, checking.check_rows)


class Split(Stage):
    def connect(self, streams: Elements) -> Elements:
        if self.job.options.split_mode != "stratified":
            return self.then(streams, split.split_rows)
        buckets = self.exchange(self.work(streams, strata.take_census), whole_keys=True)
        totals = self.work(buckets, strata.total_labels)
        dealt = self.work(buckets, strata.deal_groups, totals)
        return self.pair(streams, dealt, strata.stratify)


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
