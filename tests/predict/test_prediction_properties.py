"""Over random schemas: raw rows make the stored records, and a batch changes nothing."""

import csv
import random
import zlib

import numpy as np
import pandas as pd
import pytest
from support import convert

import recordkit

ROWS = 24
CLASSES = ["a", "b", "c"]
# Each kind of field, and the cells that its column may have.
SINGLE_VALUES = [
    ({"type": "float32", "default": ".nan"}, ["1.8", " 1.8", "-2", "1e3", "", "0"]),
    ({"type": "float64", "missing": ["?"], "default": 7}, ["0.25 ", " 3", "?", ""]),
    ({"type": "float32", "strip": ["$"], "max": 9, "clip": True}, ["$1.5", " $20"]),
    ({"type": "int64", "default": -1}, ["007", "12", " 5", ""]),
    ({"type": "bool"}, ["True", "False"]),
    ({"type": "bool"}, ["yes", " no"]),
    ({"type": "timestamp", "format": "%d/%m/%Y"}, ["01/02/2024", " 31/12/1999"]),
    ({"type": "string"}, ["Oslo", " Rome", "São Paulo"]),
    ({"type": "string"}, ["1001", "20", "3"]),
    ({"type": "string", "classes": CLASSES}, ["a", " b", "c"]),
    ({"type": "string", "classes": ["None", "some"]}, ["None", "some"]),
]
# A `take` may leave these words out of the vocabulary, which tells what NaN was.
NAN_IN_PANDAS = [({"type": "string"}, ["EU", "NA"]), ({"type": "string"}, ["x", ""])]
LISTS = [
    ({"type": "int64", "shape": [None]}, ["[]", "[0]", "[100, 100]", "[100, 100, 0]"]),
    ({"type": "float32", "shape": [None, 2]}, ["[[1, 2]]", "[[0, 0], [3, 4]]"]),
    ({"type": "string", "shape": [None], "classes": CLASSES}, ["[a]", "[c, a, a]"]),
    (
        {"type": "string", "shape": [None], "classes": CLASSES, "multi_hot": True},
        ["[]", "[b]", "[c, a]"],
    ),
    ({"type": "int64", "shape": [3], "pad": 0}, ["[1]", "[1, 2, 3]"]),
]
# By default, pandas reads these so that nothing tells what the cell was.
LOST_IN_PANDAS = [
    ({"type": "string"}, ["01001", "1001"]),
    ({"type": "string"}, ["", "NA", "EU"]),
    ({"type": "string"}, ["1.50", "2"]),
]


def random_dataset(seed):
    """The dataset of in.csv, and whether pandas loses something of that file."""
    chance = random.Random(seed)
    has_series, is_lossy = seed % 2 == 1, seed % 3 == 0
    kinds = chance.sample(SINGLE_VALUES, 4)
    kinds += chance.sample(LISTS + NAN_IN_PANDAS, 0 if has_series else 3)
    kinds += chance.sample(LOST_IN_PANDAS, int(is_lossy))
    fields, columns = {}, {}
    for index, (field, cells) in enumerate(kinds):
        fields[f"f{index}"] = field
        columns[f"f{index}"] = chance.sample(cells * ROWS, ROWS - len(cells)) + cells
    schema = {"fields": fields}
    if has_series:
        window = chance.choice([None, 2, 3])
        schema["series"] = {"by": "key", "order": "step"}
        if window:
            schema["series"] |= {"window": window, "stride": chance.randint(1, 3)}
        for name, field in fields.items():
            takes = [{"shape": [window]}, {"take": "first"}, {"take": "last"}]
            is_lost = is_lossy and name == f"f{len(kinds) - 1}"
            fields[name] = field | (takes[0] if is_lost else chance.choice(takes))
        columns["key"] = chance.choices("xyz", k=ROWS)
        # Each series counts down, so that its rows must be sorted.
        keys = columns["key"]
        columns["step"] = [keys[row:].count(key) for row, key in enumerate(keys)]
    with open("in.csv", "w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([columns, *zip(*columns.values(), strict=True)])
    return convert("in.csv", schema, shards=chance.randint(1, 3)), is_lossy


def as_written():
    return pd.read_csv("in.csv", dtype=str, keep_default_na=False)


def fingerprints(features):
    """A model whose output changes with any value of a record, and with any padding."""
    arrays = features.values() if isinstance(features, dict) else [features]
    records = zip(*(array.tolist() for array in arrays), strict=True)
    return np.array([zlib.crc32(repr(record).encode()) for record in records])


@pytest.mark.parametrize("seed", range(18))
def test_raw_rows_give_the_stored_records_and_their_predictions(seed):
    dataset, is_lossy = random_dataset(seed)
    stored = next(iter(recordkit.batches("out", batch_size=ROWS)))
    readings = ["in.csv", as_written(), as_written().to_dict("records")]
    try:
        np.testing.assert_equal(dataset.prepare(pd.read_csv("in.csv")), stored)
    except recordkit.DataError as error:
        assert is_lossy and "pandas.read_csv" in str(error), error
    for rows in readings:
        np.testing.assert_equal(dataset.prepare(rows), stored)

    alone = dataset.predict(fingerprints, batch_size=1)
    assert alone["prediction"].nunique() > 1
    for size in (2, 5, 256):
        for source in ({"split": "train"}, {"rows": "in.csv"}):
            found = dataset.predict(fingerprints, batch_size=size, **source)
            pd.testing.assert_frame_equal(found, alone)

    # What makes one record, or the records of one series, needs no other row.
    table, key = as_written(), "key" if "key" in alone else "_row"
    table["_row"] = table.index + 1
    for value, expected in list(alone.groupby(key)["prediction"])[:4]:
        rows = table[table[key] == value].drop(columns="_row")
        found = dataset.predict(fingerprints, rows=rows)
        assert list(found["prediction"]) == list(expected)
