"""A pandas period is the timestamp at which it starts."""

import pandas as pd
import pyarrow as pa
from row_reading import read
from support import convert, stored, write

import recordkit
from recordkit._sources.extension_types import with_period_starts


def test_periods_in_a_dataframe():
    frame = pd.DataFrame(
        {"t": pd.PeriodIndex(["2020Q1", None, "2020Q3"], freq="Q"), "n": [1, 2, 3]}
    )
    convert(frame, recordkit.infer(frame))
    assert [str(t)[:10] for t in stored()["t"]] == ["2020-01-01", "NaT", "2020-07-01"]


def test_periods_that_only_the_metadata_of_a_field_names():
    metadata = {
        "ARROW:extension:name": "pandas.period",
        "ARROW:extension:metadata": '{"freq": "M"}',
    }
    schema = pa.schema([pa.field("t", pa.int64(), metadata=metadata)])
    data = pa.record_batch([pa.array([600])], schema=schema)
    assert with_period_starts(data)["t"].to_pylist() == [pd.Timestamp("2020-01-01")]
    path = write("in.parquet", pa.Table.from_batches([data]))
    assert read(path, recordkit.infer(path)).columns["t"] == [1_577_836_800 * 10**6]
