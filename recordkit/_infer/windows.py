"""Drafts a log's `series` section, by the rules that `convert` holds it to, and its fields."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from recordkit._infer.draft import Guess
from recordkit._infer.fields import (
    free_name,
    give_default,
    joined_field,
    numbered_runs,
    selector_of,
)
from recordkit._infer.logs import Log
from recordkit._infer.values import Column
from recordkit._schema.columns import Header

_USUAL_WINDOW = 128
_REGULAR = 0.99  # The share of a running number's steps that are 1.


def usual_window(log: Log) -> int:
    """A power of two that fits several times into most series."""
    return min(2 ** int(math.log2(max(log.usual_rows // 4, 2))), _USUAL_WINDOW)


def _channels(
    columns: Mapping[str, Column], names: list[str], window: int
) -> Guess | None:
    """One field for the columns of numbers, if one type holds them all."""
    guess = joined_field([columns[name] for name in names]) if len(names) > 1 else None
    if guess:
        is_a_run = numbered_runs({name: columns[name] for name in names}) == [names]
        selector = selector_of(names, Header(list(columns))) if is_a_run else names
        guess.keys |= {"shape": [window, len(names)], "columns": selector}
    return guess


def _with_keys(column: Column, **keys: object) -> Column:
    """A copy, since the schema without windows needs the column as it is."""
    notes, doubts = list(column.notes), list(column.doubts)
    return replace(column, keys=column.keys | keys, notes=notes, doubts=doubts)


def _other_field(column: Column, window: int) -> Column:
    """Numbers give a value for each row, and anything else the last row's."""
    shape = column.keys.get("shape", [])
    if None in shape or not (column.is_number or column.type.is_discrete):
        field = _with_keys(column, take="last")
    else:
        field = _with_keys(column, shape=[window, *shape])
    give_default([column], field)
    return field


def _counts_rows(column: Column) -> bool:
    """Whether a column is a logger's running number, which is no reading."""
    if not column.is_whole or not column.is_scalar or column.missing:
        return False
    steps = np.diff(column.values.to_numpy())
    return len(steps) > 0 and bool((steps == 1).mean() >= _REGULAR)


def window_fields(
    log: Log,
    columns: Mapping[str, Column],
    labels: Sequence[str],
    id: str | None,
    window: int,
) -> tuple[dict[str, Guess], list[str]]:
    """The fields of a schema that cuts the log into windows, and its `features`."""
    roles = {*log.by, log.order, id, *labels}
    numbers = [
        name
        for name, column in columns.items()
        if name not in roles and column.is_number and column.is_scalar
    ]
    if readings := [name for name in numbers if not _counts_rows(columns[name])]:
        roles |= set(numbers) - set(readings)
        numbers = readings
    fields: dict[str, Guess] = {}
    if channels := _channels(columns, numbers, window):
        fields[free_name("signal", columns)] = channels
    for name, column in columns.items():
        if name in log.by:
            fields[name] = _with_keys(column)
        elif name in labels and "classes" in column.keys:
            fields[name] = _with_keys(column, take="commonest")
        elif name in roles:
            fields[name] = _with_keys(column, take="last")
        elif not (channels and name in numbers):
            fields[name] = _other_field(column, window)
    features = [name for name in fields if name not in roles]
    in_windows = [name for name in features if "take" not in fields[name].keys]
    return fields, in_windows or features
