"""Reads timestamps by a strptime pattern, many at a time, and finds patterns that fit.

The libraries misread in silence. Arrow takes 30 February for 1 March, Polars takes 24
under %Y for the year 24, and pandas takes second 61 and is 8 times slower than this.

Here each value is reduced to its layout, such as "00/00/0000 0:00 PM". A column has few
layouts, so only those are matched in Python. That tells where each part's digits stand,
and NumPy does the rest.
"""

import functools
import re
import string
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from recordkit._base.arrays import as_mask, binary_array, binary_parts, matching
from recordkit._base.wording import quoted

DAY = 86_400_000_000  # In microseconds.
FINER_DIGITS = r"[.,]\d{6}0*[1-9]"


@dataclass(frozen=True)
class _Directive:
    """A directive that is written in digits. `absent` is its value if it is not used."""

    digits: int
    low: int
    high: int
    absent: int


_NUMBERS = {
    "Y": _Directive(4, 1, 9999, absent=1900),
    "y": _Directive(2, 0, 99, absent=0),
    "m": _Directive(2, 1, 12, absent=1),
    "d": _Directive(2, 1, 31, absent=1),
    "j": _Directive(3, 1, 366, absent=1),
    "G": _Directive(4, 1, 9999, absent=1900),  # The year that an ISO week belongs to.
    "V": _Directive(2, 1, 53, absent=1),  # An ISO week.
    "W": _Directive(2, 0, 53, absent=1),  # Week 1 starts on the year's first Monday,
    "U": _Directive(2, 0, 53, absent=1),  # or on its first Sunday.
    "u": _Directive(1, 1, 7, absent=1),  # The weekday, where Sunday is 7,
    "w": _Directive(1, 0, 6, absent=1),  # or 0.
    "H": _Directive(2, 0, 24, absent=0),  # 24:00 is the end of the day.
    "I": _Directive(2, 1, 12, absent=12),
    "M": _Directive(2, 0, 59, absent=0),
    "S": _Directive(2, 0, 60, absent=0),  # The 60th is a leap second.
}
_MONTHS = (
    *("january", "february", "march", "april", "may", "june", "july", "august"),
    *("september", "october", "november", "december"),
)
_WEEKDAYS = (
    *("monday", "tuesday", "wednesday", "thursday", "friday"),
    *("saturday", "sunday"),
)
_WORDS = {
    "b": "|".join(month[:3] for month in _MONTHS),
    "B": "|".join(_MONTHS),
    "a": "|".join(day[:3] for day in _WEEKDAYS),
    "A": "|".join(_WEEKDAYS),
    "p": "am|pm",
    "f": "0*",
    "z": "Z|(?P<sign>[+-])(?P<zH>00)(?::?(?P<zM>00)(?::?(?P<zS>00))?)?",
    "Z": r"(?![ap]m\b)[a-z][a-z_/-]{0,39}",
}
_SHORTHANDS = {"%c": "%a %b %d %H:%M:%S %Y", "%x": "%m/%d/%y", "%X": "%H:%M:%S"}
_SPACE = "(?:\\s|\u00a0|\u202f)"
_CENTURY_START = 1969  # Of the hundred years that %y stands for, as POSIX says.
_MONDAY, _THURSDAY, _SUNDAY = 0, 3, 6
_DIGITS_AS_ZERO = bytes.maketrans(b"123456789", b"000000000")

# The patterns that are tried on a value, to propose one.
_NAMED_DATES = [
    form.replace("%b", month)
    for month in ("%b", "%B")
    for form in ("%d %b %Y", "%b %d, %Y", "%b %d %Y", "%d-%b-%Y")
]
_NUMBERED_DATES = [
    order.replace("/", separator)
    for separator in "/.-"
    for order in ("%d/%m/%Y", "%m/%d/%Y", "%d/%m/%y", "%m/%d/%y")
]
_TWELVE_HOURS = [" %I:%M %p", " %I:%M:%S %p", " %I:%M:%S.%f %p", " %I:%M%p"]
TIMES = ["", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %H.%M.%S", *_TWELVE_HOURS]
NAMED_FORMATS = [
    *(date + time for date in _NAMED_DATES for time in TIMES),
    *("%b %Y", "%B %Y", "%b-%Y"),
]
_USUAL_FORMATS = [
    *(d + t for d in [*_NUMBERED_DATES, "%d-%b-%y"] for t in TIMES),
    *NAMED_FORMATS,
    # With the year first, only a clock of twelve hours or a zone's name needs a format.
    *(d + t for d in ("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d") for t in _TWELVE_HOURS),
    *("%Y-%m-%d %H:%M %Z", "%Y-%m-%d %H:%M:%S %Z", "%a %b %d %H:%M:%S %Z %Y"),
]
PACKED_FORMATS = {8: "%Y%m%d", 10: "%Y%m%d%H", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
_LONGEST_TIMESTAMP = 50


def _tokens(pattern: str) -> list[str]:
    """A pattern's directives, runs of spaces and other characters."""
    spelled_out = re.sub("%.", lambda m: _SHORTHANDS.get(m[0], m[0]), pattern)
    return re.findall(r"(?s)%.|\s+|.", spelled_out)


def directives(pattern: str) -> list[str]:
    """The letters of a pattern's directives, such as Y for %Y."""
    return [
        token[1:] for token in _tokens(pattern) if token[0] == "%" and token != "%%"
    ]


def check_pattern(pattern: str) -> None:
    """Raises ValueError unless the directives are strptime's, each given once."""
    letters = directives(pattern)
    known = set(letters) & {*_NUMBERS, *_WORDS}
    if not known or len(known) < len(letters):
        raise ValueError(
            f"the format {quoted(pattern)} is no strptime pattern, such as '%d/%m/%Y'"
        )
    if ("V" in known) != ("G" in known):
        raise ValueError(
            "the ISO week %V goes with the ISO year %G, as in `format: '%G-%V'`"
        )


def gives_zone(pattern: str) -> bool:
    """Whether the pattern has a zone: as a directive, or as a plain Z, UTC or GMT."""
    return re.search(r"%[zZ]|(%.|[^A-Za-z])Z$|(UTC|GMT)(?![+-])", pattern) is not None


def with_twelve_hours(pattern: str) -> str | None:
    """The pattern as it was meant, if it has AM and PM beside an hour up to 23."""
    tokens = _tokens(pattern)
    if "%H" not in tokens or "%p" not in tokens:
        return None
    return "".join("%I" if token == "%H" else token for token in tokens)


@dataclass(frozen=True)
class _Pattern:
    layout: re.Pattern[bytes]
    # The directives that start a run of digits with no separator, as in %d%m%Y.
    run_starts: tuple[str, ...]
    # The digits that stand in the pattern itself, by the name of their group.
    literal_digits: dict[str, int]


@functools.lru_cache(maxsize=1024)
def _compiled(pattern: str) -> _Pattern:
    tokens = _tokens(pattern)
    letters = [token[1:] if token[0] == "%" else "" for token in tokens]
    regex, run_starts = "", []
    literal_digits: dict[str, int] = {}
    before, after = ["", *letters[:-1]], [*letters[1:], ""]
    for token, letter, last, following in zip(
        tokens, letters, before, after, strict=True
    ):
        if letter in _NUMBERS:
            digits = _NUMBERS[letter].digits
            may_be_short = letter not in ("Y", "y", "G") and last not in _NUMBERS
            if may_be_short and letter == "d":
                regex += " ?"  # C pads a day with a space.
            regex += f"(?P<{letter}>0{{{1 if may_be_short else digits},{digits}}})"
            if may_be_short and following in _NUMBERS:
                run_starts.append(letter)
        elif letter in _WORDS:
            regex += f"(?P<{letter}>{_WORDS[letter]})"
        elif token.isspace():
            regex += f"{_SPACE}++"
        elif token in string.digits:
            name = f"digit{len(literal_digits)}"
            literal_digits[name] = int(token)
            regex += f"(?P<{name}>0)"
        else:
            regex += re.escape(token[-1])
    layout = re.compile(rf"\s*?{regex}\s*".encode(), re.IGNORECASE)
    return _Pattern(layout, tuple(run_starts), literal_digits)


def has_layout(text: str, pattern: str) -> bool:
    """Whether the text's digits, words and punctuation stand where the pattern has them."""
    layout = text.encode(errors="replace").translate(_DIGITS_AS_ZERO)
    return _compiled(pattern).layout.fullmatch(layout) is not None


class _Parts:
    """The parts of each value of a column, by the letters of their directives."""

    def __init__(self, text: pa.Array, layout: re.Pattern[bytes]) -> None:
        data, offsets = binary_parts(text)
        layouts = binary_array(data.tobytes().translate(_DIGITS_AS_ZERO), offsets)
        distinct = layouts.dictionary_encode()
        self.names = layout.groupindex.keys()
        self._data, self._starts = data, offsets[:-1]
        self._matches = list(map(layout.fullmatch, distinct.dictionary.to_pylist()))
        self._layout_of = distinct.indices.to_numpy()
        self.fit = self._for_each_value([match is not None for match in self._matches])

    def _for_each_value(self, by_layout: list) -> np.ndarray:
        return np.array(by_layout)[self._layout_of]

    def _words(self, name: str) -> list[str]:
        found = (match and match[name] for match in self._matches)
        return [word.decode().lower() if word else "" for word in found]

    def has_word(self, name: str, word: str) -> np.ndarray:
        return self._for_each_value([found == word for found in self._words(name)])

    def index_of_word(self, name: str, words: tuple[str, ...]) -> np.ndarray:
        """Which of the words each value has, going by the first three letters."""
        indexes = {word[:3]: at for at, word in enumerate(words)}
        return self._for_each_value([indexes.get(w[:3], 0) for w in self._words(name)])

    def by_word(self, name: str) -> dict[str, np.ndarray]:
        """Each word that the part has, as it is written, with a mask of its values."""
        found = [match[name].decode() if match else "" for match in self._matches]
        return {
            word: self._for_each_value([other == word for other in found])
            for word in dict.fromkeys(filter(None, found))
        }

    def lengths(self, name: str) -> np.ndarray:
        return self._for_each_value(list(map(len, self._words(name))))

    def digits(self, name: str, count: int) -> list[np.ndarray]:
        """So many digits from where the part starts, also past its end."""
        offsets_in_value = [
            match.start(name) if match else 0 for match in self._matches
        ]
        starts = self._starts + self._for_each_value(offsets_in_value)
        return [
            self._data.take(starts + at, mode="clip").astype(np.int32) - ord("0")
            for at in range(count)
        ]

    def number(self, name: str, most_digits: int) -> np.ndarray:
        lengths, value = self.lengths(name), np.zeros(len(self.fit), np.int32)
        for at, digit in enumerate(self.digits(name, most_digits)):
            value = np.where(at < lengths, 10 * value + digit, value)
        return value


@dataclass(frozen=True)
class ParsedTimes:
    """What a pattern makes of some text. `micros` counts only where `are_read`."""

    micros: np.ndarray
    are_read: np.ndarray
    are_ambiguous: np.ndarray  # Digits without separators that part in two ways.
    are_cut: np.ndarray  # They had parts of a microsecond.
    # Each name that %Z found, with a mask of its values. They are still local times.
    zone_names: dict[str, np.ndarray]


def _new_year(year: np.ndarray) -> np.ndarray:
    """1 January, in days since 1970."""
    return (year - 1970).astype("datetime64[Y]").astype("datetime64[D]").view(np.int64)


def _next_weekday(days: np.ndarray, weekday: np.ndarray | int) -> np.ndarray:
    """The first day with that weekday, from each of `days` on. 1970 began on Thursday."""
    return days + (weekday - _THURSDAY - days) % 7


def _days_by_week(
    parts: _Parts, numbers: dict[str, np.ndarray], year: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Like `_days`. A week without a weekday stands for its first day."""
    if "V" in parts.names:  # An ISO week belongs to the year that has its Thursday.
        year = numbers["G"]
        thursday = _next_weekday(_new_year(year), _THURSDAY) + 7 * (numbers["V"] - 1)
        days, are_real = thursday - _THURSDAY, thursday < _new_year(year + 1)
    else:
        letter, first_day = ("W", _MONDAY) if "W" in parts.names else ("U", _SUNDAY)
        days = _next_weekday(_new_year(year), first_day) + 7 * (numbers[letter] - 1)
        are_real = days < _new_year(year + 1)
    for letter in parts.names & {"u", "w"}:
        days = _next_weekday(days, numbers[letter] - 1)
    for letter in parts.names & {"a", "A"}:
        days = _next_weekday(days, parts.index_of_word(letter, _WEEKDAYS))
    return days, are_real


def _days(
    parts: _Parts, numbers: dict[str, np.ndarray], century_start: int
) -> tuple[np.ndarray, np.ndarray]:
    """Days since 1970, and a mask of the dates that the calendar has."""
    year, month, day = numbers["Y"], numbers["m"], numbers["d"]
    if "y" in parts.names:
        year = century_start + (numbers["y"] - century_start) % 100
    if parts.names & {"V", "W", "U"} and not parts.names & {"d", "j"}:
        return _days_by_week(parts, numbers, year)
    for letter in parts.names & {"b", "B"}:
        month = parts.index_of_word(letter, _MONTHS) + 1
    months_counted = 1
    if "j" in parts.names:  # The day counts through the whole year.
        month, day, months_counted = np.ones_like(month), numbers["j"], 12
    start = ((year - 1970) * 12 + month - 1).astype("datetime64[M]")
    days = start.astype("datetime64[D]").view(np.int64) + day - 1
    end = (start + months_counted).astype("datetime64[D]").view(np.int64)
    return days, days < end


def _seconds(
    parts: _Parts, numbers: dict[str, np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """Seconds since midnight UTC, and a mask of the times that a clock shows."""
    hour = numbers["H"]
    if "I" in parts.names:
        hour = numbers["I"] % 12
        if "p" in parts.names:
            hour = hour + 12 * parts.has_word("p", "pm")
    seconds = 3600 * hour + 60 * numbers["M"] + numbers["S"]
    are_real = (numbers["S"] < 60) | (numbers["M"] == 59)
    is_past_the_hour = (numbers["M"] > 0) | (numbers["S"] > 0)
    if "f" in parts.names:
        is_past_the_hour = is_past_the_hour | (parts.number("f", 6) > 0)
    are_real = are_real & ~((hour == 24) & is_past_the_hour)
    if "z" in parts.names:
        hours, minutes, rest = (parts.number(name, 2) for name in ("zH", "zM", "zS"))
        offset = 3600 * hours + 60 * minutes + rest
        seconds = seconds + np.where(parts.has_word("sign", "-"), offset, -offset)
        are_real = are_real & (hours < 24) & (minutes < 60) & (rest < 60)
    return seconds.astype(np.int64), are_real


def _ambiguous_runs(parts: _Parts, pattern: _Pattern) -> np.ndarray:
    """1022024 under %d%m%Y is 1 February if it lost a zero, but may be 10 February."""
    ambiguous = np.zeros(len(parts.fit), bool)
    for letter in pattern.run_starts:
        rule = _NUMBERS[letter]
        in_full = functools.reduce(
            lambda value, digit: 10 * value + digit, parts.digits(letter, rule.digits)
        )
        is_short = parts.lengths(letter) < rule.digits
        ambiguous |= is_short & (rule.low <= in_full) & (in_full <= rule.high)
    return ambiguous & parts.fit


def read_times(
    text: pa.Array, written_as: str, century_start: int | None = None
) -> ParsedTimes:
    """Reads text by the pattern `written_as`."""
    pattern, none = _compiled(written_as), np.zeros(len(text), bool)
    if not len(binary_parts(text)[0]):
        return ParsedTimes(np.zeros(len(text), np.int64), none, none, none, {})
    parts = _Parts(text, pattern.layout)
    are_ambiguous = _ambiguous_runs(parts, pattern) & as_mask(text.is_valid())
    are_read = parts.fit & ~are_ambiguous & as_mask(text.is_valid())
    numbers = {}
    for letter, rule in _NUMBERS.items():
        numbers[letter] = np.array([rule.absent])
        if letter in parts.names:
            numbers[letter] = parts.number(letter, rule.digits)
            are_read &= (rule.low <= numbers[letter]) & (numbers[letter] <= rule.high)
    for name, digit in pattern.literal_digits.items():
        are_read &= parts.number(name, 1) == digit

    days, are_real_days = _days(parts, numbers, century_start or _CENTURY_START)
    seconds, are_real_times = _seconds(parts, numbers)
    are_read &= are_real_days & are_real_times
    micros = np.zeros(len(text), np.int64) + days * DAY + seconds * 1_000_000
    are_cut = none
    if "f" in parts.names:
        lengths = parts.lengths("f")
        micros += parts.number("f", 6) * 10 ** np.maximum(6 - lengths, 0)
        if lengths.max() > 6:
            are_cut = are_read & matching(text, FINER_DIGITS)
    has_names = "Z" in parts.names and "z" not in parts.names
    zone_names = parts.by_word("Z") if has_names else {}
    return ParsedTimes(micros, are_read, are_ambiguous, are_cut, zone_names)


def formats_fitting(
    text: str, formats: Sequence[str] = _USUAL_FORMATS
) -> Iterator[str]:
    """The usual strptime patterns that can read `text`."""
    if len(text) >= _LONGEST_TIMESTAMP or not re.search(r"\d", text):
        return
    for pattern in formats:
        if (
            has_layout(text, pattern)
            and read_times(pa.array([text]), pattern).are_read[0]
        ):
            yield pattern
