"""Joins parsed features into one float32 tensor, for `stack` and `preprocess`."""

import itertools
import math
from collections.abc import Mapping

import tensorflow as tf

from recordkit._loading.encoding import LookUp
from recordkit._loading.preprocessing import Operations
from recordkit._schema.specs import StoredField


def stacked(
    tensors: Mapping[str, tf.Tensor], features: Mapping[str, StoredField]
) -> tf.Tensor:
    """Neighbours of one dtype and shape take one step, as a table may be very wide."""
    columns = []
    values = (tensors[name] for name in features)
    for _, group in itertools.groupby(values, lambda v: (v.dtype, tuple(v.shape[1:]))):
        floats = tf.cast(tf.stack(list(group), axis=1), tf.float32)
        columns.append(tf.reshape(floats, [-1, math.prod(floats.shape[1:])]))
    return tf.concat(columns, axis=1)


def _look_up(text: tf.Tensor, vocabulary: LookUp) -> tf.Tensor:
    """`unique` numbers strings as it meets them.

    Unlike a lookup table it has no state, so the dataset can be copied to workers and
    checkpointed.
    """
    words = vocabulary.words
    together = tf.concat([tf.constant(words), tf.reshape(text, [-1])], axis=0)
    numbers = tf.reshape(tf.unique(together).idx[len(words) :], tf.shape(text))
    return tf.where(numbers < len(words), numbers + 1, 0)


TF_DATA = Operations(
    cast=tf.cast,
    clip=tf.clip_by_value,
    concatenate=tf.concat,
    equal=tf.equal,
    expand_dims=tf.expand_dims,
    isnan=tf.math.is_nan,
    reshape=tf.reshape,
    stack=tf.stack,
    where=tf.where,
    one_hot=tf.one_hot,
    look_up=_look_up,
    hash=tf.strings.to_hash_bucket_fast,
)
