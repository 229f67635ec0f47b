"""The peers for two logs that are resampled and joined. Usage: aligning.py KIND A B OUTPUT

The KIND `resample` or `groupby` makes the bins with pandas, and `polars` with Polars. The
windows then go to the writer of `peers.py`.
"""

import os
import sys
from collections.abc import Callable, Iterator

import numpy as np
import pandas as pd
import pyarrow as pa
from peers import CORES, as_list_array, on_each_core, write_records
from workloads import AXES, BIN, STRIDE, WINDOW

KEYS = ["device", "time"]
TURNS = [f"{axis}_right" for axis in AXES]


def _read(path: str, how: dict[str, str]) -> pd.DataFrame:
    types = dict.fromkeys(AXES, "float32") | {"device": "category"}
    return pd.read_csv(path, engine="pyarrow", usecols=[*KEYS, *how], dtype=types)


def _resampled(path: str, how: dict[str, str]) -> pd.DataFrame:
    log = _read(path, how)
    log["time"] = pd.to_datetime(log["time"], unit="ms")
    devices = log.set_index("time").groupby("device", observed=True)
    return devices.resample(f"{BIN}ms").agg(how)


def _grouped(path: str, how: dict[str, str]) -> pd.DataFrame:
    """Quicker than `resample`, but it makes no empty bins, so windows would span holes."""
    log = _read(path, how)
    log["time"] //= BIN
    return log.groupby(KEYS, observed=True).agg(how)


def with_pandas(first: str, second: str, bins: Callable) -> pd.DataFrame:
    means = dict.fromkeys(AXES, "mean")
    ours, theirs = bins(first, means | {"label": "last"}), bins(second, means)
    return ours.join(theirs, rsuffix="_right").reset_index()


def with_polars(first: str, second: str) -> pd.DataFrame:
    import polars as pl

    def bins(path: str, *others: pl.Expr) -> pl.LazyFrame:
        log = pl.scan_csv(path, schema_overrides=dict.fromkeys(AXES, pl.Float32))
        groups = log.group_by("device", pl.col("time") // BIN)
        return groups.agg(pl.col(AXES).mean(), *others)

    both = bins(first, pl.col("label").last()).join(bins(second), KEYS, "left")
    return both.sort(KEYS).collect().to_pandas()


def main(kind: str, first: str, second: str, output: str) -> None:
    if kind == "polars":
        bins = with_polars(first, second)
    else:
        make_bins = {"resample": _resampled, "groupby": _grouped}[kind]
        bins = with_pandas(first, second, make_bins)
    devices = [rows for _, rows in bins.groupby("device", observed=True)]

    def cut(share: int) -> Iterator[pa.RecordBatch]:
        for rows in devices[share::CORES]:
            labels = rows["label"].to_numpy()[WINDOW - 1 :: STRIDE]
            fields = {"label": as_list_array(labels, 1)}
            for name, axes in (("acc", AXES), ("turn", TURNS)):
                values = rows[axes].to_numpy(np.float32)
                views = np.lib.stride_tricks.sliding_window_view(values, (WINDOW, 3))
                fields[name] = as_list_array(views[::STRIDE].ravel(), WINDOW * 3)
            yield pa.record_batch(fields)

    os.makedirs(output)
    on_each_core(lambda share: write_records(cut(share), output, share))


if __name__ == "__main__":
    main(*sys.argv[1:])
