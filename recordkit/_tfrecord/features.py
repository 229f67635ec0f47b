"""Decodes a block of Example or SequenceExample records by key, with no schema.

The entries of all records are found, sorted by key and decoded together. So the number
of NumPy calls hardly grows with the number of keys, and their order does not matter.

Where all records have the same keys in the same order, as ours do, all that stands before
an entry's values follows from its column and its length. Then one such header of each kind
is parsed and the others are compared with it, which takes half the time.

The format allows much that few writers use: unpacked numbers, unknown members, members
out of order or given twice. The protobuf library rewrites such records in the usual layout.
"""

import contextlib
import functools
from collections.abc import Container, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from google.protobuf import descriptor_pb2, descriptor_pool, message, message_factory

from recordkit._base.arrays import binary_parts, offsets_of
from recordkit._base.wording import quoted
from recordkit._tfrecord.wire import (
    FIRST,
    SECOND,
    THIRD,
    Messages,
    UnusualLayoutError,
    expect,
    read_varints,
    stretches,
)

KIND_TAGS = {"bytes_list": FIRST, "float_list": SECOND, "int64_list": THIRD}
_WORD = np.dtype(np.uint64)
_LONGEST_HEADER = 128  # So many bytes of every entry are copied, to be compared.
_MOST_CODES = 1 << 18  # Of columns and lengths. More mean few entries in a block.

# The members of each message, numbered from 1. An Example is a SequenceExample with no
# feature lists. Maps are declared as the lists of entries that they are on the wire,
# because the library drops a map's entry that has an unknown member.
_MESSAGES = {
    "BytesList": ["repeated bytes"],
    "FloatList": ["repeated float"],
    "Int64List": ["repeated int64"],
    "Feature": ["oneof BytesList", "oneof FloatList", "oneof Int64List"],
    "FeatureEntry": ["optional string", "optional Feature"],
    "Features": ["repeated FeatureEntry"],
    "FeatureList": ["repeated Feature"],
    "FeatureListEntry": ["optional string", "optional FeatureList"],
    "FeatureLists": ["repeated FeatureListEntry"],
    "SequenceExample": ["optional Features", "optional FeatureLists"],
}


class SchemaMismatchError(Exception):
    """The record at `at`, counted from 0 among those decoded, does not fit."""

    def __init__(self, at: int, reason: str) -> None:
        super().__init__(reason)
        self.at = at


def _declare(parent: Any, number: int, declaration: str) -> None:
    label, kind = declaration.split()
    member = parent.field.add(name=f"member_{number}", number=number)
    member.label = "LABEL_REPEATED" if label == "repeated" else "LABEL_OPTIONAL"
    if kind in _MESSAGES:
        member.type, member.type_name = "TYPE_MESSAGE", kind
    else:
        member.type = f"TYPE_{kind.upper()}"
    if label == "oneof":
        member.oneof_index = 0
        if not parent.oneof_decl:
            parent.oneof_decl.add(name="kind")


@functools.cache
def _record_class() -> Any:
    file = descriptor_pb2.FileDescriptorProto(name="example.proto", syntax="proto3")
    for name, members in _MESSAGES.items():
        parent = file.message_type.add(name=name)
        for number, declaration in enumerate(members, 1):
            _declare(parent, number, declaration)
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(
        pool.FindMessageTypeByName("SequenceExample")
    )


def in_usual_layout(records: pa.Array) -> pa.Array:
    """The same records. Raises SchemaMismatchError for the first that cannot be parsed."""
    parse = _record_class().FromString
    rewritten = []
    for at, record in enumerate(records.to_numpy(zero_copy_only=False)):
        try:
            example = parse(record)
        except message.DecodeError:
            raise SchemaMismatchError(at, "it is no tf.train.Example") from None
        example.DiscardUnknownFields()
        rewritten.append(example.SerializeToString())
    return pa.array(rewritten, pa.binary())


@dataclass(frozen=True)
class Feature:
    """The lists that a block holds under one key.

    An Example has at most one list for a key, and a sequence has one for each step. An
    absent key, a feature of no kind and an empty list all mean that there is no value.
    """

    rows: np.ndarray  # The record of each list, in rising order.
    tags: np.ndarray  # The kind of each list, as in KIND_TAGS; 0 if it has none.
    counts: np.ndarray  # How many values each list has.
    values: Mapping[str, pa.Array]  # By kind, for the kinds that have any.
    is_sequence: bool = False

    def holds(self, kind: str) -> np.ndarray:
        """A mask of the lists that have values of this kind."""
        return (self.tags == KIND_TAGS[kind]) & (self.counts > 0)

    def sum_by_list(self, sizes: np.ndarray) -> np.ndarray:
        """Adds up, for each list, a number that each of its values has."""
        return np.diff(offsets_of(sizes)[offsets_of(self.counts)])

    def counts_by_record(self, records: int) -> np.ndarray:
        if len(self.rows) == records and not self.is_sequence:
            return self.counts
        return np.bincount(self.rows, self.counts, records).astype(np.int64)


ABSENT = Feature(
    np.zeros(0, np.int64), np.zeros(0, np.uint8), np.zeros(0, np.int64), {}
)


def _unpacked(kind: str, payloads: pa.Array) -> tuple[pa.Array, np.ndarray]:
    """The values of lists that have one member each, and how many each list has."""
    if kind == "bytes_list":
        return payloads, np.ones(len(payloads), np.int64)
    if kind == "float_list":
        data, offsets = binary_parts(payloads)
        expect(offsets & 3 == 0)
        return pa.array(data.view("<f4")), np.diff(offsets) >> 2
    numbers, counts = read_varints(payloads)
    return pa.array(numbers), counts


def _values(kind: str, lists: Messages) -> tuple[pa.Array, np.ndarray]:
    if kind == "bytes_list":
        strings, counts = lists.repeated_member(FIRST)
        return strings.as_array(), counts
    return _unpacked(kind, lists.only_member(FIRST).as_array())


def _decode_lists(
    messages: Messages, rows: np.ndarray, edges: np.ndarray, is_sequence: bool
) -> list[Feature]:
    """Decodes tf.train.Feature messages, where `edges` part one key's from the next."""
    tags = messages.first_bytes()
    expect((tags == FIRST) | (tags == SECOND) | (tags == THIRD) | (tags == 0))
    lists = messages.only_member(np.maximum(tags, FIRST))
    counts = np.zeros(len(lists), np.int64)
    by_key: list[dict[str, pa.Array]] = [{} for _ in edges[1:]]
    for kind, tag in KIND_TAGS.items():
        chosen = np.flatnonzero(tags == tag)
        if not len(chosen):
            continue
        values, kind_counts = _values(kind, lists[chosen])
        counts[chosen] = kind_counts
        cuts = offsets_of(kind_counts)[np.searchsorted(chosen, edges)].tolist()
        for by_kind, start, stop in zip(by_key, cuts, cuts[1:], strict=False):
            if start < stop:
                by_kind[kind] = values.slice(start, stop - start)
    keys = map(slice, edges.tolist(), edges[1:].tolist())
    return [
        Feature(rows[key], tags[key], counts[key], values, is_sequence)
        for key, values in zip(keys, by_key, strict=True)
    ]


def _number_keys(keys: Messages) -> tuple[list[str], np.ndarray]:
    """The distinct keys, and the index of each entry's key among them."""
    encoded = keys.as_array().dictionary_encode()
    try:
        names = encoded.dictionary.cast(pa.string()).to_pylist()
    except pa.ArrowInvalid:
        raise UnusualLayoutError from None
    # In 16 bits or fewer, NumPy sorts them by radix.
    return names, encoded.indices.to_numpy().astype(np.min_scalar_type(len(names)))


def _group_entries(entries: Messages, width: int) -> tuple[np.ndarray, np.ndarray]:
    """Groups entries by column and length. Gives each group's first, and each one's group."""
    lengths = (entries.stops - entries.starts).reshape(-1, width)
    codes = (lengths * width + np.arange(width)).ravel()
    highest = int(codes.max())
    expect(highest < _MOST_CODES)
    by_code = np.full(highest + 1, -1)
    by_code[codes[::-1]] = np.arange(len(codes))[::-1]  # The last assignment stays.
    firsts = np.sort(by_code[by_code >= 0])
    by_code[codes[firsts]] = np.arange(len(firsts))
    return firsts, by_code.take(codes)


def _expect_equal_headers(
    entries: Messages, firsts: np.ndarray, groups: np.ndarray, sizes: np.ndarray
) -> None:
    """`sizes` has the length of each group's header."""
    longest = int(sizes.max())
    expect(longest <= _LONGEST_HEADER)
    size = longest + -longest % _WORD.itemsize
    padded = np.concatenate([entries.data, np.zeros(size, np.uint8)])
    words = stretches(padded, entries.starts, size).view(_WORD)
    in_header = (np.arange(size) < sizes[:, None]) * np.uint8(0xFF)
    words ^= words[firsts].take(groups, axis=0)
    words &= in_header.view(_WORD).take(groups, axis=0)
    expect(not words.max())


def _uniform_entries(
    entries: Messages, width: int
) -> tuple[list[str], np.ndarray, Messages]:
    """The keys and the kinds that every record has, and each entry's payload.

    A payload is packed numbers or one string.
    """
    firsts, groups = _group_entries(entries, width)
    samples, columns = entries[firsts], firsts % width
    keys, rest = samples.member(FIRST)
    names, key_indexes = _number_keys(keys)
    expect(key_indexes == columns)

    features = rest.only_member(SECOND)
    tags = features.first_bytes()
    expect((tags == FIRST) | (tags == SECOND) | (tags == THIRD))
    expect(tags == tags[columns])
    lists = features.only_member(tags)
    # As a payload, no string would look like an empty one.
    expect((tags != FIRST) | (lists.starts < lists.stops))

    sizes = lists.only_member(FIRST).starts - samples.starts
    _expect_equal_headers(entries, firsts, groups, sizes)
    return names, tags[:width], entries.after(sizes.take(groups))


def _by_column(payloads: Messages, width: int, columns: np.ndarray) -> pa.Array:
    """All records' payloads in the first of these columns, then in the next."""
    starts = payloads.starts.reshape(-1, width).take(columns, axis=1)
    stops = payloads.stops.reshape(-1, width).take(columns, axis=1)
    order = np.arange(starts.size).reshape(starts.shape).T.ravel()
    return Messages(payloads.data, starts.ravel(), stops.ravel()).as_array(order)


def _decode_uniform(
    entries: Messages, entry_counts: np.ndarray, wanted: Container[str] | None
) -> dict[str, Feature]:
    """Raises UnusualLayoutError unless all records have the same keys and kinds."""
    records, width = len(entry_counts), int(entry_counts[0])
    expect(entry_counts == width)
    names, column_tags, payloads = _uniform_entries(entries, width)
    is_wanted = np.array([wanted is None or name in wanted for name in names])
    rows, features = np.arange(records), {}
    for kind, tag in KIND_TAGS.items():
        columns = np.flatnonzero(is_wanted & (column_tags == tag))
        if not len(columns):
            continue
        values, counts = _unpacked(kind, _by_column(payloads, width, columns))
        by_key, tags = counts.reshape(-1, records), np.full(records, tag, np.uint8)
        cuts = offsets_of(by_key.sum(axis=1)).tolist()
        for at, column in enumerate(columns.tolist()):
            key_values = values[cuts[at] : cuts[at + 1]]
            by_kind = {kind: key_values} if len(key_values) else {}
            features[names[column]] = Feature(rows, tags, by_key[at], by_kind)
    return features


def _decode_map(
    maps: Messages, wanted: Container[str] | None, *, is_sequence: bool
) -> dict[str, Feature]:
    """Decodes each record's Features or, for sequences, its FeatureLists."""
    entries, counts = maps.repeated_member(FIRST)
    if not len(entries):
        return {}
    if not is_sequence:
        with contextlib.suppress(UnusualLayoutError):
            return _decode_uniform(entries, counts, wanted)
    keys, rest = entries.member(FIRST)
    contents = rest.only_member(SECOND)
    names, key_indexes = _number_keys(keys)
    is_wanted = np.array([wanted is None or name in wanted for name in names])

    order = np.argsort(key_indexes, kind="stable")
    key_indexes, rows = (
        key_indexes[order],
        np.repeat(np.arange(len(maps)), counts)[order],
    )
    kept = is_wanted[key_indexes]
    # Of a key that one record has twice, the last entry counts.
    kept[:-1] &= (key_indexes[:-1] != key_indexes[1:]) | (rows[:-1] != rows[1:])
    if not kept.all():
        order, key_indexes, rows = order[kept], key_indexes[kept], rows[kept]
    chosen = np.flatnonzero(is_wanted).astype(key_indexes.dtype)
    edges = np.append(np.searchsorted(key_indexes, chosen), len(key_indexes))

    messages = Messages.of(contents.as_array(order))
    if is_sequence:
        messages, steps = messages.repeated_member(FIRST)
        rows, edges = np.repeat(rows, steps), offsets_of(steps)[edges]
    features = _decode_lists(messages, rows, edges, is_sequence)
    return dict(zip((names[at] for at in chosen), features, strict=True))


def _decode_usual(
    records: pa.Array, wanted: Container[str] | None
) -> dict[str, Feature]:
    context, rest = Messages.of(records).member(FIRST)
    features = _decode_map(context, wanted, is_sequence=False)
    sequences = _decode_map(rest.only_member(SECOND), wanted, is_sequence=True)
    for name in sorted(features.keys() & sequences.keys()):
        raise SchemaMismatchError(
            int(features[name].rows[0]),
            f"the key {quoted(name)} names both a context feature and a feature list. "
            "Leave it out of the schema",
        )
    return features | sequences


def decode_features(
    records: pa.Array, wanted: Container[str] | None = None
) -> dict[str, Feature]:
    """The features of a binary array of records: all, or those with a wanted key."""
    try:
        return _decode_usual(records, wanted)
    except UnusualLayoutError:
        return _decode_usual(in_usual_layout(records), wanted)
