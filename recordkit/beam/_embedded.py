"""Runs a conversion on Beam's embedded runner: a thread of this process, and no socket."""

import threading
from collections.abc import Callable

import apache_beam as beam
from apache_beam.options.pipeline_options import DirectOptions, PipelineOptions
from apache_beam.runners.portability.fn_api_runner import FnApiRunner

from recordkit._base.errors import warn
from recordkit._dataset.info import Manifest
from recordkit._engine.pool import worker_died
from recordkit._engine.task import BEFORE_ALL, Monitor
from recordkit._job.job import Job
from recordkit.beam._stages import add_conversion

_SECONDS_BETWEEN_UPDATES = 0.1
# Beam only feeds our pool, which it can reach from this process alone.
_FIXED_OPTIONS = {"direct_num_workers": 1, "direct_running_mode": "in_memory"}


def _fix_options(options: PipelineOptions) -> None:
    direct = options.view_as(DirectOptions)
    for name, value in _FIXED_OPTIONS.items():
        if getattr(direct, name) != value:
            warn(
                f"--{name} is not used: recordkit runs workers of its own. Set their "
                "number with --workers."
            )
            setattr(direct, name, value)


def run_embedded(
    job: Job,
    options: PipelineOptions | None,
    monitor: Monitor,
    show: Callable[[Monitor], None],
) -> Manifest:
    """Runs a job whose pool is open, and shows its progress meanwhile."""
    options = PipelineOptions([]) if options is None else options
    _fix_options(options)
    # The runner is named, because DirectRunner first tries to download Prism.
    pipeline = beam.Pipeline(FnApiRunner(), options)
    add_conversion(pipeline, job)
    ended = threading.Event()

    def drive() -> None:
        try:
            pipeline.runner.run_pipeline(pipeline, options)
        except BaseException as error:
            monitor.fail(BEFORE_ALL, error)
        finally:
            ended.set()

    threading.Thread(target=drive, name="recordkit", daemon=True).start()
    try:
        while not ended.wait(_SECONDS_BETWEEN_UPDATES):
            show(monitor)
    except BaseException as interruption:
        # Tasks stop at their next batch. Only then is it safe to clean up.
        monitor.fail(BEFORE_ALL, interruption)
        ended.wait()
        raise
    if isinstance(monitor.failure, MemoryError | SystemExit):
        raise worker_died(type(monitor.failure).__name__) from monitor.failure
    if monitor.failure is not None:
        raise monitor.failure
    show(monitor)
    assert monitor.result is not None
    return monitor.result
