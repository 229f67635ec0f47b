"""No side input and no single task gets all rows, so a cluster can take any number."""

import io
import pickle
from collections import Counter

import pytest
from support import convert, write

from recordkit._engine.spill import Stored
from recordkit._engine.stage import name_of
from recordkit._engine.task import Call

PARTS = 8  # Of pieces, and of buckets in each sort.
FEW, MANY = 2_000, 16_000
HALVES = "train=0.5,test=0.5"
FIELDS = {"n": "int64", "x": "float32", "y": "int64"}
TABLE = {"fields": FIELDS, "label": "y"}
JOINED = {
    "fields": {**FIELDS, "size": {"type": "int64", "source": "devices"}},
    "sources": {"devices": {"key": "device"}},
}
SERIES = {
    "fields": {"x": {"type": "float32", "shape": [4], "carry": 2}},
    "series": {"by": "device", "order": "n", "window": 4, "stride": 1, "gap": "none"},
}
AS_OF = {
    "fields": {**FIELDS, "z": {"type": "float32", "source": "other", "columns": "x"}},
    "sources": {"other": {"key": "device", "time": {"n": "n"}, "within": 5}},
}
STRATIFIED = {"split": HALVES, "split_mode": "stratified"}


def size_on_a_cluster(value):
    """There rows travel inside their element, and not in a spill file."""
    rows = []

    class Pickler(pickle.Pickler):
        def persistent_id(self, part):
            if isinstance(part, Stored):
                rows.append(part.read().nbytes)
                return 0

    file = io.BytesIO()
    Pickler(file).dump(value)
    return file.tell() + sum(rows)


def log(rows, start=0):
    """The devices grow in number with the rows, as do the groups and the series."""
    lines = (
        f"{n},d{n % (rows // 10)},{n / 7},{n % 3}\n" for n in range(start, start + rows)
    )
    return write(f"in-{rows}-{start}.csv", "n,device,x,y\n" + "".join(lines))


@pytest.fixture
def measure(monkeypatch):
    """Converts. Gives each step's largest side input, largest element, and all elements."""
    monkeypatch.setattr(
        "recordkit._sources.scanning.piece_bytes", lambda total: total // PARTS + 1
    )
    monkeypatch.setattr(
        "recordkit._engine.distributed_sort.bucket_bytes",
        lambda total: total // PARTS + 1,
    )
    # Samples reach their greatest number even with few rows.
    monkeypatch.setattr("recordkit._engine.distributed_sort._SAMPLES_A_CHUNK", 32)
    run = Call.run

    def measure(rows, schema, options):
        output, source = f"out-{rows}", log(rows)
        if schema is AS_OF:
            options = {"join": {"other": source}}
        if schema is JOINED:
            table = "".join(f"d{n},{n}\n" for n in range(rows // 10))
            options = {"join": {"devices": write("table.csv", "device,size\n" + table)}}
        if options.get("extend"):
            convert(source, schema, output, split=HALVES, group_by="device")
            source = log(rows, start=rows)
        sides, largest, total = Counter(), Counter(), Counter()

        def measured(call, monitor):
            step = call.id.step, name_of(call.step)
            element, *side_inputs = call.arguments
            size = size_on_a_cluster(element)
            sides[step] = max(sides[step], size_on_a_cluster(side_inputs))
            largest[step] = max(largest[step], size)
            total[step] += size
            return run(call, monitor)

        with monkeypatch.context() as patch:
            patch.setattr(Call, "run", measured)
            convert(source, schema, output, workers=1, **options)
        return sides, largest, total

    return measure


@pytest.mark.parametrize(
    ("schema", "options"),
    [
        (TABLE, {"shuffle": True}),
        (TABLE, STRATIFIED),
        (TABLE, {**STRATIFIED, "group_by": "device"}),
        (TABLE, {"split": HALVES, "split_by": "n"}),
        (JOINED, {}),
        (AS_OF, {}),
        (SERIES, {}),
        (SERIES, {"extend": True}),
    ],
    ids=["shuffle", "stratified", "groups", "cuts", "join", "asof", "series", "tails"],
)
def test_what_grows_with_the_rows_is_shared_among_tasks(measure, schema, options):
    few_sides, few_largest, _ = measure(FEW, schema, options)
    sides, largest, total = measure(MANY, schema, options)
    a_bit_a_row = (MANY - FEW) / 8
    assert any(step == "write_records" for _, step in total)
    for step in total:
        assert sides[step] - few_sides[step] < a_bit_a_row, step
        if largest[step] - few_largest[step] > a_bit_a_row:
            assert largest[step] < total[step] / 2, step
