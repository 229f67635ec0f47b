"""Changes a dataset's folder so that a reader always sees one whole dataset, or none.

A transaction works in a hidden folder. Before it puts any file beside the manifest it
lists, in that folder, the names that it adds and replaces: its claims. Replacing the
manifest is the commit, which succeeds only if the manifest is still the one that the
transaction started from. Then it deletes every claimed file that the manifest lacks.

Two transactions never claim one new name at the same time. Either a transaction holds
the folder's lock from start to end, or its id goes into the names of its files.
"""

import contextlib
import dataclasses
import json
import os
import re
import secrets
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import filelock

from recordkit._base.errors import DataError, RecordkitError
from recordkit._dataset import manifest
from recordkit._dataset.additions import combined
from recordkit._dataset.info import Manifest, listed_files
from recordkit._dataset.selection import check_sizes
from recordkit._fs import storage

_WORK = re.compile(r"\.recordkit-[0-9a-f]{16}(?P<unlocked>-unlocked)?")
_LOCK = ".recordkit.lock"
_CLAIMS = "claims"
_COMMITTING = "committing"  # In a work folder: the store may still accept the commit.
_ABANDONED_AFTER = 24 * 3600 * 10**9  # A day, in nanoseconds.


class ConflictError(DataError):
    """Another conversion committed first."""


@dataclass(frozen=True)
class Transaction:
    """One change of a dataset: one conversion, or one for each split of the input.

    Attributes:
        output: The dataset's folder.
        started_from: The manifest's version at the start, or None if there was none.
        holds_lock: The folder is locked for as long as the transaction lives.
        part: Which of its conversions is running. Only the last one commits.
        parts: How many conversions it has.
        id: Tells it from all others.
    """

    output: str
    started_from: str | None = None
    holds_lock: bool = False
    part: int = 0
    parts: int = 1
    id: str = field(default_factory=lambda: secrets.token_hex(8))

    @property
    def work(self) -> str:
        ending = "" if self.holds_lock else "-unlocked"
        return storage.join(self.output, f".recordkit-{self.id}{ending}")

    @property
    def salt(self) -> str:
        """Goes into the hash that names its files, along with their content."""
        return "" if self.holds_lock else self.id


def _manifest_path(output: str) -> str:
    return storage.join(output, manifest.NAME)


def _version(output: str) -> str | None:
    try:
        return storage.version(_manifest_path(output))
    except OSError as error:
        raise DataError(
            f"Cannot read {_manifest_path(output)}: {error}. Check the path and your "
            "permissions."
        ) from error


def begin(output: str, *, holds_lock: bool = False) -> Transaction:
    """Call it before anything is decided by what `output` holds."""
    return Transaction(output, _version(output), holds_lock)


@contextlib.contextmanager
def locked(output: str, *, wait: bool = False) -> Iterator[None]:
    """Keeps other writers out of a local folder. An object store has no lock.

    The lock is the kernel's, so it dies with its process.
    """
    if storage.is_remote(output):
        yield
        return
    path = storage.join(output, _LOCK)
    lock = filelock.FileLock(path, blocking=wait)
    try:
        lock.acquire()
    except filelock.Timeout:
        raise DataError(
            f"Another conversion is writing to {output}. Wait until it ends, or "
            "choose another --output."
        ) from None
    try:
        yield
    finally:
        # Whoever locks the deleted file tries again. On Windows, filelock deletes it.
        with contextlib.suppress(OSError):
            os.remove(path)
        lock.release()


def _with_lock(
    transaction: Transaction, *, wait: bool
) -> contextlib.AbstractContextManager[None]:
    if transaction.holds_lock:
        return contextlib.nullcontext()
    return locked(transaction.output, wait=wait)


def _conflict(output: str) -> ConflictError:
    return ConflictError(
        f"Another conversion changed {output} while this one ran, so this one changed "
        "nothing. Run the same command again."
    )


def _is_outdated(transaction: Transaction) -> bool:
    return _version(transaction.output) != transaction.started_from


def _pending_path(transaction: Transaction, part: int) -> str:
    return storage.join(transaction.work, f"manifest-{part}.json")


def dataset_before(transaction: Transaction) -> Manifest | None:
    """The dataset that the running conversion adds to or replaces, if there is one.

    For the first it is the one that the transaction started from, and for each later
    one it is what the earlier ones have made of that. All its files are in `output`.

    Raises:
        ConflictError: Another transaction has committed since the start.
    """
    try:
        if transaction.part == 0:
            return manifest.find(transaction.output)
        pending = storage.read_bytes(_pending_path(transaction, transaction.part - 1))
        return manifest.parse(transaction.output, pending)[0]
    finally:  # Asked after reading, so that it vouches for what was read.
        if _is_outdated(transaction):
            raise _conflict(transaction.output) from None


def _names_in(dataset: Manifest | None) -> set[str]:
    return {shard.file for shard in listed_files(dataset)} if dataset else set()


def _write_in_work(transaction: Transaction, path: str, data: bytes) -> None:
    with storage.replacing(path, transaction.work) as file:
        file.write(data)


def claim(transaction: Transaction, names: Iterable[str]) -> None:
    """Lists the files that a conversion is about to add, with those it may replace."""
    claimed = sorted(_names_in(dataset_before(transaction)).union(names))
    path = storage.join(transaction.work, f"{_CLAIMS}-{transaction.part}.json")
    _write_in_work(transaction, path, json.dumps(claimed).encode())


def _claims(work: str) -> Iterator[str]:
    for entry in storage.children(work):
        if storage.name_of(entry.path).startswith(_CLAIMS):
            with contextlib.suppress(ValueError):  # A power cut left it half written.
                yield from json.loads(storage.read_bytes(entry.path))


def _remove_work(output: str, work: str, live: Manifest | None) -> None:
    """Deletes a work folder, and the files that it claims but `live` does not list."""
    for name in set(_claims(work)) - _names_in(live):
        if manifest.FILE_NAME.fullmatch(name):
            storage.remove(storage.join(output, name))
    storage.remove(work)


def _abandoned_work(output: str) -> Iterator[str]:
    """The work folders of killed conversions. Call it after a commit, with the lock."""
    entries = {storage.name_of(entry.path): entry for entry in storage.children(output)}
    for name, entry in entries.items():
        found = _WORK.fullmatch(name)
        if not found or not entry.is_folder:
            continue
        if not found["unlocked"] and not storage.is_remote(output):
            yield entry.path  # If it lived, it would have the lock.
            continue
        # Only time tells. Should it still live, it is too old to be able to commit.
        last_write = max(
            (file.modified for file in storage.children(entry.path)), default=0
        )
        if 0 < last_write < entries[manifest.NAME].modified - _ABANDONED_AFTER:
            yield entry.path


def roll_back(transaction: Transaction) -> None:
    """Deletes what a failed transaction wrote. What it cannot, a later commit does."""
    output, work = transaction.output, transaction.work
    with (
        contextlib.suppress(OSError, RecordkitError),
        _with_lock(transaction, wait=False),
    ):
        if _is_outdated(transaction) or not storage.stat(
            storage.join(work, _COMMITTING)
        ):
            _remove_work(output, work, manifest.find(output))


def _dataset_after(
    transaction: Transaction, new: Manifest, is_addition: bool
) -> Manifest:
    old = dataset_before(transaction)
    check_sizes(new.path, listed_files(new))
    if transaction.started_from is not None:
        # There is something to lose, so the new files must outlast a power cut first.
        for shard in listed_files(new):
            storage.sync(storage.join(new.path, shard.file))
    if old is None or not is_addition:
        return new
    return combined(old, new, is_published=len(old.conversions) > transaction.part)


def _replace_manifest(transaction: Transaction, dataset: Manifest) -> None:
    output, work = transaction.output, transaction.work
    if storage.is_remote(output):
        storage.open_output(storage.join(work, _COMMITTING)).close()
    data, path = manifest.to_bytes(dataset), _manifest_path(output)
    if not storage.replace_if(path, data, transaction.started_from, work):
        raise _conflict(output)


def _committed_earlier(transaction: Transaction, new: Manifest) -> Manifest | None:
    """The dataset, if another attempt has committed, or one whose answer was lost."""
    if not _is_outdated(transaction) and storage.stat(transaction.work):
        return None
    live = manifest.find(transaction.output)
    return live if _names_in(new) <= _names_in(live) else None


def commit(transaction: Transaction, new: Manifest, is_addition: bool) -> Manifest:
    """Makes `new`, whose files are in the folder, the dataset or a part of it.

    Readers see nothing until the transaction's last conversion calls this. It may run
    twice, even at the same time.
    """
    output = transaction.output
    if transaction.part < transaction.parts - 1:
        dataset = _dataset_after(transaction, new, is_addition)
        path = _pending_path(transaction, transaction.part)
        _write_in_work(transaction, path, manifest.to_bytes(dataset))
        return dataset
    with _with_lock(transaction, wait=True):
        try:
            dataset = _dataset_after(transaction, new, is_addition)
            _replace_manifest(transaction, dataset)
        except (OSError, ConflictError):
            if (live := _committed_earlier(transaction, new)) is None:
                raise
            dataset = live
        # The dataset is whole by now, and a later commit deletes what this one cannot.
        with contextlib.suppress(OSError):
            for work in [transaction.work, *_abandoned_work(output)]:
                _remove_work(output, work, dataset)
    return dataset


def result_of(transaction: Transaction) -> Manifest:
    """The dataset after the running conversion, once that has ended on other machines."""
    if transaction.part == transaction.parts - 1:
        return manifest.read(transaction.output)
    result = dataset_before(dataclasses.replace(transaction, part=transaction.part + 1))
    assert result is not None
    return result
