"""The rules for `compute` and `where`: which fields they use, and what they must give."""

import graphlib
from collections.abc import Iterable, Mapping

import pyarrow as pa

from recordkit._base import limits
from recordkit._base.arrays import is_list, is_text
from recordkit._base.wording import listed, quoted, suggestion
from recordkit._schema import document, expressions
from recordkit._schema.document import RuleError, checking
from recordkit._schema.field import Field, sources_of, type_of
from recordkit._schema.series import Series, is_of_event, shape_in_row
from recordkit._schema.types.base import NumberFormat, WrongTypeError, with_keys

_Fields = Mapping[str, Field]
_Shape = tuple[int | None, ...]


def _field_named(name: str, fields: _Fields) -> str:
    """As in SQL, letter case does not count, unless two fields differ only by it."""
    if name in fields:
        return name
    found = [field for field in fields if field.lower() == name.lower()]
    if len(found) != 1:
        raise ValueError(
            f"{quoted(name)} is no field. {suggestion(name, list(fields))} If it is a "
            "column, add this line to `fields`, with the type that it has: "
            f"{document.flow(name)}: {{type: float64, store: false}}"
        )
    return found[0]


def fields_in(expression: str | None, fields: _Fields) -> list[str]:
    """The fields that an expression names."""
    names = expressions.names_in(expression) if expression else ()
    return list(dict.fromkeys(_field_named(name, fields) for name in names))


def with_inputs(names: Iterable[str], fields: _Fields) -> list[str]:
    """Some fields and all that they are computed from, each after those that it uses."""
    uses: dict[str, list[str]] = {}
    waiting = list(names)
    while waiting:
        if (name := waiting.pop()) not in uses:
            uses[name] = fields_in(fields[name].compute, fields)
            waiting += uses[name]
    return list(graphlib.TopologicalSorter(uses).static_order())


def fields_in_expressions(where: str | None, fields: _Fields) -> set[str]:
    """The fields that any expression names."""
    texts = (where, *(field.compute for field in fields.values()))
    return {name for text in texts for name in fields_in(text, fields)}


def _why_not_in_row(name: str, field: Field, series: Series | None) -> str | None:
    """Why a field has no value yet when expressions are evaluated."""
    if field.take == "remaining":
        return "has `take: remaining`"
    if is_of_event(field, series):
        return "is a value of an event"
    if field.file or type_of(field).image_shape:
        return "is an image or a `file`"
    if series is None or series.pivot is None or field.compute or field.source:
        return None
    is_key = name in (*(series.by or ()), series.order)
    is_long = {series.pivot.names, series.pivot.values} >= {*(field.columns or (name,))}
    return None if is_key or is_long else "comes from the `pivot`"


def _result_type(
    text: str, fields: _Fields, series: Series | None, timezone: str | None
) -> pa.DataType:
    columns = {"": pa.array([], pa.bool_())}  # DuckDB needs at least one.
    names = fields_in(text, fields)
    if len({name.lower() for name in names}) < len(names):
        raise ValueError(f"SQL cannot tell {listed(names)} apart. Rename one of them")
    for name in names:
        if why := _why_not_in_row(name, fields[name], series):
            raise ValueError(f"{quoted(name)} {why}, so no expression can use it")
        kind = type_of(fields[name]).exported
        for _ in shape_in_row(fields[name], series):
            kind = pa.list_(kind)
        columns[name] = pa.array([], kind)
    return expressions.result_type(text, pa.table(columns), timezone)


def _check_result(result: pa.DataType, field: Field, shape: _Shape) -> None:
    """Raises ValueError if no value of an expression's type could fill its field."""
    if is_list(result) and not shape:
        raise ValueError("it gives a list, so the field needs a `shape` that holds it")
    if shape and not is_list(result) and not field.separator:
        raise ValueError("it gives one value, but the field's `shape` needs a list")
    while is_list(result):
        result = result.value_type
    kind = type_of(field)
    is_written = field.strip or field.separator
    try:
        if is_text(result) and kind.is_number and not is_written:
            raise WrongTypeError
        if not pa.types.is_null(result):
            kind.read(pa.array([], result), with_keys(NumberFormat, field))
    except (WrongTypeError, pa.ArrowNotImplementedError):
        raise ValueError(
            f"it gives values of the type {result}, but the field is {kind}. Change "
            "`type`, or convert them: CAST(x AS DOUBLE) makes a number of text, and "
            "epoch(x) the seconds of a time"
        ) from None


def _check_size(text: str, fields: _Fields, sizes: Mapping[str, int]) -> int:
    names = expressions.names_in(text)
    size = expressions.size_of(
        text, {name: sizes.get(_field_named(name, fields), 1) for name in names}
    )
    if size > limits.EXPRESSION_VALUES:
        raise ValueError(
            "with its computed fields and replacements written out, it is over the "
            f"limit of {limits.EXPRESSION_VALUES:,} values"
        )
    return size


def check_expressions(
    where: str | None, fields: _Fields, series: Series | None, timezone: str | None
) -> None:
    """Raises ValueError unless each expression is allowed, and has the right type."""
    computed = {name: field.compute for name, field in fields.items() if field.compute}
    for name, text in computed.items():
        with checking("fields", name, "compute"):
            result = _result_type(text, fields, series, timezone)
            _check_result(result, fields[name], shape_in_row(fields[name], series))
    try:
        in_order = with_inputs(computed, fields)
    except graphlib.CycleError as error:
        cycle = error.args[1]
        message = (
            f"it is computed from itself: {' <- '.join(map(quoted, cycle[::-1]))}. To "
            "change a column, read it under another name, with `columns` and `store: false`"
        )
        raise RuleError(message, "fields", cycle[0], "compute") from None
    sizes: dict[str, int] = {}
    for name in filter(computed.__contains__, in_order):
        with checking("fields", name, "compute"):
            sizes[name] = _check_size(computed[name], fields, sizes)
    if where is not None:
        with checking("where"):
            if _result_type(where, fields, series, timezone) != pa.bool_():
                raise ValueError("`where` must be true or false, such as `price > 0`")
            _check_size(where, fields, sizes)


def _origin(name: str, fields: _Fields) -> object:
    """Equal for two fields that read the same columns."""
    field = fields[name]
    columns = tuple(column.lower() for column in field.columns or (name,))
    return name if field.compute else (sources_of(field), columns)


def check_label_is_hidden(feature: str, labels: Iterable[str], fields: _Fields) -> None:
    """Raises ValueError if a feature is computed from a label, but for its past."""
    used = {_origin(n, fields) for n in with_inputs([feature], fields) if n != feature}
    for label in labels:
        is_past = fields[feature].over == "window" and fields[label].over == "horizon"
        if not is_past and _origin(label, fields) in used:
            raise ValueError(
                f"it is a feature and is computed from the label {quoted(label)}, so a "
                "model would be shown the answer. Give the field `store: false`, or leave "
                "it out of `features`"
            )
