"""What new CSV files must have in common with those that a dataset was made from."""

from recordkit._dataset.info import Manifest, columns_of
from recordkit._dataset.unlabelled import label_fields
from recordkit._schema.model import SchemaModel
from recordkit._schema.resolve import record_spec, row_spec


def fewest_columns(dataset: Manifest, schema: SchemaModel) -> int:
    """How many columns new CSV without a header needs, for `schema` to find its own.

    That is as many as the dataset's input had, but for a label that stands last.
    """
    before, now = (row_spec(own).fields_of(None) for own in (dataset.schema, schema))
    is_numbered = all(
        csv.header is False and not csv.names
        for csv in (dataset.schema.csv, schema.csv)
    )
    shared = before.keys() & now.keys()
    if not is_numbered or any(before[n].columns != now[n].columns for n in shared):
        return 0
    labels, others = set[int](), set[int]()
    label_names = label_fields(record_spec(dataset.schema))
    for name, field in before.items():
        columns = (*(columns_of(dataset, name) or ()), *(field.columns or ()))
        positions = labels if name in label_names else others
        positions.update(int(column) for column in columns if column.isdecimal())
    last = max(others, default=-1)
    count = dataset.conversions[0].column_count or max([last, *labels]) + 1
    return count - sum(position > last for position in labels)


def needs_footer(dataset: Manifest, schema: SchemaModel) -> bool:
    """Whether `schema` skips the dataset's footer, and that did not look like data."""
    lines, warnings = dataset.schema.csv.skip_footer, dataset.conversions[0].warnings
    looked_like_data = any("`csv.skip_footer`" in warning for warning in warnings)
    return bool(lines) and schema.csv.skip_footer == lines and not looked_like_data
