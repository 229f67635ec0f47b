"""One field of a schema: its keys, and the rules for using them together.

A new key is declared in `Field`, and under the same name in the class that needs it:
`FormatKeys` for a type, `InputField` for a stage, or `StoredField` for a reader.
"""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Self

import numpy as np
import pyarrow as pa
import pydantic
from pydantic import BeforeValidator, PlainSerializer, StrictBool, StrictInt

from recordkit._base import limits
from recordkit._base.wording import nearest, quoted, suggestion
from recordkit._schema.document import RuleError
from recordkit._schema.types import TYPES
from recordkit._schema.types.base import (
    Ambiguous,
    FieldType,
    NumberFormat,
    Token,
    Unit,
    spelled,
    with_keys,
)
from recordkit._schema.types.image import Fit
from recordkit._schema.types.text import Classes

if TYPE_CHECKING:
    TypeName = str
else:
    TypeName = Literal[tuple(TYPES)]

Take = Literal[
    "all", "same", "first", "last", "commonest", "min", "max", "mean", "sum", "remaining"
]  # fmt: skip
Combine = Literal["mean", "first", "last", "min", "max", "sum", "count"]
Over = Literal["window", "horizon"]


@dataclass(frozen=True)
class Transform:
    """A function that is stored in place of a field's values, and its inverse."""

    function: Callable[[np.ndarray], np.ndarray]
    undo: Callable[[np.ndarray], np.ndarray]
    above: int  # Only greater values are in its domain.

    def apply(self, values: np.ndarray) -> np.ndarray:
        """Works in doubles, so that a float32 from `restore` is stored as it was."""
        return self.function(values.astype(np.float64)).astype(values.dtype)

    def restore(self, stored: pa.Array) -> pa.Array:
        """The values as the input had them, but for rounding. Nulls stay."""
        values = self.undo(stored.cast(pa.float64()).to_numpy(zero_copy_only=False))
        is_null = stored.is_null().to_numpy(zero_copy_only=False)
        return pa.array(values, mask=is_null).cast(stored.type)


TRANSFORMS = {
    "log": Transform(np.log, np.exp, above=0),
    "log1p": Transform(np.log1p, np.expm1, above=-1),
}

# The keys that describe a record. All others say how it is made from the input.
STORED_KEYS = (
    "type",
    "shape",
    "classes",
    "default",
    "multi_hot",
    "embed",
    "transform",
    "fit",
)
# The keys whose values are written as the field's input is.
CONSTANT_KEYS = ("default", "pad", "min", "max")
# In `file`: a column's name, and perhaps a width to fill with zeros, as in {id:05}.
FILE_PLACEHOLDER = re.compile(r"\{([^{}]+?)(?::0([0-9]{1,2})d?)?\}")
# The keys that only some types take.
_TYPE_KEYS = {key for kind in TYPES.values() for key in kind.keys}


def _name(value: object) -> object:
    return str(value) if type(value) is int else value


def _one_or_many(value: object) -> object:
    return (value,) if isinstance(value, str | int | float) else value


def _json_token(value: object) -> object:
    return ".nan" if isinstance(value, float) and math.isnan(value) else value


Name = Annotated[str, BeforeValidator(_name, json_schema_input_type=str | int)]
NameList = Annotated[tuple[Name, ...], pydantic.Field(min_length=1)]
Names = Annotated[
    NameList,
    BeforeValidator(_one_or_many, json_schema_input_type=str | int | list[str | int]),
]
Value = Annotated[StrictBool | StrictInt | float | str, PlainSerializer(_json_token)]
Tokens = Annotated[
    tuple[Value, ...],
    BeforeValidator(_one_or_many, json_schema_input_type=Token | list[Token]),
]


def _expression(value: object) -> object:
    if isinstance(value, list | tuple):
        raise ValueError('an expression is text. Put it in quotes: "[a, b]"')
    return spelled(value) if isinstance(value, int | float) else value


Expression = Annotated[
    str,
    pydantic.Field(min_length=1),
    BeforeValidator(_expression, json_schema_input_type=Token),
]
_Texts = Annotated[
    tuple[Annotated[str, pydantic.Field(min_length=1)], ...],
    BeforeValidator(_one_or_many, json_schema_input_type=str | list[str]),
]
_Bound = StrictInt | float | str
_Length = Annotated[StrictInt, pydantic.Field(ge=1)]


def _either(words: Sequence[str]) -> str:
    *others, last = words
    return f"{', '.join(others)} or {last}" if others else last


class Section(pydantic.BaseModel):
    """Keys that stand together in a schema.

    Two tables say which go together. An entry such as "take" is a key with any value
    but its default, and one such as "take: mean" is a key with that value.
    """

    model_config = pydantic.ConfigDict(frozen=True, extra="forbid")
    _needs_one_of: ClassVar[dict[str, list[str]]] = {}
    _excludes: ClassVar[dict[str, list[str]]] = {}

    def _given(self) -> set[str]:
        """The keys that do not have their default, in both forms of an entry."""
        given, declared = set(), type(self).model_fields
        for key in self.model_fields_set:
            value = getattr(self, key)
            if value != declared[key].default:
                given |= {key, f"{key}: {value}"} if isinstance(value, str) else {key}
        return given

    @pydantic.model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, written: object) -> object:
        """This comes first, because a misspelt key causes other errors too."""
        for key in written if isinstance(written, dict) else ():
            if key not in cls.model_fields:
                hint = suggestion(str(key), list(cls.model_fields))
                raise RuleError(f"unknown key {quoted(key)}. {hint}", key)
        return written

    @pydantic.model_validator(mode="after")
    def _check_tables(self) -> Self:
        given = self._given()
        for key, needed in self._needs_one_of.items():
            if key in given and given.isdisjoint(needed):
                raise ValueError(f"`{key}` needs {_either([f'`{n}`' for n in needed])}")
        for key, excluded in self._excludes.items():
            if key in given and (others := given.intersection(excluded)):
                raise ValueError(
                    f"give `{key}` or `{min(others)}`, not both: leave one of them out"
                )
        return self


def described(text: str, default: Any = None) -> Any:
    return pydantic.Field(default, description=text)


class Field(Section):
    """What each record stores under one name, and where in the input it comes from."""

    type: TypeName = described("The type of each value.", ...)
    shape: tuple[_Length | None, ...] = described(
        "Of one example. A first null is any length.", ()
    )
    columns: Names | None = described(
        "A name, pattern or range, or a list. Default: the field's name."
    )
    compute: Expression | None = described(
        "In place of a column: an expression in DuckDB's SQL over the row's fields."
    )
    optional: StrictBool = described(
        "A file may lack the column, and then has the `default`.", False
    )
    store: StrictBool = described(
        "With false it is read for expressions, keys and splits, but in no record.",
        True,
    )
    transform: Literal["log", "log1p"] | None = described(
        "Records store this function of the value, and `predict` undoes it."
    )
    transpose: StrictBool | None = described(
        "True if the input comes channel by channel."
    )
    source: Name | NameList | None = described(
        "The zipped or joined input that has the columns, or one for each channel."
    )
    file: str | None = described(
        "The file that has the value, such as photos/{id}.jpg. Columns go in braces."
    )
    fit: Fit = described("How an image of other proportions gets its shape.", "crop")
    classes: tuple[Value | tuple[Value, ...], ...] | None = described(
        "The allowed values; stored as indexes."
    )
    missing: Tokens = described(
        "More tokens that mean no value, in this field alone.", ()
    )
    default: Value | tuple[()] | None = described("Stored where the value is missing.")
    pad: Value | None = described("Fills a short list up to the shape.")
    truncate: StrictBool = described("Cuts a long list down to the shape.", False)
    format: str | None = described(
        "The strptime pattern of a timestamp that is not ISO 8601, or a duration's parts."
    )
    unit: Unit | None = described(
        "What a timestamp or duration given as a number counts. For a number: the unit "
        "to store durations in."
    )
    century_start: Annotated[StrictInt, pydantic.Field(ge=1, le=9900)] | None = (
        described("The first of the hundred years that %y stands for. Default: 1969.")
    )
    ambiguous: Ambiguous | None = described(
        "Which to take of a local time that occurs twice. Default: it is a bad row."
    )
    separator: Annotated[str, pydantic.Field(min_length=1)] | None = described(
        "What alone parts the items of a list in one cell."
    )
    strip: _Texts = described("Text to take off either end of a number.", ())
    literals: StrictBool = described(
        "Text such as '=1' or b'a' is read as Python reads it.", False
    )
    min: _Bound | None = described("The least value allowed.")
    max: _Bound | None = described("The greatest value allowed.")
    clip: StrictBool = described("Stores a value out of range as the bound.", False)
    multi_hot: StrictBool = described(
        "Yields a list of classes as a vector of 0 and 1.", False
    )
    scale: Literal["standard"] | None = described(
        "Readers yield it scaled by the training split's mean and spread, by channel."
    )
    scale_by: Name | None = described(
        "Readers yield it scaled by that field's mean and spread in the same record."
    )
    scale_channels: tuple[Annotated[StrictInt, pydantic.Field(ge=0)], ...] = described(
        "The channels of `scale_by`, from 0. Default: those from the same columns.", ()
    )
    embed: _Length | None = described(
        "The length of the trainable vector that the preprocessor gives each value."
    )
    take: Take | None = described("In a series: what is stored of a window's rows.")
    combine: Combine | None = described(
        "With `series.every`: what a bin's values become. Default: mean for floats, "
        "else last."
    )
    over: Over = described("In a series: the rows that `take` looks at.", "window")
    carry: _Length | None = described(
        "In a series: a missing value takes the last real one, at most so many rows "
        "back."
    )

    _needs_one_of: ClassVar = {
        "clip": ["min", "max"],
        "multi_hot": ["classes"],
        "scale_channels": ["scale_by"],
    }
    _excludes: ClassVar = {
        "compute": ["columns", "source", "file", "optional", "transpose"],
        "file": ["columns"],
        "format": ["unit"],
        "embed": ["scale", "scale_by"],
        "take: remaining": [
            *("shape", "columns", "source", "compute", "carry", "combine"),
            "over: horizon",
        ],
    }

    @pydantic.field_validator("type", mode="before")
    @classmethod
    def _refuse_unknown_type(cls, name: object) -> object:
        if isinstance(name, str) and name in TYPES:
            return name
        near = "".join(f" Did you mean {n}?" for n in nearest(str(name), TYPES, 1))
        raise ValueError(
            f"unknown type {quoted(name)}.{near} The types are {', '.join(TYPES)}"
        )

    @pydantic.model_validator(mode="after")
    def _check(self) -> Self:
        _check_type_keys(self)
        _check_shape(self)
        kind = type_of(self)
        kind.check_notation(with_keys(NumberFormat, self))
        _check_values(self)
        _check_file(self)
        for key in ("default", "pad"):
            if constant_of(self, key) is not None:
                # The model is frozen, but it is still being built.
                self.__dict__[key] = kind.canonical(getattr(self, key))
        return self


def type_of(field: Field) -> FieldType:
    written = TYPES[field.type].for_field(field)
    if field.classes is None:
        return written
    return Classes(written, field.classes)


def sources_of(field: Field) -> tuple[str | None, ...]:
    """The inputs that have the field's columns. None is the main one."""
    return field.source if isinstance(field.source, tuple) else (field.source,)


def constant_of(
    field: Field, key: str, timezone: str | None = None
) -> pa.Scalar | None:
    """The field's `default`, `pad`, `min` or `max` as it is stored."""
    token = getattr(field, key)
    if token is None or token == ():
        return None
    try:
        notation = with_keys(NumberFormat, field, timezone=timezone, strip=())
        return type_of(field).constant(token, notation)
    except ValueError as reason:
        raise ValueError(f"the {key} {quoted(spelled(token))} {reason}") from None


def _check_type_keys(field: Field) -> None:
    for key in sorted(field._given() & _TYPE_KEYS):
        if key not in TYPES[field.type].keys:
            fitting = _either([name for name in TYPES if key in TYPES[name].keys])
            raise ValueError(f"`{key}` needs the type {fitting}, not {field.type}")
        if field.classes is not None and key not in Classes.keys:
            raise ValueError(f"`{key}` does not go with `classes`")
    if field.literals and type_of(field).is_number:
        raise ValueError("`literals` needs text: string, bytes or `classes`")
    if {field.take, field.combine} & {"min", "max"} and type_of(field).is_text:
        raise ValueError("text has no `min` or `max`. Take its `first` or `last`")


def _check_shape(field: Field) -> None:
    shape, is_variable = field.shape, None in field.shape
    if None in shape[1:]:
        raise ValueError("only the first length of a shape may be null")
    size = math.prod(length or 1 for length in shape)
    if size > limits.FIELD_VALUES:
        raise ValueError(
            f"the shape has {size:,} values; the limit is {limits.FIELD_VALUES:,}"
        )
    is_fixed_list = bool(shape) and not is_variable
    if (field.pad is not None or field.truncate) and not is_fixed_list:
        raise ValueError("`pad` and `truncate` need a fixed shape, such as [100]")
    if field.separator is not None and not shape:
        raise ValueError("`separator` parts a list, so it needs a shape such as [null]")
    if field.default == () and not is_variable:
        raise ValueError("the default [] needs a shape of any length, such as [null]")
    if (field.multi_hot or field.embed) and len(shape) > 1:
        raise ValueError("`multi_hot` or `embed` needs a shape of at most one length")
    if field.multi_hot and not shape:
        raise ValueError("`multi_hot` needs a list's shape, such as [null]")
    if field.transpose and (len(shape) != 2 or is_variable):
        raise ValueError("`transpose` needs a fixed shape of [steps, channels]")
    if isinstance(field.source, tuple):
        count = len(field.source)
        if len(set(field.source)) < count:
            raise ValueError("`source` names an input twice")
        if not shape or shape[-1] != count:
            raise ValueError(
                f"each of the {count} inputs under `source` is one channel, so the "
                f"shape must end in {count}, such as [128, {count}]"
            )
        if field.transpose is not None:
            raise ValueError("`transpose` does not go with a list under `source`")


def selects_many(selector: str) -> bool:
    """Whether an entry of `columns` looks like a pattern or a range."""
    return "*" in selector or "?" in selector or ".." in selector


def columns_in(pattern: str) -> tuple[str, ...]:
    """The distinct columns that a field's `file` names."""
    return tuple(dict.fromkeys(name for name, _ in FILE_PLACEHOLDER.findall(pattern)))


def _check_file(field: Field) -> None:
    kind, pattern = type_of(field), field.file
    if kind.image_shape and (field.pad is not None or field.truncate):
        raise ValueError("an image takes `fit: pad` or `fit: crop`, not these keys")
    if (kind.image_shape or pattern) and isinstance(field.source, tuple):
        raise ValueError("an image or a `file` comes from one `source`, not a list")
    if pattern is None:
        return
    if not columns_in(pattern) or re.search("[{}]", FILE_PLACEHOLDER.sub("", pattern)):
        raise ValueError(
            '`file` must name columns in braces, such as "photos/{id}.jpg"; found '
            f"{quoted(pattern)}"
        )
    is_one_value = kind.is_binary and bool(kind.image_shape or not field.shape)
    if not is_one_value and not (kind.is_number and field.shape):
        raise ValueError(
            "`file` needs the type image, bytes with no shape, or numbers with a shape"
        )


def _check_values(field: Field) -> None:
    low, high = constant_of(field, "min"), constant_of(field, "max")
    bounds = [bound.as_py() for bound in (low, high) if bound is not None]
    if any(map(math.isnan, bounds)):
        raise ValueError("`min` and `max` cannot be NaN")
    if bounds != sorted(bounds):
        raise ValueError("`min` is greater than `max`")
    if field.optional and field.store and field.default is None:
        raise ValueError(
            "`optional` needs a `default`, for the files that lack the column"
        )
    if field.carry and not field.store:
        raise ValueError(
            "expressions see a value before `carry`, so with `store: false` it does "
            "nothing. Give `carry` to the computed field"
        )
    if field.transform is None:
        return
    if field.take == "remaining" and field.transform == "log":
        raise ValueError("`take: remaining` ends at 0, which has no log. Use log1p")
    above = TRANSFORMS[field.transform].above
    for key in ("default", "pad"):
        value = constant_of(field, key)
        if value is not None and value.as_py() <= above:
            raise ValueError(
                f"the {key} is transformed as any value is, and {field.transform} needs "
                f"one above {above}. Give another, or .nan"
            )
