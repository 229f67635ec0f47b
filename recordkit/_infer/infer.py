"""`infer`: tells rows from records, and drafts a schema for the rows of any source.

Each column's type is guessed alone (`columns`). Then come the label and the id (`roles`),
and whether the rows are a log (`logs`). Last, the columns become the fields of rows
(`fields`) or of windows (`windows`).
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from recordkit._base.errors import DataError, UsageError
from recordkit._base.wording import counted, quoted
from recordkit._fs import storage
from recordkit._fs.listing import as_paths
from recordkit._infer import roles
from recordkit._infer.columns import guess_column
from recordkit._infer.draft import (
    CHECK,
    NO_DEFAULT,
    SPLIT_WORD,
    Guess,
    all_doubts,
    as_role,
    as_yaml,
    doubt_about_splits,
    find_labels,
    find_role,
    finish,
)
from recordkit._infer.fields import row_fields
from recordkit._infer.file_columns import FileColumns
from recordkit._infer.logs import Log, LogFinder, with_clocks
from recordkit._infer.media import are_images, infer_media
from recordkit._infer.records import infer_if_records
from recordkit._infer.sample import SAMPLE_BYTES, TableSample, combine, read_sample
from recordkit._infer.text import propose_number_format
from recordkit._infer.values import Column, UnstorableError
from recordkit._infer.windows import series_section, usual_window, window_fields
from recordkit._schema.model import SchemaModel, read_schema
from recordkit._schema.sections import RECORD_ROWS
from recordkit._sources import audio
from recordkit._sources.scanning import list_inputs
from recordkit._sources.tables import is_table, sample_table

_INDEX_NAME = re.compile(r"Unnamed: 0(\.\d+)*|__index_level_\d+__")
_TABLE = "The table"


def _guessed_label(name: str, why: str) -> str:
    return (
        f"The label is a guess, from {why}. If {quoted(name)} is not what you "
        "predict, infer again with --label NAME."
    )


@dataclass
class _Draft:
    """What is known about an input so far."""

    sample: TableSample
    labels: list[str]
    id: str | None
    columns: dict[str, Column] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def guess(self, name: str) -> None:
        """Guesses a column's field, or leaves the column out."""
        values, is_label = self.sample.columns[name], name in self.labels
        is_named_id = values.untyped and bool(roles.ID_NAME.fullmatch(name))
        is_id = name == self.id or (is_named_id and not is_label)
        has_role = name in self.with_role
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
            finding = f"{where}: {error.reason.finding}"
            raise DataError(replace(error.reason, finding=finding)) from None
        if _INDEX_NAME.fullmatch(name) and column.is_whole and not has_role:
            self.sample.left_out[name] = "it is the index that pandas writes"
        else:
            self.columns[name] = column

    @property
    def with_role(self) -> list[str]:
        return self.labels if self.id is None else [*self.labels, self.id]

    def find_log(self, *, must: bool) -> Log | None:
        """The log that the rows plainly are or, if they `must` be one, the likeliest."""
        csv = self.sample.csv or {}
        has_names = csv.get("header") is not False or "names" in csv
        columns = with_clocks(self.columns, self.sample.columns, self.with_role)
        finder = LogFinder(columns, self.sample.file_rows, self.labels, has_names)
        if not must:
            return finder.find()
        log = finder.in_long_form() or finder.find() or finder.assume()
        why = "" if log.order else "No column seems to be a time. "
        self.sample.doubts.append(
            f"{why}The log is taken as {log}. If that is wrong, change `series.by` "
            "and `series.order`."
        )
        return log

    def guess_label(self, log: Log | None, file_columns: Iterable[str]) -> None:
        taken = {self.id, *self.sample.left_out, *file_columns}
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
        for name in self.with_role:
            column = self.columns[name]
            if roles.has_gaps(column) if "classes" in column.keys else column.missing:
                column.doubts.append(
                    f"{NO_DEFAULT}: fill them in, or convert with --max-bad-rows"
                )

    def other_keys(self, features: Sequence[str]) -> dict[str, Any]:
        """What the schema has beside `fields` and `series`."""
        roles = {"features": as_role(features), "label": as_role(self.labels)}
        return {**roles, "id": self.id, "csv": self.sample.csv}

    def in_windows(
        self, log: Log, window: int
    ) -> tuple[dict[str, Guess], dict[str, Any], list[str]]:
        """The fields, the other keys and what to check."""
        with_role = {name: self.columns[name] for name in self.with_role}
        series = series_section(log, window)
        fields, features = window_fields(log, with_role, self.labels, window)
        rest = {"series": series.keys, **self.other_keys(features)}
        return fields, rest, series.doubts

    def offer_windows(self, log: Log) -> list[str]:
        """A whole schema, as comments, for the user who wants windows of the log."""
        window = usual_window(log)
        fields, rest, doubts = self.in_windows(log, window)
        self.sample.doubts.append(
            f"This looks like a log, with {log}. Each row will be a record; for windows, "
            "infer again with --window N, or see the schema's end."
        )
        return [
            f"For windows of {window} rows, use these lines in place of all those above:",
            *(f"# {CHECK}{doubt}" for doubt in all_doubts(fields, doubts)),
            *as_yaml(fields, rest).removesuffix("\n").split("\n"),
        ]


def _heading(sample: TableSample) -> list[str]:
    extent = "all" if sample.whole else "a sample of"
    rows = counted(sample.rows + sample.bad_rows, "row")
    files = counted(len(sample.paths), "file")
    first = f"Inferred from {extent} {rows} of {files}. Types are guesses."
    return [first, *(f"{text}." for text in sorted(sample.descriptions))]


def _files_by_split(sample: TableSample) -> dict[str, str]:
    """For each word such as train or test in the files' names, the first such file."""
    return {
        found[1].lower(): storage.name_of(path)
        for path in reversed(sample.paths)
        if (found := SPLIT_WORD.search(storage.name_of(path)))
    }


def _doubts_about_files(sample: TableSample) -> list[str]:
    doubts = []
    if sample.bad_rows:
        doubts.append(
            f"{counted(sample.bad_rows, 'row')} cannot be converted. `convert "
            "--dry-run` says why, and --max-bad-rows leaves them out."
        )
    return doubts + doubt_about_splits("files", list(_files_by_split(sample).values()))


def _choose_labels(sample: TableSample, given: Sequence[str]) -> list[str]:
    """The columns that --label names. Without it, the one that only test files lack."""
    labels = find_labels([*sample.columns, *sample.in_some_files], given)
    has_test_files = "test" in _files_by_split(sample)
    if not labels and has_test_files and len(sample.in_some_files) == 1:
        labels = list(sample.in_some_files)
        sample.doubts.append(_guessed_label(labels[0], "the files that lack it"))
    for name in labels:
        sample.take_as_label(name)
    return labels


def _infer_table(
    sample: TableSample, labels: Sequence[str], id: str | None, window: int | None
) -> tuple[SchemaModel, list[str]]:
    """With `window`, the rows are taken as a log and cut into windows of that many."""
    labels = _choose_labels(sample, labels)
    if sample.csv is not None:
        propose_number_format(sample.columns, sample.csv, sample.doubts)
    draft = _Draft(sample, labels, find_role(list(sample.columns), "id", id))
    files = FileColumns(sample)
    if not window:
        files.find(draft.with_role)
    for name in sample.columns:
        if name in files.columns:
            draft.columns[name] = files.columns[name]
        else:
            draft.guess(name)
    log = None if files.columns else draft.find_log(must=bool(window))
    if not draft.labels:
        draft.guess_label(log, files.columns)
    if draft.id is None and (guessed := roles.guess_id(draft.columns, draft.labels)):
        draft.id = guessed
        draft.notes.append("The id is a guess, from its name.")
    draft.finish_roles()

    closing = draft.offer_windows(log) if log and not window else []
    if log and window:
        fields, rest, doubts = draft.in_windows(log, window)
        sample.doubts += doubts
    else:
        fields, features = row_fields(draft.columns, draft.with_role)
        rest = draft.other_keys(features) | {"audio": files.audio}
    doubts = all_doubts(fields, [*sample.doubts, *_doubts_about_files(sample)])
    heading = [*_heading(sample), *draft.notes]
    return finish(fields, rest, heading, sample.left_out, doubts, closing), doubts


def infer_schema(
    inputs: Any,
    *,
    label: str | Sequence[str] | None = None,
    id: str | None = None,
    csv: Mapping[str, Any] | None = None,
    window: int | None = None,
    quiet: bool = True,
) -> tuple[SchemaModel, list[str]]:
    """The work of `recordkit.infer`: the schema, and what its comments ask to check."""
    if window is not None and not (type(window) is int and 1 <= window <= RECORD_ROWS):
        raise UsageError(
            f"--window takes a number of rows from 1 to {RECORD_ROWS:,}; found "
            f"{quoted(window)}."
        )
    checked = read_schema({"fields": {"any": "string"}, "csv": dict(csv or {})})
    given = checked.csv.model_dump(exclude_unset=True)
    labels = [str(label)] if isinstance(label, str | int) else list(label or ())
    if is_table(inputs):
        sample = combine([_TABLE], {_TABLE: sample_table(inputs, _TABLE, SAMPLE_BYTES)})
        return _infer_table(sample, labels, id, window)
    paths = as_paths(inputs)
    if are_images(paths):
        found = list_inputs(paths, images=True)
        return infer_media(found.files, labels, id, window, found.warnings)
    if window is None and (schema := infer_if_records(paths, labels, id, quiet=quiet)):
        return schema, []
    found = list_inputs(paths, by_number=window is not None)
    if all(file.path.lower().endswith(audio.SUFFIXES) for file in found.files):
        return infer_media(found.files, labels, id, window, found.warnings)
    sample = read_sample(found.files, given)
    sample.doubts += found.warnings
    return _infer_table(sample, labels, id, window)
