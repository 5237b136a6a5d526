"""Running independent jobs in this process, in several, or on a Dask cluster."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, Future, ThreadPoolExecutor, wait
from functools import partial
from typing import Any, TypeVar

from tqdm import tqdm

from lasagne_daps.common.errors import InputError, logger, translate_errors

Item = TypeVar("Item")
Result = TypeVar("Result")

# The timeout for connecting to a scheduler. The timeout for a worker to join is six times this.
SCHEDULER_TIMEOUT_SECONDS = 10


def run_jobs(
    job: Callable[[Item], Result],
    items: Sequence[Item],
    description: str,
    scheduler: str | None = None,
    processes: int = 1,
) -> Iterator[Result]:
    """Yield `job(item)` for each item, in order, with a progress bar titled `description`.

    With a Dask `scheduler` address, `job` must be picklable, and the workers must see the same
    files under the same absolute paths. Dask reruns the jobs of a worker that dies. Without
    one, the jobs and the cores are divided among `processes` local processes.
    """
    results: Iterator[Result] = map(job, items)
    if scheduler:
        results = _run_on_cluster(job, items, scheduler)
    elif processes > 1:
        results = _run_in_processes(job, items, processes)
    yield from tqdm(results, description, len(items), leave=False, disable=None)


def _run_in_processes(
    job: Callable[[Item], Result], items: Sequence[Item], processes: int
) -> Iterator[Result]:
    from joblib import Parallel, delayed

    parallel = Parallel(processes, return_as="generator", batch_size=1)
    try:
        yield from parallel(map(delayed(job), items))
    except BrokenExecutor as error:
        raise InputError(
            f"one of {processes} worker processes was killed, probably for lack of memory; run "
            "the same command with a lower OMP_NUM_THREADS, which limits their number"
        ) from error


def _run_on_cluster(
    job: Callable[[Item], Result], items: Sequence[Item], scheduler: str
) -> Iterator[Result]:
    try:
        from distributed import Client, KilledWorker
    except ImportError:
        raise InputError('SCHEDULER needs Dask; run `pip install ".[dask]"`') from None
    hint = "check SCHEDULER, and run the same command again"
    translate_scheduler_errors = partial(translate_errors, scheduler, hint)
    with translate_scheduler_errors("no Dask scheduler answers", (OSError, ValueError)):
        client = Client(scheduler, timeout=SCHEDULER_TIMEOUT_SECONDS, set_as_default=False)
    with client:
        # Reversed and popped, so that each result is freed once it has been yielded.
        futures = client.map(job, items, pure=False)[::-1]
        while futures:
            with translate_scheduler_errors("the Dask scheduler has stopped"):
                local_future = _fetch_result(futures.pop(), client, scheduler)
            try:
                yield local_future.result()
            except KilledWorker as error:
                raise InputError(f"{scheduler}: workers keep dying; check their memory") from error


def _fetch_result(future: Any, client: Any, scheduler: str) -> Future:
    """Wait until a job's result is in this process, with a timeout while there is no worker.

    Dask has no such timeout. Waiting only for the job to finish is not enough, because the result
    is lost if its worker dies before the transfer.
    """
    from asyncio import run_coroutine_threadsafe

    transfer = client.gather(future, asynchronous=True)
    local_future, idle_seconds = run_coroutine_threadsafe(transfer, client.loop.asyncio_loop), 0
    while not wait([local_future], 1).done:
        idle_seconds = 0 if client.nthreads() else idle_seconds + 1
        if idle_seconds == 2:
            logger.info("Waiting for a worker to join %s", scheduler)
        if idle_seconds > 6 * SCHEDULER_TIMEOUT_SECONDS:
            raise InputError(f"{scheduler}: has no worker; start some with `dask worker`")
    if future.cancelled() or client.status != "running":
        raise ConnectionError("the connection was lost")
    return local_future


def prefetch_map(
    prepare: Callable[[Item], Result], items: Sequence[Item], description: str | None = None
) -> Iterator[Result]:
    """Yield `prepare(item)` for each item, while a background thread prepares the next one.

    With a `description`, a progress bar is shown.
    """
    with ThreadPoolExecutor(1) as pool:
        pending = None  # The first item is prepared here, so a single item starts no thread.
        for i in tqdm(range(len(items)), description, leave=False, disable=not description or None):
            result = pending.result() if pending else prepare(items[i])
            pending = pool.submit(prepare, items[i + 1]) if i + 1 < len(items) else None
            yield result


def group_by_size(
    items: Iterable[Item], get_size: Callable[[Item], int], max_size: int
) -> list[list[Item]]:
    """Split `items` into consecutive groups whose sizes sum to at most `max_size`.

    An item that is larger than `max_size` is a group by itself.
    """
    groups: list[list[Item]] = []
    remaining_size = -1
    for item in items:
        if (size := get_size(item)) > remaining_size:
            groups.append([])
            remaining_size = max_size
        groups[-1].append(item)
        remaining_size -= size
    return groups
