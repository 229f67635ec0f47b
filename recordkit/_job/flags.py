"""The flags that say what a conversion does, each declared once.

The command line and the Flex Template build their parsers from `Flags`, and stages read
each flag from `job.options`. So to add one, declare it here, and name it where users
look it up: in the signatures of `convert` and `WriteRecords`, and in the template's
metadata.json. A test says if one of these lacks it.
"""

import numbers
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any

from recordkit._base import limits
from recordkit._base.errors import UsageError
from recordkit._base.wording import quoted

READING, SPLITS, WRITING = "reading", "splits and order", "writing"  # Parts of --help.
_SEEDS = (0, 2**64 - 1)
_MODES = ("append", "extend", "overwrite")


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
    def mode(self) -> str:
        """`create`, or what is done with the dataset that the output folder holds."""
        return next((mode for mode in _MODES if getattr(self, mode)), "create")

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


def checked(flags: Flags) -> Flags:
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
    return checked(Flags(**{name: arguments[name] for name in names}))
