"""Reads the commonest numbers of a CSV where they lie, eight characters at a time.

A short number is an optional minus, then up to eight characters: digits, and at most one decimal mark.
Those fit a 64-bit word, so that array arithmetic does what a parser does for each character. The
digits and the power of ten are exact as doubles, so their quotient is correctly rounded.

This only ever accepts. Every other cell goes to the field type's reader, which alone refuses and warns.
"""

import numpy as np

_WIDTH = 8
_CHUNK = 16_384  # The temporaries stay in the processor's second cache.
_ZERO, _MINUS = np.uint8(ord("0")), np.uint8(ord("-"))
# By the number of bits below the mark, which is 64 without one, plus 1 for a minus. Then NaN, for all else.
_DIVISORS = np.array([*(10.0 ** max(7 - bits // 8, 0) * (-1) ** bits for bits in range(66)), np.nan])


def _words_at(aligned: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """The eight bytes from each offset on. Two aligned loads are quicker in NumPy than one that is not."""
    first, shift = starts >> 3, ((starts & 7) << 3).view(np.uint64)
    words, rest = aligned.take(first, mode="clip"), aligned[1:].take(first, mode="clip")
    words >>= shift
    rest <<= 64 - shift
    words |= rest
    return words


def _close_up(words: np.ndarray, mark: str) -> tuple[np.ndarray, np.ndarray]:
    """Takes the decimal mark out of each word. Gives how many marks there were, and the bits below the first."""
    digits, code = words.view(np.uint8), ord(mark) ^ _ZERO
    marks = (digits == code).view(np.uint8)
    digits ^= marks * code
    marks = marks.view("<u8")
    count, below = np.bitwise_count(marks), marks - 1
    bits = np.bitwise_count(below)
    below &= words
    below *= count * np.uint8(255)  # Adding 255 times a number moves it up a byte.
    words += below
    return count, bits


def _sum_digits(words: np.ndarray) -> None:
    """Joins neighbouring digits into pairs, the pairs into fours, and those into one number."""
    for size, scale in ((1, 10), (2, 100), (4, 10_000)):
        lanes = words.view(f"<u{2 * size}")
        lanes *= scale << 8 * size | 1
        lanes >>= 8 * size


def _read(data: np.ndarray, starts: np.ndarray, stops: np.ndarray, mark: str, numbers: np.ndarray) -> None:
    starts = starts.astype(np.int64)
    minus = data.take(starts, mode="clip") == _MINUS
    starts += minus
    lengths = np.minimum((stops - starts).view(np.uint64), _WIDTH + 1).astype(np.uint8)
    words = _words_at(data.view("<u8"), starts)
    digits = words.view(np.uint8)
    digits ^= _ZERO
    words <<= (_WIDTH - lengths) * 8  # What follows the cell goes, and leading zeros come in.
    marks, bits = _close_up(words, mark)
    other = (lengths > _WIDTH) | (lengths <= marks) | (marks > 1) | ((digits > 9).view("<u8") != 0)
    _sum_digits(words)
    bits += minus
    bits |= other * np.uint8(0x80)
    np.divide(words.view("<i8"), _DIVISORS.take(bits, mode="clip"), out=numbers)


def read_short(data: np.ndarray, starts: np.ndarray, stops: np.ndarray, mark: str) -> np.ndarray:
    """Cells of `data`, in the order in which they lie, as doubles. NaN where a cell is no short number."""
    numbers = np.empty(len(starts))
    for at in range(0, len(starts), _CHUNK):
        part = slice(at, at + _CHUNK)
        top = int(stops[part][-1])
        low = min(int(starts[at]), top)
        text = np.zeros((top - low) // _WIDTH * _WIDTH + 3 * _WIDTH, np.uint8)
        text[: top - low] = data[low:top]
        _read(text, starts[part] - low, stops[part] - low, mark, numbers[part])
    return numbers
