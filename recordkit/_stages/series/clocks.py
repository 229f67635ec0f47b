"""Checks the times in a segment and its halo, for restarts and for holes."""

from recordkit._job.job import Job
from recordkit._stages.series.holes import LargestHole, largest_hole, refuses_holes
from recordkit._stages.series.restarts import refuse_restarts, refuses_restarts
from recordkit._stages.series.runs import SegmentLocation, SegmentRows

_ROWS_TO_JUDGE = 100  # Enough of one series to show a restart or a hole.


def halo_rows(job: Job, location: SegmentLocation) -> int:
    """With these, a restart or a hole is seen at a segment's edge as anywhere else."""
    if not (refuses_restarts(job) or refuses_holes(job.series)):
        return 0
    return min(location.start - int(location.series_bounds[0]), _ROWS_TO_JUDGE)


def check_clock(job: Job, segment: SegmentRows) -> LargestHole:
    """Refuses a restart, and finds the largest hole, in a segment and its halo."""
    rows = segment.rows
    start, stop = segment.series_bounds[-2:].tolist()
    if stop > len(rows) and len(rows) - start < _ROWS_TO_JUDGE:
        # Too little of the last series is here. The next segment's halo has all that.
        rows = rows.slice(0, max(start, 0))
    if not len(rows):
        return LargestHole()
    if not job.series.combines_rows:  # Else that was done before they were combined.
        refuse_restarts(job, rows)
    if not refuses_holes(job.series):
        return LargestHole()
    return largest_hole(job, rows, segment.run_bounds)
