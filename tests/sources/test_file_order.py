"""Where the order of the files means something, numbers in their names are numbers."""

import pytest
from support import convert, stored, write

import recordkit

NUMBERS = {"fields": {"n": "int64"}}
WINDOWS = {
    "series": {"by": [], "window": 3},
    "fields": {"w": {"type": "int64", "shape": [3], "columns": "n"}},
}


def logs(*numbers):
    return [write(f"logs/log_{number}.csv", f"n\n{number}\n") for number in numbers]


@pytest.mark.parametrize("named", ["logs", "logs/log_*.csv", (1, 10, 2), (10, 1, 2)])
def test_a_series_without_order(named):
    """The numbers are a glob as shells expand it, with and without a language set."""
    logs(1, 2, 10)
    named = named if isinstance(named, str) else logs(*named)
    dataset = convert(named, WINDOWS)
    assert stored() == {"w": [[1, 2, 10]]}
    assert dataset.prepare(named).tolist() == [[1, 2, 10]]


def test_an_ordered_split():
    logs(1, 2, 3, 10)
    convert("logs", NUMBERS, split="train=0.75,test=0.25", split_mode="ordered")
    assert stored(split="test") == {"n": [10]}


def test_an_order_that_the_user_chose_is_kept():
    convert(logs(10, 2, 1), WINDOWS)
    assert stored() == {"w": [[10, 2, 1]]}


def test_an_order_that_may_be_either_is_refused_and_the_glob_works():
    with pytest.raises(recordkit.UsageError, match="Give the glob in quotes"):
        convert(logs(100, 20, 3), WINDOWS)
    convert("logs/log_*.csv", WINDOWS)
    assert stored() == {"w": [[3, 20, 100]]}


def test_other_jobs_keep_the_order_that_their_splits_depend_on():
    logs(1, 2, 10)
    convert("logs", NUMBERS)
    assert stored() == {"n": [1, 10, 2]}
