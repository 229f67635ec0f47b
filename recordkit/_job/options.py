"""The flags of a conversion, and the options that follow from them once they are checked.

The command line and the Flex Template build their parsers from `Flags`, and stages read
each flag from `job.options`. So to add one, declare it here, and name it where users
look it up: in the signatures of `convert` and `WriteRecords`, and in the template's
metadata.json. A test says if one of these lacks it.
"""

import math
import numbers
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from fractions import Fraction
from typing import Any

import numpy as np

from recordkit._base import limits
from recordkit._base.errors import UsageError
from recordkit._base.wording import listed, quoted
from recordkit._dataset.info import Grouping, Splitting
from recordkit._dataset.selection import fold_name
from recordkit._schema.columns import Binding
from recordkit._schema.model import SchemaModel
from recordkit._schema.resolve import record_spec, row_spec
from recordkit._tfrecord.frames import DEFAULT_LEVEL

READING, SPLITS, WRITING = "reading", "splits and order", "writing"  # Parts of --help.
_SEEDS = (0, 2**64 - 1)
_MODES = ("append", "extend", "overwrite")
SPLIT_NAME = re.compile(r"[A-Za-z0-9_]{1,100}")
SPLIT_MODES = ("hash", "stratified", "ordered", "positional")
_COUNT = re.compile(r"[0-9]{1,18}")
_PERCENT = re.compile(r"([0-9]+\.?[0-9]*|\.[0-9]+) ?%")


@dataclass(frozen=True)
class Declaration:
    """How a flag is written and explained.

    Attributes:
        section: The part of --help that lists it.
        help: What --help says of it.
        metavar: What --help calls its value. None for a switch, which has no value.
        bounds: For a whole number, the least and the greatest value.
    """

    section: str
    help: str
    metavar: str | None = None
    bounds: tuple[int, int] | None = None


def _switch(section: str, help: str) -> Any:
    return field(default=False, metadata={"flag": Declaration(section, help)})


def _text(section: str, metavar: str, help: str, default: object = None) -> Any:
    return field(
        default=default, metadata={"flag": Declaration(section, help, metavar)}
    )


def _number(
    section: str, bounds: tuple[int, int], help: str, default: int | None = None
) -> Any:
    declaration = Declaration(section, help, "N", bounds)
    return field(default=default, metadata={"flag": declaration})


@dataclass(frozen=True, kw_only=True)
class Flags:
    """The keywords of `convert` that its docstring explains, less those on running."""

    # Each parser has a syntax of its own for `join`, as for `zip`.
    join: Mapping[str, Any] | None = None
    no_label: bool = _switch(READING, "the input has no label or weight")
    max_bad_rows: int | str = _text(
        READING, "N|P%", "leave out and list this many bad rows (default 0)", default=0
    )
    dry_run: bool = _switch(READING, "read and check everything, but write nothing")

    split: str | Mapping[str, float] | None = _text(
        SPLITS, "NAME|FRACTIONS", "one split (default train), or train=0.8,test=0.2"
    )
    split_mode: str = _text(
        SPLITS, "MODE", "hash (default), stratified, ordered or positional", "hash"
    )
    group_by: str | None = _text(
        SPLITS, "NAME", "keep rows that share this field or column in one split"
    )
    split_by: str | None = _text(
        SPLITS,
        "NAME",
        "the field or column with each row's split, or the time to cut by",
    )
    split_from: str | Mapping[str, Any] | None = _text(
        SPLITS, "STARTS", "cut --split-by at values, such as test=2024-07-01"
    )
    folds: int | None = _number(
        SPLITS, (2, limits.SPLITS), "cut the first split into N folds"
    )
    split_seed: int = _number(
        SPLITS, _SEEDS, "another split of the same rows (default 0)", default=0
    )
    shuffle: bool = _switch(SPLITS, "shuffle each split as a whole")
    seed: int = _number(SPLITS, _SEEDS, "another shuffle (default 0)", default=0)

    append: bool = _switch(WRITING, "add new splits to a dataset")
    extend: bool = _switch(WRITING, "add rows to a dataset's splits")
    refit: bool = _switch(
        WRITING, "with --extend: take the encoding of `preprocess` anew, from all rows"
    )
    unrelated: bool = _switch(
        WRITING, "the rows share no group, series or id with those of the dataset"
    )
    overwrite: bool = _switch(WRITING, "replace a whole dataset")
    shards: int | None = _number(
        WRITING, (1, limits.SHARDS), "shards for each split (default: by size)"
    )
    compression: str = _text(WRITING, "gzip|none", "default gzip", default="gzip")
    compression_level: int | None = _number(
        WRITING, (1, 9), "1 and 2 (default) are fast, 3 to 9 smaller"
    )

    @property
    def is_addition(self) -> bool:
        return self.append or self.extend


DECLARATIONS: dict[str, Declaration] = {
    flag.name: flag.metadata["flag"] for flag in fields(Flags) if flag.metadata
}


def spelled(keyword: str) -> str:
    """A keyword as the command line spells it."""
    return f"--{keyword.replace('_', '-')}"


def whole_number(keyword: str, value: Any, low: int, high: int) -> int:
    is_whole = isinstance(value, numbers.Integral) and not isinstance(value, bool)
    if not is_whole or not low <= int(value) <= high:
        raise UsageError(
            f"{spelled(keyword)} must be a whole number from {low:,} to {high:,}, "
            f"not {quoted(value)}."
        )
    return int(value)


def _checked(flags: Flags) -> Flags:
    """The flags with plain bools and ints. Refuses what is wrong for any dataset."""
    plain: dict[str, Any] = {}
    for name, declaration in DECLARATIONS.items():
        value = getattr(flags, name)
        is_unset = value is None and getattr(Flags, name) is None
        if declaration.metavar is None:
            plain[name] = bool(value)
        elif declaration.bounds and not is_unset:
            plain[name] = whole_number(name, value, *declaration.bounds)
    modes = [mode for mode in _MODES if plain[mode]]
    if len(modes) > 1:
        raise UsageError(f"--{modes[0]} and --{modes[1]} exclude each other. Give one.")
    if flags.refit and not flags.extend:
        raise UsageError(
            "--refit needs --extend: it takes the encoding anew from old and new rows."
        )
    return replace(flags, **plain)


def flags_among(arguments: Mapping[str, Any]) -> Flags:
    """The checked flags of a public call, from its `locals()`."""
    names = arguments.keys() & {flag.name for flag in fields(Flags)}
    return _checked(Flags(**{name: arguments[name] for name in names}))


@dataclass(frozen=True)
class TimeRange:
    """Where rows must lie to join a dataset that is split in time.

    Attributes:
        name: The field or column that the dataset was cut by.
        start: The least value allowed, written as for --split-from.
        stop: The least value that is too late.
    """

    name: str
    start: str | None
    stop: str | None


@dataclass(frozen=True, kw_only=True)
class Options(Flags):
    """The checked flags, and what follows from them and from the dataset that they add to.

    Attributes:
        join: Each joined table's path, by name.
        fractions: Each split's share, folds one by one. Empty if values alone decide.
        split_from: The value at which each later split starts, as it was written.
        first_split: The split of the rows before the first value of `split_from`.
        positional: --split-mode was `positional`. `split_mode` is then `ordered`, from
            which it differs only in that timestamps are not looked at.
        earlier_grouping: That of the dataset, if new rows must be compared with its rows.
        time_range: Where new rows must lie, if the dataset is split in time.
        rows_before: How many rows were split by these fractions before. New rows are
            numbered on from there.
        groups_as_written: 7 and 7.0 are two groups, as they were before format 3.
        known_columns: The columns that fields took when the dataset was first written.
        fewest_columns: How many columns a CSV file without a header must have.
        known_skips: These keys of `csv` may skip no row of data but one like theirs.
    """

    join: dict[str, str]
    fractions: dict[str, float] = field(default_factory=dict)
    split_from: dict[str, str]
    first_split: str | None = None
    positional: bool

    earlier_grouping: Grouping | None = None
    time_range: TimeRange | None = None
    rows_before: int = 0
    groups_as_written: bool = False
    known_columns: Binding = field(default_factory=dict)
    fewest_columns: int = 0
    known_skips: dict[str, str] = field(default_factory=dict)

    @property
    def level(self) -> int | None:
        """The level of compression, or None for none."""
        if self.compression == "none":
            return None
        return self.compression_level or DEFAULT_LEVEL

    @property
    def budget(self) -> int | Fraction:
        """How many rows may be bad: a count, or a share of all rows."""
        return read_budget(self.max_bad_rows)

    @property
    def splits_by_fractions(self) -> bool:
        """Whether hashes, labels or positions choose among several splits."""
        return len(self.fractions) > 1 and self.split_by is None

    @property
    def is_cut_at_values(self) -> bool:
        """Whether --split-by is cut, at given values or at those nearest to fractions."""
        return self.split_by is not None and bool(self.split_from or self.fractions)

    @property
    def must_find_cuts(self) -> bool:
        return self.is_cut_at_values and not self.split_from

    def splits_at(self, positions: np.ndarray) -> np.ndarray:
        """The index in `fractions` of each position from 0 to 1."""
        ends = np.cumsum(list(self.fractions.values()))
        return np.searchsorted(ends[:-1], positions, "right")

    def cut_at(self, starts: dict[str, str]) -> "Options":
        """The options, once the values for their fractions have been found."""
        return replace(self, first_split=next(iter(self.fractions)), split_from=starts)

    @property
    def split_names(self) -> list[str]:
        """The splits to write, in order. Empty if the input's values name them."""
        if self.first_split is not None:
            return [self.first_split, *self.split_from]
        return list(self.fractions)

    @property
    def splitting(self) -> Splitting:
        """How rows are assigned to splits, as the manifest remembers it."""
        return Splitting(
            mode="positional" if self.positional else self.split_mode,
            fractions=self.fractions,
            group_by=self.group_by,
            split_by=self.split_by,
            split_from=self.split_from,
            first_split=self.first_split,
            seed=self.split_seed,
            folds=self.folds,
        )

    def in_known_order(self, binding: Binding) -> Binding:
        """New input that has a field's columns in another order is matched by name."""
        reordered = {
            name: known
            for name, known in self.known_columns.items()
            if sorted(known) == sorted(binding.get(name, ()))
        }
        return binding | reordered

    def bad_rows_allowed(self, rows: int) -> int:
        if isinstance(self.budget, int):
            return self.budget
        return math.floor(self.budget * rows)


def _split_name(written: object) -> str:
    name = written.strip() if isinstance(written, str) else ""
    if not SPLIT_NAME.fullmatch(name):
        raise UsageError(
            f"{quoted(written)} is no valid split name. Use letters, digits and _."
        )
    return name


def _by_split(flag: str, given: str | Mapping[str, Any]) -> dict[str, Any]:
    """The values of a mapping, or of text such as `a=1,b=2`, by the name of a split."""
    if isinstance(given, Mapping):
        pairs = list(given.items())
    else:
        parts = (part.partition("=") for part in str(given).split(","))
        pairs = [(name, value) for name, _, value in parts]
    values = {}
    for written, value in pairs:
        name = _split_name(written)
        if name in values:
            raise UsageError(f"{flag} names {quoted(name)} twice.")
        values[name] = value
    return values


def _fraction(name: str, written: Any) -> float:
    try:
        fraction = float(written)
    except (TypeError, ValueError):
        fraction = math.nan
    if not fraction > 0:
        raise UsageError(
            f"The fraction of {quoted(name)} must be a number above 0, "
            f"not {quoted(written)}."
        )
    return fraction


def _has_fractions(split: object) -> bool:
    return isinstance(split, Mapping) or (isinstance(split, str) and "=" in split)


def _fractions(split: str | Mapping[str, float]) -> dict[str, float]:
    if not _has_fractions(split):
        return {_split_name(split): 1.0}
    written = _by_split("--split", split)
    fractions = {name: _fraction(name, share) for name, share in written.items()}
    total = sum(fractions.values())
    if not math.isclose(total, 1, abs_tol=1e-6):
        raise UsageError(
            f"The fractions of --split sum to {total:g}, not 1. "
            "Example: train=0.8,test=0.2."
        )
    return fractions


def _folded(fractions: dict[str, float], folds: int) -> dict[str, float]:
    """The fractions with the first one cut into equal folds."""
    (first, share), *others = fractions.items()
    names = [_split_name(fold_name(first, fold)) for fold in range(folds)]
    for name, _ in others:
        if name in (*names, fold_name(first, folds)):
            raise UsageError(
                f"With --folds, {quoted(name)} would count as a fold of "
                f"{quoted(first)}. Give that split another name."
            )
    return dict.fromkeys(names, share / folds) | dict(others)


def _starts(split_from: str | Mapping[str, Any], first: str) -> dict[str, str]:
    written = _by_split("--split-from", split_from)
    starts = {name: str(value).strip() for name, value in written.items()}
    if not starts or not all(starts.values()):
        raise UsageError(
            "--split-from takes the value at which each split starts. "
            "Example: validation=2024-01-01,test=2024-07-01."
        )
    if first in starts:
        raise UsageError(
            f"The split {quoted(first)} takes the rows before those of --split-from, so "
            "it has no start. Leave it out, or name the earliest split with --split."
        )
    return starts


def _with_splits(options: Options, flags: Flags) -> Options:
    """Says which splits there are: cut at values, named by a column, or by fractions."""
    split = "train" if flags.split is None else flags.split
    if flags.split_from is not None:
        if flags.split_by is None or flags.folds or _has_fractions(split):
            raise UsageError(
                "--split-from needs --split-by NAME: the number or timestamp to cut by. "
                "It takes no fractions and no --folds; --split may name the earliest split."
            )
        first = _split_name(split)
        starts = _starts(flags.split_from, first)
        return replace(options, first_split=first, split_from=starts)
    if flags.split_by is not None and flags.split is None and not flags.folds:
        return options
    fractions = _fractions(split)
    if flags.folds:
        fractions = _folded(fractions, flags.folds)
    if flags.split_by is not None and len(fractions) < 2:
        raise UsageError(
            "With --split-by, give --split fractions to cut at, such as "
            "train=0.8,test=0.2. If the column names the splits, leave --split out."
        )
    return replace(options, fractions=fractions)


def read_budget(value: int | str, option: str = "--max-bad-rows") -> int | Fraction:
    """A number of bad rows, or their share. `option` is what a message calls it."""
    text = str(value).strip()
    if _COUNT.fullmatch(text):
        return int(text)
    percent = _PERCENT.fullmatch(text)
    if percent and Fraction(percent[1]) <= 100:
        return Fraction(percent[1]) / 100
    raise UsageError(
        f"{option} takes a count such as 10, or a share such as 0.5%, "
        f"not {quoted(value)}."
    )


def _check_compression(options: Options) -> None:
    if options.compression not in ("gzip", "none"):
        raise UsageError(
            f"--compression is gzip or none, not {quoted(options.compression)}."
        )
    if options.compression == "none" and options.compression_level is not None:
        raise UsageError("--compression-level needs --compression gzip.")


def _check_split_mode(options: Options) -> None:
    if options.split_mode not in SPLIT_MODES:
        raise UsageError(
            f"--split-mode is one of {listed(SPLIT_MODES)}, "
            f"not {quoted(options.split_mode)}."
        )
    if len(options.split_names) > limits.SPLITS:
        raise UsageError(f"--split is over the limit of {limits.SPLITS} splits.")
    says_how = options.group_by or options.split_mode != "hash"
    if says_how and not options.splits_by_fractions:
        flag = "--group-by" if options.group_by else "--split-mode"
        raise UsageError(
            f"{flag} needs fractions, such as --split train=0.8,test=0.2, or --folds, "
            "and no --split-by."
        )
    if options.group_by and options.split_mode == "ordered":
        raise UsageError(
            f"--group-by cannot go with --split-mode {options.splitting.mode}, which "
            "cuts by position alone."
        )


def _check_against_schema(options: Options, schema: SchemaModel) -> None:
    keys = {"--group-by": options.group_by, "--split-by": options.split_by}
    for flag, name in keys.items():
        in_one_row = row_spec(schema).fields.get(name) if name else None
        if in_one_row and in_one_row.shape:
            raise UsageError(
                f"{flag} needs a single value, and the field {quoted(name)} has a shape."
            )
    if options.split_mode != "stratified":
        return
    if options.no_label:
        raise UsageError("--split-mode stratified needs the label. Drop --no-label.")
    record = record_spec(schema)
    if not isinstance(record.label, str) or record.fields[record.label].shape:
        raise UsageError(
            "--split-mode stratified needs a schema with one `label` that is a single "
            "value."
        )


def read_options(schema: SchemaModel, **keywords: Any) -> Options:
    """Checks keywords of `Flags`: each by itself, against the others and the schema."""
    flags = _checked(Flags(**keywords))
    is_positional = flags.split_mode == "positional"
    parsed: dict[str, Any] = {
        "join": {str(name): os.fspath(at) for name, at in (flags.join or {}).items()},
        "split_mode": "ordered" if is_positional else flags.split_mode,
        "positional": is_positional,
        "group_by": None if flags.group_by is None else str(flags.group_by),
        "split_by": None if flags.split_by is None else str(flags.split_by),
        "split_from": {},
        "compression": str(flags.compression).lower(),
    }
    options = _with_splits(Options(**vars(flags) | parsed), flags)
    read_budget(options.max_bad_rows)  # Raises now, not at the first bad row.
    _check_compression(options)
    _check_split_mode(options)
    _check_against_schema(options, schema)
    return options
