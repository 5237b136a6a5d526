"""A pool with one thread for each core, in which BLAS is single-threaded.

OpenBLAS's own threads busy-wait after every call, and would take the cores from our kernels.
"""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from functools import cache
from itertools import pairwise
from typing import TypeVar

import joblib
import numpy as np
from threadpoolctl import ThreadpoolController

Item = TypeVar("Item")
Result = TypeVar("Result")

_BLAS = ThreadpoolController().select(user_api="blas")
# BLAS's count respects the CPU affinity and OMP_NUM_THREADS, and joblib's a container's CPU quota.
CORE_COUNT: int = min(
    max((library["num_threads"] for library in _BLAS.info()), default=1), joblib.cpu_count()
)

_thread_count = CORE_COUNT
_blas_lock = threading.Lock()
_original_blas_counts: list[int] = []
_blas_user_count = 0


@cache
def _get_pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(CORE_COUNT, thread_name_prefix="kernel")


def get_thread_count() -> int:
    """Return the number of parts that kernels split their work into. Rounding depends on it."""
    return _thread_count


@contextmanager
def use_thread_count(count: int) -> Iterator[None]:
    """Compute as with `OMP_NUM_THREADS=count` during a block, in the whole process."""
    global _thread_count
    previous, _thread_count = _thread_count, count
    try:
        with _BLAS.limit(limits=count):
            yield
    finally:
        _thread_count = previous


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Make BLAS single-threaded during a block.

    BLAS's thread count is global, and blocks in several threads may overlap in any order. So the
    first block to start sets the limit, and the last one to end restores the original count.
    """
    global _blas_user_count, _original_blas_counts
    with _blas_lock:
        if not _blas_user_count:
            _original_blas_counts = [library.num_threads for library in _BLAS.lib_controllers]
            _set_blas_thread_counts([1] * len(_original_blas_counts))
        _blas_user_count += 1
    try:
        yield
    finally:
        with _blas_lock:
            _blas_user_count -= 1
            if not _blas_user_count:
                _set_blas_thread_counts(_original_blas_counts)


def _set_blas_thread_counts(counts: Sequence[int]) -> None:
    for library, count in zip(_BLAS.lib_controllers, counts, strict=True):
        library.set_num_threads(count)
        # Otherwise threadpoolctl 3.8 ignores the next change if another thread makes it.
        if hasattr(library, "clear_controlling_thread"):
            library.clear_controlling_thread()


def parallel_map(function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """Return `function(item)` for all items, computed concurrently; the first on this thread."""
    futures = [_get_pool().submit(function, item) for item in items[1:]]
    try:
        return [function(item) for item in items[:1]] + [future.result() for future in futures]
    finally:
        wait(futures)


def split_range(size: int, min_size: int = 1) -> list[slice]:
    """Split `range(size)` into one slice for each thread, or fewer so that each has `min_size`."""
    count = max(1, min(get_thread_count(), size // min_size))
    return [slice(a, b) for a, b in pairwise(size * i // count for i in range(count + 1))]


def parallel_matmul(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Return `a @ b`, with the result's longer axis split among the cores."""
    # `matmul` uses a slow loop instead of BLAS unless one stride is a single element.
    a, b = (m if m.itemsize in m.strides and min(m.strides) > 0 else m.copy() for m in (a, b))
    (rows, depth), columns = a.shape, b.shape[1]
    out = np.empty((rows, columns), np.result_type(a, b))
    min_size = 1 + 2_000_000 // max(1, depth * min(rows, columns))
    parts = split_range(max(rows, columns), min_size)
    if rows >= columns:
        parallel_map(lambda part: np.matmul(a[part], b, out=out[part]), parts)
    else:
        parallel_map(lambda part: np.matmul(a, b[:, part], out=out[:, part]), parts)
    return out
