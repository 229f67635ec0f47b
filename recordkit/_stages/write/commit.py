"""Commit: reviews the reports, assembles the shards, and publishes the manifest."""

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from recordkit._dataset import commit
from recordkit._dataset.info import Manifest, Shard
from recordkit._dataset.writer import (
    REJECTS,
    TAILS,
    ShardPlan,
    ShardWriter,
    neighbours,
    plan_shards,
)
from recordkit._engine.report import PickledReport, TaskId, merged
from recordkit._engine.spill import list_spill, remove_spill
from recordkit._engine.stage import Elements, Review, Stage
from recordkit._engine.task import Task
from recordkit._job.job import Job
from recordkit._stages.write.leaks import without_leaks
from recordkit._stages.write.summary import describe_dataset

_FAN_IN = 64  # Reports are merged in two rounds, so that no task gets all of them.


@dataclass(frozen=True)
class MergedReports:
    """Wraps a report, so that it is a step's result and not that step's report."""

    report: PickledReport


@dataclass(frozen=True)
class Draft:
    """The new dataset but for its files, and the plans for those."""

    dataset: Manifest
    plans: list[ShardPlan]


@dataclass(frozen=True)
class ShardsToWrite:
    index: int
    plans: list[ShardPlan]


@dataclass(frozen=True)
class WrittenShard:
    split: str
    shard: Shard


def merge_key(report: PickledReport) -> tuple[int, int]:
    """Reports with the same key are merged in the first round."""
    return report.task.step, report.task.element // _FAN_IN


def merge_reports(task: Task, reports: list[PickledReport]) -> Iterator[MergedReports]:
    yield MergedReports(merged(reports).pickled(TaskId(*merge_key(reports[0]))))


def draft_dataset(
    task: Task, parts: list[MergedReports], reviews: Sequence[Review]
) -> Iterator[Draft]:
    job = task.job
    report = merged(part.report for part in parts)
    for review in reviews:
        report.warnings += review(job, report)
    dataset = describe_dataset(job, report)
    plans = []
    if not job.options.dry_run:
        options, transaction = job.options, job.transaction
        plans = plan_shards(
            report.blocks, options.shards, options.level, transaction.salt
        )
        commit.claim(transaction, (file for plan in plans for file in plan.files))
    yield Draft(dataset, plans)


def batch_shards(task: Task, draft: Draft) -> Iterator[ShardsToWrite]:
    for index, plans in enumerate(neighbours(draft.plans)):
        yield ShardsToWrite(index, plans)


def assemble_shards(task: Task, work: ShardsToWrite) -> Iterator[WrittenShard]:
    job = task.job
    writer = ShardWriter(job.output, job.work, job.options.level)
    for plan in work.plans:
        task.raise_if_stopped()
        yield WrittenShard(plan.split, writer.write(plan))


def list_files(
    task: Task, draft: Draft, written: list[WrittenShard]
) -> Iterator[Manifest]:
    """The new dataset, now with its files."""
    dataset = draft.dataset
    files: dict[str, list[Shard]] = {}
    for file in sorted(written, key=lambda file: file.shard.file):
        files.setdefault(file.split, []).append(file.shard)
    splits = {
        name: dataclasses.replace(split, shards=tuple(files.get(name, ())))
        for name, split in dataset.splits.items()
    }
    rejects = files[REJECTS][0] if REJECTS in files else None
    tails = files[TAILS][0] if TAILS in files else None
    conversion = dataclasses.replace(
        dataset.conversions[0], rejects=rejects, tails=tails
    )
    yield dataclasses.replace(dataset, splits=splits, conversions=(conversion,))


def publish(task: Task, dataset: Manifest) -> Iterator[Manifest]:
    job = task.job
    if not job.options.dry_run:
        dataset = commit.commit(job.transaction, dataset, job.options.mode)
    task.monitor.result = dataset
    yield dataset


def _connect(
    reviews: Sequence[Review], job: Job, reports: Elements[PickledReport]
) -> Elements[Manifest]:
    parts = reports.group_by(merge_key).flat_map(merge_reports).group_all()
    draft = parts.flat_map(functools.partial(draft_dataset, reviews=reviews))
    plans = draft.flat_map(batch_shards).reshuffle()
    dataset = draft.flat_map(list_files, plans.flat_map(assemble_shards, heavy=True))
    if job.options.earlier_grouping and not job.options.dry_run:
        dataset = without_leaks(dataset)
    dataset.flat_map(list_spill).flat_map(remove_spill, heavy=True)
    return dataset.flat_map(publish)


def commit_stage(reviews: Sequence[Review]) -> Stage:
    """The last stage. It takes the reports of the others, and runs their `reviews`."""
    return Stage("Commit", functools.partial(_connect, reviews))
