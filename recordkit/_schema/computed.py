"""The expressions of `compute` and `where`: which are allowed, and their values.

They are in DuckDB's SQL, and DuckDB is imported at the first one. A schema may come with
a stranger's dataset, so DuckDB gets no files, network or extensions.
"""

import functools
import graphlib
import json
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from recordkit._base import limits
from recordkit._base.arrays import as_mask, is_list, is_text
from recordkit._base.errors import DataError
from recordkit._base.wording import listed, nearest, quoted, suggestion
from recordkit._schema import document
from recordkit._schema.document import RuleError, checking
from recordkit._schema.field import Field, sources_of, type_of
from recordkit._schema.sections import Series, is_of_event, shape_in_row
from recordkit._schema.types.base import NumberFormat, WrongTypeError, with_keys

# The functions are listed, because DuckDB's catalog does not tell `hour` from `now`,
# and because its memory limit does not hold for the likes of `repeat` and `range`.
_FUNCTION_NAMES = """
    + - * / // % ** ^ & | ~ << >> || ~~ !~~ ~~* !~~* ~~~ ^@ xor
    abs sign round round_even floor ceil ceiling trunc greatest least if nullif fmod
    sqrt cbrt pow power exp ln log log2 log10 pi radians degrees isnan isinf isfinite
    sin cos tan asin acos atan atan2 sinh cosh tanh asinh acosh atanh
    length len lower upper trim ltrim rtrim left right substr substring reverse concat
    contains starts_with ends_with strpos position instr replace translate ascii md5
    strip_accents split_part split string_split string_split_regex like_escape
    regexp_matches regexp_full_match regexp_extract regexp_extract_all regexp_replace
    year quarter month week day hour minute second millisecond microsecond isoyear
    dayofweek isodow weekday dayofmonth dayofyear weekofyear dayname monthname last_day
    date_part datepart date_trunc datetrunc date_diff datediff date_sub date_add
    days_in_month time_bucket timezone epoch epoch_ms epoch_us to_timestamp make_date
    make_timestamp strftime strptime try_strptime to_years to_months to_weeks to_days
    to_hours to_minutes to_seconds to_milliseconds to_microseconds
    list_value list_concat list_contains list_position list_extract list_slice list_sort
    list_reverse list_has_any list_has_all list_sum list_avg list_min list_max
    list_median list_count list_stddev_pop list_stddev_samp list_dot_product
    array_length array_to_string
"""
FUNCTIONS = frozenset(_FUNCTION_NAMES.split())
# These insert one argument many times over. Its index, by function.
_INSERTED = {"replace": 2, "regexp_replace": 2, "array_to_string": 1}
_NODE_CLASSES = {
    *("COLUMN_REF", "CONSTANT", "FUNCTION", "OPERATOR", "COMPARISON", "CONJUNCTION"),
    *("BETWEEN", "CASE", "CAST", "TYPE"),
}
_SETTINGS: dict[str, Any] = {
    "enable_external_access": False,
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "python_enable_replacements": False,
    "temp_directory": "",
    "threads": 1,
    "memory_limit": f"{limits.EXPRESSION_BYTES}B",
    "ieee_floating_point_ops": False,  # Else ln(-1) is NaN, which is greater than 1.
}
_ROWS_AT_ONCE = 2048  # As many as DuckDB itself works on.
_QUOTES = (
    'Put unusual names in double quotes, as in "1st floor", and text in single ones'
)

_Fields = Mapping[str, Field]
_Shape = tuple[int | None, ...]
_Node = dict[str, Any]  # Of the syntax tree that DuckDB gives.


@functools.cache
def _database(timezone: str) -> Any:
    import duckdb

    database = duckdb.connect(config=dict(_SETTINGS))
    database.execute("SET GLOBAL TimeZone = ?", [timezone])
    database.execute("SET GLOBAL Calendar = 'gregorian'")  # Whatever the locale is.
    database.execute("SET lock_configuration = true")
    return database


def _connection(timezone: str | None = None) -> Any:
    """A connection for one query, whose calendar is that of `timezone`."""
    return _database(timezone or "UTC").cursor()


def _statements(sql: str) -> list[_Node]:
    query = "SELECT json_serialize_sql(?, skip_empty := true, skip_null := true)"
    parsed = json.loads(_connection().execute(query, [sql]).fetchall()[0][0])
    if parsed["error"]:
        raise ValueError(f"it is not valid SQL: {parsed['error_message']}. {_QUOTES}")
    return [statement["node"] for statement in parsed["statements"]]


def _children(value: Any) -> Iterator[_Node]:
    """The nearest expressions within a node."""
    for item in value.values() if isinstance(value, dict) else value:
        if isinstance(item, dict) and "class" in item:
            yield item
        elif isinstance(item, dict | list):
            yield from _children(item)


def _check_node(node: _Node) -> None:
    name = node.get("function_name", "").lower()
    is_qualified = len(node.get("column_names", ())) > 1
    if is_qualified or node.get("alias"):
        raise ValueError(f"a name in it is not understood. {_QUOTES}")
    if node["class"] not in _NODE_CLASSES:
        raise ValueError(
            "it can use only the fields of one row, by name: no subquery, window "
            "function, lambda or *. For values over many rows, use `series` and `take`"
        )
    if name and name not in FUNCTIONS:
        near = "".join(f" Did you mean {n}?" for n in nearest(name, FUNCTIONS, 1))
        raise ValueError(
            f"the function {quoted(name)} is not available.{near} There are no "
            "aggregates, and no functions whose value may change, such as random() and "
            "now(). docs/compute.md lists the functions"
        )


def _nodes(node: _Node) -> Iterator[_Node]:
    yield node
    for child in _children(node):
        yield from _nodes(child)


@functools.lru_cache(maxsize=1024)
def _tree(text: str) -> _Node:
    """Raises ValueError unless the text is one expression of allowed parts."""
    if len(text) > limits.EXPRESSION_LENGTH:
        raise ValueError(
            f"it is over the limit of {limits.EXPRESSION_LENGTH:,} characters"
        )
    try:
        # Only an expression is valid both with parentheses around it and without.
        (statement, *others) = _statements(f"SELECT {text}")
        for node in _children(statement):
            for part in _nodes(node):
                _check_node(part)
        if others or len(statement.get("select_list", ())) != 1:
            raise ValueError("it must be one expression. A list goes in [ ]")
        return dict(_statements(f"SELECT ({text}\n)")[0]["select_list"][0])
    except RecursionError:
        raise ValueError("it is nested too deeply. Split it into fields") from None


@functools.lru_cache(maxsize=1024)
def _names_in(text: str) -> tuple[str, ...]:
    """The names that an expression uses, as it spells them. Raises ValueError."""
    columns = (node for node in _nodes(_tree(text)) if node["class"] == "COLUMN_REF")
    return tuple(dict.fromkeys(node["column_names"][0] for node in columns))


def _size(node: _Node, sizes: Mapping[str, int]) -> int:
    """How many values an expression has once written out, given that for its names.

    This bounds how much larger than its row a result can be.
    """
    if node["class"] == "COLUMN_REF":
        return sizes[node["column_names"][0]]
    children, name = list(_children(node)), node.get("function_name", "").lower()
    if name not in _INSERTED or len(children) <= _INSERTED[name]:
        return max(sum(_size(child, sizes) for child in children), 1)
    inserted = children[_INSERTED[name]]
    if inserted["class"] != "CONSTANT":
        raise ValueError(f"what {name} inserts must be a text in quotes")
    length = len(inserted["literal"].get("text", ""))
    # A pattern may match between the characters, which then stay as well.
    return _size(children[0], sizes) * max(length + (name != "replace"), 1)


def _type_in_duckdb(text: str, columns: pa.Table, timezone: str | None) -> pa.DataType:
    """The type of an expression over empty columns. Raises ValueError if it has none."""
    import duckdb

    try:
        rows = _connection(timezone).from_arrow(columns)
        return rows.project(f"({text}\n)").to_arrow_table().schema.types[0]
    except duckdb.Error as error:
        raise ValueError(str(error).partition("\n")[0].partition(": ")[2]) from None


def _select(
    sql: str, text: str, columns: pa.Table, timezone: str | None
) -> list[pa.Array]:
    reader = _connection(timezone).from_arrow(columns).project(sql)
    batches, size = [], 0
    for batch in reader.to_arrow_reader(_ROWS_AT_ONCE):
        batches.append(batch)
        size += batch.nbytes
        if size > limits.EXPRESSION_BYTES:
            raise DataError(
                f"The values of {quoted(text)} for {len(columns):,} rows are over the "
                f"limit of {limits.EXPRESSION_BYTES >> 20} MiB. Compute shorter ones."
            )
    return list(pa.concat_batches(batches).columns)


def evaluate(
    text: str, columns: pa.Table, timezone: str | None
) -> tuple[pa.Array, np.ndarray]:
    """An expression's value in each row, and a mask of the rows in which it fails."""
    import duckdb

    value = f"({text}\n)"  # The text may end in a comment.
    try:
        (values,) = _select(value, text, columns, timezone)
        return values, np.zeros(len(values), bool)
    except (duckdb.Error, OSError):  # Arrow's reader raises the second.
        # TRY gives NULL for an error, and `IS NULL` is never NULL otherwise.
        both = f"TRY({value}) AS value, TRY({value} IS NULL) IS NULL AS fails"
    try:
        values, fails = _select(both, text, columns, timezone)
    except (duckdb.Error, OSError) as error:
        cause = str(error).partition("\n")[0].rstrip(".")
        raise DataError(f"Cannot compute {quoted(text)}: {cause}.") from None
    return values, as_mask(fails)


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
    names = _names_in(expression) if expression else ()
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
    return _type_in_duckdb(text, pa.table(columns), timezone)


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
    of_names = {n: sizes.get(_field_named(n, fields), 1) for n in _names_in(text)}
    size = _size(_tree(text), of_names)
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
