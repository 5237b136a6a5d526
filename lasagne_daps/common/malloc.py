"""Tuning of glibc's allocator. It affects the whole process, so only commands may call it."""

import ctypes

# Parameters of `mallopt`, from malloc.h.
M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4


def tune_malloc() -> None:
    """Make glibc retain up to 1 GB of freed memory until the process ends.

    Every training step allocates the same large arrays. By default each is returned to the
    operating system, and the page faults of the next step can take as long as its arithmetic.
    """
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(M_TRIM_THRESHOLD, 1 << 30)
        mallopt(M_MMAP_MAX, 0)
