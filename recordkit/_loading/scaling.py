"""Applies `scale` and `scale_by` to a batch, and undoes them for a model's outputs.

Readers scale, so an encoder leaves these fields as they are.
"""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from recordkit._base.errors import UsageError
from recordkit._base.wording import quoted
from recordkit._dataset.statistics import FieldStatistics
from recordkit._loading.preprocessing import Operations, Scale, scale_of, scaled
from recordkit._schema.specs import RecordSpec, StoredField

# A spread below this share of the mean is what float64 leaves of a constant window.
_ROUNDING = 1e-13


def _may_lack_values(field: StoredField) -> bool:
    return field.may_be_missing or field.pad is not None or field.is_variable


def _working_dtype(field: StoredField) -> str:
    """Only float32 values can be scaled in float32 with no loss."""
    return "float32" if field.type.tensor == "float32" else "float64"


def _mean_and_std(ops: Operations, values: Any, field: StoredField) -> tuple[Any, Any]:
    """Of each record and channel, as `[batch, channels]`. NaN and padding do not count."""
    dtype = _working_dtype(field)
    values = ops.cast(values, dtype)
    if len(field.shape) == 1:
        values = ops.expand_dims(values, -1)
    steps = tuple(range(1, len(values.shape) - 1))
    is_absent, count = None, field.size / values.shape[-1]
    if _may_lack_values(field):
        is_absent = ops.isnan(values)
        if field.is_variable:
            is_absent = is_absent | ops.is_negative_zero(values)
        count = ops.clip(ops.sum(ops.cast(~is_absent, "float64"), steps), 1, np.inf)

    def average(terms: Any) -> Any:
        if is_absent is not None:
            terms = ops.where(is_absent, np.float64(0), terms)
        return ops.sum(terms, steps) / count

    mean = average(ops.cast(values, "float64"))
    centre = _along(ops, ops.cast(mean, dtype), len(values.shape))
    deviations = ops.cast(values - ops.broadcast_to(centre, values.shape), "float64")
    std = average(deviations * deviations) ** 0.5
    return mean, ops.where(std > abs(mean) * _ROUNDING, std, np.float64(1))


def _along(ops: Operations, by_channel: Any, axes: int) -> Any:
    """`[batch, channels]`, shaped to combine with a batch that has so many axes."""
    channels = (*[1] * (axes - 2), by_channel.shape[-1]) if axes > 1 else ()
    return ops.reshape(by_channel, (-1, *channels))


def _for_field(ops: Operations, of_window: Any, field: StoredField) -> Any:
    """A window's means or spreads, for the channels of a field that goes by it."""
    if field.scale_channels != tuple(range(of_window.shape[-1])):
        of_window = ops.stack([of_window[:, at] for at in field.scale_channels], axis=1)
    return _along(ops, ops.cast(of_window, _working_dtype(field)), 1 + len(field.shape))


@dataclass(frozen=True)
class Scaler:
    """Scales some fields of a record.

    Attributes:
        fields: Those that it scales.
        sources: The fields whose values in each record give a mean and a spread.
        fitted: The scale of each field that goes by the training split instead.
    """

    fields: dict[str, StoredField]
    sources: dict[str, StoredField]
    fitted: Mapping[str, Scale]

    def scaled(
        self, ops: Operations, arrays: Mapping[str, Any], features: Collection[str]
    ) -> dict[str, Any]:
        """Those of `arrays` that it scales, as float32.

        A missing value is 0 in a feature. In a label it is NaN, as 0 would be learnt.
        """
        windows = {
            name: _mean_and_std(ops, arrays[name], field)
            for name, field in self.sources.items()
        }
        # A window and its horizon may share their means and spreads.
        in_shape: dict[object, list[Any]] = {}
        results = {}
        for name, field in self.fields.items():
            if name not in arrays:
                continue
            values, missing = arrays[name], 0.0 if name in features else np.nan
            if name in self.fitted:
                result = scaled(ops, values, self.fitted[name], missing)
            else:
                dtype = _working_dtype(field)
                key = field.scale_by, field.scale_channels, dtype, *values.shape
                if key not in in_shape:
                    in_shape[key] = [
                        ops.broadcast_to(_for_field(ops, each, field), values.shape)
                        for each in windows[str(field.scale_by)]
                    ]
                mean, std = in_shape[key]
                result = ops.cast((ops.cast(values, dtype) - mean) / std, "float32")
                if _may_lack_values(field):
                    result = ops.where(ops.isnan(result), missing, result)
            if field.is_variable:  # Padding stays what it is.
                result = ops.where(ops.is_negative_zero(values), -0.0, result)
            results[name] = result
        return results

    def unscaled(self, ops: Operations, name: str, outputs: Any, decoded: Any) -> Any:
        """A model's outputs for a label, in the label's own units, as float64.

        They have the label's shape, and perhaps more axes after it, as for quantiles.
        `decoded` has the fields that the model's batch was made of.
        """
        field, outputs = self.fields[name], ops.cast(outputs, "float64")
        if name in self.fitted:
            mean, std = self.fitted[name].mean, self.fitted[name].std
        else:
            source, window = self.sources[str(field.scale_by)], decoded[field.scale_by]
            if source.is_variable:
                window = window.padded(source.batch_padding)
            mean, std = (
                ops.cast(_for_field(ops, each, field), "float64")
                for each in _mean_and_std(ops, window, source)
            )
        for _ in outputs.shape[1 + len(field.shape) :]:
            mean, std = mean[..., None], std[..., None]
        return outputs * std + mean


def fitted_scaler(
    record: RecordSpec, names: Iterable[str], found: Mapping[str, FieldStatistics]
) -> Scaler:
    """For those of some fields that are scaled. `found` is of the training rows."""
    fields = {n: record.fields[n] for n in names if record.fields[n].is_scaled}
    standard = {name: field for name, field in fields.items() if field.scale}
    fitted = {}
    for name, field in standard.items():
        if (field.scale_by or name) not in found:
            raise UsageError(
                f"{quoted(name)} has `scale: standard`, but no training split gives its "
                "mean and spread. Read a dataset that `recordkit convert` wrote with that "
                "field, without `schema`; or take the key out."
            )
        fitted[name] = scale_of(field, found[field.scale_by or name])
    sources = [f.scale_by for f in fields.values() if f.scale_by and not f.scale]
    return Scaler(fields, {name: record.fields[name] for name in sources}, fitted)
