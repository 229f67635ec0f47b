"""`batches`: a dataset as NumPy arrays."""

import sys

from recordkit._base.listing import Paths
from recordkit._dataset.splits import SplitChoice
from recordkit._loading.datasets import Preprocess
from recordkit._loading.numpy.epochs import Batches
from recordkit._loading.plan import plan_reading
from recordkit._schema.model import SchemaLike
from recordkit._schema.roles import Choice


def batches(
    path: Paths,
    split: SplitChoice = None,
    *,
    features: Choice = ...,
    label: Choice = ...,
    weight: Choice = ...,
    batch_size: int | None = 32,
    drop_remainder: bool = False,
    shuffle: bool = False,
    seed: int | None = None,
    stack: bool = False,
    schema: SchemaLike | None = None,
    ragged: bool = False,
    preprocess: Preprocess = False,
    shard: tuple[int, int] | None = None,
) -> Batches:
    """What `load` yields, as NumPy arrays, with neither TensorFlow nor Beam.

    Args:
        path: A dataset's folder, or a list of them: local, gs:// or s3://. With
            `schema`, anyone's TFRecords.
        split: A name, a slice such as "train[:10%]", or a list. Default: the only
            split, else train.
        features: Replaces the schema's features.
        label: Replaces the schema's label. None gives the features alone.
        weight: Replaces the schema's sample weight.
        batch_size: None gives single examples.
        drop_remainder: Leaves out a last, smaller batch. All shards then have the same
            number of batches.
        shuffle: Gives each epoch another order.
        seed: Makes that sequence of orders the same in each run.
        stack: Joins the features into one float32 array.
        schema: For records that recordkit did not write.
        ragged: Gives a field of variable length as an array of arrays, not padded.
        preprocess: Does the preprocessor's work, by the statistics of the training
            split, of the split that it names, or of the `DatasetInfo` that it is.
        shard: `(index, count)`: one of `count` disjoint shares of the records.

    Returns:
        An iterable with `len()`, `set_epoch`, `state_dict` and `load_state_dict`. It
        yields `features`, `(features, label)` or `(features, label, weight)`; text is
        arrays of `bytes`. If Keras has been imported, `fit` takes it.

    Raises:
        UsageError: An argument is wrong.
        SchemaError: A role names no field, or the fields do not suit an option.
        DataError: There is no dataset, or a shard is missing or, once it is reached,
            damaged.

    Example:
        >>> for features, label in recordkit.batches("data/signals", shuffle=True):
        ...     step(features, label)
    """
    plan = plan_reading(
        path,
        split,
        features=features,
        label=label,
        weight=weight,
        batch_size=batch_size,
        drop_remainder=drop_remainder,
        shuffle=shuffle,
        seed=seed,
        stack=stack,
        schema=schema,
        ragged=ragged,
        preprocess=preprocess,
        shard=shard,
    )
    if "keras" not in sys.modules:  # Importing it here would import its back end.
        return Batches(plan)
    from recordkit._loading.numpy.for_keras import KerasBatches

    return KerasBatches(plan)
