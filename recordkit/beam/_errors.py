"""Carries recordkit's errors from a remote worker to the launcher.

A runner reports a failure as text, amid tracebacks. So the worker appends the error to
the message as JSON, from which the launcher makes it again. A pickle would not do: the
text may also quote the user's data.
"""

import base64
import contextlib
import dataclasses
import json
import re
from collections.abc import Iterator

from recordkit._base.errors import (
    DataError,
    Reason,
    RecordkitError,
    SchemaError,
    UsageError,
)
from recordkit._job.job import Job

_KINDS = {kind.__name__: kind for kind in (DataError, SchemaError, UsageError)}
_MARK = re.compile(r"\[recordkit:([A-Za-z0-9+/=]+)\]")


@contextlib.contextmanager
def marked_errors(job: Job) -> Iterator[None]:
    try:
        yield
    except RecordkitError as error:
        if not job.launched:
            raise
        for name, kind in _KINDS.items():
            if isinstance(error, kind):
                parts = [name, dataclasses.asdict(error.reason)]
                mark = base64.b64encode(json.dumps(parts).encode())
                raise kind(f"{error} [recordkit:{mark.decode()}]") from None
        raise


def error_in(text: str) -> RecordkitError | None:
    """A worker's error, out of a runner's report of the failure."""
    mark = _MARK.search(text)
    if mark is None:
        return None
    name, reason = json.loads(base64.b64decode(mark[1]))
    return _KINDS[name](Reason(**reason))
