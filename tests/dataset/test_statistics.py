from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import convert, warnings_of, write

import recordkit
from recordkit._dataset.accumulator import StatisticsAccumulator
from recordkit._dataset.statistics import pooled
from recordkit._schema.resolve import record_spec


def accumulated(field, parts):
    schema = recordkit.Schema.read({"fields": {"x": field}})
    whole = StatisticsAccumulator(record_spec(schema))
    for part in parts:
        each = StatisticsAccumulator(record_spec(schema))
        each.add(
            {"x": pa.array(part, record_spec(schema).fields["x"].type.storage_type)}
        )
        whole.merge(each)
    return whole.result(record_spec(schema))["x"]


@given(
    st.lists(st.lists(st.floats(-1e6, 1e6) | st.none(), min_size=1), min_size=1),
    st.sampled_from([1, 1e290]),
)
def test_merged_statistics_are_numpys(parts, scale):
    known = np.array([value for part in parts for value in part if value is not None])
    found = accumulated(
        "float64", [[value and value * scale for value in part] for part in parts]
    )
    assert (found.count, found.missing) == (
        len(known),
        sum(map(len, parts)) - len(known),
    )
    expected = [
        statistic(known) * scale if len(known) else None
        for statistic in (np.min, np.max, np.mean, np.std)
    ]
    numbers = [found.min, found.max, found.mean, found.std]
    assert numbers == (
        pytest.approx(expected, rel=1e-9, abs=1e-6 * scale) if len(known) else expected
    )


def test_a_small_spread_on_a_large_mean_survives_and_integers_stay_exact():
    found = accumulated(
        "int64",
        [
            [10**15 + n for n in range(start, start + 100)]
            for start in range(0, 1000, 100)
        ],
    )
    assert found.std == pytest.approx(np.arange(1000).std(), rel=1e-3)
    assert (
        accumulated("int64", [[2**63 - 1, None], [None], [2**63 - 2]]).min == 2**63 - 2
    )


def test_the_least_int64_is_a_missing_time():
    found = accumulated({"type": "timestamp", "default": "NaT"}, [[10, -(2**63), 30]])
    assert (found.count, found.missing, found.min, found.mean) == (2, 1, 10, 20)
    assert accumulated("int64", [[10, -(2**63)]]).missing == 0


def test_channels_defaults_classes_and_vocabulary(small_pieces):
    signal = np.random.default_rng(0).normal([0, 50], [1, 9], (300, 4, 2))
    signal[0, 0, 1] = np.nan
    fields = {
        "s": {"type": "float64", "shape": [4, 2], "default": -1000},
        "c": {"type": "int64", "classes": ["a", "b", "z"], "default": "z"},
        "t": "string",
    }
    table = pa.table(
        {"s": signal.tolist(), "c": ["a", "a", None] * 100, "t": ["u", "v", "v"] * 100}
    )
    convert(write("in.parquet", table), {"fields": fields})
    found = recordkit.info("out").statistics()
    assert (found["s"].count, found["s"].missing, found["s"].std) == (
        2399,
        1,
        pytest.approx(np.nanstd(signal)),
    )
    assert [(c.missing, c.min) for c in found["s"].channels] == [
        (0, signal[..., 0].min()),
        (1, np.nanmin(signal[..., 1])),
    ]
    assert [c.mean for c in found["s"].channels] == pytest.approx(
        np.nanmean(signal, (0, 1))
    )
    assert (found["c"].classes, found["c"].missing) == ({"a": 200, "b": 0, "z": 0}, 100)
    assert list(found["t"].vocabulary.items()) == [("v", 200), ("u", 100)]


@pytest.mark.parametrize(
    ("count", "length", "kept"),
    [(10_000, 5, 10_000), (10_001, 5, 10_000), (2000, 1024, 1024)],
)
def test_the_vocabulary_has_a_cap(count, length, kept):
    words = [str(n).zfill(length) for n in range(count)]
    found = accumulated("string", [words[:999], words[999:]])
    assert (found.vocabulary_capped, found.count) == (kept < count, count)
    assert list(found.vocabulary) == words[:kept]


def test_common_words_are_counted_among_any_number_of_rare_ones():
    common = [f"common {n}" for n in range(50)]
    parts = [[f"{part} {n}" for n in range(60_000)] + common * 2 for part in range(8)]
    found = accumulated("string", parts)
    assert (len(found.vocabulary), found.vocabulary_capped) == (10_000, True)
    assert {word: found.vocabulary[word] for word in common} == dict.fromkeys(
        common, 16
    )
    assert (
        len(pooled([found, accumulated("string", [["new"] * 99])]).vocabulary) == 10_000
    )


def test_words_that_recur_in_every_piece_do_not_pass_the_cap():
    words = [str(n) for n in range(6000)]
    assert accumulated("string", [words] * 5 + [["new"]]).vocabulary == dict.fromkeys(
        words, 5
    ) | {"new": 1}


def test_fields_that_are_accumulated_together_keep_separate_statistics():
    columns = {
        "a": [1.0, None, 3.0],
        "b": [10.0, 20.0, 60.0],
        "i": [None, None, None],
        "j": [5, 5, 5],
        "c": [0, None, 1],
        "d": [2, 2, 0],
    }
    fields = {"a": "float32", "b": "float32", "i": "int64", "j": "int64"} | {
        "c": {"type": "int64", "classes": ["u", "v"]},
        "d": {"type": "int64", "classes": ["p", "q", "r"]},
    }
    record = record_spec(recordkit.Schema.read({"fields": fields}))
    accumulator = StatisticsAccumulator(record)
    accumulator.add(
        {n: pa.array(v, record.fields[n].type.storage_type) for n, v in columns.items()}
    )
    found = accumulator.result(record)
    assert [(each.count, each.missing, each.mean) for each in found.values()] == [
        (2, 1, 2),
        (3, 0, 30),
        (0, 3, None),
        (3, 0, 5),
        (2, 1, None),
        (3, 0, None),
    ]
    assert found["c"].classes == {"u": 1, "v": 1}
    assert found["d"].classes == {"p": 1, "q": 0, "r": 2}


@given(
    st.sampled_from(["float64", "string"]),
    st.lists(st.lists(st.integers(-9, 9) | st.none(), min_size=1), min_size=2),
)
def test_finished_statistics_merge_as_the_rows_would(kind, parts):
    spell = float if kind == "float64" else lambda n: str(n).encode()
    parts = [[None if n is None else spell(n) for n in part] for part in parts]
    merged, whole = (
        pooled(accumulated(kind, [part]) for part in parts),
        accumulated(kind, parts),
    )
    assert (merged.mean, merged.std) == pytest.approx((whole.mean, whole.std), abs=1e-9)
    assert replace(merged, mean=0, std=0) == replace(whole, mean=0, std=0)
    assert list(merged.vocabulary or ()) == list(whole.vocabulary or ())


@pytest.mark.parametrize(
    "label",
    [
        {"type": "int64", "default": 0},
        {"type": "bool", "default": False},
        {"type": "int64", "classes": [0, 1], "default": 0},
    ],
    ids=str,
)
def test_a_missing_label_counts_as_the_default_that_is_stored(label):
    text = "x,y\n" + ("0,\n" * 9 + "0,1\n") * 10
    schema = {"fields": {"x": "int64", "y": label}, "label": "y"}
    dataset = convert(write("in.csv", text), schema, split={"a": 0.5, "b": 0.5})
    assert dataset.class_weights("a+b") == {0: 100 / 180, 1: 100 / 20}
    assert dataset.conversions[0].warnings == ()


def test_warnings_about_the_label_go_by_what_is_stored():
    def warnings(cells):
        schema = {"fields": {"x": "int64", "y": {"type": "int64", "default": 0}}}
        text = "x,y\n" + "".join(f"0,{cell}\n" for cell in cells)
        path = write("in.csv", text)
        return warnings_of(convert(path, schema | {"label": "y"}, overwrite=True))

    assert warnings(["1", "2", ""] * 20) == ""  # Stored, they do count from 0.
    assert "sorted or clumped" in warnings([""] * 50 + ["1"] * 50)


def test_lengths_count_steps_as_they_are_stored():
    field = {"type": "int64", "shape": [None, 2], "default": []}
    record = record_spec(recordkit.Schema.read({"fields": {"x": field}}))
    found = []
    for lists in ([[1, 2], [1, 2, 3, 4]], [None, [1] * 6]):
        accumulator = StatisticsAccumulator(record)
        accumulator.add({"x": pa.array(lists)})
        found.append(accumulator.result(record)["x"])
    lengths = [
        (each.shortest, each.longest, each.missing) for each in (*found, pooled(found))
    ]
    assert lengths == [(1, 2, 0), (0, 3, 1), (0, 3, 1)]
