"""Run a `daps` or `wsdec` command, and record when it is in a network or waits for Java.

Usage: python -m experiments.bench.probe OUTPUT_JSON PROGRAM ARGUMENT...
"""

import json
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterable
from functools import wraps
from importlib import import_module
from pathlib import Path
from typing import Any

PACKAGES = {"daps": "lasagne_daps", "wsdec": "wsdec_theano"}
Interval = tuple[float, float]


class Recorder:
    """The wall-clock intervals of calls, by category. A nested call is not recorded."""

    def __init__(self) -> None:
        self.intervals: dict[str, list[Interval]] = {"network": [], "java": [], "nms": []}
        self._state = threading.local()

    def wrap_function(self, function: Callable, category: str) -> Callable:
        """Return a version of `function` whose calls are recorded under `category`."""

        @wraps(function)
        def call_and_record(*arguments: Any, **keywords: Any) -> Any:
            if getattr(self._state, "is_recording", False):
                return function(*arguments, **keywords)
            self._state.is_recording, start = True, time.perf_counter()
            try:
                return function(*arguments, **keywords)
            finally:
                self.intervals[category].append((start, time.perf_counter()))
                self._state.is_recording = False

        return call_and_record

    def summarize_seconds(self) -> dict[str, float]:
        """Return the seconds in the networks, and the further seconds of waiting for Java."""
        network = measure_union(self.intervals["network"])
        both = measure_union(self.intervals["network"] + self.intervals["java"])
        return {"network": network, "java": both - network}


def measure_union(intervals: Iterable[Interval]) -> float:
    """Return the length of the union of (start, end) `intervals`."""
    length, covered_end = 0.0, -float("inf")
    for start, end in sorted(intervals):
        length += max(0, end - max(start, covered_end))
        covered_end = max(covered_end, end)
    return length


def install_recorder(recorder: Recorder, program: str, assign: Callable = setattr) -> None:
    """Use `assign` to replace the functions through which `program` runs networks and Java."""
    from lasagne_daps.common.functions import Function

    targets: list[tuple[type, str, str]] = [(Function, "__call__", "network")]
    if program == "daps":
        from lasagne_daps.inference.nms import NonMaximumSuppression

        # NMS is a compiled function too, but no network.
        targets.append((NonMaximumSuppression, "__call__", "nms"))
    else:
        from wsdec_theano.scoring.line_process import LineProcess

        targets.append((LineProcess, "send_requests", "java"))
        run, run_java = subprocess.run, recorder.wrap_function(subprocess.run, "java")

        def run_process(command: Any, **keywords: Any) -> Any:
            return (run_java if command[0] == "java" else run)(command, **keywords)

        assign(subprocess, "run", run_process)
    for owner, name, category in targets:
        assign(owner, name, recorder.wrap_function(getattr(owner, name), category))


def main() -> int:
    """Run the command in `sys.argv`, write its seconds by category, and return its exit status."""
    output_path, program, *arguments = sys.argv[1:]
    recorder = Recorder()
    install_recorder(recorder, program)
    status = import_module(f"{PACKAGES[program]}.cli.main").main(arguments)
    Path(output_path).write_text(json.dumps(recorder.summarize_seconds()))
    return status


if __name__ == "__main__":
    sys.exit(main())
