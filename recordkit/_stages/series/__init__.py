"""Cuts series of rows into records.

All rows stand in one line: series by series, each in its order. Workers hold
consecutive segments of that line, which may be cut anywhere.

1. `placing` gives each checked row its series and position. With `order`, the exchange
   sorts by these and each bucket is a segment; without it, the pieces already are.
   `ordering` has the sort's key, and what `clock` and `duplicates` do after it.
2. `runs` outlines each segment in a few numbers, and one step stitches the outlines
   together. That tells each segment where the series and runs at its edges begin and
   end, and how many earlier rows it needs.
3. `windows` lays out the records whose last row is in the segment, and `takes` makes
   their values.

`tails` stores each series' last rows. On --extend, `stored_rows` puts them before the new
rows in step 1, and `seams` has the rules for where both meet.

`carry` decides which rows are bad, so it has a round of step 2 to itself beforehand.
`segments` and `records` have the pipeline's steps, and `in_memory` does without them.
"""
