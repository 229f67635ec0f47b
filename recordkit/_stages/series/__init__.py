"""CutSeries: puts the rows of each series in order, and cuts them into windows.

Think of all rows as one long table, series after series, each in its order. A series
may be larger than memory, so that table is cut into *segments*, anywhere, and each task
has one. A window that crosses a cut belongs to the segment with its last row.

1. `ordering` adds each row's keys, by which the distributed sort makes the segments.
   `repeated_hours` finishes the sort where local time goes back.
2. `runs` summarizes each segment in a few numbers. From all summaries, each segment
   learns where the series and runs that cross its edges start and stop.
3. `segments` gives each a copy of the rows just before it that it needs: its *halo*.
4. `clocks` refuses `restarts` and `holes`, `windows` lays out the records, and
   `aggregations` makes their values. If they overlap much, `size` measures them first.

With `every` or `pivot`, `bins` combines each segment's rows after step 1. A pivot needs
no more, as the reader gives each name a column with holes. `bins` then adds the empty
bins, and `as_of` finds their values in other sources.

`stage` has these steps. `forward_fill` can make a row bad, which ends its run, so steps
2 and 3 are done once more for it, beforehand. `tails` keeps the last rows of each
series for --extend, and `future` handles the rows of a forecast that are still to come.
"""
