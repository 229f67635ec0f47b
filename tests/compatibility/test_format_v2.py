"""The kept dataset of format version 2 opens whole. Nothing in `format_v2/` may change.

It was converted from input.csv with `--folds 2 --split-mode ordered`. Then more.csv
extended train_1, and unlabelled.csv was appended as test with --no-label.
"""

import shutil
from pathlib import Path

import pytest
from support import convert, write

import recordkit

FOLDER = Path(__file__).parent / "format_v2"
DATASET = FOLDER / "dataset"


def test_it_loads():
    (batch,) = recordkit.load(DATASET, "train").as_numpy_iterator()
    assert [array.tolist() for array in batch] == [
        [1.5, 2.5, 3.5, 4.5, 5.5],
        [[1, 1, 0], [0, 0, 0], [0, 0, 1], [0, 1, 0], [1, 0, 0]],
        [1, 2, 0.5, 1, 1],
    ]
    (features,) = recordkit.load(DATASET, "test").as_numpy_iterator()
    assert features.tolist() == [6.5, 7]


def test_it_verifies_and_describes_itself():
    dataset = recordkit.info(DATASET)
    assert (dataset.format_version, recordkit.verify(DATASET).ok) == (2, True)
    assert dataset.folds() == [("train_0", "train_1")]
    assert dataset.statistics()["x"].mean == 3.5
    assert dataset.conversions[-1].clipped == {"x": 1}
    assert dataset.prepare({"x": 99}).tolist() == [7]


def test_it_knows_its_input_and_takes_more():
    shutil.copytree(DATASET, "out")
    with pytest.raises(recordkit.DataError, match="already holds the rows"):
        convert(FOLDER / "more.csv", None, extend=True, split="train_1")
    convert(
        write("new.csv", "id,x\nh,1\n"), None, extend=True, split="test", no_label=True
    )
    assert list(recordkit.to_pandas("out", "test")["id"]) == ["f", "g", "h"]
