"""`predict`: a model's outputs for some records, beside their ids and labels."""

import numbers
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from recordkit._base.caller import warn
from recordkit._base.errors import DataError, SchemaError, UsageError
from recordkit._base.wording import counted, listed, quoted, suggestion
from recordkit._dataset.field_statistics import pooled
from recordkit._dataset.info import Manifest
from recordkit._dataset.selection import select
from recordkit._dataset.splits import SplitChoice
from recordkit._loading.layout import Layout
from recordkit._loading.numpy.arrays import Records
from recordkit._loading.numpy.one_pass import read_pass
from recordkit._loading.plan import plan_reading
from recordkit._loading.predicting.predictions import Prediction, Target, raw_prediction
from recordkit._loading.predicting.prepare import (
    RawRecords,
    Shaping,
    feature_layout,
)
from recordkit._schema.resolve import record_spec
from recordkit._schema.roles import Choice, choose_roles
from recordkit._schema.specs import RecordSpec, role_names


@dataclass(frozen=True)
class Request:
    """The keywords of `DatasetInfo.predict`."""

    features: Choice
    label: Choice
    columns: str | Sequence[str]
    batch_size: int
    logits: bool | None
    shaping: Shaping


@dataclass(frozen=True)
class Predicted:
    """The columns of a table of predictions, in three groups from left to right."""

    leading: dict[str, pa.Array]  # The id, and other fields that were asked for.
    outputs: dict[str, np.ndarray]
    labels: dict[str, pa.Array]


@dataclass(frozen=True)
class _Inputs:
    """Batches of features, and the same records' columns that go into the table."""

    batches: Iterable[Any]
    layout: Layout
    columns: Mapping[str, pa.Array]

    def for_model(self) -> Iterable[Any]:
        if not self.layout.ragged:
            return self.batches
        from recordkit._loading.tensorflow.ragged import with_ragged_tensors

        return (with_ragged_tensors(batch, self.layout) for batch in self.batches)


@dataclass(frozen=True)
class _Fields:
    """The fields that the model takes, that it predicts, and that name a record."""

    features: str | tuple[str, ...]
    labels: tuple[str, ...]
    id: tuple[str, ...]  # One name, or none.
    extra: tuple[str, ...]

    @property
    def shown(self) -> tuple[str, ...]:
        return (*self.id, *self.extra, *self.labels)

    @classmethod
    def of(cls, record: RecordSpec, request: Request) -> "_Fields":
        roles = choose_roles(record, request.features, request.label, None)
        asked = request.columns
        extra = (asked,) if isinstance(asked, str) else tuple(asked)
        for name in extra:
            if name not in record.fields:
                hint = suggestion(str(name), list(record.fields))
                raise SchemaError(
                    f"`columns` names {quoted(name)}, which is no field. {hint}"
                )
        return cls(
            roles.features, role_names(roles.label), role_names(record.id), extra
        )


def _stored_inputs(
    dataset: Manifest, split: SplitChoice, fields: _Fields, request: Request
) -> _Inputs:
    plan = plan_reading(
        dataset.path,
        split,
        features=fields.features,
        label=None,
        batch_size=request.batch_size,
        **vars(request.shaping),
    )
    stored = select(dataset, split).record.fields
    shown = {name: stored[name] for name in fields.shown if name in stored}
    files = plan.files if shown else ()
    blocks = [block.columns(shown) for file in files for block in file.blocks()]
    columns = {
        name: pa.concat_arrays([block[name] for block in blocks]) for name in shown
    }
    return _Inputs(read_pass(plan, seed=()), plan.layout, columns)


def _true_labels(
    raw: RawRecords, beside: Sequence[str], labels: Sequence[str], count: int
) -> dict[str, pa.Array]:
    """The labels, if each of the `count` records has them. They never cost a record."""
    try:
        columns = raw.columns([*beside, *labels], quiet=True)
    except DataError:
        columns = {}
    if columns and len(columns[labels[0]]) == count:
        return {name: columns[name] for name in labels}
    warn(
        f"Not every record has a valid {listed(labels)}, so the predictions come "
        "without the true label."
    )
    return {}


def _raw_inputs(
    dataset: Manifest, raw: RawRecords, fields: _Fields, request: Request
) -> _Inputs:
    layout = feature_layout(dataset, fields.features, None, request.shaping)
    names = [*layout.fields, *fields.extra, *filter(raw.tell, fields.id)]
    columns = raw.columns(names)
    count = len(columns[names[0]])
    labels = [name for name in fields.labels if name not in columns and raw.tell(name)]
    if labels:
        columns |= _true_labels(raw, names, labels, count)
    records, size = Records(columns, layout), request.batch_size
    batches = (records.batch(start, start + size) for start in range(0, count, size))
    return _Inputs(batches, layout, columns)


def _rows_in(features: Any) -> int:
    one = next(iter(features.values())) if isinstance(features, dict) else features
    return int(one.shape[0])


def _by_name(outputs: Any, model: Any, labels: Sequence[str]) -> dict[str, Any]:
    """A model's outputs under the names of their labels or, with none, their own."""
    if isinstance(outputs, Mapping):
        named = dict(outputs)
    else:
        each = outputs if isinstance(outputs, list | tuple) else [outputs]
        names = list(getattr(model, "output_names", None) or ())
        if len(names) != len(each) or (labels and set(names) != set(labels)):
            fits = len(labels) == len(each)
            names = list(labels) if fits else [str(at) for at in range(len(each))]
        named = dict(zip(names, each, strict=True))
    if len(named) == len(labels) == 1:
        return dict(zip(labels, named.values(), strict=True))
    if labels and named.keys() != set(labels):
        raise UsageError(
            f"The model has {counted(len(named), 'output')} ({listed(named)}), but the "
            f"label is {listed(labels)}. Name the fields that it predicts with "
            "`label=`, or give `label=None` for its outputs as they are."
        )
    return {name: named[name] for name in labels or named}


def _outputs(
    model: Any, batches: Iterable[Any], labels: Sequence[str]
) -> Iterator[dict[str, np.ndarray]]:
    call = getattr(model, "predict_on_batch", model)
    for features in batches:
        named = _by_name(call(features), model, labels)
        arrays = {name: np.asarray(output) for name, output in named.items()}
        for output in arrays.values():
            if output.shape[:1] != (_rows_in(features),):
                raise UsageError(
                    f"For {counted(_rows_in(features), 'record')} the model gives the "
                    f"shape {list(output.shape)}. Its first axis must be the batch."
                )
        yield arrays


def _gives_logits(model: Any, name: str, place: int) -> bool:
    """Whether a Keras model was compiled with a loss that says `from_logits`."""
    loss: Any = getattr(model, "loss", None)
    if isinstance(loss, Mapping):
        loss = loss.get(name)
    elif isinstance(loss, list | tuple):
        names = list(getattr(model, "output_names", None) or ())
        loss = loss[names.index(name) if name in names else place]
    return hasattr(loss, "get_config") and bool(loss.get_config().get("from_logits"))


def _target(
    dataset: Manifest, model: Any, name: str, place: int, logits: bool | None
) -> Target:
    each = (split.statistics for split in dataset.splits.values())
    seen = pooled(statistics[name] for statistics in each if name in statistics)
    if logits is None:
        logits = _gives_logits(model, name, place)
    return Target(name, record_spec(dataset.schema).fields[name], seen, logits)


def _prediction_columns(
    batches: Sequence[Mapping[str, Prediction]],
) -> Iterator[tuple[str, np.ndarray]]:
    """With several outputs, each column has its output's name in it."""
    for name, first in batches[0].items():
        suffix = f"_{name}" if len(batches[0]) > 1 else ""
        each = [batch[name] for batch in batches]
        yield f"prediction{suffix}", np.concatenate([own.values for own in each])
        for class_name in first.probabilities:
            column = np.concatenate([own.probabilities[class_name] for own in each])
            yield f"probability{suffix}_{class_name}", column


def _check_call(
    model: Any, split: SplitChoice, rows: RawRecords | None, batch_size: object
) -> None:
    if not callable(model):
        raise UsageError(
            "`model` must be a Keras model or a function of a batch of features, not a "
            f"{type(model).__name__}. Of an exported model, give its `serve`."
        )
    if rows is not None and split is not None:
        raise UsageError("`split` and `rows` exclude each other. Give one.")
    if not isinstance(split, str | list | tuple | None):
        raise UsageError(
            f"`split` takes a name, not a {type(split).__name__}. Give raw rows as "
            "`rows=...`."
        )
    if not isinstance(batch_size, numbers.Integral) or int(batch_size) < 1:
        raise UsageError(
            f"`batch_size` must be a whole number above 0; found {batch_size!r}."
        )


def predict(
    dataset: Manifest,
    model: Any,
    split: SplitChoice,
    rows: RawRecords | None,
    request: Request,
) -> Predicted:
    """Predicts each record of `split`, or each that `rows` make."""
    _check_call(model, split, rows, request.batch_size)
    record = record_spec(dataset.schema)
    fields = _Fields.of(record, request)
    if rows is None:
        inputs = _stored_inputs(dataset, split, fields, request)
    else:
        inputs = _raw_inputs(dataset, rows, fields, request)
    readers = {
        name: _target(dataset, model, name, place, request.logits).read
        for place, name in enumerate(fields.labels)
    }
    batches = [
        {name: readers.get(name, raw_prediction)(own) for name, own in outputs.items()}
        for outputs in _outputs(model, inputs.for_model(), fields.labels)
    ]
    known, leading = inputs.columns, (*fields.id, *fields.extra)
    return Predicted(
        leading={name: known[name] for name in leading if name in known},
        outputs=dict(_prediction_columns(batches)),
        labels={name: known[name] for name in fields.labels if name in known},
    )
