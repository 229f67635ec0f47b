"""Expressions in DuckDB's SQL: which are allowed, and their values over Arrow columns.

This is the only importer of DuckDB, and imports it at the first expression. A schema
may come with a stranger's dataset, so DuckDB gets no files, network or extensions.
"""

import functools
import json
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from recordkit._base import limits
from recordkit._base.arrays import as_mask
from recordkit._base.errors import DataError
from recordkit._base.wording import nearest, quoted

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
def names_in(text: str) -> tuple[str, ...]:
    """The names that an expression uses, as it spells them. Raises ValueError."""
    columns = (node for node in _nodes(_tree(text)) if node["class"] == "COLUMN_REF")
    return tuple(dict.fromkeys(node["column_names"][0] for node in columns))


def _size(node: _Node, sizes: Mapping[str, int]) -> int:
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


def size_of(text: str, sizes: Mapping[str, int]) -> int:
    """How many values an expression has once written out, given that for its names.

    This bounds how much larger than its row a result can be.
    """
    return _size(_tree(text), sizes)


def result_type(text: str, columns: pa.Table, timezone: str | None) -> pa.DataType:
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
