"""What every step knows about the conversion that it is part of."""

import dataclasses
import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from .._dataset.commit import work_folder
from .._errors import DataError, UsageError
from .._files import Entry
from .._schema.field import Field
from .._schema.model import Schema
from .._sources.scan import Input, bind
from .._wording import quoted
from .options import Options


class StillRunningError(DataError):
    """The launcher lost touch with a remote job, whose work folder must therefore stay."""


class TemplateOnlyError(UsageError):
    """Beam wrote the job's description for a template's launcher, so there is no dataset to return yet."""


@dataclass(frozen=True)
class Job:
    output: str
    schema: Schema
    options: Options
    inputs: tuple[str, ...] = ()
    zipped: Mapping[str, str] = field(default_factory=dict)
    label: str | None = None  # What messages call an input that was a table, not a file.
    spill: str | None = None  # A local folder for exchanges. Without one, the runner carries the data.
    launched: bool = False  # A launcher holds the output's lock, and looks for errors in the runner's report.
    run: str = field(default_factory=lambda: secrets.token_hex(8))

    def __post_init__(self) -> None:
        wanted = {own.source: name for name, own in self.schema.fields.items() if own.source is not None}
        for source in wanted.keys() - self.zipped.keys():
            raise UsageError(f"The field {quoted(wanted[source])} has a `source`. Give --zip {source}=FILE.")
        for source in self.zipped.keys() - wanted.keys():
            raise UsageError(f"No field takes columns from --zip {quoted(source)}. Give one `source: {source}`.")

    @property
    def work(self) -> str:
        return work_folder(self.output, self.run)

    @property
    def reading(self) -> Schema:
        """The schema, with a text field for a column that only decides the split."""
        name = self.options.group_by or self.options.split_by
        if name is None or name in self.schema.fields:
            return self.schema
        return self.schema.model_copy(update={"fields": {**self.schema.fields, name: Field(type="string")}})

    def bound(self, name: str | None, files: Sequence[Entry]) -> Input:
        """The main input or a zipped one, with its columns resolved in its first file."""
        if self.zipped and len(files) > 1:
            raise UsageError(f"--zip pairs single files, but {quoted(files[1].path, 300)} is one of several.")
        fields = {key: own for key, own in self.reading.fields.items() if own.source == name}
        source = Input(name, fields, self.schema._csv_for(name), label=self.label if name is None else None)
        return dataclasses.replace(source, binding=bind(source, files))
