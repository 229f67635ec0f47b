"""TensorFlow's own reader and parser judge our bytes."""

import numpy as np
import pyarrow as pa
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st
from support import write

import recordkit
from recordkit._base.arrays import binary_parts
from recordkit._schema.resolve import record_spec
from recordkit._tfrecord.encoder import encode

EDGES = [
    sign * (2**bits + step)
    for bits in range(0, 63, 7)
    for step in (-1, 0)
    for sign in (1, -1)
]
VALUES = {
    "int64": st.integers(-(2**63), 2**63 - 1)
    | st.sampled_from([*EDGES, 2**63 - 1, -(2**63)]),
    "float32": st.floats(width=32, allow_nan=False),
    "float64": st.floats(allow_nan=False),
    "string": st.text().map(str.encode),
    "bytes": st.binary() | st.integers(100, 140).map(bytes),
}


def parsed(fields, columns):
    schema = recordkit.Schema.read({"fields": fields, "features": list(fields)})
    arrays = {}
    for name, field in record_spec(schema).fields.items():
        held = field.type.storage_type
        arrays[name] = pa.array(
            columns[name], pa.list_(held, field.shape[0] or -1) if field.shape else held
        )
    write(
        "file.tfrecord",
        binary_parts(encode(arrays, record_spec(schema).fields))[0].tobytes(),
    )
    records = next(
        iter(tf.data.TFRecordDataset("file.tfrecord").batch(10_000))
    )  # Checks every CRC.
    for record in records.numpy()[:3]:
        assert set(tf.train.Example.FromString(record).features.feature) == set(fields)
    tensors = recordkit.parse_fn(schema, ragged=True)(records)
    return {
        name: t.to_list() if isinstance(t, tf.RaggedTensor) else t.numpy().tolist()
        for name, t in tensors.items()
    }


@st.composite
def tables(draw):
    rows, fields, columns = draw(st.integers(1, 5)), {}, {}
    for name in draw(
        st.lists(
            st.text(min_size=1) | st.just("k" * 130),
            min_size=1,
            max_size=4,
            unique=True,
        )
    ):
        kind, shape = (
            draw(st.sampled_from(list(VALUES))),
            draw(st.sampled_from([[], [1], [3], [None]])),
        )
        value = (
            st.lists(VALUES[kind], min_size=shape[0] or 0, max_size=shape[0] or 5)
            if shape
            else VALUES[kind]
        )
        fields[name], columns[name] = (
            {"type": kind, "shape": shape},
            draw(st.lists(value, min_size=rows, max_size=rows)),
        )
    return fields, columns


@settings(max_examples=200)
@given(tables())
def test_tensorflow_returns_exactly_what_went_in(table):
    assert parsed(*table) == table[1]


@pytest.mark.parametrize("boundary", [2**7, 2**14, 2**21])
def test_lengths_either_side_of_each_varint_boundary(boundary):
    """Every nested length, from the value's to the whole record's, crosses the boundary somewhere here."""
    lengths = range(boundary - 32, boundary + 3)
    texts = {"t": [b"x" * length for length in lengths]}
    assert parsed({"t": "bytes"}, texts) == texts
    for kind, width in (
        (("int64", 1), ("float32", 4), ("float64", 8)) if boundary < 2**21 else ()
    ):
        lists = {"v": [np.ones(length // width, kind).tolist() for length in lengths]}
        assert parsed({"v": {"type": kind, "shape": [None]}}, lists) == lists


def test_a_record_is_the_bytes_that_protobuf_would_write():
    schema = recordkit.Schema.read({"fields": {"a": "int64", "b": "string"}})
    example = tf.train.Example()
    example.features.feature["a"].int64_list.value.append(-5)
    example.features.feature["b"].bytes_list.value.append(b"")
    frame = encode(
        {"a": pa.array([-5]), "b": pa.array([b""])}, record_spec(schema).fields
    )[0].as_py()
    assert frame[12:-4] == example.SerializeToString(deterministic=True)


@pytest.mark.parametrize("values", [EDGES, [0, 1], [200, 300]])
def test_many_integer_fields(values):
    names = ["k" * 130, *(f"n{at}" for at in range(150))]
    chance = np.random.default_rng(0)
    columns = {name: chance.choice(values, 3).tolist() for name in names}
    fields = dict.fromkeys(names, "int64") | {"last": "bytes"}
    columns["last"] = [b"a", b"", b"bc"]
    assert parsed(fields, columns) == columns


def test_many_float_fields():
    chance = np.random.default_rng(0)
    fields = {"k" * length: "float32" for length in range(1, 140)}
    fields |= {f"d{at}": "float64" for at in range(110)}
    columns = {
        name: chance.normal(size=3).astype(kind).tolist()
        for name, kind in fields.items()
    }
    assert parsed(fields, columns) == columns
