"""Executing many runs at once, on this machine's cores or on a Dask cluster."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from lasagne_daps.common.errors import logger
from lasagne_daps.common.malloc import tune_malloc
from lasagne_daps.common.parallel import run_jobs
from lasagne_daps.common.runs.run import Run
from lasagne_daps.common.runtime.device import select_device

Result = TypeVar("Result")


def map_runs(
    job: Callable[..., Result],
    runs: Sequence[Run],
    *sequences: Sequence[Any],
    scheduler: str | None = None,
) -> Iterator[Result]:
    """Yield `job(run, *items)` for each run, in order, with one run for each core.

    The networks are small, so one process for each core is faster than threads. The runs of a GPU
    execute one after another.

    Parameters
    ----------
    job : callable
        Takes a run with absolute paths, and one item of each of `sequences`. It must be picklable.
    runs : sequence of Run
        The runs. Those without a thread count use one thread, so that their weights do not depend
        on the number of workers.
    *sequences : sequence
        Further arguments of `job`, as for `map`.
    scheduler : str, optional
        The address of a Dask scheduler to run on.
    """
    from lasagne_daps.common.runtime.cpu.threads import CORE_COUNT  # Imports joblib, which is slow.

    runs = [replace(run.make_absolute(), threads=run.threads or 1) for run in runs]
    process_count = CORE_COUNT // max((run.threads or 1 for run in runs), default=1)
    if any(run.device != "cpu" for run in runs):
        process_count = 1
    items = list(zip(runs, *sequences, strict=True))
    execute = partial(_execute_job, job, os.getpid())
    return run_jobs(execute, items, "Runs", scheduler, min(process_count, len(runs)))


def _execute_job(job: Callable[..., Result], parent_pid: int, arguments: tuple) -> Result:
    from lasagne_daps.common.runtime.cpu.threads import use_thread_count

    run = arguments[0]
    if os.getpid() != parent_pid:  # Only a command may tune the allocator of the caller's process.
        tune_malloc()
    select_device(run.device)
    # Each run's history.csv has its epochs.
    with use_log_level("ERROR"), use_thread_count(run.threads):
        return job(*arguments)


@contextmanager
def use_log_level(level: str) -> Iterator[None]:
    """Set the level of the package's logger during a block."""
    previous = logger.level
    logger.setLevel(level)
    try:
        yield
    finally:
        logger.setLevel(previous)
