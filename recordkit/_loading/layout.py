"""What a batch looks like, and how any reader puts one together from decoded fields."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

from recordkit._base.errors import UsageError
from recordkit._dataset.statistics.field_statistics import FieldStatistics
from recordkit._loading.preprocessing import (
    FeatureEncoder,
    Operations,
    fitted_encoder,
    stacking_encoder,
    varies_in_length,
)
from recordkit._loading.scaling import Scaler, fitted_scaler
from recordkit._schema.specs import RecordSpec, Role, Roles, StoredField, role_names
from recordkit._schema.types.image import Image


def batch_shape(field: StoredField) -> tuple[int | None, ...]:
    """The shape that one record has in a batch."""
    return (len(field.type.class_names),) if field.multi_hot else field.schema_shape


def batch_values(ops: Operations, field: StoredField, stored: Any) -> Any:
    """A field's stored values, as a batch has them."""
    values = field.type.to_tensor(ops, stored)
    if field.is_variable and field.type.is_float:
        # -0.0 is for padding alone.
        return ops.where(ops.is_negative_zero(values), -values, values)
    return values


class Lists(Protocol):
    """How a reader gives a field that is `multi_hot` or has a variable length."""

    def ragged(self) -> Any:
        """Each record's list, with its length."""

    def padded(self, padding: object) -> Any:
        """One array, with each list filled up to the longest."""

    def mask(self) -> Any:
        """For each record and each step of `padded`: whether the list has that step."""

    def multi_hot(self, classes: int) -> Any:
        """For each record and each class: 1 if the list has that index, else 0."""


@dataclass(frozen=True)
class BatchLayout:
    """A batch is `features`, `(features, label)` or `(features, label, weight)`.

    A role that is one name gives an array, and a tuple of names gives a dict. With an
    `encoder`, the features are one float32 array.
    """

    record: RecordSpec
    roles: Roles
    scaler: Scaler
    ragged: bool = False  # Lists keep their lengths. Else they are padded.
    foreign: bool = False  # The records may not fit the schema, so more is checked.
    encoder: FeatureEncoder | None = None

    @functools.cached_property
    def fields(self) -> dict[str, StoredField]:
        """The fields that have a role or give a scale. No other needs to be decoded."""
        names = (*self.roles.names, *self.scaler.sources)
        return {name: self.record.fields[name] for name in names}

    @property
    def features(self) -> dict[str, StoredField]:
        return {name: self.fields[name] for name in role_names(self.roles.features)}

    @functools.cached_property
    def _list_fields(self) -> list[str]:
        fields = self.fields.items()
        return [name for name, field in fields if field.is_variable or field.multi_hot]

    def batch(self, ops: Operations, decoded: Mapping[str, Any]) -> Any:
        """The batch, from each field's `batch_values` as an array or as `Lists`."""
        arrays = dict(decoded)
        for name, field in self.fields.items():
            if isinstance(field.type, Image):  # Only now, as pixels take much memory.
                assert ops.decode_images is not None
                arrays[name] = ops.decode_images(field.type, decoded[name])
        for name in self._list_fields:
            arrays[name] = self._as_array(decoded[name], self.fields[name])
        arrays |= self.scaler.scaled(ops, arrays, role_names(self.roles.features))

        def target(name: str) -> Any:
            """Keras cannot weigh classes by a label of bools."""
            is_bool = self.fields[name].type.is_bool
            return ops.cast(arrays[name], "float32") if is_bool else arrays[name]

        roles = self.roles
        if self.encoder is None:
            features = _of_role(roles.features, arrays.__getitem__)
        else:
            features = self.encoder(ops, arrays, lambda name: decoded[name].mask())
        targets = [
            _of_role(role, target) for role in (roles.label, roles.weight) if role
        ]
        return (features, *targets) if targets else features

    def _as_array(self, lists: Lists, field: StoredField) -> Any:
        if field.multi_hot:
            return lists.multi_hot(len(field.type.class_names))
        return lists.ragged() if self.ragged else lists.padded(field.batch_padding)


def _of_role(role: Role, array_of: Callable[[str], Any]) -> Any:
    if isinstance(role, str):
        return array_of(role)
    return {name: array_of(name) for name in role}


def choose_layout(
    record: RecordSpec,
    roles: Roles,
    *,
    stack: bool = False,
    ragged: bool = False,
    foreign: bool = False,
    statistics: Mapping[str, FieldStatistics] | None = None,
    scaler: Scaler | None = None,
) -> BatchLayout:
    """Checks that a call's options suit its fields. `statistics` turn on preprocessing.

    Records with no training split need no `scaler`.
    """
    scaler = scaler or fitted_scaler(record, roles.names, dict)
    if ragged and any(f.is_variable for f in (scaler.fields | scaler.sources).values()):
        raise UsageError(
            "`scale` and `scale_by` give padded lists. Leave `ragged` out."
        )
    features = {name: record.fields[name] for name in role_names(roles.features)}
    if statistics is None:
        encoder = stacking_encoder(features) if stack else None
    elif stack:
        raise UsageError("`preprocess` joins the features itself. Leave `stack` out.")
    elif ragged and any(map(varies_in_length, features.values())):
        raise UsageError("`preprocess` gives padded features. Leave `ragged` out.")
    else:
        encoder = fitted_encoder(features, statistics)
    return BatchLayout(record, roles, scaler, ragged, foreign, encoder)


class NotInstalledError(UsageError, ModuleNotFoundError):
    """Either way of catching it works."""


@contextlib.contextmanager
def needing_tensorflow(what: str) -> Iterator[None]:
    """For the imports of `what`, the public call that needs TensorFlow or Keras."""
    try:
        yield
    except ModuleNotFoundError as error:
        if str(error.name).partition(".")[0] not in ("tensorflow", "keras"):
            raise
        raise NotInstalledError(
            f"{what} needs TensorFlow, which is not installed. Run `pip install "
            "tensorflow`, or read with `recordkit.batches`, which needs no framework."
        ) from error
