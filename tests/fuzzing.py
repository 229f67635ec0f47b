"""Fuzzes our parsers: every input must give a result or a RecordkitError.

    python tests/fuzzing.py TARGET [libFuzzer's flags, or the file of a finding]

`make fuzz` runs each target. What they learn and find is kept in data/fuzz.
"""

import contextlib
import csv
import io
import json
import sys
import tempfile
import warnings
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["recordkit"]):
    import pyarrow as pa
    from row_reading import read

    import recordkit
    from recordkit._dataset import manifest
    from recordkit._infer.infer import infer_schema
    from recordkit._schema.resolve import record_spec, row_spec
    from recordkit._tfrecord import decoder, encoder, features, frames

FOLDER = tempfile.TemporaryDirectory()
INPUT = Path(FOLDER.name, "in.csv")


def schema_of(**fields):
    return recordkit.Schema.read({"fields": fields})


def pick(choices, data):
    """The first byte chooses, and the others are the input."""
    return choices[sum(data[:1]) % len(choices)], data[1:]


def lines_of(data):
    return data.decode(errors="replace").split("\n")


TABLE = schema_of(a="float32", b="string")


def fuzz_csv(data):
    schema, content = pick([TABLE, None], data)
    INPUT.write_bytes(content)
    read(str(INPUT), schema or infer_schema(str(INPUT))[0].to_dict())


LISTS = [
    schema_of(a={"type": type, "shape": shape})
    for type in ("float32", "int64", "string")
    for shape in ([None], [2], [None, 2])
]


def fuzz_lists(data):
    schema, cells = pick(LISTS, data)
    text = io.StringIO()
    rows = [["a", "b"], *([cell, "1"] for cell in lines_of(cells))]
    csv.writer(text, quoting=csv.QUOTE_ALL).writerows(rows)
    INPUT.write_bytes(text.getvalue().encode())
    read(str(INPUT), schema)


TIMES = [
    row_spec(schema_of(a={"type": type, **keys})).fields["a"]
    for type, keys in [
        ("timestamp", {}),
        ("timestamp", {"unit": "s"}),
        ("timestamp", {"format": "%d/%m/%Y %H:%M:%S.%f %z"}),
        ("timestamp", {"format": "%b %d %Y %I:%M %p"}),
        ("duration", {}),
        ("duration", {"unit": "ms"}),
        ("duration", {"format": "%H:%M"}),
    ]
]


def fuzz_times(data):
    field, cells = pick(TIMES, data)
    field.type.read(pa.array(lines_of(cells)), field.notation).values.validate(
        full=True
    )


RECORD = record_spec(
    schema_of(
        a="int64", b={"type": "float32", "shape": [None]}, c="string", d="float64"
    )
).fields


def fuzz_examples(data):
    is_foreign, record = pick([False, True], data)
    records = pa.array(record.split(b"\xfe\xfe"), pa.binary())
    # The reader of files adds the file's name to this error, and makes it a DataError.
    with contextlib.suppress(features.SchemaMismatchError):
        features.decode_features(records)
        decoder.decode(records, RECORD, foreign=is_foreign)


def an_example():
    values = {"a": [300], "b": [[1.5, 2]], "c": [b"text"], "d": [0.1]}
    columns = {name: pa.array(column) for name, column in values.items()}
    columns["b"] = columns["b"].cast(pa.list_(pa.float32()))
    framed = encoder.encode(columns, RECORD)[0].as_py()
    return framed[frames.OVERHEAD - 4 : -4]  # The last four bytes are its CRC.


MANIFESTS = [
    path.read_bytes()
    for path in sorted(Path(__file__).parent.glob("compatibility/*/*/manifest.json"))
]
MANIFESTS.append(manifest.to_bytes(manifest.parse("", MANIFESTS[0])[0]))
ODD_VALUES = [None, True, -1, 0, 2**70, 1e400, "", "x", "\ud800", [], [[]], {}, {"": 0}]


def places_in(value):
    """Each list or dict in a JSON value, with each of its keys."""
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from places_in(value[key])


def fuzz_manifests(data):
    """In each line, two bytes say which value to replace, and the others by what."""
    original, changes = pick(MANIFESTS, data)
    plain = json.loads(original)
    places = list(places_in(plain))
    for line in changes.split(b"\n"):
        parent, key = places[int.from_bytes(line[:2]) % len(places)]
        try:
            parent[key] = json.loads(line[2:])
        except (ValueError, RecursionError):
            parent[key] = pick(ODD_VALUES, line[2:])[0]
    plain["checksum"] = manifest._checksum(plain)
    manifest.parse("dataset", json.dumps(plain).encode())


# Each target, with the inputs that it starts from.
TARGETS = {
    "csv": (
        fuzz_csv,
        [
            b'a,b\n1.5,x\n2,"y,""\n"\n',
            b"Title\r\n\r\na;b\r\nm;s\r\n1,5;x\r\nTotal;3\r\n",
        ],
    ),
    "lists": (
        fuzz_lists,
        [
            b"[1, 2]\n3 4",
            b"[[1.5, 2], [3, 4]]",
            b"['a', \"b\\u00e9\"]",
            b"array([1, 2])",
        ],
    ),
    "times": (
        fuzz_times,
        [
            b"2024-02-29T12:30:00.5+01:00\n2024-01-01\n1700000000.25",
            b"29/02/2024 12:30:00.5 +0100\nFeb 29 2024 1:30 PM",
            b"1 days 02:03:04.5\nP1DT2H3.5S\n1h 30min\n-47:30",
        ],
    ),
    "examples": (fuzz_examples, [an_example()]),
    "manifests": (fuzz_manifests, [b'\0\x20"int64"', b"\1\0[1, null]\n\0\x09{}"]),
}


def main(name, *arguments):
    target, seeds = TARGETS[name]
    corpus = Path("data/fuzz", name)
    corpus.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(seeds):
        for choice in range(len(LISTS)):  # No target has more choices.
            (corpus / f"seed-{number}-{choice}").write_bytes(bytes([choice]) + seed)

    def run(data):
        with contextlib.suppress(recordkit.RecordkitError):
            target(data)

    warnings.simplefilter("ignore", recordkit.RecordkitWarning)
    # Under atheris, memory grows with every run. So the limit is on one allocation.
    limits = ["-timeout=20", "-rss_limit_mb=0", "-malloc_limit_mb=2048"]
    flags = [f"-artifact_prefix={corpus}-", *limits, *arguments]
    if all(flag.startswith("-") for flag in flags):
        flags.append(str(corpus))
    atheris.Setup([sys.argv[0], *flags], run)
    atheris.Fuzz()


if __name__ == "__main__":
    main(*sys.argv[1:])
