"""Each kind of finding is caught where it is planted, and clean data raises no alarm."""

import dataclasses
import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import ROOT, convert, write

import recordkit
from recordkit._base.arrays import binary_parts
from recordkit._check.check import observe
from recordkit._check.subject import Subject
from recordkit._inspect.restoring import Description, describe
from recordkit._schema.resolve import record_spec
from recordkit._stages.equal_rows import combined, fingerprint
from recordkit._tfrecord.encoder import encode

FIELDS = {
    "id": "int64",
    "patient": "string",
    "x": {"type": "float32", "default": ".nan"},
    "z": "float32",
    "colour": "string",
    "wave": {"type": "float32", "shape": [20, 2]},
    "y": {"type": "int64", "classes": ["a", "b", "c"]},
}
SCHEMA = {
    "fields": FIELDS,
    "features": ["x", "z", "colour", "wave"],
    "label": "y",
    "id": "id",
}
TRAIN, TEST = 600, 300


def table(seed=0):
    """Rows from 600 on are for testing."""
    random, rows = np.random.default_rng(seed), TRAIN + TEST
    return pd.DataFrame(
        {
            "id": range(rows),
            "patient": [f"p{n // 3}" for n in range(rows)],
            "x": random.normal(size=rows),
            "z": random.normal(size=rows),
            "colour": random.choice(["red", "green", "blue"], rows),
            "wave": list(random.normal(size=(rows, 40))),
            "y": random.choice(["a", "b"], rows),
            "part": ["train"] * TRAIN + ["test"] * TEST,
        }
    )


def checked(rows, **call):
    convert(rows, SCHEMA, split_by="part", overwrite=True)
    return recordkit.check("out", **call)


def copy_features(rows, source, target, *also):
    for name in ("x", "z", "colour", "wave", *also):
        rows.at[target, name] = rows.at[source, name]


def only(report, kind):
    (finding,) = report.findings
    assert (finding.kind, report.ok) == (kind, finding.severity == "warning")
    return finding


def test_clean_data_has_no_finding(cli):
    assert checked(table()) == recordkit.CheckReport(True, 900, ())
    assert cli("check", "out")[:2] == (
        0,
        "OK: 0 errors and 0 warnings in 900 records.\n",
    )


def test_equal_features_in_two_splits_are_an_error(cli):
    rows = table()
    rows.loc[[4, 9], "x"] = np.nan, 0.0
    copy_features(rows, 4, 610, "y")
    copy_features(rows, 9, 620, "y")
    rows.loc[620, "x"] = -0.0
    finding = only(checked(rows), "leak")
    assert (finding.severity, set(finding.splits)) == ("error", {"train", "test"})
    for part in ("2 records", "record 11 of 'test' (id '610')", "id '4'", "--group-by"):
        assert part in finding.message
    status, out, _ = cli("check", "out", "--json")
    assert (status, json.loads(out)["findings"][0]["message"]) == (1, finding.message)


def test_equal_features_with_another_label_are_named():
    rows = table()
    copy_features(rows, 4, 610)
    rows.loc[[4, 610], "y"] = "a", "b"
    found = {own.kind: (own.severity, own.field) for own in checked(rows).findings}
    assert found == {"leak": ("error", None), "label_conflict": ("error", "y")}


def test_rows_copied_many_times_before_the_split_are_a_leak():
    rows = pd.concat([table()[:60]] * 15, ignore_index=True).sample(
        frac=1, random_state=0
    )
    rows["id"], rows["part"] = range(len(rows)), table()["part"].to_numpy()
    assert "leak" in [finding.kind for finding in checked(rows).findings]


def test_one_common_state_is_no_leak():
    rows = table()
    for target in range(1, TRAIN + TEST, 20):
        copy_features(rows, 0, target)
    assert checked(rows).findings == ()


@pytest.mark.parametrize("shape", ["fixed", "variable", "apart"])
def test_rows_that_differ_only_in_signs_get_different_fingerprints(shape):
    rows, width = 400_000, 56
    numbers = np.random.default_rng(0).choice(np.float32([-1, 1]), (rows, width))
    columns = {
        "fixed": lambda: [pa.FixedSizeListArray.from_arrays(numbers.ravel(), width)],
        "variable": lambda: [
            pa.ListArray.from_arrays(np.arange(rows + 1) * width, numbers.ravel())
        ],
        "apart": lambda: map(pa.array, numbers.T),
    }[shape]()
    found = combined(map(fingerprint, columns), rows)
    assert len(np.unique(found)) == rows


@given(st.lists(st.text("a\0\1", max_size=18), min_size=1, max_size=40))
def test_texts_have_equal_fingerprints_only_if_they_are_equal(texts):
    texts += [text + end for text in texts for end in ("", "\0", "\1")]
    found = fingerprint(pa.array(["before", *texts], pa.binary())[1:]).tolist()
    assert (
        len(set(found)) == len(set(texts)) == len(set(zip(found, texts, strict=True)))
    )


def test_an_id_in_two_splits_is_an_error():
    rows = table()
    rows.loc[700, "id"] = 17
    assert "'17'" in only(checked(rows), "shared_id").message


def test_a_group_in_two_splits_is_an_error_that_its_remedy_mends():
    rows = table()
    rows.loc[700, "patient"] = "p5"
    assert checked(rows).ok
    finding = only(recordkit.check("out", group_by="patient"), "shared_group")
    assert "'p5'" in finding.message and "--group-by 'patient'" in finding.message
    convert(rows, SCHEMA, "mended", split="train=0.7,test=0.3", group_by="patient")
    assert recordkit.check("mended").ok
    convert(
        table(1)[:30].assign(id=range(-30, 0)),
        SCHEMA,
        "mended",
        split="more",
        append=True,
        unrelated=True,
    )
    assert recordkit.check("mended").findings == ()
    asked = recordkit.check("mended", group_by="patient").findings
    assert {finding.kind for finding in asked} == {"shared_group"}
    with pytest.raises(recordkit.UsageError, match="Nearest: 'patient'"):
        recordkit.check("out", group_by="patients")


def test_duplicates_within_a_split_get_a_warning():
    rows = table()
    copy_features(rows, 4, 50, "y")
    assert "record 5 of 'train'" in only(checked(rows), "duplicates").message


def shift(rows):
    rows.loc[TRAIN:, "x"] += 1


def louder_channel(rows):
    for row in range(TRAIN, TRAIN + TEST):
        rows.at[row, "wave"][1::2] *= 1.3


def lose_values(rows):
    rows.loc[TRAIN::4, "x"] = np.nan


def tilt_classes(rows):
    rows.loc[TRAIN::2, "y"] = "a"


def tilt_words(rows):
    rows.loc[TRAIN::2, "colour"] = "red"


def new_class(rows):
    rows.loc[700, "y"] = "c"


def new_word(rows):
    rows.loc[700, "colour"] = "Red"


def constant(rows):
    rows["z"] = 2.5


def flat_channel(rows):
    for wave in rows["wave"]:
        wave[1::2] = 0


def telling_number(rows):
    rows["z"] += 10 * (rows["y"] == "a")


def telling_word(rows):
    rows["colour"] = rows["y"] + rows["colour"]


def sort_by_label(rows):
    rows.loc[: TRAIN - 1, "y"] = sorted(rows["y"][:TRAIN])


@pytest.mark.parametrize(
    ("plant", "kind", "field", "words"),
    [
        (shift, "drift", "x", "leave 'x' out of `features`"),
        (louder_channel, "drift", "wave", "The spread of 'wave[1]'"),
        (lose_values, "missing_drift", "x", "75 (25%) in 'test'"),
        (tilt_classes, "class_drift", "y", "--split-mode stratified"),
        (tilt_words, "drift", "colour", "'red' is"),
        (new_class, "unseen", "y", "record 101 of 'test'"),
        (new_word, "unseen", "colour", "the word 'Red'"),
        (constant, "constant", "z", "2.5 in all 600 records"),
        (flat_channel, "flat_channel", "wave", "'wave[1]' is 0"),
        (telling_number, "giveaway", "z", "gives the label 'y' away"),
        (telling_word, "giveaway", "colour", "gives the label 'y' away"),
        (sort_by_label, "sorted_label", "y", "--shuffle"),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_a_planted_fault_gets_its_warning_and_no_other(plant, kind, field, words):
    rows = table()
    plant(rows)
    report = checked(rows)
    assert {(own.kind, own.field) for own in report.findings} == {(kind, field)}
    assert report.ok and words in report.findings[0].message


def test_a_copy_of_a_quantity_gives_it_away():
    rows = table().assign(price=lambda rows: np.exp(rows["z"]))
    fields = dict.fromkeys(["x", "z", "price"], "float32")
    convert(rows, {"fields": fields, "label": "price"})
    assert only(recordkit.check("out"), "giveaway").field == "z"


def test_drift_against_another_dataset_and_in_others_records():
    rows = table()
    ours = convert(rows[:TRAIN], SCHEMA, "ours")
    convert(table(1), SCHEMA, "alike")
    shift(rows)
    theirs = convert(rows[TRAIN:], SCHEMA, "theirs")
    assert recordkit.check("ours", "alike").findings == ()
    assert only(recordkit.check("ours", "theirs"), "drift").splits[1] == "theirs:train"
    report = recordkit.check(ours.files(), theirs.files(), schema=SCHEMA)
    assert only(report, "drift").field == "x"


def test_a_small_effect_or_a_few_rows_are_no_drift():
    random = np.random.default_rng(0)
    for rows, by in ((60_000, 0.1), (16, 0.8)):
        is_test = np.arange(rows) % 2
        frame = pd.DataFrame({"x": random.normal(is_test * by), "part": is_test})
        convert(frame, {"fields": {"x": "float32"}}, split_by="part", overwrite=True)
        assert recordkit.check("out").findings == ()


def log(devices, rows, seed=0):
    random = np.random.default_rng(seed)
    device, time = np.divmod(np.arange(devices * rows), rows)
    level = random.normal(size=devices)[device]
    return pd.DataFrame({"device": device, "t": time, "v": random.normal(level)})


WINDOWS = {
    "series": {"by": "device", "order": "t", "window": 32, "stride": 1},
    "fields": {"v": {"type": "float32", "shape": [32]}, "device": "int64"},
    "features": "v",
}


@pytest.mark.parametrize("mode", ["hash", "ordered"])
def test_series_dealt_out_whole_or_cut_in_time_raise_no_alarm(mode):
    convert(log(12, 300), WINDOWS, split="train=0.7,test=0.3", split_mode=mode)
    assert recordkit.check("out").findings == ()


def test_a_series_in_two_splits_is_found():
    rows = log(2, 100)
    convert(
        rows.assign(part=np.where(rows["t"] < 50, "train", "test")),
        WINDOWS,
        split_by="part",
    )
    found = {own.kind: own for own in recordkit.check("out").findings}
    assert "2 values of 'device'" in found["shared_series"].message


def random_column(random, rows):
    """A field and its values, of one of the kinds that real tables have."""
    skew = random.dirichlet(np.ones(levels := random.integers(2, 12)) * 3)
    mostly_zero = random.exponential(size=rows) * (random.random(rows) < 0.3)
    kinds = [
        ("float32", random.normal(size=rows)),
        ("float32", np.round(random.normal(size=rows), 1)),
        ("float32", mostly_zero),
        ("int64", random.poisson(random.uniform(1, 50), rows)),
        ("int64", random.integers(0, 2, rows)),
        ("string", [f"w{n}" for n in random.choice(levels, rows, p=skew)]),
        ("string", [f"w{n}" for n in random.zipf(1.6, rows)]),
    ]
    return kinds[random.integers(len(kinds))]


def random_dataset(seed):
    """Independent rows as TFRecords, written without Beam so that many are quick."""
    random = np.random.default_rng(seed)
    rows = int(random.integers(200, 4000))
    columns = {
        f"f{n}": random_column(random, rows) for n in range(random.integers(1, 12))
    }
    columns["y"] = "int64", random.integers(0, 3, rows)
    fields = {name: kind for name, (kind, _) in columns.items()}
    schema = recordkit.Schema.read({"fields": fields, "label": "y"})
    stored = record_spec(schema).fields
    arrays = {
        name: pa.array(values).cast(stored[name].type.storage_type, safe=False)
        for name, (_, values) in columns.items()
    }
    frames, cut = encode(arrays, stored), int(rows * random.uniform(0.5, 0.9))
    splits = {}
    for name, own in (("train", frames[:cut]), ("test", frames[cut:])):
        path = write(f"{name}.tfrecord", binary_parts(own)[0].tobytes())
        splits[name] = describe([path], schema)
    both = {name: own.dataset.splits["all"] for name, own in splits.items()}
    dataset = dataclasses.replace(splits["train"].dataset, splits=both)
    files = {**splits["train"].files, **splits["test"].files}
    return Description(dataset, files, how_to_load="")


def test_a_hundred_clean_random_datasets_have_no_error_and_few_warnings():
    reports = []
    for seed in range(100):
        reports.append(observe(Subject(random_dataset(seed))).findings())
    assert [own for found in reports for own in found if own.severity == "error"] == []
    assert sum(map(bool, reports)) <= 3, [found for found in reports if found]


def test_a_table_of_three_small_categories_has_no_leak():
    random = np.random.default_rng(0)
    rows = pd.DataFrame(random.integers(0, 3, (500, 4)), columns=list("abcy"))
    schema = {"fields": dict.fromkeys("abcy", "int64"), "label": "y"}
    convert(rows, schema, split="train=0.8,test=0.2")
    assert recordkit.check("out").findings == ()


def test_wisdm_split_by_user_is_clean_and_split_at_random_is_not(corpus, cli):
    call = {"split_mode": "stratified", "group_by": "user", "shuffle": True}
    wisdm = corpus / "series/wisdm", ROOT / "schemas/wisdm.yaml"
    convert(*wisdm, "users", split="train=0.67,test=0.33", **call)
    convert(
        "users",
        recordkit.infer("users"),
        "random",
        split="train=0.8,test=0.2",
        unrelated=True,
    )
    clean, leaky = cli("check", "users"), cli("check", "random", "--group-by", "user")
    assert (clean[0], leaky[0]) == (0, 1)
    assert "error (shared_group): 3 values of 'user'" in leaky[1]
    page = " ".join((ROOT / "docs/checking.md").read_text().split())
    for _, report, _ in (clean, leaky):
        assert " ".join(report.split()) in page
