"""The public `DatasetInfo`, and `info`, which gives one."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any

from recordkit._api.schema import Schema, as_schema
from recordkit._base import lazy
from recordkit._base.errors import UsageError
from recordkit._dataset import manifest
from recordkit._dataset.info import Manifest
from recordkit._dataset.selection import SplitChoice, cross_validation, select
from recordkit._dataset.statistics import FieldStatistics
from recordkit._fs.storage import PathLike
from recordkit._loading.layout import BatchOptions, needing_tensorflow
from recordkit._loading.training import (
    Preprocess,
    class_names,
    class_weights,
    preprocessor_rows,
)
from recordkit._schema.resolve import record_spec
from recordkit._schema.roles import Choice, choose_roles

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, repr=False)
class DatasetInfo(Manifest):
    """A dataset's schema, splits and statistics, and what follows from them.

    Wherever a method takes a `split`, that is a name, a list of names or `"a+b"`. The
    default is the only split, or else `train`.

    Attributes:
        path: The dataset's folder.
        format_version: The version of the format that it was last written in.
        schema: Its `Schema`.
        rows_read: The input rows of all its conversions, good and bad.
        rows_written: Its records.
        rows_filtered: The rows that `where` left out.
        rows_rejected: The bad rows that were left out.
        splits: Each `Split`, by name.
        conversions: Each `Conversion` that wrote to it, the oldest first.
    """

    schema: Schema

    def files(self, split: SplitChoice = None) -> list[str]:
        """The paths of a split's shards, in the order of its records.

        Args:
            split: Whole splits. A slice may begin or end within a shard.

        Returns:
            The paths, which start with `path`.

        Raises:
            UsageError: There is no such split, or it is a slice.

        Example:
            >>> tf.data.TFRecordDataset(dataset.files("train"), "GZIP")
        """
        return select(self, split).files()

    def statistics(self, split: SplitChoice = None) -> dict[str, FieldStatistics]:
        """A split's statistics. Those of several splits are merged.

        Args:
            split: Whole splits.

        Returns:
            The statistics of each field that all those splits store.

        Raises:
            UsageError: There is no such split, or it is a slice.

        Example:
            >>> dataset.statistics("train+validation")["age"].mean
        """
        return select(self, split).statistics()

    def class_names(self, field: str | None = None) -> list[str]:
        """The names of a field's classes.

        Args:
            field: A field with `classes`. The default is the label.

        Returns:
            The names, in the order of the indexes that records store.

        Raises:
            SchemaError: The field has no classes, or there is no single label.

        Example:
            >>> dataset.class_names()[probabilities.argmax()]
        """
        return class_names(record_spec(self.schema), field)

    def class_weights(
        self, split: SplitChoice = None, *, label: str | None = None
    ) -> dict[int, float]:
        """Weights that give every class an equal say, for `fit(class_weight=...)`.

        For a label with one class a step, steps are counted. Keras's `class_weight`
        takes such a label for a one-hot vector, so give these as sample weights.

        Args:
            split: The whole splits whose records are counted. A missing label counts
                as the default that is stored for it.
            label: The field to count. The default is the schema's label.

        Returns:
            For each class index, rows / (classes * rows of the class). A class with no
            rows gets 1, and does not count among the classes.

        Raises:
            SchemaError: The label is not one class index a record or a step.
            UsageError: There is no such split, or it is a slice.

        Example:
            >>> model.fit(recordkit.load(path), class_weight=dataset.class_weights())
        """
        return class_weights(select(self, split), label)

    def folds(self, split: str | None = None) -> list[tuple[str, str]]:
        """The rounds of a cross-validation, for a dataset converted with `--folds`.

        Args:
            split: The split that was cut into folds. The default is the one that was.

        Returns:
            For each fold, `(train, validation)`: all the other folds, and that one.
            Both go wherever a split does.

        Raises:
            UsageError: The split has no folds.

        Example:
            >>> for train, validation in dataset.folds():
            ...     model = build(dataset.preprocessor(train))
            ...     model.fit(recordkit.load(path, train, shuffle=True))
            ...     model.evaluate(recordkit.load(path, validation))
        """
        return cross_validation(self, split)

    def keras_inputs(
        self,
        *,
        features: Choice = ...,
        label: Choice = ...,
        ragged: bool = False,
        exportable: bool = False,
    ) -> Any:
        """Keras inputs that match the features as `load` yields them.

        Args:
            features: As for `load`.
            label: As for `load`. A field named here is no feature.
            ragged: As for `load`.
            exportable: Gives a single value the shape (), as `load` and `prepare` yield
                it, so that the result of `model.export` takes their batches. Otherwise
                its shape is (1,), which layers such as `Dense` need.

        Returns:
            A `keras.Input`, or a dict of them for several features.

        Raises:
            SchemaError: A name is no field, or no feature is left.

        Example:
            >>> inputs = dataset.keras_inputs()
            >>> keras.Model(inputs, head(dataset.preprocessor()(inputs)))
        """
        from recordkit._loading.tensorflow.layers import keras_inputs

        record = record_spec(self.schema)
        roles = choose_roles(record, features, label)
        single_shape = () if exportable else (1,)
        return keras_inputs(record, roles.features, single_shape, ragged, exportable)

    def preprocessor(
        self,
        split: SplitChoice = None,
        *,
        features: Choice = ...,
        label: Choice = ...,
        ragged: bool = False,
        concatenate: bool = True,
    ) -> Any:
        """A Keras model that scales numbers and encodes classes and text one-hot.

        A field with `embed` gets a trainable vector instead, and a list of such values
        the mean of theirs. Each call makes new vectors.

        It has only Keras's own layers, so a saved model needs no recordkit.

        Args:
            split: The whole splits whose statistics it uses: those that you train on.
            features: As for `load`.
            label: As for `load`. A field named here is no feature.
            ragged: Lists come with their lengths, as from `load(ragged=True)`, so 0 or
                empty text at their end is a value.
            concatenate: False gives a dict of the encoded features, each in its own
                shape. A single number has the shape (1,).

        Returns:
            A `keras.Model` from the features to one float32 tensor, or to a dict.

        Raises:
            SchemaError: A feature holds bytes, is a list beside other features, or would
                be too large one-hot.
            UsageError: There is no such split, or it is a slice; or a list needs `ragged`.

        Example:
            >>> inputs = dataset.keras_inputs()
            >>> outputs = keras.layers.Dense(1)(dataset.preprocessor()(inputs))
        """
        from recordkit._loading.tensorflow.layers import preprocessor

        roles = choose_roles(record_spec(self.schema), features, label)
        training = preprocessor_rows(self, split)
        return preprocessor(training, roles.features, ragged, concatenate)

    def prepare(
        self,
        rows: Any,
        *,
        features: Choice = ...,
        label: Choice = ...,
        stack: bool = False,
        ragged: bool = False,
        preprocess: Preprocess = False,
        zip: Mapping[str, Any] | None = None,
        join: Mapping[str, Any] | None = None,
        keep: str | None = None,
        max_bad_rows: int | str = 0,
    ) -> Any:
        """Turns raw rows into features, by the stages of `convert`, in memory.

        It reads no shard, and imports neither Beam nor TensorFlow. The rows need no
        label, and a series needs no horizon unless a feature lies there.

        Args:
            rows: A dict, a list of dicts, a DataFrame, an Arrow table, or a file,
                folder or glob, with the columns that the input had. For a forecast,
                `[history, future]`, where the future has only keys and what is planned.
            features: As for `load`.
            label: As for `load`. A field named here is no feature.
            stack: As for `load`.
            ragged: As for `batches`.
            preprocess: As for `load`.
            zip: As for `convert`, if a feature has a `source`.
            join: Likewise.
            keep: For `series`: "last" gives only the window that ends at each series'
                last row, and "all" those of the stride. The default is the schema's,
                and with a `horizon` the last window too.
            max_bad_rows: As for `convert`. A bad row gives no record.

        Returns:
            The features of all the records as one batch, as `load` yields it, in NumPy.
            It suits a model's `predict_on_batch`, but not what `export_model` wrote.
            Keras's own `predict` refuses text, and rounds float64.
            Series with an `order` come in the order
            that `convert` gives them; `predict` says which is which.

        Raises:
            DataError: A column is absent, a row is bad, or the rows make no record.
            SchemaError: A name is no field.
            UsageError: An argument is wrong, or a `source` is not given.

        Example:
            >>> model.predict_on_batch(dataset.prepare({"age": 38, "city": "Oslo"}))
        """
        from recordkit._predict.prepare import RawRecords, feature_layout, prepare
        from recordkit._sources.tables import saved_sources

        options = BatchOptions(features, label, stack, ragged, preprocess)
        with saved_sources(zip) as zipped, saved_sources(join) as joined:
            records = RawRecords(
                self, self._projected_schemas, rows, zipped, joined, keep, max_bad_rows
            )
            return prepare(records, feature_layout(self, options))

    def predict(
        self,
        model: Any,
        split: SplitChoice = None,
        *,
        rows: Any = None,
        columns: str | Sequence[str] = (),
        long: bool = False,
        batch_size: int = 256,
        logits: bool | None = None,
        features: Choice = ...,
        label: Choice = ...,
        stack: bool = False,
        ragged: bool = False,
        preprocess: Preprocess = False,
        zip: Mapping[str, Any] | None = None,
        join: Mapping[str, Any] | None = None,
        keep: str | None = None,
        max_bad_rows: int | str = 0,
    ) -> "pd.DataFrame":
        """Runs a model on a split or on raw rows, and names what it predicts.

        Args:
            model: A Keras model, or a function from a batch of features to outputs,
                such as the `serve` of Keras's `model.export`.
            split: The records to predict. It may be a slice.
            rows: Raw rows in place of a split, as for `prepare`.
            columns: Further fields to show beside the id, or `_file` and `_row`.
            long: Gives a row for each step and channel of the label, with `step`,
                `channel` and, where steps are even, the step's time as the `order`.
            batch_size: How many records the model gets at a time.
            logits: Whether outputs for classes are logits. The default is what the
                model's loss says.
            label: The fields that the model predicts. None gives its outputs as they
                are. The other keywords are those of `prepare`.

        Returns:
            A row for each record, in order: the id (else `record`, from 0), for a series
            its `by` and the `order` of the window's last row, `prediction`, a
            `probability_NAME` for each class, the true label if there is one, and with
            no id `_file` and `_row`. With several labels, the predictions are
            `prediction_LABEL` and `probability_LABEL_NAME`.

        Raises:
            UsageError: An argument is wrong, the outputs do not fit the label, or the
                dataset has been overwritten since this description was made.
            SchemaError: A name is no field.
            DataError: A raw row is bad, or a shard is damaged.

        Example:
            >>> dataset.predict(model, "test").to_csv("predictions.csv", index=False)
        """
        from recordkit._predict.predict import predict
        from recordkit._predict.prepare import RawRecords
        from recordkit._sources.tables import saved_sources

        if rows is None and (zip, join, keep, max_bad_rows) != (None, None, None, 0):
            raise UsageError(
                "`zip`, `join`, `keep` and `max_bad_rows` are for raw `rows`. A split "
                "has its records already, so leave them out."
            )
        options = BatchOptions(features, label, stack, ragged, preprocess)
        with saved_sources(zip) as zipped, saved_sources(join) as joined:
            if rows is not None:
                schemas = self._projected_schemas
                rows = RawRecords(
                    self, schemas, rows, zipped, joined, keep, max_bad_rows
                )
            return predict(
                self, model, split, rows, options, columns, batch_size, logits, long
            )

    def export_model(
        self,
        model: Any,
        path: PathLike,
        *,
        logits: bool | None = None,
        features: Choice = ...,
        label: Choice = ...,
        stack: bool = False,
        ragged: bool = False,
        preprocess: Preprocess = False,
        quiet: bool = False,
    ) -> str:
        """Writes a SavedModel that takes raw values, and needs no recordkit.

        Its `serve` takes a dict of features as users write them: class names, text, NaN
        for a missing number. Its `serve_examples` takes serialized Examples. Both give
        a dict of the predictions and probabilities that `predict` gives.

        Args:
            model: A Keras model on TensorFlow.
            path: The folder to write. A SavedModel that is there is replaced.
            quiet: Does not print the result. The other keywords are those of `predict`.

        Returns:
            A description of the inputs, with the schema's keys that the caller must
            apply, such as `compute`, joins and windows.

        Raises:
            UsageError: The model is no Keras model, or does not fit the label.
            SchemaError: A name is no field.

        Example:
            >>> dataset.export_model(model, "served")
            >>> served = tf.saved_model.load("served")
            >>> served.serve({"age": [38.0], "city": ["Oslo"]})
        """
        with needing_tensorflow("`export_model`"):
            from recordkit._predict.export_model import export_model

        options = BatchOptions(features, label, stack, ragged, preprocess)
        text = export_model(self, model, os.fspath(path), options, logits)
        if not quiet:
            print(text)
        return text

    @lazy
    def _projected_schemas(self) -> dict[Any, Any]:
        return {}

    def __repr__(self) -> str:
        from recordkit._inspect.tables import overview

        return overview(self)

    def _repr_html_(self) -> str:
        from recordkit._page.page import notebook_view

        return notebook_view(self)


def as_dataset_info(dataset: Manifest) -> DatasetInfo:
    members = {each.name: getattr(dataset, each.name) for each in fields(Manifest)}
    members["schema"] = as_schema(dataset.schema)
    return DatasetInfo(**members)


def info(path: PathLike) -> DatasetInfo:
    """Describes a dataset, from its manifest alone.

    Args:
        path: The dataset's folder: local, gs:// or s3://.

    Returns:
        Its schema, splits and statistics.

    Raises:
        DataError: There is no dataset, or its manifest is damaged or too new.

    Example:
        >>> dataset = recordkit.info("data/signals")
        >>> dataset.splits["train"].rows
    """
    return as_dataset_info(manifest.read(os.fspath(path)))
