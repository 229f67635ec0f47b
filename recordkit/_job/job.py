"""What every step knows about the conversion that it is part of."""

import dataclasses
import secrets
from collections.abc import Mapping
from dataclasses import dataclass, replace

import pyarrow as pa

from recordkit._base import lazy
from recordkit._base.errors import DataError, UsageError
from recordkit._dataset.commit import Transaction
from recordkit._dataset.info import Grouping, grouping_for, with_unit
from recordkit._dataset.origins import origin_schema
from recordkit._job.hidden_fields import (
    SPLIT_FROM,
    check_binned_sources,
    check_sources,
    field_for,
    with_hidden_fields,
)
from recordkit._job.options import Options
from recordkit._job.order_key import read_cuts
from recordkit._schema.model import SchemaModel
from recordkit._schema.resolve import record_spec, series_spec
from recordkit._schema.specs import RecordSpec, RowSpec, SeriesSpec


class StillRunningError(DataError):
    """The launcher lost touch with a remote job, whose work folder must stay."""


class TemplateOnlyError(UsageError):
    """Beam only described the job for a template's launcher: there is no dataset yet."""


@dataclass(frozen=True)
class Forecast:
    """What `prepare` is to make of raw rows, if the dataset's schema has a `horizon`.

    Attributes:
        horizon: The dataset's. A job has one only if a feature lies there.
        keep: The call's `keep`.
        label: The job's field that is null in the rows with no label, if they have its
            columns.
        label_history: The job's fields that have earlier values of the label.
        not_in_future: If the future's rows came apart from the history: the job's
            fields that are not read from them.
    """

    horizon: int
    keep: str | None
    label: str | None
    label_history: tuple[str, ...]
    not_in_future: tuple[str, ...] = ()


@dataclass(frozen=True)
class Job:
    """A conversion.

    Attributes:
        transaction: The change of the output folder that it is, or is a part of.
        label: What messages call an input that was a table, not a file.
        spill: A local folder for the distributed sort. Without one, the runner carries the rows.
        launched: A launcher waits for the job's errors.
        input_grouping: Which of the input's records belong together, if it is a dataset.
        for_prepare: It runs in memory, for `prepare` or `predict`, and writes nothing.
        forecast: Only then, and only if the dataset's schema has a `horizon`.
        run: Tells this conversion from all others.
    """

    transaction: Transaction
    schema: SchemaModel
    options: Options
    inputs: tuple[str, ...] = ()
    zipped: Mapping[str, str] = dataclasses.field(default_factory=dict)
    label: str | None = None
    spill: str | None = None
    launched: bool = False
    input_grouping: Grouping | None = None
    for_prepare: bool = False
    forecast: Forecast | None = None
    run: str = dataclasses.field(default_factory=lambda: secrets.token_hex(8))

    def __post_init__(self) -> None:
        check_sources(self.row, self.zipped, self.options.join, self.for_prepare)
        if self.has_bins:
            check_binned_sources(self.schema, self.row)
        if self.options.is_cut_at_values:
            read_cuts(self.options, self.row.fields[self.split_field])
        if self.splits_records_again and not self.grouping.is_known:
            raise UsageError(
                "The input's records may belong to series or groups, but do not say to "
                "which, so new splits could leak. Name the field to keep together with "
                "--group-by, or convert the rows that the records were made from. If "
                "they are independent, give --unrelated."
            )
        if self.splits_records_again and not self.has_series:
            self._check_cuts_no_series()

    def _check_cuts_no_series(self) -> None:
        """Windows that were cut already may share rows across any new cut."""
        grouping, options = self.grouping, self.options
        keys = (None, grouping.group_by, *(grouping.by or ()))
        is_cut = options.split_mode == "ordered" or options.split_by not in keys
        if grouping.has_series and is_cut:
            raise UsageError(
                "The input's records are windows of series, so those on both sides of a "
                "new cut could share rows. Cut the rows that the records were made from, "
                "or give fractions alone, to keep each series whole. If the records "
                "are independent, give --unrelated."
            )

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

    @property
    def has_input_order(self) -> bool:
        """The elements of a PCollection, which come from no file, have no order."""
        return bool(self.inputs) or self.for_prepare

    @property
    def has_bins(self) -> bool:
        return self.has_series and self.series.every is not None

    @lazy
    def series(self) -> SeriesSpec:
        spec = series_spec(self.schema)
        assert spec is not None, "Ask `has_series` first."
        return spec

    @property
    def continues_series(self) -> bool:
        """Whether its rows may go on where the series of a dataset end."""
        is_extension = self.options.extend and not self.options.unrelated
        return is_extension and self.has_series and self.series.may_continue

    @property
    def splits_records_again(self) -> bool:
        """Whether another dataset's records are assigned to new splits."""
        has_one_split = len(self.options.split_names) == 1
        is_input = self.input_grouping is not None and not self.options.unrelated
        return is_input and not has_one_split

    @lazy
    def grouping(self) -> Grouping:
        """Which of the records belong together, by this job's word or by its input's."""
        splitting, inherited = self.options.splitting, self.input_grouping
        stated = grouping_for(self.schema, splitting)
        if inherited is None or self.options.unrelated:
            return stated
        # Windows are cut from the rows alone, whose origins are left behind.
        is_lost = self.has_series and (inherited.group_by or inherited.has_series)
        if is_lost or not inherited.is_known:
            return replace(stated, is_known=stated.group_by is not None)
        if self.has_series:
            return stated
        if self.splits_records_again:
            inherited = replace(inherited, cut_in_time=None)
        if stated.group_by is not None:
            inherited = replace(inherited, group_by=stated.group_by)
        return with_unit(inherited, splitting, has_id=self.schema.id is not None)

    @lazy
    def origin_schema(self) -> pa.Schema:
        return origin_schema(self.grouping)

    @property
    def split_field(self) -> str:
        """The field that --split-by is read as."""
        return field_for(self.row, str(self.options.split_by), SPLIT_FROM)
