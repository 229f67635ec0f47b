"""Lists in text cells are read as single values are, or refused."""

import tracemalloc

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import converted, refusal

from recordkit._schema.types import TYPES
from recordkit._schema.types.base import NumberFormat
from recordkit._stages.validate.list_cells import flatten

GERMAN, ENGLISH = NumberFormat(",", "."), NumberFormat(".", ",")
FRENCH, SWISS = NumberFormat(",", " "), NumberFormat(".", "'")


def read(cell, notation, kind="float64", has_steps=False):
    """A cell's values, or the reason why it has none."""
    lists = flatten(
        pa.array([cell]), notation, words=kind == "string", has_steps=has_steps
    )
    dims = lists.dims[lists.dims_indices[0]]
    if not isinstance(dims, tuple):
        return str(dims)
    assert len(dims) == 1
    reading = TYPES[kind].read(lists.values, lists.notation)
    return str(reading.faults[0][1]) if reading.faults else reading.values.to_pylist()


@pytest.mark.parametrize(
    ("cell", "notation", "expected"),
    [
        ("1.234 2.500", GERMAN, [1234, 2500]),
        ("1.234,5;2,5;1.000.000", GERMAN, [1234.5, 2.5, 1e6]),
        ("[1.234;7]", GERMAN, [1234, 7]),
        ("[1.5, 2.234]", GERMAN, [1.5, 2.234]),
        ("[1.234, 2.500]", NumberFormat(","), [1.234, 2.5]),
        ("1,234 2,500.5", ENGLISH, [1234, 2500.5]),
        ("[1,234, 2,500]", ENGLISH, [1234, 2500]),
        ("1,200", NumberFormat(), [1, 200]),
        ("1,234;", ENGLISH, [1234]),
        ("[1,2,300]", ENGLISH, [1, 2, 300]),
        ("1 234,5;2 500", FRENCH, [1234.5, 2500]),
        ("1\u00a0234,5 2\u202f500", FRENCH, [1234.5, 2500]),
        ("1,5 2,5", FRENCH, [1.5, 2.5]),
        ("1'234.5 2'500", SWISS, [1234.5, 2500]),
        ("1,5;2,5", NumberFormat(","), [1.5, 2.5]),
        ("1,5, 2,5", NumberFormat(","), [1.5, 2.5]),
        ("1,2,3, 4,5,6", NumberFormat(), [1, 2, 3, 4, 5, 6]),
        ("[1,2,3;4,5,6]", NumberFormat(), [1, 2, 3, 4, 5, 6]),
        ("[1, 2; 3, 4]", NumberFormat(), [1, 2, 3, 4]),
        ("[np.float32(0.5), numpy.int64(2)]", NumberFormat(), [0.5, 2]),
        ("np.array([1, 2])", NumberFormat(), [1, 2]),
    ],
)
def test_items_follow_the_marks_of_the_file(cell, notation, expected):
    assert read(cell, notation) == expected


@pytest.mark.parametrize(
    ("cell", "notation", "words"),
    [
        ("1,5;2,5", NumberFormat(), "ambiguous"),
        ("1,5, 2,5", NumberFormat(), "ambiguous"),
        ("[1,000, 2,500]", NumberFormat(), "ambiguous"),
        ("[1.234,5;2,5]", NumberFormat(), "ambiguous"),
        ("1.234 2.500", NumberFormat(","), "ambiguous"),
        ("[1.234, 2.500]", GERMAN, "ambiguous"),
        ("1,5;2.5", NumberFormat(","), "ambiguous"),
        ("1,200", ENGLISH, "ambiguous"),
        ("[100,200]", ENGLISH, "ambiguous"),
        ("1 234 2 500", FRENCH, "ambiguous"),
        ("[np.log(10)]", NumberFormat(), "not a list"),
        ("np.sqrt(4)", NumberFormat(), "not a list"),
        ("array([1, 2]) * f(3)", NumberFormat(), "not a list"),
    ],
)
def test_a_cell_with_two_readings_or_none_is_refused(cell, notation, words):
    assert words in read(cell, notation)


def test_a_shape_with_steps_settles_two_separators():
    assert read("1,5;2,5", NumberFormat(), has_steps=True) == [1, 5, 2, 5]


@settings(derandomize=True, max_examples=150, deadline=None)
@given(
    st.lists(st.integers(-(10**9), 10**9) | st.integers(0, 300_000), min_size=1),
    st.sampled_from([GERMAN, ENGLISH, FRENCH, SWISS]),
    st.sampled_from([" ", ";", "; ", ", ", ","]),
    st.sampled_from(["{}", "[{}]"]),
    st.sampled_from([0, 2]),
)
def test_a_list_in_the_files_notation_is_itself_or_refused(
    cents, notation, separator, form, digits
):
    if separator == notation.decimal:
        return  # Nobody can tell 1,5 from one and five.
    numbers = [round(cent / 100, digits) for cent in cents]
    marks = str.maketrans(",.", notation.thousands + notation.decimal)
    texts = [f"{number:,.{digits}f}".translate(marks) for number in numbers]
    found = read(form.format(separator.join(texts)), notation)
    if separator.startswith(";") and len(numbers) > 1:
        assert found == numbers
    elif separator != ",":
        assert found == numbers or isinstance(found, str)


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.lists(st.text() | st.just("see numpy.sum(x) or np.float64(1)"), max_size=4))
def test_quoted_text_stays_as_written(words):
    words = [word.replace("'", "") for word in words]
    found = read(repr(words), NumberFormat(), "string")
    assert found == [word.encode() for word in words]


def test_numpys_wrapper_goes_and_its_text_stays():
    cell = "[np.str_('f(x) np.int64(1)'), None]"
    assert read(cell, NumberFormat(), "string") == [b"f(x) np.int64(1)", None]


def test_marks_and_signs_reach_the_items_in_a_conversion():
    field = {"x": {"type": "int64", "shape": [None], "strip": "€"}}
    found = converted("k;x\n1;1.234€ 2.500€\n", field, csv={"thousands": "."})
    assert found["x"] == [[1234, 2500]]
    assert 'csv.decimal: ","' in refusal('k,x\n1,"1,5;2,5"\n', field)


@pytest.mark.parametrize("cell", ["[5 %, -6 %]", "5 kg -6 kg", "$ 5 $ -6", "5%;-$6"])
def test_a_sign_goes_from_an_item_as_from_a_single_value(cell):
    field = {"type": "int64", "shape": [None], "strip": ["%", "$", "kg"]}
    assert converted(pa.table({"x": [cell]}), {"x": field})["x"] == [[5, -6]]


def test_cells_with_more_items_than_a_byte_can_count_keep_their_lengths():
    lengths = [128, 0, 0, 255, 256, 1, 1000, 0]
    cells = pa.array([",".join(["7"] * length) for length in lengths])
    lists = flatten(cells, NumberFormat(), words=False)
    assert lists.counts.tolist() == lengths
    assert [lists.dims[at] for at in lists.dims_indices] == [(n,) for n in lengths]


@pytest.mark.parametrize("item", ["0", "'a'"])
def test_a_large_cell_takes_a_small_multiple_of_its_size(item):
    cell = pa.array(["[" + ",".join([item] * 50_000) + "]"])
    tracemalloc.start()
    lists = flatten(cell, NumberFormat(), words=item != "0")
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert len(lists.values) == 50_000
    assert peak < 8 * cell.nbytes
