"""Align: brings rows with holes, and rows on other clocks, together in time.

All of it rests on the distributed sort, so no input needs to fit in memory.

- `bins` makes one row of the sorted rows that share a bin or, for `pivot`, a time. A
  pivot needs no more than that, since the reader gives each name a column with holes.
- `as_of` sorts our times in among a source's rows, and sends back what each has found.
- `stage` looks up each raw row, so that Validate sees the values like any joined ones.

With `every`, it is the bins that are looked up, the empty ones too. They exist only once
a series is sorted, so CutSeries calls `bins` and `as_of` right after its own sort.
"""
