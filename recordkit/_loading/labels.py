"""The classes of a dataset's label: their names and their weights."""

from collections.abc import Mapping

from recordkit._base.errors import SchemaError
from recordkit._base.wording import listed, quoted, suggestion
from recordkit._dataset.selection import Selection
from recordkit._dataset.statistics.field_statistics import stored_classes
from recordkit._schema.specs import RecordSpec, role_names

_MOST_PLAIN_CLASSES = 100_000  # A label with larger numbers is no class index.


def class_names(record: RecordSpec, name: str | None) -> list[str]:
    """The classes of a field, or else of the label, in the order of their indexes."""
    with_classes = [key for key, own in record.fields.items() if own.type.class_names]
    others = f" These have classes: {listed(with_classes)}." if with_classes else ""
    if name is None:
        labels = role_names(record.label)
        if len(labels) != 1:
            raise SchemaError(
                f"The dataset has no single label, so name a field.{others}"
            )
        (name,) = labels
    if name not in record.fields:
        hint = suggestion(str(name), list(record.fields))
        raise SchemaError(f"There is no field {quoted(name)}. {hint}")
    if name not in with_classes:
        raise SchemaError(
            f"The field {quoted(name)} has no `classes`, so its values are stored as "
            f"they are.{others}"
        )
    return list(record.fields[name].type.class_names)


def _balancing(counts: Mapping[int, int]) -> dict[int, float]:
    present = {index: count for index, count in counts.items() if count}
    rows = sum(present.values())
    weights = dict.fromkeys(range(max(counts) + 1), 1.0)
    for index, count in present.items():
        weights[index] = rows / (len(present) * count)
    return weights


def class_weights(selection: Selection, label: str | None) -> dict[int, float]:
    """For each class index, the weight that gives all stored classes an equal say."""
    record = selection.record
    if not label and not selection.labelled:
        raise SchemaError(
            f"Some or all of {quoted(selection.name)} has no label, so it has no class "
            "weights. Name the training split."
        )
    names = role_names(label or record.label)
    field = record.fields.get(names[0]) if len(names) == 1 else None
    if field is None or field.shape:
        raise SchemaError(
            "Class weights need one label with a single value. Give `label=NAME`."
        )
    counts = stored_classes(field, selection.statistics()[names[0]])
    if counts and field.type.class_names:
        return _balancing(counts)
    if counts and min(counts) >= 0 and max(counts) < _MOST_PLAIN_CLASSES:
        return _balancing(counts)
    raise SchemaError(
        f"Class weights need class indexes. Give {quoted(names[0])} `classes` and "
        "convert again."
    )
