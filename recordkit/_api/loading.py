"""The public `load`, `batches` and `parse_fn`. A framework is imported only by a call."""

import sys
from collections.abc import Callable
from typing import Any

from recordkit._dataset.finding import refuse_unloadable
from recordkit._dataset.selection import SplitChoice
from recordkit._fs.listing import Paths, as_paths
from recordkit._loading.batches import Batches
from recordkit._loading.layout import BatchOptions, needing_tensorflow
from recordkit._loading.plan import plan_reading
from recordkit._loading.training import Preprocess
from recordkit._schema.model import SchemaLike, read_schema
from recordkit._schema.resolve import record_spec
from recordkit._schema.roles import Choice, choose_roles


def load(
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
    input_context: Any = None,
    preprocess: Preprocess = False,
) -> Any:
    """One pass over a split, as a `tf.data.Dataset` with static shapes.

    Args:
        path: A dataset's folder, or a list of datasets with one schema. With `schema`
            it may be anyone's TFRecords: a file, glob, folder or list.
        split: A name, a slice such as `"train[:10%]"`, a sum such as `"a+b"`, or a list
            of these. Default: the only split, else `train`.
        features: A field, for a tensor, or a list of fields, for a dict. Default: the
            schema's.
        label: Likewise. None gives the features alone.
        weight: The field that holds the sample weight, or None.
        batch_size: Records in a batch. None gives single examples.
        drop_remainder: Leave out a last, smaller batch.
        shuffle: Give a new order in each epoch.
        seed: The same seed gives the same sequence of orders.
        stack: Join the features, unscaled, into one float32 `[batch, n]`.
        schema: Describes records that have no manifest, or replaces a dataset's own.
        ragged: Yield variable lengths as ragged tensors, instead of padding them to
            the batch's longest: with 0, "" or, for classes, -1.
        input_context: A `tf.distribute.InputContext`. Yield only that worker's share.
        preprocess: Yield the features as `preprocessor()` would encode them. True takes
            the statistics of the training split, whichever split is read. A split, or a
            list of splits, takes the statistics of those, and a `DatasetInfo` encodes
            as that dataset does. Rows from `--extend` count only after `--refit`.

    Returns:
        A dataset of `features`, `(features, label)` or `(features, label, weight)`.
        It has a `len()`, unless the records have no manifest.

    Raises:
        UsageError: An argument is wrong, or TensorFlow is not installed.
        SchemaError: A role names no field, or a field does not suit the options.
        DataError: A shard is missing or shortened, or others' records do not fit
            `schema`. Damage that is met later is TensorFlow's error, with the file.

    Example:
        train = recordkit.load("data/signals", shuffle=True)
        validation = recordkit.load("data/signals", "validation")
        model.fit(train, validation_data=validation, epochs=10)
    """
    options = BatchOptions(features, label, stack, ragged, preprocess)
    plan = plan_reading(
        path, split, schema, options, weight, batch_size, drop_remainder, shuffle, seed
    )
    if plan.layout.foreign:
        refuse_unloadable(as_paths(path), plan.files, plan.layout.fields)
    with needing_tensorflow("`load`"):
        from recordkit._loading.tensorflow.pipeline import as_dataset

    if input_context is None:
        return as_dataset(plan, is_share=False)
    shard = input_context.input_pipeline_id, input_context.num_input_pipelines
    return as_dataset(plan.counted().share(shard), is_share=True)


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
    options = BatchOptions(features, label, stack, ragged, preprocess)
    plan = plan_reading(
        path, split, schema, options, weight, batch_size, drop_remainder, shuffle, seed
    ).share(shard)
    if "keras" not in sys.modules:  # Importing it here would import its back end.
        return Batches(plan)
    from recordkit._loading.keras_batches import KerasBatches

    return KerasBatches(plan)


def parse_fn(
    schema: SchemaLike,
    *,
    features: Choice = ...,
    label: Choice = ...,
    weight: Choice = ...,
    stack: bool = False,
    ragged: bool = False,
) -> Callable[[Any], Any]:
    """The parser of `load`, for a tf.data pipeline of your own.

    Args:
        schema: A path, a dict or a Schema.
        features: A field, for a tensor, or a list of fields, for a dict. Default: the
            schema's.
        label: Likewise. None gives the features alone.
        weight: The field that holds the sample weight, or None.
        stack: Join the features into one float32 tensor.
        ragged: Give a batch's variable lengths as ragged tensors, instead of padded.

    Returns:
        A function for `Dataset.map`. It takes one serialized record or a batch of them,
        and gives `features`, `(features, label)` or `(features, label, weight)`.

    Raises:
        SchemaError: The schema is not valid, or a field does not suit the options.
        UsageError: TensorFlow is not installed.

    Example:
        records = tf.data.TFRecordDataset(files, "GZIP").batch(32)
        batches = records.map(recordkit.parse_fn("schemas/signals.yaml"))
    """
    record = record_spec(read_schema(schema))
    roles = choose_roles(record, features, label, weight)
    layout = BatchOptions(features, label, stack, ragged).layout(record, roles)
    with needing_tensorflow("`parse_fn`"):
        from recordkit._loading.tensorflow.parsing import graph_function, parse

    return graph_function(lambda serialized: parse(layout, serialized))
