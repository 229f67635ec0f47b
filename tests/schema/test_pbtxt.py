"""The schema of TFX, in both directions."""

import json
import os
import subprocess

import pyarrow as pa
import pytest
from support import convert, stored, write

import recordkit
from recordkit._schema.resolve import stored_schema

FIELDS = {
    "x": {"type": "float32", "default": -1},
    "exact": "float64",
    "grid": {"type": "int64", "shape": [2, 2]},
    "words": {"type": "string", "shape": [None], "embed": 2},
    "flag": "bool",
    "when": "timestamp",
    "kind": {"type": "string", "classes": ["cat", "Ünï"]},
}
READ_WITH_TRANSFORM = """
import json, sys, tensorflow as tf
from google.protobuf import text_format
from tensorflow_metadata.proto.v0 import schema_pb2
from tensorflow_transform.tf_metadata import schema_utils
schema = text_format.Parse(open("schema.pbtxt").read(), schema_pb2.Schema())
spec = schema_utils.schema_as_feature_spec(schema).feature_spec
(records,) = tf.data.TFRecordDataset(sys.argv[1:], "GZIP").batch(9)
parsed = tf.io.parse_example(records, spec)
parsed["exact"] = tf.io.decode_raw(parsed["exact"], tf.float64)
parsed["words"] = tf.sparse.to_dense(parsed["words"])
print(json.dumps({k: v.numpy().tolist() for k, v in parsed.items()}, default=bytes.decode))
"""


def test_our_schema_comes_back_and_an_edit_is_named():
    schema = recordkit.Schema.read({"fields": FIELDS, "label": "kind"})
    text = schema.to_pbtxt()
    assert recordkit.Schema.read(write("a.pbtxt", text)) == stored_schema(schema)
    edited = text.replace('name: "x"', 'name: "x" skew_comparator {}')
    with pytest.warns(recordkit.RecordkitWarning, match="skew_comparator of 'x'"):
        recordkit.Schema.read(write("a.pbtxt", edited))
    edited = text.replace("size: 2", "size: 3")
    with pytest.warns(recordkit.RecordkitWarning, match="annotation of 'grid'"):
        reshaped = recordkit.Schema.read(write("a.pbtxt", edited))
    assert reshaped.fields["grid"].shape == (3, 3)


@pytest.mark.extended
def test_tensorflow_transform_parses_our_records_by_it():
    python = os.environ.get("RECORDKIT_TFT_PYTHON")
    if not python:
        pytest.skip("RECORDKIT_TFT_PYTHON is not set: run `make test-tfx`")
    rows = {
        "x": [0.5, None],
        "exact": [0.1, 0.2],
        "grid": [[1, 2, 3, 4]] * 2,
        "words": [["a", "b"], []],
        "flag": [True, False],
        "when": ["1970-01-01T00:00:01Z"] * 2,
        "kind": ["Ünï", "cat"],
    }
    dataset = convert(write("in.parquet", pa.table(rows)), {"fields": FIELDS})
    write("schema.pbtxt", dataset.schema.to_pbtxt())
    command = [python, "-c", READ_WITH_TRANSFORM, *dataset.files()]
    assert json.loads(subprocess.check_output(command)) == {
        "x": [0.5, -1],
        "exact": [[0.1], [0.2]],
        "grid": [[[1, 2], [3, 4]]] * 2,
        "words": [["a", "b"], ["", ""]],
        "flag": [1, 0],
        "when": [1_000_000] * 2,
        "kind": [1, 0],
    }


def test_a_schema_as_tfdv_writes_it_converts_rows_and_names_the_rest():
    text = """
    feature { name: "city" type: BYTES domain: "cities"
              presence { min_fraction: 1 min_count: 1 } shape { dim { size: 1 } } }
    feature { name: "fare" type: FLOAT value_count { min: 1 max: 1 } presence { min_count: 1 }
              float_domain { min: 0 } drift_comparator { infinity_norm { threshold: 0.1 } } }
    feature { name: "tract" type: INT value_count { min: 1 max: 1 } presence { min_fraction: 0.9 } }
    feature { name: "old" type: INT deprecated: true }
    feature { name: "nested" type: STRUCT }
    string_domain { name: "cities" value: "Oslo" value: "Rome" }
    default_environment: "TRAINING"
    """
    rows = write("in.csv", "city,fare,tract\nRome,2,\nOslo,,7\n")
    with pytest.warns(recordkit.RecordkitWarning) as caught:
        schema = recordkit.Schema.read(write("schema.pbtxt", text))
    for named in (
        "drift_comparator of 'fare'",
        "presence of 'tract'",
        "'old'",
        "STRUCT",
        "default_environment",
    ):
        assert named in str(caught[0].message)
    assert (schema.fields["city"].classes, schema.fields["fare"].min) == (
        ("Oslo", "Rome"),
        0,
    )
    convert(rows, "schema.pbtxt")
    assert (stored()["city"], stored()["tract"]) == (["Rome", "Oslo"], [[], [7]])


@pytest.mark.parametrize(
    ("text", "finding"),
    [
        ("fields: {x: int64}", "not a schema of TFX: 1:1"),
        (b"\xff", "not a schema of TFX"),
        ("", "at least one field"),
        ('feature { name: "a" type: INT }' * 2, "'a' twice"),
    ],
)
def test_a_wrong_file_is_a_schema_error(text, finding):
    with pytest.raises(recordkit.SchemaError, match=finding):
        recordkit.Schema.read(write("schema.pbtxt", text))
