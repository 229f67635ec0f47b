"""How often each distinct value occurs, in bounded memory."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recordkit._base import limits
from recordkit._base.arrays import byte_lengths

# We count this many vocabularies' worth of values, as a rare one may yet become common.
_SPARE = 4
_FIRST_VALUES = (
    512  # If this many first values all differ, the field is probably an id.
)
_ARRAY_BYTES = 256  # About what an array costs besides its values.


def _is_over_limit(distinct: pa.Array) -> bool:
    if len(distinct) > limits.VOCABULARY:
        return True
    if distinct.type != pa.binary():
        return False
    return int(byte_lengths(distinct).sum()) > limits.VOCABULARY_BYTES


def _starts_like_an_id(values: pa.Array) -> bool:
    """Whether the first values alone pass the limit, so that the rest need no count."""
    if len(values[:_FIRST_VALUES].unique()) < _FIRST_VALUES:
        return False
    return _is_over_limit(values[: limits.VOCABULARY + 1].unique())


def _commonest(words: pa.Array, counts: np.ndarray) -> tuple[pa.Array, np.ndarray]:
    """As many words as we go on counting. Of equally common ones, the earlier stay."""
    order = np.argsort(-counts, kind="stable")[: _SPARE * limits.VOCABULARY]
    sizes = np.cumsum(byte_lengths(words)[order])
    kept = order[sizes <= _SPARE * limits.VOCABULARY_BYTES]
    return words.take(kept), counts[kept]


class ValueCounts:
    """Keeps each batch's counts, and adds them up only now and then.

    Past the limits of a vocabulary it gives up, unless it `keeps_commonest` words. Then
    it forgets the rarest ones, so a word that comes back is counted too low.

    Attributes:
        capped: There are more distinct values than a vocabulary holds.
    """

    def __init__(self, *, keeps_commonest: bool = False) -> None:
        self.capped = False
        self._keeps_commonest = keeps_commonest
        self._values: list[pa.Array] = []
        self._counts: list[np.ndarray] = []

    @property
    def _has_given_up(self) -> bool:
        return self.capped and not self._keeps_commonest

    def add(self, values: pa.Array) -> None:
        known = values.drop_null()
        if not (self._keeps_commonest or self.capped or self._values):
            self.capped = _starts_like_an_id(known)
        if not self._has_given_up:
            found = pc.value_counts(known)
            self._include([found.field("values")], [found.field("counts").to_numpy()])

    def merge(self, other: "ValueCounts") -> None:
        self.capped |= other.capped
        self._include(other._values, other._counts)

    def result(self) -> dict[Any, int] | None:
        """Each value's count, or None if it has given up."""
        self._add_up()
        if self._has_given_up:
            return None
        if not self._values:
            return {}
        values, counts = self._values[0].to_pylist(), self._counts[0].tolist()
        return dict(zip(values, counts, strict=True))

    def _include(self, values: list[pa.Array], counts: list[np.ndarray]) -> None:
        self._values += values
        self._counts += counts
        size = sum(part.get_total_buffer_size() + _ARRAY_BYTES for part in self._values)
        may_give_up = not self._keeps_commonest and any(map(_is_over_limit, values))
        if may_give_up or size > 2 * _SPARE * limits.VOCABULARY_BYTES:
            self._add_up()

    def _add_up(self) -> None:
        if not self._values:
            return
        words, counts = self._values[0], self._counts[0]
        if len(self._values) > 1:
            encoded = pa.concat_arrays(self._values).dictionary_encode()
            sums = np.bincount(encoded.indices.to_numpy(), np.concatenate(self._counts))
            words, counts = encoded.dictionary, sums.astype(np.int64)
        self.capped |= _is_over_limit(words)
        if self._has_given_up:
            self._values, self._counts = [], []
            return
        if self.capped:
            words, counts = _commonest(words, counts)
        self._values, self._counts = [words], [counts]

    def __getstate__(self) -> dict[str, Any]:
        self._add_up()  # Every piece sends its counts, and one process may hold them all.
        return vars(self)
