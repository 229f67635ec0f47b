"""Commit: judges the reports, puts the shards in place, and publishes the manifest."""

import dataclasses
from collections.abc import Iterator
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
from recordkit._engine.report import Order, SealedReport, merged
from recordkit._engine.task import Task
from recordkit._stages.write.summary import describe_dataset

_FAN_IN = 64  # Reports are merged in two rounds, so that no task gets all of them.


@dataclass(frozen=True)
class MergedReports:
    report: SealedReport


@dataclass(frozen=True)
class Draft:
    """The new dataset but for its files, and the plans for those."""

    dataset: Manifest
    plans: list[ShardPlan]


@dataclass(frozen=True)
class ShardsToPlace:
    index: int
    plans: list[ShardPlan]


@dataclass(frozen=True)
class PlacedShard:
    split: str
    shard: Shard


def merge_key(report: SealedReport) -> tuple[int, int, int]:
    """Reports with the same key are merged in the first round."""
    stage, step, element = report.order
    return stage, step, element // _FAN_IN


def merge_reports(task: Task, reports: list[SealedReport]) -> Iterator[MergedReports]:
    yield MergedReports(merged(reports).sealed(Order(*merge_key(reports[0]))))


def draft_dataset(task: Task, reports: list[MergedReports]) -> Iterator[Draft]:
    job = task.job
    report = merged(own.report for own in reports)
    dataset = describe_dataset(job, report)
    plans = []
    if not job.options.dry_run:
        options, transaction = job.options, job.transaction
        plans = plan_shards(
            report.blocks, options.shards, options.level, transaction.salt
        )
        commit.claim(transaction, (file for plan in plans for file in plan.files))
    yield Draft(dataset, plans)


def deal_shards(task: Task, draft: Draft) -> Iterator[ShardsToPlace]:
    for index, plans in enumerate(neighbours(draft.plans)):
        yield ShardsToPlace(index, plans)


def place_shards(task: Task, work: ShardsToPlace) -> Iterator[PlacedShard]:
    job = task.job
    writer = ShardWriter(job.output, job.work, job.options.level)
    for plan in work.plans:
        task.raise_if_stopped()
        yield PlacedShard(plan.split, writer.write(plan))


def list_files(
    task: Task, draft: Draft, placed: list[PlacedShard]
) -> Iterator[Manifest]:
    """The new dataset, now with its files."""
    dataset = draft.dataset
    files: dict[str, list[Shard]] = {}
    for own in sorted(placed, key=lambda own: own.shard.file):
        files.setdefault(own.split, []).append(own.shard)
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
