"""What GCS and S3 need beyond Arrow's file systems.

Arrow sends a request for every read, which costs tens of milliseconds whatever its size,
so objects are read in large blocks. It cannot write on a condition or list by a prefix,
so the providers' clients do that.
"""

import contextlib
import datetime
import functools
import io
import os
from collections import OrderedDict
from collections.abc import Hashable, Iterator
from typing import Any
from urllib.parse import urlsplit

import pyarrow as pa
from pyarrow import fs

from recordkit._base.errors import DataError

SCHEMES = ("gs", "s3")
# Arrow copies within S3 in one request, which AWS refuses above 5 GB.
S3_LARGEST_COPY = 5 * 10**9
_GCS_PATIENCE = datetime.timedelta(seconds=60)  # The client's default is 15 minutes.
_S3_ATTEMPTS = 6  # About 15 s of waiting. The default of 3 ends within 3 s.

_BLOCK_BYTES = 1 << 20
# A caller that reads on where it stopped gets twice as many blocks each time, up to this.
_MOST_BLOCKS_AHEAD = 4
# The blocks used last, of any file, the oldest first. A file is opened several times: to
# find its columns, to count its rows and to read them. Threads share the cache with no
# lock: at worst, a race makes one fetch a block again.
CACHE: OrderedDict[Hashable, bytes] = OrderedDict()
_CACHED_BLOCKS = 64
# Arrow's clients retry what they see fail. But if an answer from S3 is short and says
# so, Arrow reports all bytes as read, and leaves the rest of the buffer as it was. So
# each attempt sets the buffer's last byte. The real one can equal only one of the two.
_SENTINELS = (0xF5, 0xFA) * 3


class FetchError(OSError):
    """The store failed, and there may be nothing wrong with the object that it names."""


@contextlib.contextmanager
def fetching(path: str) -> Iterator[None]:
    try:
        yield
    except (OSError, pa.ArrowException) as error:
        raise FetchError(f"{path}: {error}") from error
    except ValueError as error:  # pyarrow calls a file closed if it cannot be fetched.
        raise FetchError(f"{path}: the store did not send the object") from error


class RemoteFile(io.RawIOBase):
    """`version` tells this content of the object from any other that it has had."""

    def __init__(self, path: str, file: pa.NativeFile, version: Hashable) -> None:
        self._path, self._file, self._version = path, file, version
        self._size = int(file.size())
        self._position = 0
        self._streamed: int | None = 0  # How far `file` itself has been read.
        # Kept here too, so that other files cannot push them out before they are used.
        self._last_fetched: dict[int, bytes] = {}

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        bases = {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self._size}
        self._position = bases[whence] + offset
        return self._position

    def read(self, size: int | None = -1) -> bytes:
        start = self._position
        stop = self._size if size is None or size < 0 else min(start + size, self._size)
        if stop <= start:
            return b""
        needed = range(start // _BLOCK_BYTES, (stop - 1) // _BLOCK_BYTES + 1)
        parts = []
        for index in needed:
            block = self._known(index) or self._fetch(index, needed.stop)
            offset = index * _BLOCK_BYTES
            parts.append(memoryview(block)[max(start - offset, 0) : stop - offset])
        self._position = stop
        return b"".join(parts)

    def close(self) -> None:
        self._last_fetched = {}
        self._file.close()
        super().close()

    def _known(self, index: int) -> bytes | None:
        key = self._path, self._version, index
        if block := CACHE.pop(key, None):
            CACHE[key] = block  # Now it is the last to go.
        return block or self._last_fetched.get(index)

    def _fetch(self, first: int, needed_stop: int) -> bytes:
        """Gets a block, and in the same request those after it that may be needed."""
        stop = needed_stop
        if first - 1 in self._last_fetched:
            ahead = min(2 * len(self._last_fetched), _MOST_BLOCKS_AHEAD)
            stop = max(stop, first + ahead)
        stop = next((at for at in range(first + 1, stop) if self._known(at)), stop)
        start = first * _BLOCK_BYTES
        data = self._exactly(start, min(stop * _BLOCK_BYTES, self._size) - start)
        self._last_fetched = {
            first + offset // _BLOCK_BYTES: data[offset : offset + _BLOCK_BYTES]
            for offset in range(0, len(data), _BLOCK_BYTES)
        }
        for index, block in self._last_fetched.items():
            CACHE[self._path, self._version, index] = block
            if len(CACHE) > _CACHED_BLOCKS:
                CACHE.popitem(last=False)
        return self._last_fetched[first]

    def _exactly(self, start: int, length: int) -> bytes:
        data = bytearray(length)
        for sentinel in _SENTINELS:
            data[-1] = sentinel
            with fetching(self._path):
                if start != self._streamed:  # On GCS, a seek starts another download.
                    self._file.seek(start)
                self._streamed = None
                count = self._file.readinto(data)
            if count == length and data[-1] != sentinel:
                self._streamed = start + length
                return bytes(data)
        raise FetchError(
            f"{self._path}: the store keeps sending fewer bytes than the object has"
        )


def gcs_emulator() -> str | None:
    host = os.environ.get("STORAGE_EMULATOR_HOST")
    return f"http://{host}" if host and "://" not in host else host


def s3_endpoint() -> str | None:
    return os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")


@functools.cache
def _gcs(emulator: str | None) -> fs.FileSystem:
    url = urlsplit(emulator or "")
    return fs.GcsFileSystem(
        anonymous=bool(emulator),
        endpoint_override=url.netloc or None,
        scheme=url.scheme or None,
        retry_time_limit=_GCS_PATIENCE,
    )


def _s3_in(region: str | None, endpoint: str | None = None) -> fs.FileSystem:
    retries = fs.AwsStandardS3RetryStrategy(max_attempts=_S3_ATTEMPTS)
    return fs.S3FileSystem(
        region=region, endpoint_override=endpoint, retry_strategy=retries
    )


@functools.cache
def _s3(bucket: str, region: str | None, endpoint: str | None) -> fs.FileSystem:
    if endpoint:
        return _s3_in(region, endpoint)
    if not region:
        return _s3_in(fs.resolve_s3_region(bucket))
    # Looking a region up goes to a global endpoint, which a private network may lack.
    # So it is done only if the bucket does not answer in the configured region.
    system = _s3_in(region)
    try:
        system.get_file_info(f"{bucket}/manifest.json")
    except OSError:
        with contextlib.suppress(OSError):
            return _s3_in(fs.resolve_s3_region(bucket))
    return system


def file_system(scheme: str, bucket: str) -> fs.FileSystem:
    if scheme == "gs":
        return _gcs(gcs_emulator())
    region = os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION")
    return _s3(bucket, region, s3_endpoint())


def _gcs_client() -> Any:
    """Google's client, for what Arrow's cannot do."""
    from google.auth.credentials import AnonymousCredentials
    from google.cloud.storage import Client

    if emulator := gcs_emulator():
        options = {"api_endpoint": emulator}
        return Client(None, AnonymousCredentials(), client_options=options)
    return Client(project=None)


def _s3_client(bucket: str) -> Any:
    """Amazon's client, for what Arrow's cannot do."""
    from botocore.config import Config
    from botocore.session import Session

    config = Config(
        region_name=file_system("s3", bucket).region or None,
        retries={"mode": "standard", "total_max_attempts": _S3_ATTEMPTS},
        request_checksum_calculation="when_required",  # Not all stores take the others.
    )
    return Session().create_client("s3", endpoint_url=s3_endpoint(), config=config)


def version(path: str, file: pa.NativeFile) -> str:
    """The generation or ETag of an object that Arrow has opened."""
    with fetching(path):
        metadata = file.metadata()
    return str(metadata["generation" if path.startswith("gs://") else "ETag"].decode())


def _gcs_put_if(bucket: str, name: str, data: bytes, expected: str | None) -> bool:
    from google.api_core.exceptions import GoogleAPIError, PreconditionFailed
    from google.auth.exceptions import GoogleAuthError
    from google.cloud.storage.retry import DEFAULT_RETRY

    try:
        _gcs_client().bucket(bucket).blob(name).upload_from_string(
            data,
            "application/octet-stream",
            if_generation_match=int(expected or 0),  # 0 means that there is none.
            retry=DEFAULT_RETRY.with_timeout(_GCS_PATIENCE.total_seconds()),
        )
    except PreconditionFailed:
        return False
    except (GoogleAPIError, GoogleAuthError) as error:
        raise OSError(str(error)) from error
    return True


def _s3_put_if(bucket: str, name: str, data: bytes, expected: str | None) -> bool:
    from botocore.exceptions import BotoCoreError, ClientError

    condition = {"IfMatch": expected} if expected else {"IfNoneMatch": "*"}
    try:
        _s3_client(bucket).put_object(Bucket=bucket, Key=name, Body=data, **condition)
    except ClientError as error:
        # The object is gone, is being written, or has changed.
        if error.response["ResponseMetadata"]["HTTPStatusCode"] in (404, 409, 412):
            return False
        raise OSError(str(error)) from error
    except BotoCoreError as error:
        raise OSError(str(error)) from error
    return True


def put_if(path: str, data: bytes, expected: str | None) -> bool:
    """Writes an object if `expected` is its `version`, or is None and there is none.

    Arrow has no conditional writes, so this takes the provider's client.
    """
    scheme, _, rest = path.partition("://")
    bucket, _, name = rest.partition("/")
    return (_gcs_put_if if scheme == "gs" else _s3_put_if)(bucket, name, data, expected)


def opened(path: str, file: pa.NativeFile) -> pa.NativeFile:
    """An object that Arrow has opened, made safe and cheap to read in any way."""
    with fetching(path):
        metadata = file.metadata()
    # GCS unpacks such an object as it serves it, and ignores the range that is asked
    # for, but still reports the packed size.
    if (
        path.startswith("gs://")
        and metadata.get("Content-Encoding", b"").lower() == b"gzip"
        and b"no-transform" not in metadata.get("Cache-Control", b"")
    ):
        raise DataError(
            f"{path} is stored with Content-Encoding: gzip, so its length is unknown "
            "and it cannot be read in parts. Upload it again without that encoding "
            "(without -z or -Z): as it is, or compressed and with .gz ending its name."
        )
    content = metadata.get("generation") or metadata.get("ETag") or object()
    return pa.PythonFile(RemoteFile(path, file, content), "r")


def _file_info(
    bucket: str, name: str, size: int = 0, modified: datetime.datetime | None = None
) -> fs.FileInfo:
    """An object as Arrow would list it. A name that ends in a slash is a folder."""
    path = f"{bucket}/{name}"
    if modified is None or name.endswith("/"):
        return fs.FileInfo(path, fs.FileType.Directory)
    nanoseconds = round(modified.timestamp() * 1e6) * 1000
    return fs.FileInfo(path, fs.FileType.File, size=size, mtime_ns=nanoseconds)


def _list_gcs(bucket: str, prefix: str) -> Iterator[fs.FileInfo]:
    blobs = _gcs_client().list_blobs(bucket, prefix=prefix, delimiter="/")
    for blob in blobs:
        # Arrow too gives the time of creation, because an object's bytes never change.
        yield _file_info(bucket, blob.name, blob.size, blob.time_created)
    for folder in blobs.prefixes:
        yield _file_info(bucket, folder)


def _list_s3(bucket: str, prefix: str) -> Iterator[fs.FileInfo]:
    pages = _s3_client(bucket).get_paginator("list_objects_v2")
    for page in pages.paginate(Bucket=bucket, Prefix=prefix, Delimiter="/"):
        for found in page.get("Contents", ()):
            yield _file_info(bucket, found["Key"], found["Size"], found["LastModified"])
        for folder in page.get("CommonPrefixes", ()):
            yield _file_info(bucket, folder["Prefix"])


def list_prefix(path: str) -> list[fs.FileInfo] | None:
    """The objects and folders that start with `path` and have no further slash.

    None if the provider's client fails, as it does without credentials. The caller then
    lists the whole folder through Arrow, which gives the same, or the error.
    """
    scheme, _, rest = path.partition("://")
    bucket, _, prefix = rest.partition("/")
    try:
        return list((_list_gcs if scheme == "gs" else _list_s3)(bucket, prefix))
    except Exception:
        return None
