"""The protobuf library judges the decoder, on any layout and on damaged bytes."""

import random
import struct
import tracemalloc

import numpy as np
import pyarrow as pa
import pytest
import tensorflow as tf
from google.protobuf.message import DecodeError
from record_writing import entry, example, member, tensor, varint

import recordkit
from recordkit._schema.resolve import record_spec
from recordkit._tfrecord import features as features_module
from recordkit._tfrecord.decoder import decode
from recordkit._tfrecord.features import KIND_TAGS, SchemaMismatchError, decode_features

KEYS = ["a", "b", "", "größe", "k" * 130]
SEQUENCE_KEYS = ["s", "t"]
UNKNOWN = [b"\x28\x96\x01", member(9, b"\x0a\x05"), b"\x35abcd", b"\x39abcdefgh"]


class Writer:
    """Writes random records. Each freedom of the format is taken with `oddness`."""

    def __init__(self, seed, oddness):
        self.chance, self.oddness = random.Random(seed), oddness

    def is_odd(self):
        return self.chance.random() < self.oddness

    def message(self, members, *, is_entry=False):
        """In Python, protobuf drops a map's entry that has an unknown member."""
        if self.is_odd() and not is_entry:
            members = [*members, self.chance.choice(UNKNOWN)]
        if self.is_odd():
            members = self.chance.sample(members, len(members))
        return b"".join(members)

    def numbers(self, encoded, unpacked_tag):
        if self.is_odd():
            return [unpacked_tag + number for number in encoded]
        if self.is_odd():
            return [member(1, b"".join(encoded[:1])), member(1, b"".join(encoded[1:]))]
        return [member(1, b"".join(encoded))] if encoded else []

    def feature(self):
        chance = self.chance
        kind, count = chance.randrange(4), chance.choice([0, 1, 1, 1, 2, 3, 40])
        if kind == 1:
            sizes = chance.choices([0, 1, 5, 127, 128], k=count)
            members = [member(1, chance.randbytes(size)) for size in sizes]
        elif kind == 2:
            floats = [struct.pack("<f", chance.uniform(-9, 9)) for _ in range(count)]
            members = self.numbers(floats, b"\x0d")
        else:
            bits = chance.choices([1, 7, 8, 14, 15, 35, 63, 64], k=count)
            members = self.numbers(
                [varint(chance.getrandbits(n)) for n in bits], b"\x08"
            )
        lists = [member(kind, self.message(members))] if kind else []
        return self.message(lists * 2 if self.is_odd() else lists)

    def map(self, keys, content):
        chosen = self.chance.choices(keys, k=self.chance.randrange(len(keys) + 2))
        entries = [[member(1, key.encode()), member(2, content())] for key in chosen]
        return self.message(
            [member(1, self.message(own, is_entry=True)) for own in entries]
        )

    def steps(self):
        count = self.chance.randrange(4)
        return self.message([member(1, self.feature()) for _ in range(count)])

    def record(self):
        members = [member(1, self.map(KEYS, self.feature))]
        if self.is_odd():
            members.append(member(1, self.map(KEYS, self.feature)))
        if self.chance.random() < 0.3:
            members.append(member(2, self.map(SEQUENCE_KEYS, self.steps)))
        return self.message(members if self.chance.random() < 0.95 else [])


def comparable(kind, values):
    return kind, [repr(value) for value in values]  # NaN equals NaN so.


def by_protobuf(record):
    def as_list(own):
        kind = own.WhichOneof("kind")
        return comparable(kind, getattr(own, kind).value if kind else [])

    parsed = tf.train.SequenceExample.FromString(record)
    lists = {key: [as_list(own)] for key, own in parsed.context.feature.items()}
    for key, steps in parsed.feature_lists.feature_list.items():
        if steps.feature:
            lists[key] = [as_list(own) for own in steps.feature]
    return lists


def by_decoder(records, wanted=None):
    found = [{} for _ in records]
    kinds = {tag: kind for kind, tag in KIND_TAGS.items()}
    for key, own in decode_features(pa.array(records, pa.binary()), wanted).items():
        values = {kind: iter(array.to_pylist()) for kind, array in own.values.items()}
        for row, tag, count in zip(own.rows, own.tags, own.counts, strict=True):
            kind = kinds.get(tag)
            taken = [next(values[kind]) for _ in range(count)]
            found[row].setdefault(key, []).append(comparable(kind, taken))
    return found


@pytest.mark.parametrize("oddness", [0, 0.002, 0.2])
def test_any_layout_decodes_as_protobuf_decodes_it(oddness, monkeypatch):
    if not oddness:  # The usual layout must not need the library.
        monkeypatch.delattr(features_module, "in_usual_layout")
    for seed in range(45):
        writer = Writer(seed, oddness)
        records = [writer.record() for _ in range([1, 7, 90][seed % 3])]
        expected = [by_protobuf(record) for record in records]
        assert by_decoder(records) == expected, seed
        chosen = [{k: v for k, v in own.items() if k in ("b", "s")} for own in expected]
        assert by_decoder(records, {"b", "s", "absent"}) == chosen, seed


def damaged(data, chance):
    at = chance.randrange(len(data))
    return chance.choice(
        [
            data[:at],
            data[:at] + data[at + 1 :],
            data[:at] + bytes([data[at] ^ 1 << chance.randrange(8)]) + data[at + 1 :],
            data[:at] + b"\xff\xff\xff\xff\x07" + data[at + 1 :],
            data[:at] + b"\xff" * 12 + data[at + 1 :],
        ]
    )


@pytest.mark.parametrize("words", [["ab", ""], "ab"], ids=["any", "uniform"])
def test_damaged_records_are_refused_exactly_when_protobuf_refuses_them(words):
    chance, refused = random.Random(0), 0
    sound = example(
        {"x": [1.5, 2.5], "n": [1, -1, 300], "words": words}, {"s": [[1], [2]]}
    )
    for _ in range(1500):
        record = damaged(sound, chance)
        records = [sound] * chance.choice([0, 2, 40]) + [record, sound]
        try:
            expected = by_protobuf(record)
        except DecodeError:
            refused += 1
            with pytest.raises(SchemaMismatchError) as caught:
                decode_features(pa.array(records))
            assert caught.value.at == len(records) - 2
        else:
            found = by_decoder(records)[-2]
            # `found` may have more: the entries that protobuf drops, as said above.
            assert {key: found[key] for key in expected} == expected, record
    assert 1000 < refused < 1500


def uniform_record(chance):
    """Records with the same keys and kinds, whose lengths lie around 128 bytes."""
    size = chance.choice([0, 1, 2, *range(110, 132)])
    bits = chance.choices([1, 8, 64], k=chance.choice([1, 1, 2, 30]))
    numbers = b"".join(varint(chance.getrandbits(n)) for n in bits)
    features = {
        "a": member(1, member(1, chance.randbytes(size))),
        "b": member(2, member(1, struct.pack("<f", size) * (size // 4))),
        "a longer key, of three words": member(3, member(1, numbers) if size else b""),
        "c": member(2, member(1, struct.pack("<f", chance.random()))),
    }
    return member(1, b"".join(entry(key, own) for key, own in features.items()))


def test_records_of_uniform_layout_decode_as_protobuf_decodes_them(monkeypatch):
    monkeypatch.delattr(features_module, "_decode_lists")  # They must not need it.
    chance = random.Random(0)
    for count in (1, 5, 300):
        records = [uniform_record(chance) for _ in range(count)]
        expected = [by_protobuf(record) for record in records]
        assert by_decoder(records) == expected
        assert by_decoder(records, {"c"}) == [{"c": own["c"]} for own in expected]


@pytest.mark.parametrize(
    "odd",
    [
        {"a": "xy", "c": 1.0},
        {"b": "xy", "a": 1.0},
        {"a": 300, "b": 1.0},
        {"a": ["", ""], "b": 1.0},
        {"a": "xy", "b": None},
    ],
    ids=["key", "order", "kind", "two strings", "no kind"],
)
def test_a_record_as_long_as_the_others_may_still_differ(odd):
    records = [example({"a": "xy", "b": 1.0})] * 40 + [example(odd)]
    assert by_decoder(records) == [by_protobuf(record) for record in records]


def test_a_length_that_claims_gigabytes_allocates_nothing():
    claims = member(1, entry("a", b"\x12\xff\xff\xff\xff\x07"))
    decode_features(pa.array([member(9, b"")]))  # Loads the protobuf class.
    tracemalloc.start()
    with pytest.raises(SchemaMismatchError):
        decode_features(pa.array([claims] * 100))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1 << 20


def test_one_long_list_among_short_ones():
    lists = [["a"]] * 50 + [[str(n) for n in range(50_000)]]
    records = [example({"w": words}) for words in lists]
    found = columns(records, w={"type": "string", "shape": [None]})["w"]
    assert found == [[word.encode() for word in words] for words in lists]


def columns(records, foreign=True, **fields):
    spec = record_spec(recordkit.Schema.read({"fields": fields})).fields
    decoded = decode(pa.array(records, pa.binary()), spec, foreign=foreign)
    return {name: column.to_pylist() for name, column in decoded.items()}


def misfit(records, foreign=True, **fields):
    with pytest.raises(SchemaMismatchError) as caught:
        columns(records, foreign, **fields)
    return caught.value.at, str(caught.value)


def test_absent_kindless_and_empty_are_all_missing():
    empty = member(1, entry("v", member(3, b"")))
    records = [example({"v": [1, 2]}), example({}), example({"v": None}), empty]
    pair = {"type": "int64", "shape": [2], "default": 0}
    assert columns(records, v=pair)["v"] == [[1, 2]] + [[None, None]] * 3
    assert columns(records, v={"type": "int64", "shape": [None]})["v"][1:] == [[]] * 3


def test_pad_and_truncate_apply_to_others_records_alone():
    records = [example({"v": values}) for values in ([1], [1, 2, 3], None)]
    field = {"type": "int64", "shape": [2], "pad": 9, "truncate": True}
    assert columns(records, v=field)["v"] == [[1, 9], [1, 2], [9, 9]]
    assert misfit(records, False, v=field) == (
        0,
        "the field 'v' does not have 2 values",
    )
    assert misfit(records, v=field | {"truncate": False})[0] == 1


def test_the_first_misfit_is_named_whichever_field_has_it():
    records = [example({"a": 1, "b": "x"}) for _ in range(5)]
    records[3], records[1] = (
        example({"a": 1.5, "b": "x"}),
        example({"a": 1, "b": b"\xff"}),
    )
    at, reason = misfit(records, a="int64", b="string")
    assert (at, "'b' is not UTF-8" in reason) == (1, True)
    assert misfit(records, a="int64") == (
        3,
        "the field 'a' is stored as float_list, not int64_list",
    )


def test_a_misspelt_key_gets_the_nearest():
    assert misfit([example({"weight": 1.0})], wieght="float32") == (
        0,
        "it has no key 'wieght'. Nearest: 'weight'",
    )


def test_steps_of_a_sequence_must_have_the_shape():
    records = [
        example({}, {"s": steps}) for steps in ([[1, 2], [3, 4]], [], [[5], [6]])
    ]
    field = {"type": "int64", "shape": [None, 2]}
    assert columns(records[:2], s=field)["s"] == [[1, 2, 3, 4], []]
    assert misfit(records, s=field) == (
        2,
        "the field 's' has a step without 2 values",
    )


def test_a_key_that_is_both_context_and_sequence_is_refused():
    record = example({"k": 1, "other": 2}, {"k": [[1]]})
    assert "both a context feature and a feature list" in misfit([record], k="int64")[1]
    assert columns([record], other="int64") == {"other": [2]}


@pytest.mark.parametrize(
    ("dtypes", "kind"),
    [
        (["float16", "float32"], "float32"),
        (["float32", "float64"], "float64"),
        (["int8", "uint8", "int16", "uint16", "int32", "uint32", "int64"], "int64"),
        (["bool"], "bool"),
    ],
)
def test_tensors_that_tensorflow_serialized(dtypes, kind):
    for dtype in dtypes:
        arrays = [
            np.arange(-2, n * 3 - 2).reshape(n, 3).astype(dtype) for n in (2, 0, 200)
        ]
        records = [example({"t": tf.io.serialize_tensor(a).numpy()}) for a in arrays]
        found = columns(records, t={"type": kind, "shape": [None, 3]})["t"]
        assert found == [array.ravel().tolist() for array in arrays]
        scalar = tf.io.serialize_tensor(np.ones((), dtype)).numpy()
        assert columns([example({"t": scalar})], t=kind) == {"t": [1]}


def test_a_tensor_is_never_rounded_or_reshaped_in_silence():
    records = [example({"t": np.zeros((2, 3))})]
    assert (
        "of float64, not float32"
        in misfit(records, t={"type": "float32", "shape": [6]})[1]
    )
    assert (
        "the shape [2, 3]" in misfit(records, t={"type": "float64", "shape": [3, 2]})[1]
    )


def test_our_own_doubles_are_never_taken_for_a_tensor():
    lookalike = tensor(np.ones(6, np.uint8))
    assert len(lookalike) == 16
    records, field = [example({"d": lookalike})], {"type": "float64", "shape": [None]}
    assert columns(records, False, d=field)["d"] == [np.frombuffer(lookalike).tolist()]


def test_damaged_tensors_are_refused_or_read_as_tensorflow_reads_them():
    chance, read = random.Random(0), 0
    sound = tf.io.serialize_tensor(np.ones((2, 2), np.float32)).numpy()
    for _ in range(400):
        value = damaged(sound, chance)
        try:
            found = columns(
                [example({"t": value})], t={"type": "float32", "shape": [4]}
            )
        except SchemaMismatchError:
            continue
        read += 1
        expected = tf.io.parse_tensor(value, tf.float32).numpy().ravel()
        np.testing.assert_array_equal(found["t"][0], expected)
    assert 0 < read < 200
