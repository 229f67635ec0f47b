"""Time zones: from what a local clock shows to an instant in UTC, and back."""

import datetime as dt
import re
import zoneinfo

import numpy as np
import pyarrow as pa

from recordkit._base.arrays import as_mask, is_text, matching
from recordkit._base.wording import nearest, quoted
from recordkit._schema.types.reading import Notation, Reading, ZoneKind
from recordkit._schema.types.strptime import DAY

_FIXED_OFFSET = re.compile(r"[+-]([01]\d|2[0-3]):[0-5]\d", re.ASCII)
_ENDS_IN_UTC = r"(?i)(z|utc|gmt|[+-]00(:?00)?)\s*$"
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
        known = sorted(zoneinfo.available_timezones())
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
    reading: Reading, are_local: np.ndarray, written: pa.Array, notation: Notation
) -> None:
    zone = notation.timezone
    assert zone is not None
    micros = reading.values.fill_null(0).to_numpy()
    earlier, later = instants_of(micros, zone)
    are_unclear = are_local & (earlier != later)
    if are_unclear.any():
        are_unclear &= ~_are_dates(written, micros)
    are_skipped = are_unclear & (earlier > later)
    are_repeated = are_unclear & (earlier < later)
    reading.refuse(
        are_skipped,
        f"does not exist in {zone}, where the clocks skip it. Correct it or "
        "`timezone`; a clock that ignores summer time has a fixed offset, such as "
        '`timezone: "+01:00"`',
    )
    are_null = as_mask(reading.values.is_null()) | are_skipped
    if notation.ambiguous is None:
        are_null |= are_repeated
        reading.refuse(
            are_repeated,
            f"occurs twice in {zone}, where the clocks go back. Write it with its "
            "offset, or give the field `ambiguous: earlier` or `ambiguous: later`",
        )
    elif notation.ambiguous == "later":
        earlier = np.where(are_repeated, later, earlier)
    elif are_repeated.any():
        reading.repeats_after = np.where(are_repeated, later - earlier, 0)
    reading.values = pa.array(np.where(are_local, earlier, micros), mask=are_null)


def _are_in_utc(written: pa.Array) -> np.ndarray | bool:
    """Of values that have a zone."""
    if is_text(written.type):
        return matching(written, _ENDS_IN_UTC)
    if pa.types.is_timestamp(written.type):
        return written.type.tz in ("UTC", "Etc/UTC", "+00:00")
    return True


def apply_zone(
    reading: Reading, has_zone: np.ndarray | bool, written: pa.Array, notation: Notation
) -> None:
    """Moves the times that have no zone from the schema's `timezone` to UTC.

    Without one they stay as they are, and the reading notes which kinds it has.
    """
    are_valid = as_mask(reading.values.is_valid())
    are_zoned = are_valid & has_zone
    are_local = are_valid & ~are_zoned
    if notation.timezone is not None:
        if are_local.any():
            _localize(reading, are_local, written, notation)
        return
    kinds: dict[ZoneKind, np.ndarray] = {"none": are_local}
    if are_zoned.any():
        # A count since 1970 is in UTC.
        kinds["utc"] = are_zoned & (bool(notation.unit) or _are_in_utc(written))
        kinds["offset"] = are_zoned & ~kinds["utc"]
    reading.zones = {kind: int(at.argmax()) for kind, at in kinds.items() if at.any()}
