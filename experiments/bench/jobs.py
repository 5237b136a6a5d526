"""Benchmark of whole jobs on real data: their wall time, and the part outside networks and Java.

It reads three environment variables, which `make bench` sets. JOBS lists the jobs to run (default:
all), JOB_DATA is the directory of the data sets, and EPOCHS shortens every training run.
"""

import json
import os
import shlex
import shutil
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from experiments.bench.timing import Measurement
from lasagne_daps.audit.provenance import describe_machine, get_commit
from lasagne_daps.common.files import write_json
from lasagne_daps.common.video.feature_cache import CACHE_VARIABLE

DEFAULT_DATA_DIRECTORY, OUTPUT_DIRECTORY = "../shared/data", Path("runs/bench-jobs")
MAX_OUTSIDE_PERCENT = 25
RESULT_NAME = "result.json"


@dataclass(frozen=True)
class Job:
    """The command lines that a user runs, in order.

    In `commands`, {data} is the data directory, {output} is the job's own directory, and {jobs}
    holds those of all jobs. The commands read the outputs of `prerequisites`.
    """

    commands: tuple[str, ...]
    prerequisites: tuple[str, ...] = ()
    trains: bool = False
    has_network: bool = True


def _define_training_job(commands: list[str], options: str) -> Job:
    # Runs in one parent directory share their prepared features, so each gets its own parent.
    return Job(tuple(f"{c} {options} --run {{output}}/run" for c in commands), trains=True)


_THUMOS = (
    "--features {data}/thumos14-i3d/features.hdf5 --train {data}/thumos14-i3d/train.csv "
    "--test {data}/thumos14-i3d/test.csv"
)
_CHARADES_FEATURES = "--features {data}/charades/features.hdf5 --feature-stride 30"
_CHARADES = (
    _CHARADES_FEATURES + " --train {data}/charades/train.json --test {data}/charades/val.json"
)
_FALLS = "--videos {data}/falls/videos --train {data}/falls/train.csv --test {data}/falls/test.csv"
JOBS = {
    "daps-paper": _define_training_job(["daps train", "daps test"], f"{_THUMOS} --recipe paper"),
    "daps-tuned": _define_training_job(["daps train", "daps test"], f"{_THUMOS} --recipe tuned"),
    "compare": Job(
        (
            "daps compare --proposals {jobs}/daps-paper/run {jobs}/daps-tuned/run "
            "--annotations {data}/thumos14-i3d/test.csv",
        ),
        ("daps-paper", "daps-tuned"),
        has_network=False,
    ),
    "detector": _define_training_job(["daps detector"], _FALLS),
    "detect": Job(
        (
            "daps detect --model {jobs}/detector/run/model.npz --videos {data}/falls/videos "
            "--out {output}/events.csv",
        ),
        ("detector",),
    ),
    "wsdec-tuned": _define_training_job(["wsdec test"], f"{_CHARADES} --recipe tuned"),
    "search": Job(
        (
            "wsdec search --model {jobs}/wsdec-tuned/run/model.npz "
            f"--sentence 'a person opens a door' {_CHARADES_FEATURES}",
        ),
        ("wsdec-tuned",),
    ),
    "wsdec-paper": _define_training_job(["wsdec test"], f"{_CHARADES} --recipe paper"),
}


def run_benchmark() -> list[Measurement]:
    """Run the jobs that the environment selects, and save the result of each as it finishes."""
    names, epochs = os.environ.get("JOBS", "").split() or list(JOBS), os.environ.get("EPOCHS")
    data_directory = Path(os.environ.get("JOB_DATA") or DEFAULT_DATA_DIRECTORY).absolute()
    if unknown := [name for name in names if name not in JOBS]:
        raise SystemExit(f"JOBS has the unknown job {unknown[0]!r}; choose from {' '.join(JOBS)}")
    measurements: list[Measurement] = []
    for name in _add_prerequisites(names):
        if missing := _find_missing_input(name, data_directory):
            print(f"Skipped {name}: {missing} does not exist; see JOB_DATA= in docs/speed.md")
            continue
        print(f"Running {name}; its log is {OUTPUT_DIRECTORY / name / 'log.txt'}", flush=True)
        job_measurements = list(_list_measurements(name, run_job(name, data_directory, epochs)))
        print(*job_measurements, sep="\n", flush=True)
        measurements += job_measurements
    return measurements


def _add_prerequisites(names: list[str]) -> list[str]:
    """Return `names` and their prerequisites that have no saved result, in the order of `JOBS`."""
    prerequisites = {other for name in names for other in JOBS[name].prerequisites}
    pending = {n for n in prerequisites if not (OUTPUT_DIRECTORY / n / RESULT_NAME).exists()}
    return [name for name in JOBS if name in names or name in pending]


def expand_commands(name: str, data_directory: Path, epochs: str | None = None) -> list[list[str]]:
    """Return the argument list of each of a job's commands."""
    job = JOBS[name]
    paths = {"data": data_directory, "jobs": OUTPUT_DIRECTORY, "output": OUTPUT_DIRECTORY / name}
    options = ["--epochs", epochs] if epochs and job.trains else []
    return [[word.format(**paths) for word in shlex.split(c)] + options for c in job.commands]


def _find_missing_input(name: str, data_directory: Path) -> Path | None:
    job = JOBS[name]
    words = (word for command in job.commands for word in shlex.split(command))
    paths = [Path(word.format(data=data_directory)) for word in words if word.startswith("{data}")]
    paths += [OUTPUT_DIRECTORY / other / RESULT_NAME for other in job.prerequisites]
    return next((path for path in paths if not path.exists()), None)


def run_job(name: str, data_directory: Path, epochs: str | None = None) -> dict[str, Any]:
    """Run a job in an empty directory and with an empty feature cache, and save its result."""
    directory = OUTPUT_DIRECTORY / name
    if directory.exists():
        shutil.rmtree(directory)
    directory.mkdir(parents=True)
    log_path, probe_path = directory / "log.txt", directory / "probe.json"
    environment = os.environ | {CACHE_VARIABLE: str(directory.absolute() / "feature-cache")}
    commands, seconds = expand_commands(name, data_directory, epochs), Counter[str]()
    for program, *arguments in commands:
        # The probe imports Theano, which a command without a network does not.
        launcher = [str(Path(sys.executable).with_name(program))]
        if JOBS[name].has_network:
            launcher = [sys.executable, "-m", "experiments.bench.probe", str(probe_path), program]
        with log_path.open("a") as log:
            start = time.perf_counter()
            status = subprocess.call(launcher + arguments, env=environment, stdout=log, stderr=log)
            seconds.update({"wall": time.perf_counter() - start})
        if status:
            raise SystemExit(f"The job {name} failed with status {status}; see {log_path}")
        if JOBS[name].has_network:
            seconds.update(json.loads(probe_path.read_text()))
            probe_path.unlink()
    result = {
        "version": 1,
        "commit": get_commit(),
        "machine": describe_machine(),
        "commands": list(map(shlex.join, commands)),
        "epochs": epochs if epochs and JOBS[name].trains else None,
        "seconds": dict(seconds),
    }
    write_json(directory / RESULT_NAME, result)
    return result


def _list_measurements(name: str, result: dict[str, Any]) -> Iterator[Measurement]:
    seconds, label = (
        result["seconds"],
        name + f", EPOCHS={result['epochs']}" * bool(result["epochs"]),
    )
    if not JOBS[name].has_network:
        yield Measurement(f"{label}: wall time (it runs no network)", seconds["wall"], "s")
        return
    yield Measurement(f"{label}: wall time", seconds["wall"], "s")
    outside = 100 * (1 - (seconds["network"] + seconds["java"]) / seconds["wall"])
    yield Measurement(
        f"{label}: outside networks and Java", outside, "%", None, MAX_OUTSIDE_PERCENT
    )
