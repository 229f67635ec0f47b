"""Series through the stand-in for Dataflow, which runs every bundle twice."""

import numpy as np
from object_stores import upload
from support import convert, stored, write

SCHEMA = {
    "series": {"by": "device", "order": "t", "gap": 1, "window": 8, "stride": 2},
    "sources": {"devices": {"key": "device"}},
    "fields": {
        "v": {"type": "int64", "shape": [8], "carry": 1},
        "kind": {"type": "string", "source": "devices"},
    },
}


def test_a_log_out_of_order_with_a_join_gives_the_records_that_it_gives_locally(
    dataflow, gs, monkeypatch
):
    rows = [
        f"d{device},{t},{'' if t in (5, 20, 21) else 100 * device + t}\n"
        for device in range(6)
        for t in range(60)
        if t != 40
    ]
    np.random.default_rng(0).shuffle(rows)
    files = {
        "log/1.csv": "device,t,v\n" + "".join(rows[:150]),
        "log/2.csv": "device,t,v\n" + "".join(rows[150:]),
        "devices.csv": "device,kind\n" + "".join(f"d{n},k{n}\n" for n in range(6)),
    }
    for name, text in files.items():
        write(name, text)
        upload(f"{gs}/{name}", text)
    # This does not reach the stand-in, so the two jobs cut the rows differently.
    monkeypatch.setattr(
        "recordkit._engine.distributed_sort.bucket_bytes", lambda total: 900
    )

    def run(root, **options):
        join = {"devices": f"{root}/devices.csv"}
        arguments = f"{root}/log", SCHEMA, f"{root}/out"
        (conversion,) = convert(
            *arguments, join=join, max_bad_rows=6, **options
        ).conversions
        return stored(f"{root}/out"), conversion.rows_rejected, conversion.series

    records, rejected, counts = run(gs, beam_args=dataflow.flags)
    assert (len(dataflow.jobs), rejected, counts.runs) == (1, 6, 18)
    assert len(records["v"]) == 6 * (7 + 6 + 6)
    assert [f"k{v[0] // 100}" for v in records["v"]] == records["kind"]
    assert (records, rejected, counts) == run(".")
