"""The summary and the manifest account for every row and every changed value."""

from support import write

import recordkit

SCHEMA = {
    "series": {"by": "unit", "order": "t", "window": 2, "duplicates": "first"},
    "fields": {
        "v": {"type": "int64", "shape": [2], "carry": 1, "max": 9, "clip": True}
    },
}
HEADER = "unit,t,v\n"


def test_the_rows_of_series_add_up(cli):
    rows = "a,0,1\na,1,\n\na,2,50\na,3,4\na,3,5\n" + HEADER + "a,4,6\nb,0,1\nb,1,x\n"
    status, out, err = cli(
        *("convert", write("in.csv", HEADER + rows), "--output", "out"),
        *("--schema", write("schema.json", SCHEMA), "--max-bad-rows", 1),
    )
    assert status == 0, err
    assert out.splitlines()[1:6] == [
        "8 rows read = 4 in windows + 1 left over + 1 in 1 run too short + 1 duplicates"
        " + 1 rejected (1 blank row and 1 repeated header line skipped)",
        "2 series in 2 runs: 2 records written",
        "  1 series gave no window",
        "  'v': 1 carried over from an earlier row",
        "  'v': 1 clipped to its range",
    ]
    (conversion,) = recordkit.info("out").conversions
    assert conversion.series == recordkit.SeriesCounts(
        series=2,
        short_series=1,
        runs=2,
        longest_run=5,
        rows_used=4,
        rows_left_over=1,
        short_runs=1,
        rows_in_short_runs=1,
        duplicates=1,
        carried={"v": 1},
    )
    assert (conversion.clipped, conversion.repeated_headers) == ({"v": 1}, 1)


def test_an_extension_shows_its_own_counts_and_then_the_totals(cli):
    field = {"type": "int64", "default": 0, "max": 9, "clip": True}
    schema = write("schema.json", {"fields": {"v": field}})
    cli("convert", write("1.csv", "v\n10\nNA\n"), "--output", "out", "--schema", schema)
    call = "convert", write("2.csv", "v\n11\nNA\n3\n"), "--output", "out", "--extend"
    assert "3 rows read = 3 would be written" in cli(*call, "--dry-run")[1]
    lines = cli(*call)[1].splitlines()
    assert [line.partition(", 2 shards")[0] for line in lines[1:6]] == [
        "3 rows read = 3 written + 0 rejected",
        "  'v': 1 clipped to its range",
        "With the earlier ones, that makes:",
        "  train: 5 rows",
        "  'v': 2 missing, stored as the default",
    ]
