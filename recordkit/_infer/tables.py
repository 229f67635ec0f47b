"""A schema for rows of any source: columns become fields, and numbered runs signals."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from recordkit._base.errors import DataError
from recordkit._base.wording import counted, listed, quoted
from recordkit._fs import storage
from recordkit._infer import roles, signals
from recordkit._infer.clocks import with_clocks
from recordkit._infer.columns import give_default, guess_column
from recordkit._infer.draft import (
    NO_DEFAULT,
    Guess,
    as_role,
    find_role,
    finish,
    to_check,
    written,
)
from recordkit._infer.logs import Log, LogFinder, usual_window, windowed
from recordkit._infer.number_format import propose_marks
from recordkit._infer.sample import Sample
from recordkit._infer.series_keys import series_section
from recordkit._infer.values import Column, UnstorableError
from recordkit._schema.columns import Header
from recordkit._schema.model import SchemaModel

_INDEX_NAME = re.compile(r"Unnamed: 0(\.\d+)*|__index_level_\d+__")
_SPLIT_WORD = re.compile(r"(?i)(?<![a-z])(train|valid(?:ation)?|val|dev|test)(?![a-z])")


def _guessed_label(name: str, why: str) -> str:
    return (
        f"The label is a guess, from {why}. If {quoted(name)} is not what you "
        "predict, infer again with --label NAME."
    )


@dataclass
class _Draft:
    """What is known about an input so far."""

    sample: Sample
    labels: list[str]
    id: str | None
    columns: dict[str, Column] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def guess(self, name: str) -> None:
        """Guesses a column's field, or leaves the column out."""
        values, is_label = self.sample.columns[name], name in self.labels
        is_named_id = values.untyped and bool(roles.ID_NAME.fullmatch(name))
        is_id = name == self.id or (is_named_id and not is_label)
        has_role = is_label or name == self.id
        try:
            column = guess_column(values, is_id=is_id, is_label=is_label)
        except UnstorableError as error:
            if has_role:
                message = f"The column {quoted(name)} cannot be stored: {error}."
                raise DataError(message) from None
            self.sample.left_out[name] = str(error)
            return
        except DataError as error:
            where = f"{self.sample.paths[0]}, column {quoted(name)}"
            raise DataError(f"{where}: {error}.") from None
        if _INDEX_NAME.fullmatch(name) and column.is_whole and not has_role:
            self.sample.left_out[name] = "it is the index that pandas writes"
        else:
            self.columns[name] = column

    def log_finder(self) -> LogFinder:
        csv = self.sample.csv or {}
        has_names = csv.get("header") is not False or "names" in csv
        columns = with_clocks(
            self.columns, self.sample.columns, {*self.labels, self.id}
        )
        return LogFinder(columns, self.sample.file_rows, self.labels, has_names)

    def guess_label(self, log: Log | None) -> None:
        taken = {self.id, *self.sample.left_out}
        in_log = {*log.by, log.order} if log else set()
        found = roles.guess_label(self.sample, taken)
        if found and found[0] in in_log:
            found = None
        if found is None and log and log.label:
            found = log.label, "its few values, which change rarely"
        if found is None:
            self.notes.append(
                "No label was named: add `label: NAME`, or infer with --label NAME."
            )
            return
        name, why = found
        self.labels = [name]
        self.guess(name)
        self.sample.doubts.append(_guessed_label(name, why))

    def finish_roles(self) -> None:
        """Gives labels their classes. Neither they nor the id get a default."""
        for name in self.labels:
            column = self.columns[name]
            if name in self.sample.class_names and column.is_whole:
                roles.name_classes(column, self.sample.class_names[name])
            elif classes := roles.classes_of(column):
                column.keys["classes"] = classes
        for name in filter(None, [*self.labels, self.id]):
            column = self.columns[name]
            if roles.has_gaps(column) if "classes" in column.keys else column.missing:
                column.doubts.append(
                    f"{NO_DEFAULT}: fill them in, or convert with --max-bad-rows"
                )


def _heading(sample: Sample) -> list[str]:
    extent = "all" if sample.whole else "a sample of"
    rows = counted(sample.rows + sample.bad_rows, "row")
    files = counted(len(sample.paths), "file")
    first = f"Inferred from {extent} {rows} of {files}. Types are guesses."
    return [first, *(f"{text}." for text in sorted(sample.descriptions))]


def _files_by_split(sample: Sample) -> dict[str, str]:
    """For each word such as train or test in the files' names, the first such file."""
    return {
        found[1].lower(): storage.name_of(path)
        for path in reversed(sample.paths)
        if (found := _SPLIT_WORD.search(storage.name_of(path)))
    }


def _doubts_about_files(sample: Sample) -> list[str]:
    doubts = []
    if sample.bad_rows:
        doubts.append(
            f"{counted(sample.bad_rows, 'row')} cannot be converted. `convert "
            "--dry-run` says why, and --max-bad-rows leaves them out."
        )
    by_split = _files_by_split(sample)
    if len(by_split) > 1:
        doubts.append(
            f"The files {listed(sorted(by_split.values()))} seem to be different "
            "splits, which one `convert` would mix. Convert each on its own, with "
            "--append --split NAME."
        )
    return doubts


def _signals(
    columns: Mapping[str, Column], free: Sequence[str]
) -> dict[str, tuple[list[str], Guess]]:
    """The numbered runs among the `free` columns, each under its first column."""
    header, found = Header(list(columns)), {}
    for run in signals.numbered_runs({name: columns[name] for name in free}):
        if guess := signals.join([columns[name] for name in run]):
            guess.keys["columns"] = signals.selector_of(run, header)
            guess.notes.insert(0, "numbered columns, joined")
            found[run[0]] = run, guess
    return found


def _row_by_row(draft: _Draft) -> tuple[dict[str, Guess], dict[str, Any]]:
    """The fields and the other keys of a schema in which each row is a record."""
    columns, with_role = draft.columns, {*draft.labels, draft.id}
    runs = _signals(columns, [name for name in columns if name not in with_role])
    joined = {name for run, _ in runs.values() for name in run}
    fields: dict[str, Guess] = {}
    unique = []
    for name, column in columns.items():
        if name in runs:
            run, guess = runs[name]
            fields[signals.free_name(signals.stem_of(run), {*columns, *fields})] = guess
        elif name not in joined:
            fields[name] = column
            if name not in with_role:
                give_default([column], column)
                unique += [name] if roles.is_nearly_unique(column) else []
    features = [name for name in fields if name not in with_role and name not in unique]
    if not (unique and features):
        features = unique = []
    for name in unique:
        fields[name].notes.append("nearly every value differs, so it is no feature")
    rest = {
        "features": as_role(features),
        "label": as_role(draft.labels),
        "id": draft.id,
    }
    return fields, rest


def _in_windows(
    draft: _Draft, log: Log, columns: Mapping[str, Column], window: int
) -> tuple[dict[str, Guess], dict[str, Any], list[str]]:
    """As `_row_by_row`, and what to check. `columns` are those of the log's finder."""
    with_role = filter(None, [*draft.labels, draft.id])
    columns = {**columns, **{name: draft.columns[name] for name in with_role}}
    is_time = log.order is not None and columns[log.order].type.is_time
    section = series_section(log, window, is_time=is_time)
    fields, rest = windowed(log, columns, draft.labels, draft.id, window)
    return fields, {"series": section.keys, **rest}, section.doubts


def _offer_of_windows(
    draft: _Draft, log: Log, columns: Mapping[str, Column]
) -> list[str]:
    """A whole schema, as comments, for the user who wants windows of the log."""
    window = usual_window(log)
    fields, rest, doubts = _in_windows(draft, log, columns, window)
    draft.sample.doubts.append(
        f"This looks like a log, with {log}. Each row will be a record; for windows, "
        "infer again with --window N, or see the schema's end."
    )
    text = written(fields, rest | {"csv": draft.sample.csv})
    return [
        f"For windows of {window} rows, use these lines in place of all those above:",
        *(f"# {line}" for line in to_check(fields, doubts)),
        *text.removesuffix("\n").split("\n"),
    ]


def _find_labels(sample: Sample, given: Sequence[str]) -> list[str]:
    """The columns that --label names. Without it, the one that only test files lack."""
    names = [*sample.columns, *sample.in_some_files]
    found = (find_role(names, "label", name) for name in given)
    labels = list(dict.fromkeys(filter(None, found)))
    has_test_files = "test" in _files_by_split(sample)
    if not labels and has_test_files and len(sample.in_some_files) == 1:
        labels = list(sample.in_some_files)
        sample.doubts.append(_guessed_label(labels[0], "the files that lack it"))
    for name in labels:
        sample.take_as_label(name)
    return labels


def infer_tables(
    sample: Sample, labels: Sequence[str], id: str | None, window: int | None
) -> SchemaModel:
    """With `window`, the rows are taken as a log and cut into windows of that many."""
    labels = _find_labels(sample, labels)
    propose_marks(sample)
    names = list(sample.columns)
    draft = _Draft(sample, labels, find_role(names, "id", id))
    for name in names:
        draft.guess(name)
    finder = draft.log_finder()
    log = finder.find()
    if window:
        log = log or finder.assume()
        why = "" if log.order else "No column seems to be a time. "
        sample.doubts.append(
            f"{why}The log is taken as {log}. If that is wrong, change `series.by` "
            "and `series.order`."
        )
    if not draft.labels:
        draft.guess_label(log)
    if draft.id is None and (guessed := roles.guess_id(draft.columns, draft.labels)):
        draft.id = guessed
        draft.notes.append("The id is a guess, from its name.")
    draft.finish_roles()

    closing = (
        _offer_of_windows(draft, log, finder.columns) if log and not window else []
    )
    if log and window:
        fields, rest, doubts = _in_windows(draft, log, finder.columns, window)
        sample.doubts += doubts
    else:
        fields, rest = _row_by_row(draft)
    return finish(
        fields,
        rest | {"csv": sample.csv},
        [*_heading(sample), *draft.notes],
        sample.left_out,
        [*sample.doubts, *_doubts_about_files(sample)],
        closing,
    )
