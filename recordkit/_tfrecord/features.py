"""Decodes a block of Example or SequenceExample records by key, with no schema.

The format allows much that few writers use: unpacked numbers, unknown members, members
out of order or given twice. The library knows all those rules, so `wire.py` need not.

The entries of all records are found, sorted by key and decoded together. So the number
of NumPy calls hardly grows with the number of keys, and their order does not matter.
"""

import functools
from collections.abc import Container, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from google.protobuf import descriptor_pb2, descriptor_pool, message, message_factory

from recordkit._base.arrays import binary_parts, offsets_of
from recordkit._base.wording import quoted
from recordkit._tfrecord.uniform_layout import AlikeEntries, alike_entries
from recordkit._tfrecord.wire import (
    FIRST,
    SECOND,
    THIRD,
    Messages,
    SchemaMismatchError,
    UnusualLayoutError,
    expect,
    read_varints,
)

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
    """The same records. Raises MisfitError for the first that cannot be parsed."""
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


KIND_TAGS = {"bytes_list": FIRST, "float_list": SECOND, "int64_list": THIRD}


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
    found = read_varints(payloads)
    if found is None:
        raise UnusualLayoutError
    numbers, counts = found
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
        values, own_counts = _values(kind, lists[chosen])
        counts[chosen] = own_counts
        cuts = offsets_of(own_counts)[np.searchsorted(chosen, edges)].tolist()
        for own, start, stop in zip(by_key, cuts, cuts[1:], strict=False):
            if start < stop:
                own[kind] = values.slice(start, stop - start)
    keys = map(slice, edges.tolist(), edges[1:].tolist())
    return [
        Feature(rows[key], tags[key], counts[key], values, is_sequence)
        for key, values in zip(keys, by_key, strict=True)
    ]


def _number_keys(keys: Messages) -> tuple[list[str], np.ndarray]:
    """The distinct keys, and the place of each entry's key among them."""
    encoded = keys.as_array().dictionary_encode()
    try:
        names = encoded.dictionary.cast(pa.string()).to_pylist()
    except pa.ArrowInvalid:
        raise UnusualLayoutError from None
    # In 16 bits or fewer, NumPy sorts them by radix.
    return names, encoded.indices.to_numpy().astype(np.min_scalar_type(len(names)))


def _decode_alike(
    entries: AlikeEntries, records: int, wanted: Container[str] | None
) -> dict[str, Feature]:
    names, _ = _number_keys(entries.keys)
    is_wanted = np.array([wanted is None or name in wanted for name in names])
    rows, features = np.arange(records), {}
    for kind, tag in KIND_TAGS.items():
        places = np.flatnonzero(is_wanted & (entries.tags == tag))
        if not len(places):
            continue
        values, counts = _unpacked(kind, entries.payloads_at(places))
        by_key, tags = counts.reshape(-1, records), np.full(records, tag, np.uint8)
        cuts = offsets_of(by_key.sum(axis=1)).tolist()
        for at, place in enumerate(places.tolist()):
            own = values[cuts[at] : cuts[at + 1]]
            by_kind = {kind: own} if len(own) else {}
            features[names[place]] = Feature(rows, tags, by_key[at], by_kind)
    return features


def _decode_map(
    maps: Messages, wanted: Container[str] | None, *, is_sequence: bool
) -> dict[str, Feature]:
    """Decodes each record's Features or, for sequences, its FeatureLists."""
    entries, counts = maps.repeated_member(FIRST)
    if not len(entries):
        return {}
    if not is_sequence and (alike := alike_entries(entries, counts)):
        return _decode_alike(alike, len(maps), wanted)
    keys, rest = entries.member(FIRST)
    contents = rest.only_member(SECOND)
    names, places = _number_keys(keys)
    is_wanted = np.array([wanted is None or name in wanted for name in names])

    order = np.argsort(places, kind="stable")
    places, rows = places[order], np.repeat(np.arange(len(maps)), counts)[order]
    kept = is_wanted[places]
    # Of a key that one record has twice, the last entry counts.
    kept[:-1] &= (places[:-1] != places[1:]) | (rows[:-1] != rows[1:])
    if not kept.all():
        order, places, rows = order[kept], places[kept], rows[kept]
    chosen = np.flatnonzero(is_wanted).astype(places.dtype)
    edges = np.append(np.searchsorted(places, chosen), len(places))

    messages = Messages.of(contents.as_array(order))
    if is_sequence:
        messages, steps = messages.repeated_member(FIRST)
        rows, edges = np.repeat(rows, steps), offsets_of(steps)[edges]
    features = _decode_lists(messages, rows, edges, is_sequence)
    return {names[at]: own for at, own in zip(chosen.tolist(), features, strict=True)}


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
