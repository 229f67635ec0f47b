"""What every step knows about the conversion that it is part of."""

import secrets
from collections.abc import Mapping
from dataclasses import dataclass, field

from recordkit._base.errors import DataError, UsageError
from recordkit._base.lazy import lazy
from recordkit._dataset.commit import Transaction
from recordkit._schema.model import SchemaModel
from recordkit._schema.resolve import record_spec, series_spec
from recordkit._schema.series import SeriesSpec
from recordkit._schema.specs import RecordSpec, RowSpec
from recordkit._stages.cuts import read_cuts
from recordkit._stages.hidden_fields import (
    SPLIT_FROM,
    check_sources,
    field_for,
    with_hidden_fields,
)
from recordkit._stages.options import Options


class StillRunningError(DataError):
    """The launcher lost touch with a remote job, whose work folder must stay."""


class TemplateOnlyError(UsageError):
    """Beam only described the job for a template's launcher: there is no dataset yet."""


@dataclass(frozen=True)
class Job:
    """A conversion.

    Attributes:
        transaction: The change of the output folder that it is, or is a part of.
        label: What messages call an input that was a table, not a file.
        spill: A local folder for exchanges. Without one, the runner carries the rows.
        launched: A launcher waits for the job's errors.
        run: Tells this conversion from all others.
    """

    transaction: Transaction
    schema: SchemaModel
    options: Options
    inputs: tuple[str, ...] = ()
    zipped: Mapping[str, str] = field(default_factory=dict)
    label: str | None = None
    spill: str | None = None
    launched: bool = False
    run: str = field(default_factory=lambda: secrets.token_hex(8))

    def __post_init__(self) -> None:
        check_sources(self.row, self.zipped, self.options.join)
        if self.options.is_cut_at_values:
            read_cuts(self.options, self.row.fields[self.split_field])

    @property
    def output(self) -> str:
        return self.transaction.output

    @property
    def work(self) -> str:
        return self.transaction.work

    @property
    def record(self) -> RecordSpec:
        return record_spec(self.schema)

    @lazy
    def row(self) -> RowSpec:
        """What is read from each row, the hidden fields included."""
        return with_hidden_fields(self.schema, self.options)

    @property
    def has_series(self) -> bool:
        return self.schema.series is not None

    @lazy
    def series(self) -> SeriesSpec:
        spec = series_spec(self.schema)
        assert spec is not None, "Ask `has_series` first."
        return spec

    @property
    def split_field(self) -> str:
        """The field that --split-by is read as."""
        return field_for(self.row, str(self.options.split_by), SPLIT_FROM)
