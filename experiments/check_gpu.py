"""Run the tests and the benchmarks on a GPU, and write their results to one JSON file."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

from experiments.bench.timing import Measurement
from lasagne_daps.audit.provenance import ROOT, describe_machine, get_commit
from lasagne_daps.common.cli import Arguments, Parser
from lasagne_daps.common.errors import InputError
from lasagne_daps.common.files import write_json
from lasagne_daps.common.runtime import device

RESULT_PATH = "runs/check-gpu.json"
PYTEST_ARGUMENTS = "-q", "--device", "cuda", "@tests/common/runtime/gpu/selection.txt"
DRIVER_VERSION_COMMAND = "nvidia-smi --query-gpu=driver_version --format=csv,noheader"


def check_gpu(arguments: Arguments) -> None:
    """Write the result file, and raise `InputError` if any part failed."""
    start_time = time.monotonic()
    device.select_device("cuda")
    status, driver_version = subprocess.getstatusoutput(DRIVER_VERSION_COMMAND)
    result: dict[str, Any] = {
        "version": 2,
        "card": device.describe_device(),
        "driver": None if status else driver_version.partition("\n")[0],
        "commit": get_commit(),
        "machine": describe_machine(),
        "figures": [],
        "outputs": {},
        "failures": [],
    }
    command = [sys.executable, "-m", "pytest", *PYTEST_ARGUMENTS]
    tests = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, text=True)
    print(tests.stdout)
    result["outputs"]["tests"] = tests.stdout
    try:
        if tests.returncode:
            result["failures"].append("the tests failed, so nothing was timed; use DEVICE=cpu")
        else:
            with tempfile.TemporaryDirectory() as directory:
                run_benchmarks(result, Path(directory), arguments.peer_python)
    finally:
        write_json(RESULT_PATH, result | {"seconds": round(time.monotonic() - start_time)})
        print(f"Wrote {RESULT_PATH}")
    if result["failures"]:
        raise InputError("; ".join(result["failures"]))


def run_benchmarks(result: dict[str, Any], directory: Path, baseline_python: str) -> None:
    """Add all measurements to `result`. A failed baseline or command does not stop the others."""
    from experiments.bench import gpu

    @contextmanager
    def record_failure() -> Iterator[None]:
        try:
            yield
        except (InputError, OSError) as error:
            result["failures"].append(str(error))

    def record_measurements(measurements: Iterable[Measurement]) -> None:
        for measurement in measurements:
            print(measurement, flush=True)
            result["figures"].append(asdict(measurement))

    gpu.write_inputs(directory)
    baseline_seconds = {}
    with record_failure():
        baselines = gpu.time_baselines(directory, baseline_python)
        result["machine"]["torch"], baseline_seconds = baselines["torch"], baselines["seconds"]
    record_measurements(gpu.compare_timings(gpu.time_steps(directory), baseline_seconds))
    record_measurements(gpu.time_long_video(directory))
    for command in gpu.COMMANDS:
        with record_failure():
            measurement, result["outputs"][command] = gpu.time_command(directory, command)
            record_measurements([measurement])


def main(argv: list[str] | None = None) -> int:
    """Run `make check-gpu`, and return its exit status."""
    parser = Parser(prog="make check-gpu", description=__doc__)
    parser.add_argument("--peer-python", default=sys.executable, help="a Python that has PyTorch")
    parser.set_defaults(handler=check_gpu)
    return parser.run(argv)


if __name__ == "__main__":
    sys.exit(main())
