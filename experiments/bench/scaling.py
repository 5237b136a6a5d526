"""Benchmarks of tenfold inputs, of unusual sizes, and of whole commands."""

import subprocess
import sys
import tempfile
import tracemalloc
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np

import lasagne_daps as daps
from experiments.bench.daps import PAPER, build_random_network, save_model
from experiments.bench.timing import Measurement, time_interleaved
from lasagne_daps.common.annotations import Annotations, Video
from lasagne_daps.common.features import Features, make_array_features
from lasagne_daps.common.files import write_json
from lasagne_daps.common.parallel import group_by_size
from lasagne_daps.evaluation.proposal_files import Proposals, VideoProposals
from lasagne_daps.inference.proposer import CPU_BATCH_SIZE
from lasagne_daps.model.step_inputs import gather_inputs
from lasagne_daps.model.windows import generate_sliding_windows, split_windows

VECTORS_PER_HOUR = 3600 * 30 // 16
Task = Callable[[], object]
# Each command's name, its command line, and its target in seconds.
COMMANDS = [
    ("daps --help", "daps --help", 1),
    ("wsdec --help", "wsdec --help", 1),
    ("daps eval, five videos", "daps eval --proposals small.json --annotations small-gt.json", 1),
    # A tenth of the official evaluator's 35 s, on a Zen 3 core.
    ("daps eval, 4,926 videos of 100", "daps eval --proposals p.json --annotations gt.json", 3.5),
    (
        "daps propose, a short video",
        "daps propose --model model.npz --features short.hdf5 --feature-stride 16 --out p.csv",
        2,
    ),
]


def run_benchmark() -> list[Measurement]:
    """Run all measurements of this module in a temporary directory."""
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        return [
            *_measure_overhead(directory),
            *_measure_tenfold_inputs(directory),
            *_measure_other_sizes(directory),
            *_measure_commands(directory),
        ]


def _write_features(
    path: Path,
    n_videos: int,
    n_vectors: int,
    feature_dim: int = 500,
    compression: str | None = None,
) -> Path:
    vectors = np.random.default_rng(0).standard_normal((n_vectors, feature_dim), np.float32)
    vectors = vectors / feature_dim**0.5
    with h5py.File(path, "w") as file:
        for i in range(n_videos):
            file.create_dataset(f"v{i}/c3d_features", data=vectors, compression=compression)
    return path


def _make_proposing_task(
    directory: Path,
    n_videos: int,
    n_vectors: int,
    feature_dim: int = 500,
    n_units: int = 256,
    compression: str | None = None,
) -> Task:
    """Return a task that goes from a feature file to a CSV file, through the Python API."""
    stem = f"{n_videos}-{n_vectors}-{feature_dim}-{n_units}"
    settings = PAPER.override({"width": n_units})
    network = build_random_network(settings, feature_dim)
    model = save_model(network, settings, directory / f"{stem}.npz")
    path = directory / f"{stem}-{compression}.hdf5"
    _write_features(path, n_videos, n_vectors, feature_dim, compression)

    def run_pipeline() -> None:
        with daps.open_features(path, 16) as features:
            daps.write_proposals(directory / "p.csv", daps.propose(model, features))

    return run_pipeline


def _make_random_results(
    n_videos: int, n_proposals: int, n_actions: int, unit: str
) -> tuple[Proposals, Annotations]:
    rng, duration = np.random.default_rng(0), 300 * max(n_proposals // 100, n_actions // 2, 1)

    def draw_segments(n: int) -> np.ndarray:
        return np.cumsum(rng.uniform([0, 10], [duration, 200], (n, 2)), axis=1).round(2)

    proposals = {
        f"v{i}": VideoProposals(draw_segments(n_proposals), rng.random(n_proposals))
        for i in range(n_videos)
    }
    videos = [Video(name, {unit: draw_segments(n_actions)}) for name in proposals]
    return Proposals(proposals, unit), Annotations("ground truth", videos)


def _make_scoring_task(n_videos: int, n_proposals: int, n_actions: int) -> Task:
    return partial(daps.evaluate, *_make_random_results(n_videos, n_proposals, n_actions, "frames"))


def _make_network_task(model: Any, features: Features) -> Task:
    """Return a task that runs only the compiled network, on inputs that are prepared now."""
    settings = model.settings
    windows = (
        w for name in features.names for w in generate_sliding_windows(features, name, settings)
    )
    chunks = split_windows(windows, CPU_BATCH_SIZE)
    batches = group_by_size(chunks, lambda chunk: len(chunk.starts), CPU_BATCH_SIZE)
    inputs = [gather_inputs(features, batch, settings) for batch in batches]
    return lambda: [model.proposer.forward(*arguments) for arguments in inputs]


def _measure_peak_bytes(task: Task) -> int:
    tracemalloc.start()
    task()
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return peak_bytes


def _measure_tenfold_inputs(directory: Path) -> Iterator[Measurement]:
    make_proposing_task = partial(_make_proposing_task, directory)
    task_factories: dict[str, Callable[[int], Task]] = {
        "Proposing, videos (200)": lambda n: make_proposing_task(200 * n, 48),
        "Proposing, length (one hour)": lambda n: make_proposing_task(1, VECTORS_PER_HOUR * n),
        "Scoring, videos (200)": lambda n: _make_scoring_task(200 * n, 1000, 15),
        "Scoring, proposals (1,000 each)": lambda n: _make_scoring_task(200, 1000 * n, 15),
        "Scoring, annotations (15 each)": lambda n: _make_scoring_task(200, 1000, 15 * n),
    }
    for name, make_task in task_factories.items():
        base, tenfold = make_task(1), make_task(10)
        seconds = time_interleaved({"base": base, "tenfold": tenfold}, 3)
        yield Measurement(f"{name}: tenfold", seconds["tenfold"], "s")
        yield Measurement(f"{name}: time", seconds["tenfold"] / seconds["base"], "x", at_most=12)
        memory_ratio = _measure_peak_bytes(tenfold) / _measure_peak_bytes(base)
        yield Measurement(f"{name}: peak memory", memory_ratio, "x", at_most=10)


def _measure_overhead(directory: Path) -> Iterator[Measurement]:
    """Time the whole pipeline against the network alone."""
    model = daps.load(save_model(build_random_network(), PAPER, directory / "loaded.npz"))
    with daps.open_features(_write_features(directory / "many.hdf5", 2000, 48), 16) as features:
        pipeline = _make_proposing_task(directory, 2000, 48)
        network = _make_network_task(model, features)
        one_minute = np.resize(features.read("v0"), (VECTORS_PER_HOUR // 60, features.width))
    seconds = time_interleaved({"pipeline": pipeline, "network": network}, 3)
    ratio = seconds["pipeline"] / seconds["network"]
    yield Measurement("2,000 short videos, disk to CSV / network alone", ratio, "x", at_most=1.3)

    pipeline = partial(model.propose, one_minute, 16)
    network = _make_network_task(model, make_array_features({"v": one_minute}, 16))
    seconds = time_interleaved({"pipeline": pipeline, "network": network})
    yield Measurement("One minute, a loaded model on an array", 1000 * seconds["pipeline"], "ms")
    ratio = seconds["pipeline"] / seconds["network"]
    yield Measurement("One minute, a loaded model / network alone", ratio, "x", at_most=2)


def _measure_other_sizes(directory: Path) -> Iterator[Measurement]:
    make_task = partial(_make_proposing_task, directory, 1, VECTORS_PER_HOUR)
    tasks = {f"{n_units} units": make_task(n_units=n_units) for n_units in (100, 300, 1024)}
    tasks["4,096 features"] = make_task(feature_dim=4096)
    tasks["gzip HDF5"] = make_task(compression="gzip")
    for name, seconds in time_interleaved(tasks, 1).items():
        yield Measurement(f"One hour, disk to CSV: {name}", seconds, "s")


def _measure_commands(directory: Path) -> Iterator[Measurement]:
    proposals, annotations = _make_random_results(4926, 100, 2, "seconds")
    daps.write_proposals(directory / "p.json", proposals)
    database = {
        name: {"annotations": [{"segment": segment} for segment in video.seconds().tolist()]}
        for name, video in annotations.items()
    }
    write_json(directory / "gt.json", {"database": database})
    daps.write_proposals(directory / "small.json", _make_random_results(5, 100, 2, "seconds")[0])
    write_json(directory / "small-gt.json", {"database": dict(list(database.items())[:5])})
    save_model(build_random_network(), PAPER, directory / "model.npz")
    _write_features(directory / "short.hdf5", 1, 100)
    for name, command, max_seconds in COMMANDS:
        program, *arguments = command.split()
        argv = [str(Path(sys.executable).with_name(program)), *arguments]
        task = partial(subprocess.run, argv, cwd=directory, check=True, capture_output=True)
        seconds = time_interleaved({name: task}, 3)[name]
        yield Measurement(f"Whole command: {name}", seconds, "s", at_most=max_seconds)
