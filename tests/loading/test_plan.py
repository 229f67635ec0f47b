"""The reading plan, which every reader follows. Nothing here imports a framework."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import NUMBERED, convert, numbered, python, write

import recordkit

LABELLED = {
    "fields": {"x": "float32", "y": {"type": "int64", "classes": ["a", "b"]}},
    "label": "y",
}


def plan_reading(*arguments, **keywords):
    return recordkit.batches(*arguments, **keywords)._plan


def numbers(plan):
    return [
        n
        for file in plan.files
        for block in file.blocks()
        for n in block.columns(plan.layout.fields)["n"].to_pylist()
    ]


def test_shares_of_any_slice_are_disjoint_complete_and_of_equal_steps():
    convert(numbered(60), NUMBERED, shards=7)

    @given(st.integers(0, 59), st.integers(1, 60), st.integers(1, 9), st.integers(1, 9))
    @settings(max_examples=40)
    def check(start, length, count, batch_size):
        wanted = list(range(60))[start : start + length]
        plan = plan_reading(
            "out",
            f"train[{start}:{start + length}]",
            batch_size=batch_size,
            drop_remainder=True,
        )
        shares = [plan.share((index, count)) for index in range(count)]
        assert [n for share in shares for n in numbers(share)] == wanted
        assert {share.steps for share in shares} == {len(wanted) // count // batch_size}
        runs = [plan.share_of_batches(index, count) for index in range(count)]
        assert [n for run in runs for n in numbers(run)] == wanted
        assert sum(run.steps for run in runs) == plan.steps

    check()


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"y": {"type": "int64", "classes": ["b", "a"]}}, "`classes` of 'y' is"),
        ({"x": "float64"}, "`type` of 'x' is 'float32' in the first and 'float64'"),
        ({"z": {"type": "int64", "columns": "x"}}, "only one of them has 'z'"),
    ],
)
def test_datasets_that_store_other_things_are_not_read_together(change, words):
    source = write("in.csv", "x,y\n1,a\n")
    convert(source, LABELLED, "first")
    convert(source, LABELLED | {"fields": LABELLED["fields"] | change}, "second")
    with pytest.raises(recordkit.UsageError, match=f"first and second .*{words}"):
        plan_reading(["first", "second"])


def test_datasets_with_other_roles_are_read_together_once_the_call_names_them():
    source = write("in.csv", "x,y\n1,a\n")
    convert(source, LABELLED, "first")
    convert(source, {"fields": LABELLED["fields"], "features": "x"}, "second")
    with pytest.raises(recordkit.UsageError, match="Give `label=`"):
        plan_reading(["first", "second"])
    assert plan_reading(["first", "second"], label="y").rows == 2
    for other in ("absent", source):
        with pytest.raises(recordkit.DataError, match=f"{other}: no dataset here"):
            plan_reading(["first", other])


def test_preprocessing_goes_by_the_training_rows_of_all_the_datasets():
    for folder, rows in (("first", "1,a\n2,a\n"), ("second", "6,b\n")):
        convert(write("in.csv", "x,y\n" + rows), LABELLED, folder)
        held_out = write("test.csv", "x,y\n100,a\n")
        convert(held_out, LABELLED, folder, split="test", append=True)

    def mean(split, preprocess):
        plan = plan_reading(["first", "second"], split, preprocess=preprocess)
        return plan.layout.encoder.encodings["x"].mean.item()

    assert mean("test", True) == mean("train[:1]", True) == 3
    assert mean("train", ["test"]) == 100
    for keywords, words in [
        ({"preprocess": "train[:1]"}, "is a slice"),
        ({"preprocess": True, "stack": True}, "Leave `stack` out"),
        ({"preprocess": True, "schema": LABELLED}, "Leave `schema` out"),
        ({"shard": (2, 2)}, "0 <= index < count"),
    ]:
        with pytest.raises(recordkit.UsageError, match=words):
            plan_reading("first", **keywords)


def test_a_fold_must_name_its_training_rows():
    rows = "".join(f"{n},a\n" for n in range(30))
    dataset = convert(write("in.csv", "x,y\n" + rows), LABELLED, folds=3)
    train, validation = dataset.folds()[0]
    plan = plan_reading("out", validation, preprocess=train)
    training_mean = recordkit.to_pandas("out", train)["x"].mean()
    assert plan.layout.encoder.encodings["x"].mean == pytest.approx(training_mean)
    with pytest.raises(recordkit.UsageError, match="preprocess=train"):
        plan_reading("out", validation, preprocess=True)


def test_nearly_unique_text_is_named_when_it_is_encoded():
    rows = "".join(f"name {n},{n % 60}\n" for n in range(200))
    schema = {"fields": {"name": "string", "town": "string"}}
    convert(write("in.csv", "name,town\n" + rows), schema)
    with pytest.warns(
        recordkit.RecordkitWarning, match="'name' is nearly unique: 200"
    ) as caught:
        plan_reading("out", preprocess=True)
    assert caught[0].filename == __file__
    plan = plan_reading("out", features="town", preprocess=True)
    assert plan.layout.encoder.encodings["town"].depth == 61


def test_without_tensorflow_each_call_says_what_to_install():
    convert(numbered(3), NUMBERED)
    done = python("-c", """
import sys
sys.modules["tensorflow"] = sys.modules["keras"] = None  # Any import of them fails.
from recordkit import UsageError, info, load, parse_fn
dataset = info("out")
calls = [lambda: load("out"), lambda: parse_fn(dataset.schema), dataset.schema.feature_spec]
for call in [*calls, dataset.keras_inputs, dataset.preprocessor]:
    try:
        call()
    except UsageError as error:
        print(isinstance(error, ImportError) and "`pip install tensorflow`" in str(error))
""")  # fmt: skip
    assert done.stdout.split() == ["True"] * 5, done.stderr
