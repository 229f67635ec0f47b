"""The kept dataset of format version 3 opens whole. Nothing in `format_v3/` may change.

It was converted from input.csv, and then extended with more.csv. So it has origins, tails,
vocabularies and an encoding from before the extension.
"""

import shutil
from pathlib import Path

import numpy as np
import pytest
from support import convert, stored, write

import recordkit

DATASET = Path(__file__).parent / "format_v3/dataset"
STARTS = [0, 2, 4, 100, 102, 104]


def first_values(path):
    return sorted(window[0] for window in stored(path)["heat"])


def test_it_verifies_and_loads():
    assert recordkit.info(DATASET).format_version == 3
    assert recordkit.verify(DATASET).ok
    ((features, label),) = recordkit.load(DATASET).as_numpy_iterator()
    assert sorted(features["heat"].tolist()) == [[n, n + 1, n + 2] for n in STARTS]
    assert np.expm1(label) == pytest.approx(2 * features["heat"][:, -1], rel=1e-5)


def test_it_keeps_the_encoding_of_its_first_rows():
    ((features, _),) = recordkit.batches(DATASET, features="heat", preprocess=True)
    first_windows = np.array([[n, n + 1, n + 2] for n in (0, 2, 100, 102)])
    expected = (106 - first_windows.mean()) / first_windows.std()
    assert features.max() == pytest.approx(expected, rel=1e-5)


def test_its_vocabulary_tells_its_words_from_others():
    embed = recordkit.info(DATASET).preprocessor(features="word")
    vectors = embed(np.array(["anorth", "asouth", "other"], object)).numpy()
    assert len(np.unique(vectors, axis=0)) == 3


def test_its_origins_keep_each_series_in_one_split():
    convert(DATASET, None, split="train_0=0.5,train_1=0.5", split_seed=1)
    by_fold = [
        {w[0] // 100 for w in stored("out", f"train_{n}")["heat"]} for n in (0, 1)
    ]
    assert sorted(map(list, by_fold)) == [[0], [1]]


def test_its_series_continue():
    shutil.copytree(DATASET, "out")
    more = "site,t,heat,word\nnorth,8,8,anorth\n"
    convert(write("new.csv", more), None, extend=True)
    assert first_values("out") == sorted([*STARTS, 6])
