"""The keys `scale` and `scale_by`: whose mean and spread each channel is scaled by."""

import math
from collections.abc import Collection, Mapping
from typing import Any

from recordkit._base.wording import quoted, suggestion
from recordkit._schema.columns import folded
from recordkit._schema.document import checking
from recordkit._schema.field import (
    Field,
    constant_of,
    selects_many,
    sources_of,
    type_of,
)


def _has_steps(field: Field) -> bool:
    return bool(field.shape) and field.take in (None, "all")


def _channel_count(field: Field) -> int:
    """The first axis counts steps, unless `take` has made one row of them."""
    shape = field.shape[1:] if _has_steps(field) else field.shape
    return shape[-1] or 1 if shape else 1


def _channel_columns(name: str, field: Field) -> list[tuple[str, object]]:
    """For each channel: its column, and what else tells it from a namesake."""
    selectors, count = field.columns or (field.compute or name,), _channel_count(field)
    if isinstance(field.source, tuple):
        return [(", ".join(selectors), source) for source in field.source]
    if len(selectors) == count and not any(map(selects_many, selectors)):
        return [(column, sources_of(field)) for column in selectors]
    return [(", ".join(selectors), (field.source, at, count)) for at in range(count)]


def _same_channels(fields: Mapping[str, Field], name: str, other: str) -> list[int]:
    """For each channel of a field, the other's from that column. Else ValueError."""
    theirs = [(folded(c), more) for c, more in _channel_columns(other, fields[other])]
    channels = []
    for column, more in _channel_columns(name, fields[name]):
        if (folded(column), more) not in theirs:
            raise ValueError(
                f"`scale_by` names {quoted(other)}, which has no channel from the column "
                f"{quoted(column)}. List the column by name in the `columns` of both "
                "fields, or say which of its channels to go by, as in `scale_channels: [0]`"
            )
        channels.append(theirs.index((folded(column), more)))
    return channels


def scale_keys(
    fields: Mapping[str, Field], name: str, labels: Collection[str]
) -> dict[str, Any]:
    """A field's keys of scaling, with all that its columns imply written out.

    With `scale: standard`, a horizon shares the scale of a window from the same columns,
    so that equal values stay equal. `labels` are the fields that are nothing else.
    """
    field = fields[name]
    keys: dict[str, Any] = {"scale": field.scale} if field.scale else {}
    if field.scale_by is not None:
        channels = field.scale_channels or _same_channels(fields, name, field.scale_by)
        return keys | {"scale_by": field.scale_by, "scale_channels": tuple(channels)}
    if not field.scale or field.over != "horizon":
        return keys
    for other, window in fields.items():
        if window.scale and not window.scale_by:
            try:
                _check_reference(fields, name, other, labels)
                channels = _same_channels(fields, name, other)
            except ValueError:
                continue
            return keys | {"scale_by": other, "scale_channels": tuple(channels)}
    return keys


def _check_reference(
    fields: Mapping[str, Field], name: str, other: str, labels: Collection[str]
) -> None:
    names = f"`scale_by` names {quoted(other)}, which"
    if other not in fields:
        raise ValueError(f"{names} is no field. {suggestion(other, list(fields))}")
    window = fields[other]
    if window.over == "horizon" or other in labels:
        where = "lies in the horizon" if window.over == "horizon" else "is a label"
        raise ValueError(
            f"{names} {where}, and so is unknown when a model predicts. Name a feature "
            "over the window, or use `scale: standard`"
        )
    kind = type_of(window)
    is_numbers = kind.is_float if None in window.shape else kind.is_number
    if not (is_numbers and _has_steps(window) and window.store):
        raise ValueError(
            f"{names} stores no steps to take a mean of. Name a field of floats with a "
            "shape such as [96, 7], or use `scale: standard`"
        )
    if window.transform != fields[name].transform:
        raise ValueError(f"{names} has another `transform`. Give both the same")


def _check_fillers(name: str, field: Field) -> None:
    """Within one record, only NaN can be told from a real value."""
    for key in ("default", "pad"):
        filler = constant_of(field, key)
        if filler is None or math.isnan(filler.as_py()):
            continue
        if key == "pad" or filler.as_py() != 0:
            raise ValueError(
                f"`scale_by` would take the {key} of {quoted(name)} for a real value. "
                f"Give that field `{key}: .nan` and a float type"
            )


def _check_field(
    fields: Mapping[str, Field], name: str, labels: Collection[str]
) -> None:
    field, other = fields[name], fields[name].scale_by
    if (field.scale or other) and None in field.shape and not type_of(field).is_float:
        raise ValueError("to be scaled, a list of any length needs a float type")
    if other is None:
        return
    _check_reference(fields, name, other, labels)
    channels = scale_keys(fields, name, labels)["scale_channels"]
    count = _channel_count(fields[other])
    if max(channels) >= count or len(channels) not in (1, *field.shape[-1:]):
        raise ValueError(
            "`scale_channels` needs one number for all channels, or one for each, from "
            f"0 to {count - 1}"
        )
    if field.scale is None:
        _check_fillers(name, field)
        _check_fillers(other, fields[other])


def check_scaling(fields: Mapping[str, Field], labels: Collection[str]) -> None:
    """Raises ValueError unless every field can be scaled as it says."""
    for name in fields:
        with checking("fields", name):
            _check_field(fields, name, labels)
