"""The exceptions and the warning that recordkit raises."""

import os
import traceback
import warnings


class RecordkitError(Exception):
    """The base of every error that recordkit raises on purpose."""


class SchemaError(RecordkitError):
    """The schema is not valid, or a call names something that it does not have."""


class UsageError(RecordkitError, ValueError):
    """The arguments of a call are wrong, whatever the data holds."""


class DataError(RecordkitError):
    """An input or a dataset does not hold what it should."""


class RecordkitWarning(UserWarning):
    """The job succeeded, but something about the data deserves a look."""


_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep


def warn(message: str) -> None:
    own_frames = 0
    for frame in reversed(traceback.extract_stack()):
        if not frame.filename.startswith(_PACKAGE):
            break
        own_frames += 1
    warnings.warn(message, RecordkitWarning, stacklevel=own_frames + 1)
