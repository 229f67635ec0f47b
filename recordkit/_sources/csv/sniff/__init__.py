"""Finds out, from the two ends of a file, how it is written and which lines are data.

`sample` reads the first rows, `dialect` finds their separator, and `header` finds a
schema's columns in them. `classify`, `table_ends` and `subtotals` tell titles, units,
footers and sums from data. They see only rows of cells, so they serve any format.
`propose` turns all this into keys of the schema, for `infer`.
"""
