"""Real files, against the results that the corpus's README gives."""

import csv
import json

import keras
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tensorflow as tf
from support import ROOT, convert, rejects, stored

import recordkit


def inferred(path, output="out", **keywords):
    return convert(path, recordkit.infer(path, **keywords), output, overwrite=True)


@pytest.mark.parametrize(
    ("name", "ending", "counts"),
    [
        ("GunPoint", "txt", [[24, 26], [76, 74]]),
        pytest.param("ECG200", "tsv", [[31, 69], [36, 64]], marks=pytest.mark.extended),
    ],
)
def test_ucr_sets_convert_exactly_and_train(corpus, name, ending, counts):
    for split, balance in zip(("train", "test"), counts, strict=True):
        path = corpus / f"csv/{name}_{split.upper()}.{ending}"
        dataset, table = (
            convert(
                path, ROOT / f"schemas/{name.lower()}.yaml", split=split, append=True
            ),
            np.loadtxt(path),
        )
        ((signals, labels),) = recordkit.load(
            "out", split, batch_size=999
        ).as_numpy_iterator()
        assert np.array_equal(signals[..., 0], table[:, 1:].astype(np.float32))
        assert np.array_equal(
            np.array(dataset.schema.fields["label"].classes)[labels], table[:, 0]
        )
        found = dataset.statistics(split)["signal"]
        assert [found.min, found.max, found.mean, found.std] == pytest.approx(
            [f(signals.astype(float)) for f in (np.min, np.max, np.mean, np.std)]
        )
        assert (
            list(inferred(path, "inferred").statistics()["0"].classes.values())
            == balance
        )
    keras.utils.set_random_seed(0)
    layers = [
        keras.layers.Conv1D(16, 9, strides=2, activation="relu") for _ in range(2)
    ]
    model = keras.Sequential(
        [
            dataset.keras_inputs(),
            *layers,
            keras.layers.Flatten(),
            keras.layers.Dense(2, "softmax"),
        ]
    )
    model.compile(
        keras.optimizers.Adam(0.003),
        "sparse_categorical_crossentropy",
        metrics=["accuracy"],
    )
    model.fit(
        recordkit.load("out", batch_size=10, shuffle=True, seed=0),
        epochs=60,
        verbose=0,
        shuffle=False,
    )
    assert model.evaluate(recordkit.load("out", "test"), verbose=0)[1] > 0.8


def test_wine(corpus):
    found = inferred(corpus / "csv/winequality-red.csv").statistics()
    assert (found["alcohol"].count, round(found["alcohol"].mean, 5)) == (1599, 10.42298)
    for name, column in pd.read_csv(
        corpus / "csv/winequality-red.csv", sep=";"
    ).items():
        own = found[name]
        assert [own.min, own.max, own.mean, own.std] == pytest.approx(
            [f(column.to_numpy()) for f in (np.min, np.max, np.mean, np.std)], rel=1e-5
        )


def test_air_quality(corpus):
    schema = recordkit.infer(corpus / "csv/AirQualityUCI.csv").to_dict()
    schema["fields"]["CO(GT)"] |= {"missing": [-200], "default": ".nan"}
    dataset = convert(corpus / "csv/AirQualityUCI.csv", schema, max_bad_rows=114)
    found = dataset.statistics()["CO(GT)"]
    assert (
        dataset.rows_written,
        dataset.rows_rejected,
        found.missing,
        round(found.mean, 5),
    ) == (
        9357,
        114,
        1683,
        2.15275,
    )
    assert str(stored()["Date"][0].date()) == "2004-03-10"


def test_adult(corpus):
    found = inferred(corpus / "csv/adult.test").statistics()
    assert (found["target"].classes, found["work_class"].missing) == (
        {"<=50K.": 12435, ">50K.": 3846},
        963,
    )


def test_taxi(corpus):
    dataset = inferred(corpus / "csv/tfx_taxi_data2.csv")
    assert (
        dataset.rows_written,
        dataset.statistics()["dropoff_census_tract"].missing,
    ) == (5000, 1261)
    assert pd.Series(stored()["dropoff_census_tract"]).nunique() == 185


def test_banking(corpus):
    dataset = inferred(corpus / "csv/banking77_test.csv", label="category")
    assert (dataset.rows_written, len(dataset.schema.fields["category"].classes)) == (
        3080,
        77,
    )
    assert sum("\n" in text for text in stored()["text"]) == 3
    assert "--shuffle" in dataset.conversions[0].warnings[0]


def test_telemanom(corpus):
    inferred(corpus / "csv/telemanom_results.csv")
    lengths = list(map(len, stored()["anom_scores"]))
    assert (len(lengths), min(lengths), max(lengths), sum(lengths)) == (82, 0, 5, 112)


def test_a_logger_file_with_two_lines_of_units(corpus):
    dataset = inferred(corpus / "csv/TOA5_logger.dat")
    mean = dataset.statistics()["Ux"].mean
    assert (dataset.rows_written, round(mean, 5)) == (18_000, 1.43621)


def test_a_report_with_settings_above_and_totals_below(corpus):
    dataset = inferred(corpus / "csv/pvwatts_8760_rackmount.csv")
    total = sum(stored()["AC System Output (W)"])
    assert (dataset.rows_written, round(total, 2)) == (8760, 6_023_671.24)


def test_titanic_names_and_tickets_are_no_features(corpus):
    schema = recordkit.infer(corpus / "titanic/train.csv", label="Survived")
    left_out = schema.fields.keys() - {*schema.features, "Survived"}
    assert left_out == {"PassengerId", "Name", "Ticket", "Cabin"}


def test_real_logs_are_recognised(corpus):
    wisdm = recordkit.infer(corpus / "series/wisdm", window=200)
    assert (wisdm.series.by, wisdm.series.order, wisdm.label) == (("0",), "2", "1")
    dataset = inferred(corpus / "series/turbofan/train*", window=30)
    series = dataset.schema.series
    assert (series.by, series.order, dataset.schema.label) == (("0",), "1", None)


def as_text(value):
    """Whole numbers with missing values among them are stored as floats."""
    if isinstance(value, float):
        return "" if np.isnan(value) else str(value).removesuffix(".0")
    return str(value)


@pytest.mark.extended
def test_csv_spectrum(corpus):
    paths = sorted(corpus.glob("csv-spectrum/*.csv"))
    assert paths
    for path in paths:
        wanted = pd.DataFrame(
            json.loads(path.with_suffix(".json").read_text())
        ).to_dict("list")
        convert(path, {"fields": dict.fromkeys(wanted, "string")}, overwrite=True)
        assert stored() == wanted, path
        fields = inferred(path).schema.fields
        assert {
            n: ["" if v == fields[n].default else as_text(v) for v in values]
            for n, values in stored().items()
        } == wanted, path


def same(found, wanted, default):
    if wanted is None or wanted != wanted:
        return all(
            v in (default, default == "" and b"") or v != v
            for v in np.array(found, object).ravel()
        )
    if isinstance(wanted, list):
        return len(found) == len(wanted) and all(
            same(*pair, default) for pair in zip(found, wanted, strict=True)
        )
    if isinstance(wanted, bool) and isinstance(found, str):
        return found == str(wanted).lower()  # With missing values, they are classes.
    return found == (float(wanted) if isinstance(found, float) else wanted)


def plain(column):
    return (
        column.cast(pa.timestamp("us", column.type.tz)).cast(pa.int64())
        if pa.types.is_timestamp(column.type)
        else column
    ).to_pylist()


def member(value, name):
    """A member of the structs that lie in lists, at any depth."""
    if isinstance(value, list):
        return [member(item, name) for item in value]
    return None if value is None else value[name]


def member_names(kind):
    while pa.types.is_list(kind):
        kind = kind.value_type
    return [field.name for field in kind] if pa.types.is_struct(kind) else []


def with_members_as_columns(table):
    """A struct's members are columns, and a list of structs gives a list for each."""
    while any(pa.types.is_struct(kind) for kind in table.schema.types):
        table = table.flatten()
    for name in table.column_names:
        if len(members := member_names(table[name].type)) > 1:
            rows, table = table[name].to_pylist(), table.drop_columns(name)
            for key in members:
                table = table.append_column(
                    f"{name}.{key}", pa.array(member(rows, key))
                )
    return table


@pytest.mark.extended
def test_parquet_files_give_what_pyarrow_reads(corpus, cli):
    paths = sorted(
        set(corpus.glob("parquet/*.parquet"))
        - {corpus / "parquet/int96_from_spark.parquet"}
    )
    assert paths
    for path in paths:
        schema, wanted = inferred(path).schema, pq.read_table(path)
        cli("export", "out", "--output", "back.parquet")
        back, text = pq.read_table("back.parquet"), recordkit.infer(path).to_yaml()
        wanted = with_members_as_columns(wanted)
        unseen = set(wanted.column_names)
        for name, field in schema.fields.items():
            columns = (
                [name]
                if not field.columns
                else [c for c in wanted.column_names if c.startswith(name)]
            )
            values = (
                list(map(list, zip(*(plain(wanted[c]) for c in columns), strict=True)))
                if field.columns
                else plain(wanted[name])
            )
            assert same(plain(back[name]), values, field.default), (path, name)
            unseen -= set(columns)
        for name in unseen:
            assert f"Left out {name!r}" in text
            assert any(
                word in str(wanted[name].type) for word in ("map", "struct", ": list")
            ), (path, name)


def test_parquet_files_match_their_expected_csv(corpus):
    for path in corpus.glob("parquet/*_expect.csv"):
        inferred(str(path).replace("_expect.csv", ".parquet"))
        columns = [
            np.array(values, object).reshape(len(values), -1)
            for values in stored().values()
        ]
        for row, wanted in zip(
            np.hstack(columns), list(csv.reader(path.open()))[1:], strict=True
        ):
            assert [
                as_text(value) for value, text in zip(row, wanted, strict=True) if text
            ] == list(filter(None, wanted))


def test_int96_from_spark(corpus):
    path = corpus / "parquet/int96_from_spark.parquet"
    convert(path, recordkit.infer(path), max_bad_rows=1)
    assert (str(stored()["a"][2]), rejects()[0]["row"]) == (
        "9999-12-31 03:00:00+00:00",
        6,
    )


@pytest.mark.parametrize(
    ("name", "records", "features", "ok"),
    [
        ("tfx_penguin", 234, 5, True),
        pytest.param("tfx_taxi", 424, 18, False, marks=pytest.mark.extended),
        ("scio_iris", 130, 7, True),
    ],
)
def test_other_peoples_tfrecords(corpus, cli, name, records, features, ok):
    path = corpus / "tfrecord" / name
    schema, report = recordkit.infer(path), recordkit.verify(path)
    assert (report.records, report.ok, len(schema.fields)) == (records, ok, features)
    assert (
        f"{records} rows, {features} fields"
        in cli("inspect", path, "--head", 2, "--html", "page.html")[1]
    )
    (loaded,) = recordkit.load(
        path, schema=schema, features=list(schema.fields), batch_size=999
    ).as_numpy_iterator()
    cli("export", path, "--output", "back.parquet")
    convert("back.parquet", "back.schema.yaml")
    np.testing.assert_equal(
        next(
            recordkit.load(
                "out", features=list(schema.fields), batch_size=999
            ).as_numpy_iterator()
        ),
        loaded,
    )
    raw = tf.data.TFRecordDataset(
        sorted(map(str, path.iterdir())), "" if name == "scio_iris" else "GZIP"
    )
    assert (
        len(list(raw.map(recordkit.parse_fn(schema))))
        == len(recordkit.to_pandas(path))
        == records
    )


def test_sequence_examples_are_inferred_and_exported(corpus, cli):
    path = corpus / "tfrecord/tfx_sequence"
    assert recordkit.verify(path).records == 4500
    assert "SequenceExample" in cli("infer", path)[1]
    assert "4,500" in cli("inspect", path)[1]
    assert cli("export", path, "--output", "back.parquet")[0] == 0
    assert pq.read_metadata("back.parquet").num_rows == 4500


def test_penguins_go_from_infer_to_fit(corpus):
    path = corpus / "tfrecord/tfx_penguin"
    train = recordkit.load(
        path,
        schema=recordkit.infer(path, label="species"),
        stack=True,
        shuffle=True,
        seed=0,
    )
    keras.utils.set_random_seed(0)
    model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(3, "softmax")])
    model.compile(
        keras.optimizers.Adam(0.1),
        "sparse_categorical_crossentropy",
        metrics=["accuracy"],
    )
    assert (
        model.fit(train, epochs=12, verbose=0, shuffle=False).history["accuracy"][-1]
        > 0.9
    )
