"""Timing and reporting for all benchmarks. It needs only NumPy, for `baselines/gpu.py`."""

import statistics
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from timeit import repeat, timeit

import numpy as np

# Long enough for one library's spin-waiting threads to sleep before the next library is timed.
PAUSE_SECONDS = 0.1
SHORT_CALL_SECONDS = 0.3


@dataclass(frozen=True)
class Measurement:
    """One measured value, with an optional lower or upper target."""

    name: str
    value: float
    unit: str
    at_least: float | None = None
    at_most: float | None = None

    def __str__(self) -> str:
        value = f"{self.value:,.0f}" if self.value >= 100 else f"{self.value:.2f}"
        line = f"  {self.name:<58}{value:>9} {self.unit:<10}"
        if self.at_least is not None:
            line += f" target >= {self.at_least:g}: {_format_status(self.value >= self.at_least)}"
        if self.at_most is not None:
            line += f" target <= {self.at_most:g}: {_format_status(self.value <= self.at_most)}"
        return line.rstrip()


def _format_status(is_met: bool) -> str:
    return "met" if is_met else "MISSED"


def time_interleaved(
    functions: Mapping[str, Callable[[], object]], rounds: int = 7
) -> dict[str, float]:
    """Return each function's median seconds over `rounds` interleaved rounds, after a warm-up.

    A short call is repeated at once and timed again, to exclude the wake-up of its threads.
    """
    samples: dict[str, list[float]] = {name: [] for name in functions}
    for _ in range(rounds + 1):
        for name, function in functions.items():
            time.sleep(PAUSE_SECONDS)
            seconds = timeit(function, number=1)
            if seconds < SHORT_CALL_SECONDS:
                seconds = timeit(function, number=1)
            samples[name].append(seconds)
    return {name: statistics.median(times[1:]) for name, times in samples.items()}


def measure_gemm_flops(size: int = 2048) -> float:
    """Return the FLOP/s of a large float32 matrix multiplication on all cores, best of twelve."""
    a, b = np.random.default_rng(0).standard_normal((2, size, size), np.float32)
    matmul = partial(np.matmul, a, b, out=np.empty_like(a))
    return 2 * size**3 / min(repeat(matmul, number=1, repeat=12))


def run_benchmark_module(name: str) -> list[Measurement]:
    """Import the benchmark `name` and run it."""
    return list(import_module(f"experiments.bench.{name}").run_benchmark())
