"""Joined tables, and splits at values, in schemas without series."""

import datetime

import pandas as pd
import pyarrow as pa
import pytest
from support import convert, rejects, stored, warnings_of, write

import recordkit

SIZE = {"type": "float32", "source": "shops"}


def joined(rows, table, fields=None, key="shop", source=(), timezone=None, **options):
    name = "shops.parquet" if isinstance(table, pa.Table) else "shops.csv"
    schema = {
        "sources": {"shops": {"key": key, **dict(source)}},
        "fields": fields or {"size": SIZE},
        "timezone": timezone,
    }
    join = {"shops": write(name, table)}
    return convert(write("in.csv", rows), schema, join=join, overwrite=True, **options)


def refusal(*arguments, **keywords):
    with pytest.raises(recordkit.DataError) as caught:
        joined(*arguments, **keywords)
    return str(caught.value)


def test_each_row_gets_its_match_in_any_piece(small_pieces):
    rows = "n,shop\n" + "".join(f"{n},{n % 90}.0\n" for n in range(400))
    table = "size;shop\n" + "".join(f"{n},5;{n}\n" for n in reversed(range(100)))
    joined(rows, table, {"n": "int64", "size": SIZE})
    assert stored() == {"n": [*range(400)], "size": [n % 90 + 0.5 for n in range(400)]}


def test_a_key_of_two_parts_is_read_in_the_type_of_our_fields():
    days = [datetime.date(2024, 1, 1), datetime.date(2024, 1, 2)]
    table = pa.table({"id": ["007", "7"], "date": days, "size": [[1, 2], [3, 4]]})
    fields = {"shop": "int64", "day": "timestamp", "size": {**SIZE, "shape": [2]}}
    rows = "shop,day\n7,2024-01-02\n7,2024-01-01\n"
    joined(rows, table, fields, {"shop": "id", "day": "date"})
    assert stored()["size"] == [[3, 4], [1, 2]]


def test_a_row_with_no_match_has_missing_values():
    rows, table = "shop,n\na,0\nb,0\n,0\n", "shop,size\na,1\n,5\n"
    message = refusal(rows, table)
    assert "in.csv, line 3, column 'shop': 'b' has no match in" in message
    dataset = joined(rows, table, {"size": {**SIZE, "default": -1}})
    assert stored()["size"] == [1, -1, -1]
    assert dataset.statistics()["size"].missing == 2
    assert "2 rows had no match" in warnings_of(dataset)


def test_a_bad_value_in_the_table_spoils_only_the_rows_that_take_it():
    joined("shop\na\nb\n", "shop,size\nc,x\na,1\nb,y\n", max_bad_rows=1)
    (reject,) = rejects()
    assert (reject["file"][-9:], reject["line"], reject["value"]) == (
        "shops.csv",
        4,
        "y",
    )


def test_a_key_that_the_table_has_twice_is_refused_with_both_lines():
    message = refusal("shop\n1\n", "shop,size\n7,1\n1,2\n7.0,3\n")
    assert "twice" in message and "line 2\n" in message and "line 4\n" in message


OPTIONAL = {"size": {**SIZE, "default": -1}}
DAY_FIRST = {"shop": {"type": "timestamp", "format": "%d/%m/%Y"}, "size": SIZE}


def keys(*values):
    return "shop,size\n" + "".join(f"{key},{n}\n" for n, key in enumerate(values))


def test_numbers_and_times_match_by_value_and_other_text_as_it_is():
    same = {
        "01001": "1001",
        "+1.50": "1.5",
        "-.5": "-00.50",
        "-0.0": "0",
        "100": "100.",
        "1e-05": "0.00001",
        "12345678901234567890123": "012345678901234567890123.0",
        "2024-01-01T00:02": "2024-01-01 00:02:00.000",
        "2024-01-02": "2024-01-02T00:00",
        "2024-13-45": "2024-13-45",
    }
    different = {
        "10": "1",
        "1e5": "100000",
        "a": "A",
        "0x": "x",
        "22345678901234567890123": "22345678901234567890124",
        "2024-01-03 00:00:00.000000001": "2024-01-03 00:00:00.000000002",
    }
    joined(keys(*same, *different), keys(*(same | different).values()), OPTIONAL)
    assert stored()["size"] == [*range(len(same)), *[-1] * len(different)]


def test_each_side_has_its_own_decimal_and_thousands_marks():
    german = {"csv": {"decimal": ",", "thousands": "."}}
    table = "shop;size\n1;5\n1.000;6\n2,50;7\na,b;8\n"
    joined(keys('"a,b"', "1000", "2.5", "1", "1"), table, source=german)
    assert stored()["size"] == [8, 6, 7, 5, 5]
    joined("shop;x\n2,5;0,5\n1;2\n", keys("1", "2.5"), {"x": "float32", "size": SIZE})
    assert stored()["size"] == [1, 0]


@pytest.mark.parametrize("fields", [{"size": SIZE}, OPTIONAL])
def test_a_decimal_comma_that_prevents_a_match_is_named_and_the_advice_works(fields):
    commas, points = keys('"2,5"', '"1,5"'), keys("1.5", "2.5")
    assert 'set `csv.decimal: ","` in `sources.shops`' in refusal(
        points, commas, fields
    )
    joined(points, commas, fields, source={"csv": {"decimal": ","}})
    assert stored()["size"] == [1, 0]

    assert 'set `csv.decimal: ","` in the schema' in refusal(commas, points, fields)
    schema = {"sources": {"shops": {"key": "shop"}}, "csv": {"decimal": ","}}
    convert("in.csv", schema | {"fields": fields}, "new", join={"shops": "shops.csv"})
    assert stored("new")["size"] == [1, 0]

    assert "csv.decimal" not in refusal(keys("3.5"), points, fields)


def test_a_decimal_comma_is_named_where_only_some_rows_lack_a_match():
    dataset = joined(keys("1", "9", "2.5"), keys("1", '"2,5"'), OPTIONAL)
    assert 'set `csv.decimal: ","` in `sources.shops`' in warnings_of(dataset)


def test_rows_without_any_match_are_added_once_that_is_allowed():
    schema = joined(keys("b"), keys("b"), OPTIONAL).schema.to_dict()
    options = {"join": {"shops": "shops.csv"}, "extend": True}
    with pytest.raises(recordkit.DataError, match="allow_no_matches"):
        convert(write("more.csv", keys("a")), schema, **options)
    schema["sources"]["shops"]["allow_no_matches"] = True
    convert("more.csv", schema, **options)
    assert stored()["size"] == [0, -1]


def test_numbers_are_codes_if_the_table_tells_their_spellings_apart():
    joined(keys("007", "7", "07"), keys("7", "007"), OPTIONAL)
    assert stored()["size"] == [1, 0, -1]


def test_a_string_that_matches_only_as_a_number_is_refused_and_the_advice_works():
    rows, text = keys("10001", "01001"), {"shop": "string", **OPTIONAL}
    message = refusal(rows, keys("1001", "10001"), text)
    assert "line 3: the key '01001' is a string" in message and "only '1001'" in message
    joined(rows, keys("1001", "10001"), text | {"shop": "int64"})
    assert stored()["size"] == [1, 0]
    joined(rows, keys("1001", "10001", "01001"), text)
    assert stored()["size"] == [1, 2]


def test_a_column_of_timestamps_finds_dates_in_text():
    days = [datetime.datetime(2024, 1, 2), datetime.datetime(2024, 1, 1)]
    joined(keys("2024-01-01", "2024-01-02"), pa.table({"shop": days, "size": [5, 6]}))
    assert stored()["size"] == [6, 5]


def test_the_tables_times_may_be_in_iso_8601_whatever_ours_are():
    joined(
        keys("14/01/2024", "13/01/2024"), keys("2024-01-13", "2024-01-14"), DAY_FIRST
    )
    assert stored()["size"] == [1, 0]


@pytest.mark.parametrize(
    ("table", "source"),
    [
        (keys("01/13/2024", "01/14/2024"), {"format": "%m/%d/%Y"}),
        (keys(1705104000, 1705190400), {"unit": "s"}),
    ],
)
def test_the_tables_key_has_its_own_format(table, source):
    rows = keys("14/01/2024", "13/01/2024")
    assert "`unit` and `csv` go in `sources.shops`" in refusal(rows, table, DAY_FIRST)
    joined(rows, table, DAY_FIRST, source=source, timezone="UTC")
    assert stored()["size"] == [1, 0]
    joined(keys("2024-01-14"), table, source=source, timezone="UTC")
    assert stored()["size"] == [1]


def test_a_format_needs_a_time_to_apply_to():
    with pytest.raises(recordkit.UsageError, match="no part of its key"):
        joined(keys(1), keys(1), {"shop": "int64", "size": SIZE}, source={"unit": "s"})
    with pytest.raises(recordkit.SchemaError, match="%Q"):
        joined(keys(1), keys(1), source={"format": "%Q"})


@pytest.mark.parametrize("fields", [{"size": SIZE}, OPTIONAL])
def test_no_match_at_all_is_refused_with_a_key_from_each_side(fields):
    rows, table = keys("14/01/2024", "13/01/2024"), keys("13.01.2024", "14.01.2024")
    message = refusal(rows, table, fields)
    assert "'14/01/2024'" in message and "'13.01.2024'" in message
    assert "put the table's `format` in `sources.shops`" in message
    joined(rows, table, DAY_FIRST | fields, source={"format": "%d.%m.%Y"})
    assert stored()["size"] == [1, 0]


def test_no_match_at_all_may_be_allowed_and_prepare_only_warns():
    assert "`allow_no_matches: true`" in refusal(keys("a"), keys("b"), OPTIONAL)
    joined(keys("a"), keys("b"), OPTIONAL, source={"allow_no_matches": True})
    assert stored()["size"] == [-1]
    dataset = joined(keys("b"), keys("b"), OPTIONAL)
    with pytest.warns(
        recordkit.RecordkitWarning, match="'a'; the table's first is 'b'"
    ):
        assert dataset.prepare({"shop": "a"}, join={"shops": "shops.csv"}) == [-1]


@pytest.mark.parametrize("fields", [{}, {"shop": "timestamp"}])
def test_times_with_and_without_a_zone_need_the_timezone(fields):
    rows = keys("2024-01-01 06:00:00-06:00", "2024-01-01 07:00:00-06:00")
    table = keys(*(f"2024-01-01 {hour:02}:00" for hour in range(24)))
    assert "`timezone: " in refusal(rows, table, fields | OPTIONAL)
    joined(rows, table, fields | OPTIONAL, timezone="America/Chicago")
    assert stored()["size"] == [6, 7]


def test_the_rows_of_both_sides_are_accounted_for(small_pieces, cli):
    rows, table = keys(*(n // 2 for n in range(400))), keys(*range(10, 260), "")
    dataset = joined(rows, table, OPTIONAL)
    conversion = recordkit.info("out").conversions[0]
    assert conversion.joins == {"shops": recordkit.JoinCounts(380, 251, 190)}
    assert conversion.unmatched == {"shops": 20}
    write("schema.yaml", dataset.schema.to_yaml())
    flags = [
        "--schema",
        "schema.yaml",
        "--join",
        "shops=shops.csv",
        "--output",
        "again",
    ]
    _, *printed = cli("convert", "in.csv", *flags)
    assert (
        "Joined 'shops': 380 rows with a match and 20 without; "
        "61 of its 251 rows matched nothing"
    ) in "".join(printed)


def test_dataframes_are_joined_and_zipped():
    schema = {
        "sources": {"shops": {"key": "shop"}},
        "fields": {"size": SIZE, "y": {"type": "int64", "source": "side"}},
    }
    rows = pd.DataFrame({"shop": ["b", "a"]})
    shops = pd.DataFrame({"shop": ["a", "b"], "size": [1.5, 2.5]}).set_index("shop")
    sources = {"join": {"shops": shops}, "zip": {"side": pa.table({"y": [7, 8]})}}
    dataset = convert(rows, schema, **sources)
    assert stored() == {"size": [2.5, 1.5], "y": [7, 8]}
    prepared = dataset.prepare(rows, **sources)
    assert {name: list(values) for name, values in prepared.items()} == stored()
    sources["join"] = {"shops": pd.concat([shops, shops])}
    with pytest.raises(recordkit.DataError, match="the DataFrame 'shops', row 3"):
        convert(rows, schema, "other", **sources)


def test_a_table_has_a_size_limit(monkeypatch):
    monkeypatch.setattr("recordkit._stages.join.table.TABLE_BYTES", 50)
    assert "over the limit" in refusal("shop\n1\n", "shop,size\n1,1\n2,2\n3,3\n")


def test_tables_fill_channels_and_a_key_may_come_from_an_earlier_one():
    schema = {
        "sources": {
            "shops": {"key": "shop"},
            "a": {"key": "city"},
            "b": {"key": "city"},
        },
        "fields": {
            "city": {"type": "string", "source": "shops"},
            "v": {
                "type": "int64",
                "shape": [2, 2],
                "source": ["a", "b"],
                "columns": "v*",
            },
        },
    }
    join = {
        "shops": write("shops.csv", "shop,city\n1,Rome\n2,Oslo\n"),
        "a": write("a.csv", "city,v0,v1\nOslo,1,2\nRome,3,4\n"),
        "b": write("b.csv", "city,v0,v1\nRome,7,8\nOslo,5,6\n"),
    }
    convert(write("in.csv", "shop\n2\n1\n"), schema, join=join)
    assert recordkit.to_pandas("out")["v"].map(lambda v: list(v.ravel())).tolist() == [
        [1, 5, 2, 6],
        [3, 7, 4, 8],
    ]


@pytest.mark.parametrize(
    ("sources", "options", "words"),
    [
        ({"shops": {"key": "k"}}, {}, "Give --join shops=FILE"),
        ({"shops": {"key": "k"}}, {"zip": {"shops": "in.csv"}}, "Give --join"),
        ({}, {"join": {"shops": "in.csv"}}, "needs a key"),
    ],
)
def test_the_schema_and_the_flags_must_agree(sources, options, words):
    schema = {"sources": sources, "fields": {"size": SIZE}}
    with pytest.raises(recordkit.UsageError, match=words):
        convert(write("in.csv", "k,size\n1,1\n"), schema, **options)


DAYS = "n,day\n1,31/12/2023\n2,01/01/2024\n3,01/07/2024\n4,30/06/2024\n"
DAY = {"day": {"type": "timestamp", "format": "%d/%m/%Y"}}


@pytest.mark.parametrize(
    ("rows", "fields", "cuts"),
    [
        (DAYS, DAY, "validation=2024-01-01,test=01/07/2024"),
        (
            "n,day\n1,2023-12-31\n2,2024-01-01\n3,2024-07-01\n4,2024-06-30 23:59\n",
            {},
            "validation=2024-01-01,test=2024-07-01",
        ),
        (
            "n,day\n1,-1e300\n2,0\n3,1e300\n4,9\n",
            {"day": "float64"},
            "validation=0,test=10",
        ),
        ("n,day\n1,-0.5\n2,0\n3,10.5\n4,9\n", {}, "validation=0,test=10.5"),
    ],
)
def test_a_split_starts_at_its_value(rows, fields, cuts):
    schema = {"fields": {"n": "int64", **fields}}
    convert(write("in.csv", rows), schema, split="old", split_by="day", split_from=cuts)
    found = [stored("out", split)["n"] for split in ("old", "validation", "test")]
    assert found == [[1], [2, 4], [3]]


@pytest.mark.parametrize(
    ("fields", "cuts", "words"),
    [
        (DAY, "a=2024-07-01,b=2024-01-01", "must rise"),
        (DAY, "a=soon", "'soon' is not a timestamp"),
        ({"day": "string"}, "a=1", "is neither"),
    ],
)
def test_values_that_cannot_cut_are_refused(fields, cuts, words):
    with pytest.raises(recordkit.UsageError, match=words):
        convert(
            write("in.csv", DAYS), {"fields": fields}, split_by="day", split_from=cuts
        )
