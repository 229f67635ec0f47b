"""The command, its output, bad rows, zipping, appending and overwriting."""

import gzip
import json
import os
import pickle
import re
import threading
from pathlib import Path
from unittest import mock

import pyarrow as pa
import pytest
from support import (
    NUMBERED,
    SIGNALS_CSV,
    SIGNALS_SCHEMA,
    command_line,
    convert,
    folder_bytes,
    numbered,
    python,
    rejects,
    stored,
    write,
)

import recordkit
from recordkit._stages import read
from recordkit._stages.write import shards as writing


def test_order_and_bytes_do_not_depend_on_the_workers(small_pieces):
    (
        numbered(600, "in/a.csv"),
        numbered(3, "in/b.csv", 600),
        numbered(400, "in/c [1].csv", 603),
    )
    for workers in (1, 2, 5):
        convert("in", NUMBERED, f"out{workers}", workers=workers)
    assert stored("out1")["n"] == list(range(1003))
    assert folder_bytes("out1") == folder_bytes("out2") == folder_bytes("out5")


def test_one_file_is_shared_among_the_workers(small_pieces, monkeypatch):
    threads, encode = set(), writing.encode
    monkeypatch.setattr(
        writing,
        "encode",
        lambda *both: threads.add(threading.get_ident()) or encode(*both),
    )
    convert(numbered(2000), NUMBERED, workers=2)
    assert len(threads) >= 2


def test_a_slow_piece_holds_up_no_other(small_pieces, monkeypatch):
    all_begun, read_piece, left = threading.Event(), read.read_piece, [2000]

    def first_waits(piece, row, stopped):
        left.append(-piece.rows)
        if not sum(left):
            all_begun.set()
        assert piece.index or all_begun.wait(60)
        return read_piece(piece, row, stopped)

    monkeypatch.setattr(read, "read_piece", first_waits)
    convert(numbered(2000), NUMBERED, workers=2)
    assert stored("out")["n"] == list(range(2000))


@pytest.mark.parametrize(
    "options",
    [{}, {"compression": "none"}, {"compression_level": 1}, {"compression_level": 9}],
    ids=str,
)
def test_shards_are_even_and_named_in_record_order(small_pieces, options):
    dataset = convert(numbered(100), NUMBERED, shards=3, **options)
    ending = "" if "compression" in options else r"\.gz"
    assert all(
        re.fullmatch(rf"out/train-\w+-0000{n}-of-00003\.tfrecord{ending}", f)
        for n, f in enumerate(dataset.files())
    )
    assert [shard.rows for shard in dataset.splits["train"].shards] == [33, 33, 34]
    assert stored()["n"] == list(range(100))
    assert dataset == recordkit.info("out")


def test_work_files_become_shards_also_without_hard_links(small_pieces, monkeypatch):
    monkeypatch.setattr("recordkit._dataset.writer._SMALLEST_SHARD", 1)
    monkeypatch.setattr("recordkit._dataset.writer._LARGEST_SHARD", 500)
    assert len(convert(numbered(300), NUMBERED).files()) > 5
    monkeypatch.setattr(os, "link", mock.Mock(side_effect=PermissionError))
    convert("in.csv", NUMBERED, "copied")
    assert (folder_bytes("copied"), stored()["n"]) == (folder_bytes(), list(range(300)))
    assert recordkit.verify("out").ok


def test_short_lists_with_long_padding_are_encoded_a_few_at_a_time(monkeypatch):
    sizes, encode = [], writing.encode
    monkeypatch.setattr(
        writing,
        "encode",
        lambda *both: sizes.append((frames := encode(*both)).nbytes) or frames,
    )
    convert(
        write("in.csv", "v\n" + "[1]\n" * 100),
        {"fields": {"v": {"type": "float32", "shape": [250_000], "pad": 0}}},
    )
    assert (sum(sizes) > 100_000_000, max(sizes) < 20_000_000) == (True, True)


def test_the_summary_ends_with_the_line_to_paste(cli):
    status, out, _ = cli(
        "convert", SIGNALS_CSV, "--schema", SIGNALS_SCHEMA, "--output", "data/signals"
    )
    assert status == 0
    assert "150 rows read = 150 written + 0 rejected" in out
    assert out.splitlines()[-2:] == [
        'recordkit.load("data/signals")',
        "# features: float32 (batch, 150); label: int64 (batch,)",
    ]


def test_json_has_the_fields_of_the_result(cli):
    numbered(3)
    _, out, err = cli(*command_line("--json", "--quiet"))
    result, manifest = (
        json.loads(out),
        json.loads(Path("out/manifest.json").read_text()),
    )
    assert (list(result), err) == (list(vars(recordkit.info("out"))), "")
    assert (manifest["format_version"], manifest["splits"]) == (3, result["splits"])


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--shufle"], "--shuffle"),
        (["--machine_typ=x"], "Did you mean --machine_type?"),
        (["--shards", "0"], "--shards"),
        (["--shards", "many"], "--shards"),
        (["--split", "a-b"], "letters"),
        (["--split", "a=0.5,b=0.4"], "sum to 0.9"),
        (["--split-mode", "stratified", "--split", "a=0.5,b=0.5"], "label"),
        (["--group-by", "n"], "fractions"),
        (["--max-bad-rows", "-1"], "--max-bad-rows"),
        (["--append", "--overwrite"], "exclude"),
        (["--zip", "y=in.csv"], "source"),
        (["--compression", "zip"], "gzip"),
        (["--runner", "NoSuchRunner"], "NoSuch"),
        (["--output", "in.csv"], "folder"),
        (["--schema", "absent.yaml"], "absent.yaml"),
    ],
    ids=str,
)
def test_a_wrong_call_exits_2_and_writes_nothing(cli, options, words):
    numbered(3)
    status, out, err = cli(*command_line(*options))
    assert (status, out, os.path.exists("out")) == (2, "", False)
    assert words in err


def test_a_bad_value_exits_1_as_text_with_no_traceback():
    write("in.csv", "n,text\n1,a\n\x1b[31m,b\n3,c\n")
    done = python("-m", "recordkit", *command_line())
    assert (done.returncode, os.path.exists("out")) == (1, False)
    assert (
        "in.csv, line 3, column 'n': '\\x1b[31m' is not a number. Correct it"
        in done.stderr
    )
    assert "Traceback" not in done.stderr


def test_inputs_that_are_absent_or_doubled_are_refused():
    numbered(1, "train.csv")
    for inputs, words in (
        ("trian.csv", "'train.csv'"),
        ("*.tsv", "No file matches"),
        (["train.csv", "*.csv"], "twice"),
    ):
        with pytest.raises(recordkit.UsageError, match=words):
            convert(inputs, NUMBERED)


def test_an_output_inside_the_input_folder_is_not_read():
    numbered(2, "in/deep/a.csv")
    for inputs in ("in", "in", "in/**/*.csv"):
        assert convert(inputs, NUMBERED, "in/out", overwrite=True).rows_read == 2


def messy():
    lines = [
        f'{n},"two\nlines"' if n % 7 == 0 else f"{n},a\n" if n % 11 == 0 else f"{n},a"
        for n in range(1000)
    ]
    lines[5], lines[500], lines[999] = "five,a", "500,a,extra", "999"
    text = "A title\nn,text\n" + "\n".join(lines) + "\n"
    return text, [
        text[: text.index(f"\n{lines[n]}\n")].count("\n") + 2 for n in (5, 500, 999)
    ]


@pytest.mark.parametrize("name", ["in.csv", "in.csv.gz"])
def test_rejects_have_their_true_lines_and_the_counts_add_up(small_pieces, name):
    text, lines = messy()
    dataset = convert(
        write(name, gzip.compress(text.encode()) if "gz" in name else text),
        NUMBERED,
        max_bad_rows="0.3%",
    )
    assert [(r["file"], r["line"], r["column"], r["value"]) for r in rejects()] == [
        (name, lines[0], "n", "five"),
        (name, lines[1], None, "500,a,extra"),
        (name, lines[2], None, "999"),
    ]
    assert (dataset.rows_read, dataset.rows_written, dataset.rows_rejected) == (
        1000,
        997,
        3,
    )
    assert stored()["n"] == [n for n in range(1000) if n not in (5, 500, 999)]


def test_small_files_that_share_a_block_keep_their_own_lines():
    (
        write("in/a.csv", "n,text\r1,a\r"),
        write("in/b.csv", "n,text\n\n2,b\nx,b"),
        write("in/c.csv", "n,text\ny,c\n"),
        write("in/d.csv", ""),
    )
    dataset = convert("in", NUMBERED, max_bad_rows=2)
    assert [(r["file"], r["line"]) for r in rejects()] == [
        ("in/b.csv", 4),
        ("in/c.csv", 2),
    ]
    assert "in/d.csv" in dataset.conversions[0].warnings[0]


@pytest.mark.parametrize("budget", [0, 2, "0.2%"])
def test_past_the_budget_the_old_dataset_is_untouched(small_pieces, budget):
    convert(numbered(5), NUMBERED)
    before = folder_bytes()
    with pytest.raises(recordkit.DataError, match="'five'") as caught:
        convert(
            write("bad.csv", messy()[0]), NUMBERED, overwrite=True, max_bad_rows=budget
        )
    assert folder_bytes() == before
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)


def test_a_dry_run_checks_everything_and_writes_nothing(small_pieces, cli):
    write("in.csv", messy()[0])
    status, _, err = cli(*command_line("--dry-run"))
    assert (status, "Found 3 bad rows among 1,000" in err) == (1, True)
    status, out, _ = cli(*command_line("--dry-run", "--max-bad-rows", "3", "--shuffle"))
    assert (
        status,
        "997 would be written + 3 rejected" in out,
        os.path.exists("out"),
    ) == (0, True, False)


def test_defaults_are_counted_in_the_summary(cli):
    schema = write("s.json", {"fields": {"n": {"type": "int64", "default": 0}}})
    assert (
        "'n': 2 missing"
        in cli(
            "convert",
            write("in.csv", "n\n1\nNA\nnull\n"),
            "--schema",
            schema,
            "--output",
            "o",
        )[1]
    )


ZIPPED = {"fields": {**NUMBERED["fields"], "y": {"type": "int64", "source": "y"}}}


@pytest.mark.parametrize("form", ["y.csv", "y.csv.gz", "y.parquet"])
def test_a_bad_or_blank_row_drops_its_partners_and_later_pairs_hold(small_pieces, form):
    values = [None if n in (0, 300) else -n for n in range(900)]
    text = (
        "y\n"
        + "".join(f"{'' if value is None else value}\n" for value in values)
        + "\n\n"
    )
    partner = write(
        form,
        {
            "y.csv": text,
            "y.csv.gz": gzip.compress(text.encode()),
            "y.parquet": pa.table({"y": values}),
        }[form],
    )
    write("in.csv", Path(numbered(900)).read_text().replace("\n600,", "\nbad,"))
    convert("in.csv", ZIPPED, zip={"y": partner}, max_bad_rows=3)
    kept = [n for n in range(900) if n not in (0, 300, 600)]
    assert (stored()["n"], stored()["y"]) == (kept, [-n for n in kept])
    assert [reject["file"] for reject in rejects()] == [form, form, "in.csv"]


def test_zipped_files_must_be_equally_long_and_may_differ_in_layout():
    schema = {
        "fields": {"n": "int64", "y": {"type": "int64", "source": "y", "columns": 0}},
        "sources": {"y": {"csv": {"header": False}}},
    }
    with pytest.raises(
        recordkit.DataError, match=r"in\.csv has 3 rows; y\.txt has 2 rows"
    ):
        convert(numbered(3), schema, zip={"y": write("y.txt", "7\n8\n")})
    convert(numbered(2), schema, zip={"y": "y.txt"})
    assert stored()["y"] == [7, 8]


def test_overwrite_leaves_only_the_new_shards_and_the_users_files():
    convert(numbered(9), NUMBERED, shards=3, split="old")
    mine = [
        write("out/notes.txt", "mine"),
        write("out/train-00000000-00000-of-00001.tfrecord.gz", "mine too"),
    ]
    with pytest.raises(recordkit.UsageError, match="--overwrite"):
        convert("in.csv", NUMBERED)
    dataset = convert("in.csv", NUMBERED, shards=2, overwrite=True)
    origins = [f"out/{shard.origins.file}" for shard in dataset.splits["train"].shards]
    assert sorted(map(str, Path("out").iterdir())) == sorted(
        [*mine, *dataset.files(), *origins, "out/manifest.json"]
    )


def test_append_adds_splits_whose_schemas_differ_only_in_reading():
    field = {"type": "int64", "classes": ["a", "b"], "default": "a"}
    convert(write("1.csv", "y\na\n"), {"fields": {"y": field}}, split="foo")
    other = {
        "fields": {"y": field | {"columns": 0, "classes": ["a", ["b", "b."]]}},
        "csv": {"header": False},
    }
    dataset = convert(write("2.csv", "b.\nb\n"), other, split="foo_bar", append=True)
    assert (stored(split="foo"), stored(split="foo_bar"), dataset.rows_read) == (
        {"y": ["a"]},
        {"y": ["b", "b"]},
        3,
    )
    for change in (
        {"classes": ["b", "a"]},
        {"default": "b"},
        {"type": "string"},
        {"shape": [1]},
    ):
        with pytest.raises(recordkit.UsageError, match=next(iter(change))):
            convert(
                "1.csv", {"fields": {"y": field | change}}, split="new", append=True
            )
    with pytest.raises(recordkit.UsageError, match="already has the split 'foo'"):
        convert("1.csv", {"fields": {"y": field}}, split="foo", append=True)


@pytest.mark.parametrize(
    ("code", "allowed"),
    [
        ("import recordkit", []),
        ("main(['convert', '--help'])", []),
        (
            "main(['convert', 'in.csv', '--schema', 'schema.json', '--output', 'new'])",
            ["apache_beam"],
        ),
        (
            "main(['inspect', 'out', '--head', '1']), main(['verify', 'out']), main(['infer', 'in.csv'])",
            [],
        ),
        ("list(recordkit.load('out'))", ["tensorflow"]),
    ],
)
def test_tensorflow_and_beam_are_imported_only_where_needed(code, allowed):
    convert(numbered(3), write("schema.json", NUMBERED))
    report = (
        "print([name for name in ('tensorflow', 'apache_beam') if name in sys.modules])"
    )
    done = python(
        "-c",
        f"import sys, recordkit\nfrom recordkit._cli.main import main\ntry:\n {code}\nfinally:\n {report}",
    )
    assert (done.returncode, done.stdout.splitlines()[-1]) == (0, str(allowed))
