"""The CSV reader against Python's csv module, with files cut at arbitrary places."""

import csv
import io
from unittest import mock

from hypothesis import assume, given, settings
from hypothesis import strategies as st
from support import convert, stored, write

from recordkit import Schema
from recordkit._fs import storage
from recordkit._schema.resolve import row_spec
from recordkit._sources.inputs import input_of
from recordkit._sources.planning import plan_pieces, read_piece
from recordkit._sources.scanning import FileSections, ScanTask, scan
from recordkit._stages.validate.fields import check

cell = st.text('ab ,;"\n\ré', max_size=6)
ending = st.sampled_from(["\n", "\r\n", "\r"])


def read(text, cuts, block, separator, trim=False):
    """The good rows, and the lines of the bad ones."""
    schema = Schema.read(
        {
            "fields": dict.fromkeys("xy", "string"),
            "csv": {"separator": separator, "trim": trim},
        }
    )
    file = storage.stat(write("in.csv", text))
    edges = sorted({0, file.size, *(cut % file.size for cut in cuts)})
    source, rows, bad = input_of(row_spec(schema)), [], []
    with (
        mock.patch("recordkit._sources.csv.scan.BLOCK_BYTES", block),
        mock.patch("recordkit._sources.csv.reader.BLOCK_BYTES", block),
    ):
        scans = [
            scan(ScanTask(order, source, [FileSections(0, file, [section])], 1))
            for order, section in enumerate(map(range, edges, edges[1:]))
        ]
        for piece in plan_pieces(scans)[0]:
            for batches in read_piece(piece, row_spec(schema), lambda: None):
                checked = check(batches, row_spec(schema))
                rows += zip(
                    *(
                        checked.columns[name].cast("string").to_pylist()
                        for name in "xy"
                    ),
                    strict=True,
                )
                bad += [reject["line"] for reject in checked.rejects()]
    return rows, bad


cutting = st.lists(st.integers(0, 1000), max_size=8), st.integers(1, 60)


@settings(max_examples=300)
@given(
    st.lists(st.tuples(cell, cell, ending, st.booleans()), min_size=1, max_size=8),
    *cutting,
    st.sampled_from(",;"),
    st.booleans(),
)
def test_what_the_csv_module_writes_is_read_back(rows, cuts, block, separator, trim):
    text = f"x{separator}y\n"
    for x, y, end, quote_all in rows:
        line = io.StringIO()
        quoting = (
            csv.QUOTE_ALL if quote_all or not (x + y).strip() else csv.QUOTE_MINIMAL
        )
        csv.writer(line, delimiter=separator, quoting=quoting).writerow([x, y])
        text += line.getvalue()[:-2] + end
    wanted = [
        tuple(value.strip(" ") if trim else value for value in row[:2]) for row in rows
    ]
    assert read(text, cuts, block, separator, trim) == (wanted, [])


@settings(max_examples=600)
@given(
    st.lists(
        st.sampled_from(["a", "b", ",", ",", '"', '"', '""', "\n", "\r\n", "\r"]),
        max_size=30,
    ).map("".join),
    *cutting,
)
def test_any_text_gives_the_csv_modules_rows_or_bad_rows_on_their_lines(
    body, cuts, block
):
    text = "x,y\n" + "a,a\n" * 40 + body + "\nend,end\n"
    lines = io.StringIO(text, newline="").readlines()
    reader, start, wanted, bad = csv.reader(lines), 0, [], []
    for row in reader:
        source, first, start = (
            lines[start : reader.line_num],
            start + 1,
            reader.line_num,
        )
        try:
            list(csv.reader(source, strict=True))
        except csv.Error:
            bad.append(first)
            continue
        if "".join(source).strip(",\r\n"):
            wanted.append(tuple(row)) if len(row) == 2 else bad.append(first)
    assume(row == ["end", "end"])  # Else a quote is never closed, which is a refusal.
    assert read(text, [164 + cut % (len(body) + 1) for cut in cuts], block, ",") == (
        wanted[1:],
        bad,
    )


def test_quoted_line_breaks_survive_a_real_job_with_many_pieces(small_pieces):
    texts = [f'a,\r\nb"{n}\n{n},fake' for n in range(400)]
    csv.writer(buffer := io.StringIO()).writerows(
        [("t", "y"), *zip(texts, range(400), strict=True)]
    )
    convert(
        write("in.csv", buffer.getvalue()), {"fields": {"t": "string", "y": "int64"}}
    )
    assert stored() == {"t": texts, "y": list(range(400))}


def test_a_quoted_crlf_keeps_its_bytes_at_every_block_edge():
    for edge in range(1, 24):
        assert read('x,y\r\n"a\r\nb",1\r\n"c\r\n",2\r\n', [edge], edge, ",") == (
            [("a\r\nb", "1"), ("c\r\n", "2")],
            [],
        )
