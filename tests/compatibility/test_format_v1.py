"""The kept dataset of format version 1, with every field type, opens whole."""

import math
from pathlib import Path

import numpy as np

import recordkit

DATASET = Path(__file__).parent / "format_v1/dataset"
FEATURES = {
    "single": [1.5, math.nan],
    "double": [0.1, 1e300],
    "count": [-(2**63), 2**63 - 1],
    "flag": [True, False],
    "raw": [b"xyz", b""],
    "when": [1709528767000008, 946684800000000],
    "grid": [[[1, 3], [2, 4]], [[5, 7], [6, 8]]],
    "padded": [[1, 0, 0], [1, 2, 3]],
    "steps": [[0.1, 0.2], [-0.0, -0.0]],  # The second list is all padding.
    "words": [["é".encode(), b""], [b"", b""]],
}


def test_it_loads():
    for split in ("train", "plain"):
        ((features, label, weight),) = recordkit.load(
            DATASET, split
        ).as_numpy_iterator()
        np.testing.assert_equal(
            {name: values.tolist() for name, values in features.items()}, FEATURES
        )
        assert (label.tolist(), weight.tolist()) == ([1, 0], [1, 0.5])


def test_it_verifies_and_describes_itself():
    dataset = recordkit.info(DATASET)
    assert recordkit.verify(DATASET).ok
    assert (dataset.format_version, dataset.rows_read, dataset.rows_rejected) == (
        1,
        6,
        2,
    )
    assert (dataset.statistics()["grid"].channels[1].mean, dataset.class_weights()) == (
        5.5,
        {0: 1, 1: 1},
    )
    assert recordkit.to_pandas(DATASET)["id"].tolist() == ["007", ""]
