"""What a batch looks like, and how any reader puts one together from decoded fields."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from recordkit._base.errors import UsageError
from recordkit._dataset.info import Manifest
from recordkit._dataset.selection import SplitChoice
from recordkit._loading.preprocessing import (
    FeatureEncoder,
    Operations,
    fitted_encoder,
    stacking_encoder,
    varies_in_length,
)
from recordkit._loading.scaling import Scaler, fitted_scaler
from recordkit._loading.training import Preprocess, training_statistics
from recordkit._schema.resolve import record_spec
from recordkit._schema.roles import Choice, Roles, choose_roles
from recordkit._schema.specs import RecordSpec, Role, StoredField, role_names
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
    def _unfinished_fields(self) -> dict[str, StoredField]:
        """Lists and images become arrays only in a batch, as those take much memory."""
        return {
            name: field
            for name, field in self.fields.items()
            if field.is_variable or field.multi_hot or field.type.image_shape
        }

    def batch(self, ops: Operations, decoded: Mapping[str, Any]) -> Any:
        """The batch, from each field's `batch_values` as an array or as `Lists`."""
        arrays = dict(decoded)
        for name, field in self._unfinished_fields.items():
            arrays[name] = self._as_array(ops, decoded[name], field)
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

    def _as_array(self, ops: Operations, values: Any, field: StoredField) -> Any:
        if isinstance(field.type, Image):
            assert ops.decode_images is not None
            return ops.decode_images(field.type, values)
        lists: Lists = values
        if field.multi_hot:
            return lists.multi_hot(len(field.type.class_names))
        return lists.ragged() if self.ragged else lists.padded(field.batch_padding)


def _of_role(role: Role, array_of: Callable[[str], Any]) -> Any:
    if isinstance(role, str):
        return array_of(role)
    return {name: array_of(name) for name in role}


@dataclass
class BatchOptions:
    """The keywords of `load` that say which fields a batch has, and in what form."""

    features: Choice
    label: Choice
    stack: bool
    ragged: bool
    preprocess: Preprocess = False

    def __post_init__(self) -> None:
        """By default, another dataset's encoding takes its features, in its order."""
        if self.features is ... and isinstance(self.preprocess, Manifest):
            trained = record_spec(self.preprocess.schema)
            self.features = choose_roles(trained, ..., self.label).features

    def layout(
        self,
        record: RecordSpec,
        roles: Roles,
        datasets: Sequence[Manifest] = (),
        split: SplitChoice = None,
        labels: Sequence[str] = (),
    ) -> BatchLayout:
        """Checks that the options suit the fields, for a split of some datasets.

        With no dataset, the records are foreign. The scaler also knows the `labels`, so
        that it can undo their scaling.
        """
        names, statistics = [*roles.names, *labels], {}
        if datasets and (self.preprocess or any(record.fields[n].scale for n in names)):
            statistics = training_statistics(datasets, split, self.preprocess)
        scaler = fitted_scaler(record, names, statistics)
        features = {name: record.fields[name] for name in role_names(roles.features)}
        padded = scaler.fields | scaler.sources | (features if self.preprocess else {})
        if self.ragged and any(map(varies_in_length, padded.values())):
            raise UsageError(
                "`preprocess`, `scale` and `scale_by` give padded lists. Leave `ragged` out."
            )
        if self.preprocess and self.stack:
            raise UsageError(
                "`preprocess` joins the features itself. Leave `stack` out."
            )
        encoder = None
        if self.preprocess:
            encoder = fitted_encoder(features, statistics)
        elif self.stack:
            encoder = stacking_encoder(features)
        return BatchLayout(record, roles, scaler, self.ragged, not datasets, encoder)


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
