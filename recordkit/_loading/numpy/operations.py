"""The operations of preprocessing, in NumPy."""

import farmhash
import numpy as np

from recordkit._loading.encoding import LookUp
from recordkit._loading.preprocessing import Operations


def _one_hot(indexes: np.ndarray, depth: int) -> np.ndarray:
    marks = np.zeros((*indexes.shape, depth), np.float32)
    is_known = (indexes >= 0) & (indexes < depth)
    marks[*is_known.nonzero(), indexes[is_known]] = 1
    return marks


def _look_up(texts: np.ndarray, vocabulary: LookUp) -> np.ndarray:
    indexes = [vocabulary.indexes.get(text, 0) for text in texts.flat]
    return np.array(indexes, np.int64).reshape(texts.shape)


def _hash(texts: np.ndarray, depth: int) -> np.ndarray:
    indexes = [farmhash.Fingerprint64(text) % depth for text in texts.flat]
    return np.array(indexes, np.int64).reshape(texts.shape)


NUMPY = Operations(
    cast=np.ndarray.astype,
    clip=np.clip,
    concatenate=np.concatenate,
    equal=np.equal,
    expand_dims=np.expand_dims,
    isnan=np.isnan,
    reshape=np.reshape,
    stack=np.stack,
    where=np.where,
    one_hot=_one_hot,
    look_up=_look_up,
    hash=_hash,
)
