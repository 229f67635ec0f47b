"""Drafts the fields and roles of a schema that cuts a log into windows."""

import copy
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from recordkit._inference.columns import give_default
from recordkit._inference.draft import Guess, as_role
from recordkit._inference.logs import Log
from recordkit._inference.signals import free_name, join, numbered_runs, selector_of
from recordkit._inference.values import Column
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
    guess = join([columns[name] for name in names]) if len(names) > 1 else None
    if guess:
        is_a_run = numbered_runs({name: columns[name] for name in names}) == [names]
        selector = selector_of(names, Header(list(columns))) if is_a_run else names
        guess.keys |= {"shape": [window, len(names)], "columns": selector}
    return guess


def _own_field(column: Column, **keys: object) -> Column:
    field = copy.copy(column)
    field.keys = column.keys | keys
    field.notes, field.doubts = list(column.notes), list(column.doubts)
    return field


def _other_field(column: Column, window: int) -> Column:
    """Numbers give a value for each row, and anything else the last row's."""
    shape = column.keys.get("shape", [])
    if None in shape or not (column.is_number or column.type.is_discrete):
        field = _own_field(column, take="last")
    else:
        field = _own_field(column, shape=[window, *shape])
    give_default([column], field)
    return field


def _counts_rows(column: Column) -> bool:
    """Whether a column is a logger's running number, which is no reading."""
    if not column.is_whole or not column.is_scalar or column.missing:
        return False
    steps = np.diff(column.values.to_numpy())
    return len(steps) > 0 and bool((steps == 1).mean() >= _REGULAR)


def windowed(
    log: Log,
    columns: Mapping[str, Column],
    labels: Sequence[str],
    id: str | None,
    window: int,
) -> tuple[dict[str, Guess], dict[str, Any]]:
    """The fields, and the keys that give them their roles."""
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
            fields[name] = _own_field(column)
        elif name in labels and "classes" in column.keys:
            fields[name] = _own_field(column, take="commonest")
        elif name in roles:
            fields[name] = _own_field(column, take="last")
        elif not (channels and name in numbers):
            fields[name] = _other_field(column, window)
    features = [name for name, own in fields.items() if name not in roles]
    in_windows = [name for name in features if "take" not in fields[name].keys]
    return fields, {
        "features": as_role(in_windows or features),
        "label": as_role(labels),
        "id": id,
    }
