"""Small GCS and S3 servers on loopback that count requests and inject faults.

Each has the one bucket `bucket`, and refuses any request about the bucket itself, as a
store does for somebody with rights on objects alone. It runs in a process of its own,
because pyarrow holds the GIL while it waits for an object's first bytes from GCS.
"""

import datetime
import gzip
import itertools
import pickle
import subprocess
import sys
import threading
from dataclasses import dataclass, field
from http.server import ThreadingHTTPServer
from pathlib import Path

from store_protocols import S3, Gcs

_GENERATIONS = itertools.count(1)


@dataclass
class Object:
    data: bytes
    unpacked: bytes | None = None  # Set for an object with Content-Encoding: gzip.
    generation: int = field(default_factory=lambda: next(_GENERATIONS))

    @property
    def time(self):
        return datetime.datetime.fromtimestamp(1.7e9 + self.generation, datetime.UTC)

    @property
    def iso_time(self):
        return self.time.strftime("%Y-%m-%dT%H:%M:%S.000Z")


@dataclass
class Request:
    kind: str  # stat, read, list, write, copy, delete or bucket.
    name: str  # For a listing, its prefix.
    size: int = 0  # Of a read, the bytes asked for.


@dataclass
class Fault:
    what: int | str
    kind: str
    name: str
    times: float
    after: int


class Store:
    """A running mock. `url` is its bucket.

    `objects` (by name), `requests`, `faults` and `listed` are copies of its state.
    """

    def __init__(self, scheme):
        self.scheme, self.url = scheme, f"{scheme}://bucket"
        self._process = subprocess.Popen(
            [sys.executable, "-c", f"import store_mocks; store_mocks.run({scheme!r})"],
            cwd=Path(__file__).parent,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )

    def close(self):
        self._process.communicate()

    def _call(self, method, *arguments):
        pickle.dump((method, arguments), self._process.stdin)
        self._process.stdin.flush()
        return pickle.load(self._process.stdout)

    def __getattr__(self, name):
        if name not in ("endpoint", "objects", "requests", "faults", "listed"):
            raise AttributeError(name)
        return self._call("__getattribute__", name)

    def limit(self, *, page_size=1000, largest_copy=5 * 10**9):
        self._call("__setattr__", "page_size", page_size)
        self._call("__setattr__", "largest_copy", largest_copy)

    def put(self, name, content, *, gzip_encoded=False):
        """Stores bytes, text, or the file or folder at a Path. Gives its URL."""
        if isinstance(content, Path) and content.is_dir():
            for file in content.iterdir():
                self.put(f"{name}/{file.name}", file)
        else:
            data = content.read_bytes() if isinstance(content, Path) else content
            data = data.encode() if isinstance(data, str) else data
            self._call("put", name, data, gzip_encoded)
        return f"{self.url}/{name}"

    def count(self, kind, name=""):
        """How many requests of a kind there were for names that hold `name`."""
        return sum(own.kind == kind and name in own.name for own in self.requests)

    def forget_requests(self):
        self._call("__setattr__", "requests", [])

    def fail(self, what, kind="read", name="", times=1, after=0):
        """Spoils the next requests of a kind, once `after` of them have passed.

        `what` is a status, "drop" (no answer), "cut" (half of the promised body),
        "short" (half of the bytes, as if that were all) or "unanswered" (a conditional
        write is done, but gets no answer).
        """
        self._call("add_fault", Fault(what, kind, name, times, after))


def run(scheme):
    """Serves, and obeys the calls that arrive on stdin until that is closed."""
    server = _Server(scheme)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    while sys.stdin.buffer.peek():
        method, arguments = pickle.load(sys.stdin.buffer)
        pickle.dump(getattr(server, method)(*arguments), sys.stdout.buffer)
        sys.stdout.flush()


class _Server(ThreadingHTTPServer):
    daemon_threads = True

    def __init__(self, scheme):
        super().__init__(("127.0.0.1", 0), {"gs": Gcs, "s3": S3}[scheme])
        self.endpoint = f"http://127.0.0.1:{self.server_port}"
        self.objects, self.uploads, self.requests, self.faults = {}, {}, [], []
        self.page_size, self.largest_copy = 1000, 5 * 10**9
        self.listed = []  # Every name that a listing has given.
        self.lock = threading.Lock()

    def put(self, name, data, gzip_encoded=False):
        packed = Object(gzip.compress(data), data) if gzip_encoded else Object(data)
        self.objects[name] = packed

    def add_fault(self, fault):
        self.faults.append(fault)

    def note(self, kind, name):
        """Logs a request. Gives its entry, and the fault that it is to meet."""
        request = Request(kind, name)
        with self.lock:
            self.requests.append(request)
            for fault in self.faults:
                if fault.kind == request.kind and fault.name in request.name:
                    fault.after -= 1
                    if fault.after < 0 < fault.times:
                        fault.times -= 1
                        return request, fault.what
        return request, None

    def page(self, prefix, delimiter, token):
        """Objects by name, folders, and the token of the next page."""
        found = {}
        for name, own in sorted(self.objects.copy().items()):
            if name.startswith(prefix):
                rest = name[len(prefix) :]
                if delimiter and delimiter in rest:
                    found[prefix + rest[: rest.index(delimiter) + 1]] = None
                else:
                    found[name] = own
        later = [name for name in found if name > token]
        names = later[: self.page_size]
        self.listed += names
        objects = {name: found[name] for name in names if found[name]}
        folders = [name for name in names if not found[name]]
        return objects, folders, names[-1] if len(later) > len(names) else None

    def handle_error(self, request, client_address):
        """A client may hang up as soon as it has the bytes that it wants."""
