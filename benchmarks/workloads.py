"""The benchmark's tables and their schemas, generated from fixed seeds."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

ROWS = {
    "signals": 200_000,
    "tabular": 2_000_000,
    "log": 10_000_000,
    "jittered": 10_000_000,
    "gyro": 10_000_000,
}
GROUPS = 20  # Tables that a workload is made in, and row groups of its Parquet file.
FLOATS = [f"f{n}" for n in range(6)]
INTS = [f"i{n}" for n in range(4)]
TEXTS = [f"s{n}" for n in range(3)]
SIGNALS = {"Signal A": "a", "Signal B": "b"}
STEPS = 150
DEVICES, WINDOW, STRIDE, AXES = 200, 128, 64, ["x", "y", "z"]
LOG_START = 1_700_000_000_000  # Milliseconds.
BIN = 100  # Milliseconds: five rows of a device.

_WORDS = [
    ["red", "green", "blue", "amber", "violet"],
    [f"city_{n}" for n in range(200)],
    [f"sku{n:04}" for n in range(5000)],
]


def _labelled(fields: dict) -> dict:
    fields = {"id": "string", **fields, "label": "int64"}
    return {"fields": fields, "label": "label", "id": "id"}


def _windows(**series: object) -> dict:
    fields = {
        "acc": {"type": "float32", "shape": [WINDOW, 3], "columns": AXES},
        "label": {"type": "int64", "take": "last"},
    }
    series = {"order": "time", "window": WINDOW, "stride": STRIDE, **series}
    return {"series": series, "fields": fields, "label": "label"}


def _aligned() -> dict:
    schema = _windows(by="device", every=BIN, gap=1000)
    schema["fields"]["turn"] = schema["fields"]["acc"] | {"source": "gyro"}
    return schema | {"sources": {"gyro": {"time": "time", "key": "device"}}}


def _signal(prefix: str) -> dict:
    columns = f"{prefix}_0..{prefix}_{STEPS - 1}"
    return {"type": "float32", "shape": [STEPS], "columns": columns}


SCHEMAS = {
    "signals": _labelled({name: _signal(prefix) for name, prefix in SIGNALS.items()}),
    "tabular": _labelled(
        dict.fromkeys(FLOATS, "float32")
        | dict.fromkeys(INTS, "int64")
        | dict.fromkeys(TEXTS, "string")
    ),
    "log": _windows(by="device"),
    "repeated-log": _windows(by="device", gap="none"),  # Its copies lie hours apart.
    "aligned": _aligned(),
}
SCHEMAS["derived"] = SCHEMAS["tabular"] | {
    "where": "i1 > 0",  # It keeps 99% of the rows, so that little work is saved.
    "fields": SCHEMAS["tabular"]["fields"]
    | {
        "ratio": {"type": "float32", "compute": "f0 / (1 + abs(f1))"},
        "log_count": {"type": "float32", "compute": "ln(1 + i3)"},
        "is_small": {"type": "bool", "compute": "i0 < 5"},
    },
}


def _lists(matrix: np.ndarray) -> pa.Array:
    offsets = np.arange(len(matrix) + 1) * matrix.shape[1]
    return pa.ListArray.from_arrays(offsets, matrix.astype(np.float32).ravel())


def _signals(random: np.random.Generator, label: np.ndarray) -> dict:
    columns = {}
    for name in SIGNALS:
        start = random.uniform(0, 2 * np.pi, (len(label), 1))
        phase = np.linspace(0, 2 * np.pi, STEPS) * (label[:, None] + 1) + start
        noise = random.normal(0, 0.1, phase.shape)
        columns[name] = _lists(np.round(np.sin(phase) + noise, 4))
    return columns


def _decimals(random: np.random.Generator, rows: int, places: int) -> np.ndarray:
    return np.round(random.normal(0, 1, rows), places).astype(np.float32)


def _tabular(random: np.random.Generator, label: np.ndarray) -> dict:
    rows = len(label)
    columns = {name: _decimals(random, rows, 4) for name in FLOATS}
    for name, high in zip(INTS, (10, 100, 1000, 100_000), strict=True):
        columns[name] = random.integers(0, high, rows)
    for name, words in zip(TEXTS, _WORDS, strict=True):
        columns[name] = pa.array(words).take(random.integers(0, len(words), rows))
    return columns


def _log(random: np.random.Generator, first: int, rows: int) -> pa.Table:
    """The devices take turns, every 20 ms. A label lasts for 1,000 steps."""
    step, device = np.divmod(np.arange(first, first + rows), DEVICES)
    names = pa.array([f"d{number:03}" for number in range(DEVICES)])
    return pa.table(
        {
            "device": names.take(device),
            "time": LOG_START + 20 * step,
            **{axis: _decimals(random, rows, 6) for axis in AXES},
            "label": (step // 1000 + device) % 6,
        }
    )


def table(workload: str, first: int, rows: int) -> pa.Table:
    random = np.random.default_rng(first)
    if workload == "log":
        return _log(random, first, rows)
    if workload in ("jittered", "gyro"):
        random = np.random.default_rng([first, len(workload)])
        log = _log(random, first, rows)
        late = pa.array(log["time"].to_numpy() + random.integers(0, 20, rows))
        return log.set_column(1, "time", late)
    label = random.integers(0, 3, rows)
    features = {"signals": _signals, "tabular": _tabular}[workload]
    ids = [f"id{number:08}" for number in range(first, first + rows)]
    return pa.table({"id": ids, **features(random, label), "label": label})


def tables(workload: str) -> Iterator[pa.Table]:
    step = ROWS[workload] // GROUPS
    for first in range(0, ROWS[workload], step):
        yield table(workload, first, step)
