"""The converters that recordkit is compared with. Usage: peers.py KIND INPUT OUTPUT

They need the environment that has tfx-bsl, and neither check values nor gather
statistics.
"""

import multiprocessing
import os
import sys
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
from workloads import AXES, FLOATS, INTS, SIGNALS, STEPS, STRIDE, TEXTS, WINDOW

CORES = len(os.sched_getaffinity(0))
_STEP_COLUMNS = {
    name: [f"{prefix}_{step}" for step in range(STEPS)]
    for name, prefix in SIGNALS.items()
}
_ALL_STEPS = {column for columns in _STEP_COLUMNS.values() for column in columns}
_TYPES = pyarrow.csv.ConvertOptions(
    column_types=dict.fromkeys([*FLOATS, *AXES, *_ALL_STEPS], pa.float32())
    | dict.fromkeys([*INTS, "label"], pa.int64())
    | dict.fromkeys([*TEXTS, "id"], pa.string())
)


def _csv_share(path: str, share: int) -> Iterator[pa.RecordBatch]:
    with open(path, "rb") as text:
        names = text.readline().decode().strip().split(",")
        edges = []
        for at in (share, share + 1):
            text.seek(os.path.getsize(path) * at // CORES)
            edges.append(text.tell() + len(text.readline()))
    own = pa.memory_map(path).read_buffer().slice(edges[0], edges[1] - edges[0])
    options = pyarrow.csv.ReadOptions(
        column_names=names, use_threads=False, block_size=4 << 20
    )
    return pyarrow.csv.open_csv(pa.BufferReader(own), options, convert_options=_TYPES)


def _parquet_share(path: str, share: int) -> Iterator[pa.RecordBatch]:
    file = pq.ParquetFile(path)
    groups = range(share, file.num_row_groups, CORES)
    return file.iter_batches(4096, groups, use_threads=False)


def as_list_array(values: np.ndarray | pa.Array, length: int) -> pa.Array:
    offsets = np.arange(0, len(values) + 1, length, dtype=np.int32)
    return pa.ListArray.from_arrays(offsets, values)


def _as_lists(batch: pa.RecordBatch) -> pa.RecordBatch:
    """tfx-bsl takes a list in every cell."""
    columns = {}
    if _ALL_STEPS.issubset(batch.schema.names):
        for name, steps in _STEP_COLUMNS.items():
            matrix = batch.select(steps).to_tensor().to_numpy()
            columns[name] = as_list_array(matrix.ravel(), STEPS)
    for name, column in zip(batch.schema.names, batch.columns, strict=True):
        if pa.types.is_list(column.type):
            columns[name] = column
        elif pa.types.is_string(column.type):
            columns[name] = as_list_array(column.cast(pa.binary()), 1)
        elif name not in _ALL_STEPS:
            columns[name] = as_list_array(column, 1)
    return pa.record_batch(columns)


def write_records(batches: Iterable[pa.RecordBatch], output: str, share: int) -> None:
    import tensorflow as tf
    from tfx_bsl.coders.example_coder import RecordBatchToExamplesEncoder

    encoder = RecordBatchToExamplesEncoder()
    with tf.io.TFRecordWriter(f"{output}/{share}.tfrecord.gz", "GZIP") as writer:
        for batch in batches:
            for record in encoder.encode(batch):
                writer.write(record)


def on_each_core(work: object) -> None:
    fork = multiprocessing.get_context("fork")
    processes = [fork.Process(target=work, args=[share]) for share in range(CORES)]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    if any(process.exitcode for process in processes):
        raise SystemExit("A process of the peer failed.")


def rows(path: str, output: str) -> None:
    """pyarrow, tfx-bsl's C++ encoder and TensorFlow's GZIP writer."""
    read = _parquet_share if path.endswith(".parquet") else _csv_share
    on_each_core(
        lambda share: write_records(map(_as_lists, read(path, share)), output, share)
    )


def windows(path: str, output: str) -> None:
    """pyarrow, pandas' groupby and NumPy's sliding windows, then the same writer."""
    log = pyarrow.csv.read_csv(path, convert_options=_TYPES).to_pandas()
    devices = [own for _, own in log.groupby("device")]

    def cut(share: int) -> Iterator[pa.RecordBatch]:
        for own in devices[share::CORES]:
            own = own.sort_values("time", kind="stable")
            views = np.lib.stride_tricks.sliding_window_view(
                own[AXES].to_numpy(), (WINDOW, len(AXES))
            )
            labels = own["label"].to_numpy()[WINDOW - 1 :: STRIDE]
            acc = as_list_array(views[::STRIDE].ravel(), WINDOW * len(AXES))
            yield pa.record_batch({"acc": acc, "label": as_list_array(labels, 1)})

    on_each_core(lambda share: write_records(cut(share), output, share))


if __name__ == "__main__":
    kind, source, folder = sys.argv[1:]
    os.makedirs(folder)
    {"rows": rows, "windows": windows}[kind](source, folder)
