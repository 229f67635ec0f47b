"""What a batch looks like: its fields, their places in the tuple, and their shapes."""

import contextlib
import functools
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from recordkit._base.errors import SchemaError, UsageError
from recordkit._base.wording import quoted
from recordkit._dataset.statistics.field_statistics import FieldStatistics
from recordkit._loading.preprocessing import Encoding, encodings_for, varies_in_length
from recordkit._schema.roles import Roles
from recordkit._schema.specs import RecordSpec, Role, StoredField, role_names


def batch_shape(field: StoredField) -> tuple[int | None, ...]:
    """The shape that one record has in a batch."""
    return (len(field.type.class_names),) if field.multi_hot else field.shape


def batch_dtype(field: StoredField) -> str:
    return "float32" if field.multi_hot else field.type.tensor


def flat_size(field: StoredField) -> int:
    """How many values one record, or one step of a list, has in a batch."""
    return math.prod(length or 1 for length in batch_shape(field))


@dataclass(frozen=True)
class BatchLayout:
    """A batch is `features`, `(features, label)` or `(features, label, weight)`.

    A role that is one name gives an array, and a tuple of names gives a dict. With
    `stack` or `encodings`, the features are one float32 array.
    """

    record: RecordSpec
    roles: Roles
    stack: bool = False
    ragged: bool = False  # Lists keep their lengths. Else they are padded.
    foreign: bool = False  # The records may not fit the schema, so more is checked.
    encodings: Mapping[str, Encoding] | None = None

    @functools.cached_property
    def fields(self) -> dict[str, StoredField]:
        """The fields that have a role. No other needs to be decoded."""
        return {name: self.record.fields[name] for name in self.roles.names}

    @property
    def features(self) -> dict[str, StoredField]:
        return {name: self.fields[name] for name in role_names(self.roles.features)}

    @property
    def has_lists(self) -> bool:
        """Whether a record's shape in a batch depends on the other records there."""
        return any(map(varies_in_length, self.fields.values()))

    def as_batch(
        self, arrays: Mapping[str, Any], joined: Any, as_float: Callable[[Any], Any]
    ) -> Any:
        """Puts the fields' arrays in their places. `joined` stands for all features.

        A bool label goes through `as_float`, as Keras cannot weigh classes by bools.
        """

        def target(name: str) -> Any:
            is_bool = self.fields[name].type.tensor == "bool"
            return as_float(arrays[name]) if is_bool else arrays[name]

        def item(role: Role, array_of: Callable[[str], Any]) -> Any:
            if isinstance(role, str):
                return array_of(role)
            return {name: array_of(name) for name in role}

        roles = self.roles
        features = (
            item(roles.features, arrays.__getitem__) if joined is None else joined
        )
        targets = [item(role, target) for role in (roles.label, roles.weight) if role]
        return (features, *targets) if targets else features


def _check_stackable(name: str, field: StoredField) -> None:
    if varies_in_length(field):
        why = "has a variable length"
    elif field.type.is_text or field.type.is_time:
        why = f"is of the type {field.type}"
    else:
        return
    raise SchemaError(
        f"stack=True joins numbers, and the field {quoted(name)} {why}. Leave it out "
        "with `features=[...]`, or use `info(path).preprocessor()`."
    )


def _check_preprocessing(
    features: Mapping[str, StoredField], stack: bool, ragged: bool
) -> None:
    if stack:
        raise UsageError("`preprocess` joins the features itself. Leave `stack` out.")
    if ragged and any(map(varies_in_length, features.values())):
        raise UsageError("`preprocess` gives padded features. Leave `ragged` out.")


def choose_layout(
    record: RecordSpec,
    roles: Roles,
    *,
    stack: bool = False,
    ragged: bool = False,
    foreign: bool = False,
    statistics: Mapping[str, FieldStatistics] | None = None,
) -> BatchLayout:
    """Checks that a call's options suit its fields. `statistics` turn on preprocessing."""
    features = {name: record.fields[name] for name in role_names(roles.features)}
    encodings = None
    if statistics is not None:
        _check_preprocessing(features, stack, ragged)
        encodings = encodings_for(record, roles.features, statistics)
    if stack:
        for name, field in features.items():
            _check_stackable(name, field)
    return BatchLayout(record, roles, stack, ragged, foreign, encodings)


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
