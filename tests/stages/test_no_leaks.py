"""No sequence of convert, append, extend and converting again leaks between splits.

Every record stores the numbers of its rows, so the tests judge by their own table of
those rows, and not by the origins that recordkit keeps.
"""

import itertools
import random

import numpy as np
import pandas as pd
import pytest
from support import convert, folder_bytes, stored

import recordkit

FRACTIONS = "train=0.6,test=0.4"
STEPS = 12  # The rows that one input has of each series.
FIRST_SPLITS = {
    "hash": {"split": FRACTIONS},
    "stratified": {"split": FRACTIONS, "split_mode": "stratified"},
    "groups": {"split": FRACTIONS, "group_by": "user"},
    "ordered": {"split": FRACTIONS, "split_mode": "ordered"},
    "fractions_of_time": {"split": FRACTIONS, "split_by": "t"},
    "from_a_day": {"split_by": "t", "split_from": "test=1970-04-17"},
}
ADDITIONS = [
    {"extend": True},
    {"extend": True},
    {"extend": True, "split": "train"},
    {"extend": True, "split": "test"},
    {"extend": True, "split": FRACTIONS},
    {"extend": True, "split": "train=0.3,test=0.7"},
    {"extend": True, "split_by": "t", "split_from": "test=1970-04-23"},
    {"append": True, "split": "final"},
]
CONVERTING_AGAIN = [
    {},
    {"split": "train=0.5,test=0.5", "split_seed": 3},
    {"split": FRACTIONS, "split_mode": "stratified"},
    {"split": FRACTIONS, "folds": 2},
]


def random_schema(chance, kind):
    label = {"type": "int64", "classes": [0, 1]}
    if kind in ("rows", "ids"):
        fields = {"n": "int64", "t": "timestamp", "y": label}
        if kind == "ids":
            return {"fields": fields | {"id": "int64"}, "label": "y", "id": "id"}
        return {"fields": fields, "label": "y"}
    window = chance.randint(1, 3)
    series = {
        "by": "unit",
        "order": "t",
        "window": window,
        "stride": chance.randint(1, 2),
        "gap": "none",
    }
    fields = {"n": {"type": "int64", "shape": [window]}, "y": label | {"take": "last"}}
    if chance.random() < 0.5:
        series["horizon"] = 1
        fields["next"] = {
            "type": "int64",
            "columns": "n",
            "over": "horizon",
            "take": "last",
        }
    return {"series": series, "fields": fields, "label": "y"}


class Inputs:
    """Writes input files, and keeps all their rows in `table`, by the number `n`."""

    def __init__(self, chance):
        self._chance, self._files = chance, 0
        self.table = pd.DataFrame()

    def write(self, units, first_day):
        days = range(first_day, first_day + STEPS)
        rows = pd.DataFrame(itertools.product(days, units), columns=["day", "unit"])
        rows["n"] = rows.index + len(self.table)
        rows["t"] = pd.to_datetime(rows["day"], unit="D")
        rows["y"] = [self._chance.randint(0, 1) for _ in rows.index]
        rows["user"] = rows["unit"] // 2
        rows["id"] = rows["unit"] * 10 + rows["day"] % 2
        self.table = pd.concat([self.table, rows], ignore_index=True)
        self._files += 1
        spelled = [
            self._chance.choice([f"{user}", f"{user}.0"]) for user in rows["user"]
        ]
        rows.assign(user=spelled).to_csv(f"{self._files}.csv", index=False)
        return f"{self._files}.csv"

    def write_more(self):
        """Old or new series, before or after all that there is."""
        first_unit = self._chance.choice([0, self.table["unit"].max() + 1])
        later, earlier = self.table["day"].max() + 1, self.table["day"].min() - STEPS
        return self.write(
            range(first_unit, first_unit + 6),
            self._chance.choice([later, later, earlier]),
        )

    def rows_of(self, path, fields=("n", "next")):
        """For each split, the rows that these fields of its records have."""
        found = {}
        for split in recordkit.info(path).splits:
            records = stored(path, split)
            numbers = [np.ravel(records[name]) for name in fields if name in records]
            found[split] = self.table.loc[np.unique(np.concatenate(numbers))]
        return found


def kept_together(kind, first_split):
    """The column whose values the first conversion keeps in one split each."""
    if first_split == "groups":
        return "user"
    if first_split in ("hash", "stratified"):
        return {"rows": "n", "ids": "id"}.get(kind, "unit")
    return None


def assert_no_leak(inputs, path, kind, together):
    """With nothing to keep `together`, the dataset is split in time."""
    rows = inputs.rows_of(path)
    if together:
        for one, other in itertools.combinations(rows.values(), 2):
            assert set(one[together]).isdisjoint(other[together])
        return
    # A forecast may look back at what was trained on. What it foretells must be new.
    judged = inputs.rows_of(path, ["next"]) if "next" in stored(path, "train") else rows
    for split in rows.keys() - {"train"}:
        assert set(rows["train"]["n"]).isdisjoint(judged[split]["n"])
        if kind in ("rows", "ids"):
            assert rows["train"]["day"].max() <= judged[split]["day"].min()
        else:  # Each series may have a cut of its own.
            last_trained = rows["train"].groupby("unit")["day"].max()
            assert not (
                judged[split]["day"] <= judged[split]["unit"].map(last_trained)
            ).any()


KINDS = ["rows", "ids", "series"]
# The quick tests have each way to split once, and each kind of schema twice.
QUICK = set(zip(KINDS * 2, FIRST_SPLITS, strict=True))


@pytest.mark.parametrize(
    ("kind", "first_split"),
    [
        pytest.param(*case, marks=() if case in QUICK else pytest.mark.extended)
        for case in itertools.product(KINDS, FIRST_SPLITS)
    ],
)
def test_no_sequence_of_conversions_leaks(kind, first_split):
    chance = random.Random(f"{kind} {first_split}")
    inputs, path = Inputs(chance), "0"
    options = FIRST_SPLITS[first_split] | {"shuffle": chance.random() < 0.3}
    schema = random_schema(chance, kind)
    convert(inputs.write(range(16), 100), schema, path, **options)
    together = kept_together(kind, first_split)
    assert_no_leak(inputs, path, kind, together)

    for step in range(1, 4):
        before = folder_bytes(path)
        if chance.random() < 0.7:
            try:
                convert(inputs.write_more(), schema, path, **chance.choice(ADDITIONS))
            except (recordkit.UsageError, recordkit.DataError):
                assert folder_bytes(path) == before
                continue
        else:
            options = chance.choice(CONVERTING_AGAIN)
            convert(path, None, str(step), **options)
            path = str(step)
            if options and not together:  # Fractions give up the split in time.
                together = kept_together(kind, "hash")
        assert_no_leak(inputs, path, kind, together)

    # Refusing everything would leak nothing too: new series at a later time are welcome.
    convert(inputs.write(range(100, 104), 1000), schema, path, append=True, split="new")
