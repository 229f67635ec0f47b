"""Time zones: from what a local clock shows to an instant in UTC, and back."""

import datetime as dt
import functools
import re
import zoneinfo
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recordkit._base.arrays import as_mask, is_text, matching, with_nulls
from recordkit._base.errors import Reason
from recordkit._base.wording import nearest, quoted
from recordkit._schema.types.base import NumberFormat, ParseResult, ZoneKind
from recordkit._schema.types.strptime import DAY

_FIXED_OFFSET = re.compile(r"[+-]([01]\d|2[0-3]):[0-5]\d", re.ASCII)
_IN_UTC = r"(?i)(z|[+-]00(:?00)?)\s*$|utc|gmt"
_HOUR = DAY // 24
# The hours that common abbreviations are ahead of UTC.
_ABBREVIATIONS = {
    "UTC": 0, "GMT": 0, "Z": 0, "WET": 0, "WEST": 1, "BST": 1, "CET": 1, "CEST": 2,
    "EET": 2, "EEST": 3, "SAST": 2, "HKT": 8, "JST": 9, "KST": 9, "AWST": 8,
    "ACST": 9.5, "ACDT": 10.5, "AEST": 10, "AEDT": 11, "NZST": 12, "NZDT": 13,
    "EST": -5, "EDT": -4, "CDT": -5, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7,
    "AKST": -9, "AKDT": -8, "HST": -10,
}  # fmt: skip
# These are in wide use for more than one zone. Only `timezone` can say which.
_SHARED_ABBREVIATIONS = ("CST", "IST", "AST")
# People also write these in summer, and mean the local time of such a zone.
_WINTER_ABBREVIATIONS = {
    "WET": "Europe/Lisbon",
    "CET": "Europe/Berlin",
    "EET": "Europe/Athens",
}
# Python's zones know the years 1 to 9999. Times outside take the offset at the edge.
_FIRST, _LAST = -719_000 * DAY, 2_932_000 * DAY


def zone_named(name: str) -> dt.tzinfo:
    """The zone that `timezone` names. Raises ValueError if there is none."""
    if _FIXED_OFFSET.fullmatch(name):
        return dt.timezone(
            dt.datetime.strptime(name, "%z").utcoffset() or dt.timedelta()
        )
    try:
        return zoneinfo.ZoneInfo(name)
    except (zoneinfo.ZoneInfoNotFoundError, ValueError, OSError):
        known = sorted(_known_zones())
        close = [zone for zone in known if zone.lower().endswith(f"/{name.lower()}")]
        hint = "".join(
            f" Did you mean {z}?" for z in close[:1] or nearest(name, known, 1)
        )
        raise ValueError(
            f"`timezone` names no zone: {quoted(name)}.{hint} Give a name such as "
            'Europe/Berlin or UTC, or an offset such as "+02:00"'
        ) from None


def local_times(instants: np.ndarray, timezone: str) -> np.ndarray:
    """What the zone's clocks show at these instants. Both count microseconds."""
    import pandas as pd

    inside = np.clip(instants, _FIRST, _LAST)
    moments = pd.DatetimeIndex(inside.view("datetime64[us]"), tz=dt.UTC)
    shown = moments.tz_convert(zone_named(timezone)).tz_localize(None)
    return instants + (shown.to_numpy().view(np.int64) - inside)


def instants_of(local: np.ndarray, timezone: str) -> tuple[np.ndarray, np.ndarray]:
    """When the zone's clocks show these times: by the offset before, and after.

    The two are equal except where the clocks change. If the first is earlier, the time
    occurs twice. If it is later, the clocks skip the time.
    """
    # No offset reaches a day, and no zone changes its clocks twice in two days.
    before, after = (
        local - (local_times(nearby, timezone) - nearby)
        for nearby in (local - DAY, local + DAY)
    )
    near_a_change = np.flatnonzero(before != after)
    shown = local[near_a_change]
    fits_before = local_times(before[near_a_change], timezone) == shown
    fits_after = local_times(after[near_a_change], timezone) == shown
    only_before = near_a_change[fits_before & ~fits_after]
    only_after = near_a_change[fits_after & ~fits_before]
    after[only_before], before[only_after] = before[only_before], after[only_after]
    return before, after


def _are_dates(written: pa.Array, local: np.ndarray) -> np.ndarray:
    """A date means the start of its day, also where the clocks change at midnight."""
    are_midnight = local % DAY == 0
    if is_text(written.type) and are_midnight.any():
        return are_midnight & ~matching(written, ":")
    return are_midnight


def _localize(
    result: ParseResult,
    are_local: np.ndarray,
    written: pa.Array,
    notation: NumberFormat,
) -> None:
    zone = notation.timezone
    assert zone is not None
    micros = result.values.fill_null(0).to_numpy()
    earlier, later = instants_of(micros, zone)
    are_unclear = are_local & (earlier != later)
    if are_unclear.any():
        are_unclear &= ~_are_dates(written, micros)
    are_skipped = are_unclear & (earlier > later)
    are_repeated = are_unclear & (earlier < later)
    skipped = Reason(
        f"does not exist in {zone}, where the clocks skip it",
        "Correct it or `timezone`; a clock that ignores summer time has a fixed "
        'offset, such as `timezone: "+01:00"`',
        keys={"timezone": None},
    )
    result.refuse(are_skipped, skipped)
    are_null = as_mask(result.values.is_null()) | are_skipped
    if notation.ambiguous is None:
        are_null |= are_repeated
        repeated = Reason(
            f"occurs twice in {zone}, where the clocks go back",
            "Write it with its offset, or give the field `ambiguous: earlier` or "
            "`ambiguous: later`",
            keys={"ambiguous": None},
        )
        result.refuse(are_repeated, repeated)
    elif notation.ambiguous == "later":
        earlier = np.where(are_repeated, later, earlier)
    elif are_repeated.any():
        result.repeats_after = np.where(are_repeated, later - earlier, 0)
    result.values = pa.array(np.where(are_local, earlier, micros), mask=are_null)


def _hours_ahead(abbreviation: str, timezone: str | None) -> float | None:
    """The offset that an abbreviation stands for. The schema's zone has the first say."""
    if timezone and abbreviation in (*_ABBREVIATIONS, *_SHARED_ABBREVIATIONS):
        for month in (1, 7):
            moment = dt.datetime(2025, month, 1, tzinfo=zone_named(timezone))
            if moment.tzname() == abbreviation:
                return (moment.utcoffset() or dt.timedelta()) / dt.timedelta(hours=1)
    return _ABBREVIATIONS.get(abbreviation)


@functools.cache
def _known_zones() -> set[str]:
    return zoneinfo.available_timezones()


def _refuse_in_summer(result: ParseResult, has_name: np.ndarray, name: str) -> None:
    zone, hours = _WINTER_ABBREVIATIONS[name.upper()], int(_ABBREVIATIONS[name.upper()])
    instants = result.values.fill_null(0).to_numpy()
    in_summer = has_name & (local_times(instants, zone) - instants > hours * _HOUR)
    result.values = with_nulls(result.values, in_summer)
    reason = Reason(
        f"is ambiguous: {name} is winter time, but the date is in summer",
        f"Put {name} in the field's `format` in place of %Z, and give the schema "
        f'`timezone: {zone}` for local time, or `timezone: "+{hours:02}:00"` for a '
        "clock that never changes",
        keys={"format": None, "timezone": None},
    )
    result.refuse(in_summer, reason)


def apply_zone_names(
    result: ParseResult,
    names: Mapping[str, np.ndarray],
    written: pa.Array,
    notation: NumberFormat,
) -> None:
    """Moves times to UTC from the zones that they name, such as EDT or Europe/Berlin."""
    for name, has_name in names.items():
        has_name = has_name & as_mask(result.values.is_valid())
        hours = _hours_ahead(name.upper(), notation.timezone)
        if hours is not None:
            shift = np.where(has_name, int(hours * _HOUR), 0)
            result.values = pc.subtract(result.values, shift)
            if name.upper() in _WINTER_ABBREVIATIONS:
                _refuse_in_summer(result, has_name, name)
        elif name in _known_zones():
            _localize(result, has_name, written, replace(notation, timezone=name))
        else:
            result.values = with_nulls(result.values, has_name)
            result.refuse(has_name, _unclear_zone(name))


def _unclear_zone(name: str) -> Reason:
    if name.upper() in _SHARED_ABBREVIATIONS:
        return Reason(
            f"is ambiguous: several zones are called {name}",
            "Say which in the schema, as in `timezone: America/Chicago` or "
            "`timezone: Asia/Kolkata`",
            keys={"timezone": None},
        )
    return Reason(
        "names a zone that is not known",
        "Put that name in the field's `format` in place of %Z, and give the schema its "
        "`timezone`",
        keys={"format": None, "timezone": None},
    )


def _are_in_utc(written: pa.Array) -> np.ndarray | bool:
    """Of values that have a zone."""
    if is_text(written.type):
        return matching(written, _IN_UTC)
    if pa.types.is_timestamp(written.type):
        return written.type.tz in ("UTC", "Etc/UTC", "+00:00")
    return True


def apply_zone(
    result: ParseResult,
    has_zone: np.ndarray | bool,
    written: pa.Array,
    notation: NumberFormat,
) -> None:
    """Moves the times that have no zone from the schema's `timezone` to UTC.

    Without one they stay as they are, and the result notes which kinds it has.
    """
    are_valid = as_mask(result.values.is_valid())
    are_zoned = are_valid & has_zone
    are_local = are_valid & ~are_zoned
    if notation.timezone is not None:
        if are_local.any():
            _localize(result, are_local, written, notation)
        return
    kinds: dict[ZoneKind, np.ndarray] = {"none": are_local}
    if are_zoned.any():
        # A count since 1970 is in UTC.
        kinds["utc"] = are_zoned & (bool(notation.unit) or _are_in_utc(written))
        kinds["offset"] = are_zoned & ~kinds["utc"]
    result.zones = {kind: int(at.argmax()) for kind, at in kinds.items() if at.any()}
