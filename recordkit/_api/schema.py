"""The public `Schema`, and `infer`, which writes one."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from recordkit._fs.listing import Paths
from recordkit._loading.layout import needing_tensorflow
from recordkit._schema.model import (
    SchemaLike,
    SchemaModel,
    read_schema,
    refuse_wrong_expressions,
)
from recordkit._schema.resolve import record_spec, stored_schema

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow as pa


class Schema(SchemaModel):
    """What each record stores, the roles of its fields, and how the input is read.

    Get one from `Schema.read`, `recordkit.infer` or a dataset's `schema`. Its
    attributes are the keys of a schema file.
    """

    @classmethod
    def read(cls, path: SchemaLike) -> "Schema":
        """Reads and checks a schema.

        Args:
            path: A YAML or JSON file, a dict with the same keys, or a Schema. A file that
                ends in .pbtxt is a schema of TFX; a warning names what is left out of it.

        Returns:
            The schema, which cannot be changed.

        Raises:
            SchemaError: The file cannot be read, or a key is wrong. The message names it
                and, unless the file is JSON of over 16 KiB, its line.

        Example:
            schema = recordkit.Schema.read("schemas/signals.yaml")
        """
        schema = read_schema(path)
        refuse_wrong_expressions(schema, "The schema", {})
        return as_schema(schema)

    def to_pbtxt(self) -> str:
        """Describes the records for TFX, TensorFlow Transform and TFDV.

        Returns:
            The text of a schema.pbtxt, with every field as it is stored: a class as its
            index, a float64 as bytes, and a variable length flat.

        Example:
            Path("schema.pbtxt").write_text(dataset.schema.to_pbtxt())
        """
        from recordkit._schema import pbtxt

        return pbtxt.write(stored_schema(self).to_dict())

    def feature_spec(self) -> dict[str, Any]:
        """Describes the records for TensorFlow's own parser.

        Returns:
            The dict that `tf.io.parse_example` takes, with every field as it is stored:
            a bool as 0 or 1, a float64 as bytes, and a variable length flat and ragged.

        Raises:
            UsageError: TensorFlow is not installed.

        Example:
            tensors = tf.io.parse_example(records, schema.feature_spec())
        """
        with needing_tensorflow("`feature_spec`"):
            from recordkit._loading.tensorflow.parsing import feature_spec

        return feature_spec(record_spec(self))


def as_schema(model: SchemaModel) -> Schema:
    if isinstance(model, Schema):
        return model
    schema = Schema.model_construct(model.model_fields_set, **dict(model))
    schema._text = model._text
    return schema


def infer(
    inputs: "Paths | pd.DataFrame | pa.Table",
    *,
    label: str | Sequence[str] | None = None,
    id: str | None = None,
    csv: Mapping[str, Any] | None = None,
    window: int | None = None,
) -> Schema:
    """Guesses a schema from the data.

    Args:
        inputs: Files, folders or globs of any format that `convert` reads, a DataFrame
            or an Arrow table. Past 96 MiB, a sample from end to end is read.
        label: The column to predict, or several.
        id: The column that identifies a row.
        csv: Keys of the schema's `csv` section, for what cannot be worked out or is
            guessed wrongly, such as `{"encoding": "cp1252"}`.
        window: Takes the rows as a log, and cuts it into windows of this many rows.

    Returns:
        The schema. Printed, or from `to_yaml()`, it has comments on what was guessed.
        Those that start with "Check:" are what `infer` is not sure of.

    Raises:
        DataError: The input is empty or ambiguous. The message names the key to give.
        UsageError: A file or a named column does not exist.
        SchemaError: A key in `csv` is wrong.

    Example:
        schema = recordkit.infer("schemas/signals.csv", label="label", id="id")
        recordkit.convert("schemas/signals.csv", schema, "data/signals")
    """
    from recordkit._infer.infer import infer_schema

    schema, _ = infer_schema(inputs, label=label, id=id, csv=csv, window=window)
    return as_schema(schema)
