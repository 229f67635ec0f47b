"""`infer` recognises a long log, and writes its `series` section."""

import numpy as np
import pytest
from support import convert, stored, write

import recordkit

ROWS = 300


def reading(device, step):
    return [
        (step * 7 + device) % 13 + 0.5,
        (step * 3) % 5 + 0.25,
        device + step % 2 / 2,
    ]


def activity(step):
    return ["walk", "sit"][step // 100 % 2]


def log(pairs, header="device,time,x,y,z,activity\n"):
    rows = (
        [f"d{device}", 20 * step, *reading(device, step), activity(step)]
        for device, step in pairs
    )
    return write("in.csv", header + "".join(",".join(map(str, r)) + "\n" for r in rows))


IN_TURNS = [(device, step) for step in range(ROWS) for device in range(3)]


def section(schema):
    return schema.to_dict().get("series")


@pytest.mark.parametrize(
    "pairs", [IN_TURNS, sorted(IN_TURNS)], ids=["turns", "grouped"]
)
def test_the_section_is_a_comment_that_can_be_enabled(cli, pairs):
    _, text, err = cli("infer", log(pairs))
    assert section(recordkit.Schema.read(write("rows.yaml", text))) is None
    assert "--window N" in err
    offer = text.partition("in place of all those above:\n")[2].splitlines()
    enabled = "\n".join(line.removeprefix("# ") for line in offer)
    schema = recordkit.Schema.read(write("windows.yaml", enabled))
    assert section(schema) == {"by": ["device"], "order": "time", "window": 64}
    assert schema.to_dict() == recordkit.infer("in.csv", window=64).to_dict()


def test_window_writes_it_for_real(cli):
    _, text, _ = cli("infer", log(IN_TURNS), "--window", 50)
    convert("in.csv", write("windows.yaml", text))
    found = stored()
    starts = [
        (int(device[1:]), time // 20 - 49)
        for device, time in zip(found["device"], found["time"], strict=True)
    ]
    assert sorted(starts) == [(d, s) for d in range(3) for s in range(0, ROWS, 50)]
    assert found["activity"] == [activity(start) for _, start in starts]
    assert found["signal"] == [
        [reading(device, start + step) for step in range(50)]
        for device, start in starts
    ]


def test_a_long_pause_becomes_a_gap():
    pairs = [(0, step + 500 * (step >= 150)) for step in range(ROWS)]
    assert section(recordkit.infer(log(pairs), window=10))["gap"] == 30


def test_without_a_header_engines_are_the_series_and_cycles_the_order():
    rows = [
        f"{engine} {cycle} {cycle * 7 % 11}.5 {cycle * 3 % 7}.5 {cycle % 3}.5\n"
        for engine in range(1, 31)
        for cycle in range(1, 40 + engine % 7)
    ]
    schema = recordkit.infer(write("in.txt", "".join(rows)), window=8)
    assert (section(schema), schema.label) == (
        {"by": ["0"], "order": "1", "window": 8},
        None,
    )


def test_the_hour_is_no_key_and_a_running_number_no_reading():
    rows = [
        f"{n + 1},2024-01-{n // 24 + 1:02},{n % 24},{n * 7 % 11}.5\n"
        for n in range(480)
    ]
    schema = recordkit.infer(
        write("in.csv", "No,date,hour,v\n" + "".join(rows)), window=6
    )
    assert "by" not in section(schema)
    assert schema.fields["signal"].columns == ("hour", "v")


def test_shuffled_rows_go_by_their_names():
    pairs = np.random.default_rng(0).permutation(IN_TURNS).tolist()
    schema = recordkit.infer(log(pairs), window=10)
    assert section(schema) == {"by": ["device"], "order": "time", "window": 10}
    assert "change `series.by` and `series.order`" in schema.to_yaml()


def test_a_plain_table_is_no_log():
    numbers = np.random.default_rng(0).integers(0, 50, (200, 3))
    text = "user,time,score\n" + "".join(f"{a},{b},{c}\n" for a, b, c in numbers)
    assert "series" not in recordkit.infer(write("in.csv", text)).to_yaml()


@pytest.mark.parametrize("window", [0, -1, 2.5, 1 << 30])
def test_a_window_that_cannot_be_is_refused(window):
    with pytest.raises(recordkit.UsageError, match="--window"):
        recordkit.infer(log(IN_TURNS), window=window)


def test_what_a_logger_writes_for_no_value_is_flagged_in_a_channel():
    rows = [f"{n},{n % 7}.5,{-200 if n % 9 == 0 else n % 5}\n" for n in range(40)]
    schema = recordkit.infer(write("in.csv", "time,a,b\n" + "".join(rows)), window=4)
    assert "'signal': if -200 means no value" in schema.to_yaml()
