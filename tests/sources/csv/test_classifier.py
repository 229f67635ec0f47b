"""One classifier finds the header, units, totals and second tables, and loses no row."""

import json
from pathlib import Path

import pytest
from row_reading import inferred, read, refusal_of, values
from support import convert, rejects, stored, write

import recordkit
from recordkit._schema.sections import Csv
from recordkit._sources.csv.sniff.classify import Row, find_table_start
from recordkit._sources.csv.sniff.table_ends import Hint, TableEnds


def test_the_classifier_needs_only_rows_of_cells():
    sheet = [
        ["Pump station 4", "", ""],
        ["site", "flow", "level"],
        ["", "l/min", "m"],
        *([f"s{n}", f"{n}.5", str(n + 3)] for n in range(4)),
        ["Total", "8", "18"],
    ]
    rows = [
        Row(cells, count=3, filled=3 if cells[-1] else 1, line=line)
        for line, cells in enumerate(sheet, 1)
    ]
    ends = TableEnds(rows, header=1, first_data=2, width=3, options=Csv())
    assert find_table_start(rows, 3, Csv()) == (1, True, True)
    assert ends.units() == [Hint(3, rows[2], "skip_after_header", 1, is_refused=True)]
    assert ends.footer(rows[3:], is_all=True) == [
        Hint(8, rows[-1], "skip_footer", 1, is_refused=True)
    ]


@pytest.mark.parametrize("csv", [{}, {"skip_rows": 0}])
def test_printed_arrays_beside_an_index_that_starts_like_a_header(csv):
    rows = "".join(
        f'{n},"[{n}.5e+00  2.0e+00\n  3.0e+00]",{1 - n % 2}\n' for n in range(6)
    )
    assert inferred(",wave,kind\n" + rows, csv=csv).columns == {
        "wave": [[n + 0.5, 2, 3] for n in range(6)],
        "kind": [1, 0] * 3,
    }


def test_a_first_row_that_counts_from_zero_is_data_under_a_header():
    found = inferred("a,b,c\n0,1,2\n5,3,9\n4,4,1\n")
    assert found.columns == {"a": [0, 5, 4], "b": [1, 3, 4], "c": [2, 9, 1]}


@pytest.mark.parametrize("csv", [{}, {"skip_rows": 0}])
@pytest.mark.parametrize("separator", "\t;")
def test_a_comma_in_the_first_line_makes_no_title(separator, csv):
    rows = "ok|see you\nbad|win\nok|later\nbad|prize\n".replace("|", separator)
    kinds, notes = ["ok", "bad"] * 2, ["see you", "win", "later", "prize"]
    found = inferred(f"kind{separator}note, long\n{rows}", csv=csv)
    assert found.columns == {"kind": kinds, "note, long": notes}
    found = inferred(f"ok{separator}Red, green\n{rows}", csv=csv)
    assert found.columns == {"0": ["ok", *kinds], "1": ["Red, green", *notes]}


def test_a_header_with_a_space_after_its_comma_is_the_header():
    found = inferred("kind, note\nok,yes\nbad,no\nok,maybe\n")
    assert found.columns == {
        "kind": ["ok", "bad", "ok"],
        "note": ["yes", "no", "maybe"],
    }


@pytest.mark.parametrize("skip_rows", [0, 1])
def test_stated_skip_rows_are_never_overridden(skip_rows):
    content = "Title\n" * skip_rows + "Note:,first\na,second\nb,third\n"
    found = inferred(content, csv={"skip_rows": skip_rows, "header": False})
    assert found.csv["skip_rows"] == skip_rows
    assert found.columns["1"] == ["first", "second", "third"]


def test_a_line_of_dashes_under_the_header_holds_units():
    content = "site,a,b\n,-,-\nx,1.5,2\ny,2.5,3\nx,3.5,4\n"
    fields = dict.fromkeys(["site", "a"], "string")
    assert "`csv.skip_after_header: 1`" in refusal_of(content, fields)
    assert values(content, fields, skip_after_header=1)["site"] == ["x", "y", "x"]
    assert values(content, fields, skip_after_header=0)["a"][0] == "-"
    assert inferred(content).columns["a"] == [1.5, 2.5, 3.5]


def test_units_with_a_line_break_cost_no_row():
    found = inferred('a,b\n"m/s\n(mean)",kg\n1.5,2\n2.5,3\n3.5,4\n')
    assert (found.csv, found.columns["b"]) == ({"skip_after_header": 1}, [2, 3, 4])


def test_a_first_row_of_missing_values_is_data():
    found = inferred("a,b\n-,-\n1.5,2.5\n-,3.5\n2.5,4.5\n")
    assert found.columns["b"] == [None, 2.5, 3.5, 4.5]


SALES = {"shop": "string", "sold": "float32", "staff": "float32"}


def sales(repeats=1):
    return "shop,sold,staff\n" + "a,10,1\nb,20,2\nc,30,3\n" * repeats


@pytest.mark.parametrize("repeats", [1, 30, 5000])
@pytest.mark.parametrize("name", ["Total", "All", "Average", "Mean"])
def test_a_last_row_that_sums_up_the_others_is_a_bad_row(name, repeats):
    factor = 3 * repeats if name in ("Total", "All") else 1
    content = f"{sales(repeats)}{name},{20 * factor},{2 * factor}\n"
    shops = ["a", "b", "c"] * repeats
    assert "`csv.skip_footer: 1`" in refusal_of(content, SALES)
    assert values(content, SALES, skip_footer=1)["shop"] == shops
    assert values(content, SALES, skip_footer=0)["shop"] == [*shops, name]
    assert inferred(content).columns["shop"] == shops


@pytest.mark.parametrize(
    "rows", ["All,25,1\n", "Average,12,3\n", "Average,20,2\nd,20,2\nAverage,20,2\n"]
)
def test_a_last_row_with_such_a_name_may_be_data(rows):
    count = 3 + rows.count("\n")
    assert len(values(sales() + rows, SALES)["shop"]) == count
    assert len(inferred(sales() + rows).columns["shop"]) == count


@pytest.mark.parametrize("order", [1, -1])
def test_skip_footer_takes_no_row_from_a_file_without_one(order):
    paths = [write("a.csv", sales() + "Total,60,6\n"), write("b.csv", sales())][::order]
    with pytest.raises(
        recordkit.DataError, match=r"b\.csv ends in a row.*--max-bad-rows"
    ):
        read(paths, {"fields": SALES, "csv": {"skip_footer": 1}})
    convert(paths, {"fields": SALES}, max_bad_rows=1)
    assert stored()["shop"] == ["a", "b", "c"] * 2


def test_a_datasets_skip_footer_takes_no_row_from_new_input():
    schema = {"fields": SALES, "csv": {"skip_footer": 1}}
    convert(write("a.csv", sales() + "Total,60,6\n"), schema)
    write("b.csv", sales())
    with pytest.raises(recordkit.DataError, match="Add 1 line such as 'End of data'"):
        recordkit.info("out").prepare("b.csv")
    with pytest.raises(recordkit.DataError, match="Add 1 line such as 'End of data'"):
        convert("b.csv", None, split="test", append=True)
    write("b.csv", sales() + "End of data\n")
    assert recordkit.info("out").prepare("b.csv")["sold"].tolist() == [10, 20, 30]
    convert("b.csv", None, split="test", append=True)
    assert stored(split="test")["sold"] == [10, 20, 30]


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize("footer", ["Total,60,6\n", "TRAILER,3,0\n"])
def test_a_file_like_the_datasets_own_is_taken_in_any_format(version, footer):
    schema = {"fields": SALES, "csv": {"skip_footer": 1}}
    convert(write("a.csv", sales() + footer), schema)
    plain = json.loads(Path("out/manifest.json").read_text())
    if version == 2:
        del plain["checksum"], plain["conversions"][0]["skipped_data"]
        write("out/manifest.json", json.dumps(plain | {"format_version": 2}))
    assert recordkit.info("out").prepare("a.csv")["sold"].tolist() == [10, 20, 30]


@pytest.mark.parametrize(
    ("table", "footer", "later_footer"),
    [
        ("shop,sold\na,10\nb,20\nc,30\n", "TRAILER,3\n", "TRAILER,17\n"),
        ("shop,town\na,Rome\nb,Oslo\nc,Bern\n", "END,Monday\n", "END,Friday\n"),
        ("shop\na\nb\nc\n", "EOF\n", "EOF\n"),
    ],
)
def test_a_footer_that_looks_like_data_is_known_again(table, footer, later_footer):
    schema = {"fields": {"shop": "string"}, "csv": {"skip_footer": 1}}
    dataset = convert(write("a.csv", table + footer), schema)
    with pytest.raises(recordkit.DataError, match="Add 1 line such as 'End of data'"):
        dataset.prepare(write("b.csv", table))
    for end in (footer, later_footer, "End of data\n"):
        assert len(dataset.prepare(write("b.csv", table + end))) == 3


def test_prepare_loses_no_row_in_the_place_of_units():
    schema = {"fields": SALES, "csv": {"skip_after_header": 1}}
    dataset = convert(write("a.csv", sales().replace("\n", "\n,kg,men\n", 1)), schema)
    with pytest.raises(recordkit.DataError, match="such as '---' under the header"):
        dataset.prepare(write("b.csv", sales()))
    write("b.csv", sales().replace("\n", "\n---\n", 1))
    assert dataset.prepare("b.csv")["sold"].tolist() == [10, 20, 30]


def test_prepare_loses_no_row_in_the_place_of_a_title():
    rows, fields = "1,2\n3,4\n5,6\n", {"n": {"type": "int64", "columns": 0}}
    schema = {"fields": fields, "csv": {"skip_rows": 1, "header": False}}
    dataset = convert(write("a.csv", f"Readings\n{rows}"), schema)
    with pytest.raises(recordkit.DataError, match="such as 'Title' to the start"):
        dataset.prepare(write("b.csv", rows))
    assert dataset.prepare(write("b.csv", f"Title\n{rows}")).tolist() == [1, 3, 5]


def test_prepare_warns_if_it_cannot_tell_units_from_data():
    schema = {"fields": {"shop": "string"}, "csv": {"skip_after_header": 1}}
    dataset = convert(write("a.csv", "shop,town\nname,place\na,Rome\nb,Oslo\n"), schema)
    with pytest.warns(recordkit.RecordkitWarning, match="leaves out 'a, Rome'"):
        dataset.prepare(write("b.csv", "shop,town\na,Rome\nb,Oslo\n"))


@pytest.mark.parametrize("repeats", [2, 9000], ids=["short", "long"])
@pytest.mark.parametrize(
    "start", ["By year\nshop,sold,staff", "By year\n\nyear,sold", "town,people,area"]
)
def test_a_second_table_is_named(start, repeats):
    row = ",".join(["7"] * (start.count(",") + 1))
    content = f"{sales(repeats)}\n{start}\n" + f"{row}\n" * repeats
    wanted = f"line {3 * repeats + 3}: a second table starts"
    assert wanted in refusal_of(content, SALES)
    with pytest.raises(recordkit.DataError, match=wanted):
        recordkit.infer("in.csv")


def test_two_tables_that_belong_together():
    write("in.csv", f"{sales()}\nThe next week\n{sales()}")
    with pytest.raises(recordkit.DataError, match=r"`csv\.skip_footer: 0`"):
        convert("in.csv", {"fields": SALES}, max_bad_rows=1)
    convert("in.csv", {"fields": SALES, "csv": {"skip_footer": 0}}, max_bad_rows=1)
    assert (stored()["sold"], rejects()[0]["line"]) == ([10, 20, 30] * 2, 6)


def test_blank_lines_and_joined_files_make_no_second_table():
    content = f"{sales()}\nd,40,4\n\n{sales()}"
    assert values(content, SALES)["shop"] == list("abcdabc")


@pytest.mark.parametrize("cell", ["2024-03-0{} 10:00:00+02:00", "Ann Lee{}"])
def test_one_column_whose_values_have_a_space(cell):
    found = inferred("seen\n" + "".join(cell.format(n) + "\n" for n in range(1, 6)))
    assert {name: len(column) for name, column in found.columns.items()} == {"seen": 5}


def test_a_unit_of_percent_is_no_comment():
    found = inferred("load,mass\n%,kg\nfloat,int\n1.5,2\n2.5,3\n3.5,4\n")
    assert found.columns == {"load": [1.5, 2.5, 3.5], "mass": [2, 3, 4]}
