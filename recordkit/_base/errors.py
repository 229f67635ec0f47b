"""The exceptions and the warning that recordkit raises, and the reasons that they give.

Messages are for people. Code that must tell one fault from another looks at the class
of an error, or at the parts of its `Reason`, and never searches the text.
"""

import os
import traceback
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep


@dataclass(frozen=True)
class Reason:
    """Why an error was raised, or why a row is bad.

    Attributes:
        finding: What was found, with no full stop at its end. For a bad row it reads on
            from the value, as in "is not a number".
        remedy: What to do about it, likewise without the last full stop.
        keys: The schema keys that the remedy proposes, such as {"csv.decimal": ","}.
            A value is one that JSON can hold, or None where the user must choose it.
    """

    finding: str
    remedy: str = ""
    keys: Mapping[str, object] = field(default_factory=dict, hash=False)

    def __str__(self) -> str:
        return f"{self.finding}. {self.remedy}" if self.remedy else self.finding


class RecordkitError(Exception):
    """The base of every error that recordkit raises on purpose.

    It takes a `Reason` or, where no code needs the parts, a whole message.
    """

    @property
    def reason(self) -> Reason:
        """The error's parts. A whole message counts as a finding."""
        if self.args and isinstance(self.args[0], Reason):
            return self.args[0]
        return Reason(str(self).removesuffix("."))

    def __str__(self) -> str:
        if self.args and isinstance(self.args[0], Reason):
            text = str(self.args[0])
            return text if text.endswith("?") else f"{text}."
        return super().__str__()


class SchemaError(RecordkitError):
    """The schema is not valid, or a call names something that it does not have."""


class UsageError(RecordkitError, ValueError):
    """The arguments of a call are wrong, whatever the data holds."""


class DataError(RecordkitError):
    """An input or a dataset does not hold what it should."""


class RecordkitWarning(UserWarning):
    """The job succeeded, but something about the data deserves a look."""


def warn(message: str) -> None:
    """Issues a `RecordkitWarning` that points at the user's line, not at one of ours."""
    frames_in_package = 0
    for frame in reversed(traceback.extract_stack()):
        if not frame.filename.startswith(_PACKAGE):
            break
        frames_in_package += 1
    warnings.warn(message, RecordkitWarning, stacklevel=frames_in_package + 1)
