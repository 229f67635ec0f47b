"""Commit: reviews the reports, assembles the shards, and publishes the manifest."""

import functools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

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
from recordkit._stages.write.vocabularies import (
    COUNT_FILES,
    COUNT_VALUES,
    CountFiles,
    VocabularyFiles,
    vocabulary_files,
    write_vocabularies,
)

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
    counts: CountFiles
    vocabularies: VocabularyFiles


@dataclass(frozen=True)
class ShardsToWrite:
    index: int
    plans: list[ShardPlan]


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
    vocabularies: VocabularyFiles = {}
    if not job.options.dry_run:
        options, transaction = job.options, job.transaction
        plans = plan_shards(
            report.blocks, options.shards, options.level, transaction.salt
        )
        vocabularies = vocabulary_files(job, dataset.splits, plans)
        files = [file for plan in plans for file in plan.files]
        commit.claim(transaction, [*files, *vocabularies.values()])
    counts = report.extras.get(COUNT_FILES, CountFiles())
    yield Draft(dataset, plans, counts, vocabularies)


def batch_shards(task: Task, draft: Draft) -> Iterator[ShardsToWrite]:
    for index, plans in enumerate(neighbours(draft.plans)):
        yield ShardsToWrite(index, plans)


def assemble_shards(task: Task, work: ShardsToWrite) -> Iterator[Shard]:
    job = task.job
    writer = ShardWriter(job.output, job.work, job.options.level)
    for plan in work.plans:
        task.raise_if_stopped()
        yield writer.write(plan)


def assemble_vocabularies(task: Task, draft: Draft) -> Iterator[Shard]:
    yield from write_vocabularies(task.job, draft.counts, draft.vocabularies)


def list_files(task: Task, draft: Draft, written: list[Shard]) -> Iterator[Manifest]:
    """The new dataset, now with its files."""
    dataset, by_name = draft.dataset, {file.file: file for file in written}
    files = defaultdict(list)
    for plan in draft.plans:
        files[plan.split].append(by_name[plan.file])
    vocabularies: dict[str, dict[str, tuple[Shard, ...]]] = defaultdict(dict)
    for (split, field), file in draft.vocabularies.items():
        vocabularies[split][field] = (by_name[file],)
    splits = {
        name: replace(split, shards=tuple(files[name]), vocabularies=vocabularies[name])
        for name, split in dataset.splits.items()
    }
    rejects, tails = (next(iter(files[name]), None) for name in (REJECTS, TAILS))
    conversion = replace(dataset.conversions[0], rejects=rejects, tails=tails)
    yield replace(dataset, splits=splits, conversions=(conversion,))


def publish(task: Task, dataset: Manifest, *_wait_for: object) -> Iterator[Manifest]:
    job = task.job
    if not job.options.dry_run:
        dataset = commit.commit(job.transaction, dataset, job.options.is_addition)
    task.monitor.result = dataset
    yield dataset


def _connect(
    reviews: Sequence[Review], job: Job, reports: Elements[PickledReport]
) -> Elements[Manifest]:
    parts = reports.group_by(merge_key).flat_map(merge_reports).group_all()
    draft = parts.flat_map(functools.partial(draft_dataset, reviews=reviews))
    plans = draft.flat_map(batch_shards).reshuffle()
    written = plans.flat_map(assemble_shards, heavy=True)
    if COUNT_VALUES.is_needed(job):
        written = written.flatten(draft.flat_map(assemble_vocabularies, heavy=True))
    dataset = draft.flat_map(list_files, written)
    if job.options.earlier_grouping and not job.options.dry_run:
        dataset = without_leaks(dataset)
    # Publishing deletes the work folder, which fails if its files vanish meanwhile.
    removed = dataset.flat_map(list_spill).flat_map(remove_spill, heavy=True)
    return dataset.flat_map(publish, removed)


def commit_stage(reviews: Sequence[Review]) -> Stage:
    """The last stage. It takes the reports of the others, and runs their `reviews`."""
    return Stage("Commit", functools.partial(_connect, reviews))
