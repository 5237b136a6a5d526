"""The benchmarks of `make check-gpu`: both models' steps beside PyTorch, then whole commands."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import lasagne_daps as daps
from experiments.bench import wsdec
from experiments.bench.daps import PAPER, build_random_network, save_model, write_random_features
from experiments.bench.timing import Measurement, time_interleaved
from lasagne_daps.audit.provenance import ROOT
from lasagne_daps.common.errors import InputError
from lasagne_daps.common.runs.checkpoints import get_values
from lasagne_daps.common.runtime.gpu import arrays
from lasagne_daps.common.runtime.gpu.device_rows import DeviceRows
from lasagne_daps.inference.proposer import GPU_BATCH_SIZE, Proposer
from lasagne_daps.model.step_inputs import gather_inputs
from lasagne_daps.model.windows import Windows, generate_sliding_windows, split_windows
from lasagne_daps.training.trainer import build_train_step
from wsdec_theano.model.batches import pack_sequences

BATCH_SIZES, FRAME_COUNT, ROUND_COUNT = (256, 4096), 10 * 3600 * 30, 7
# The target speedup over PyTorch. For the other tasks it is 1.
TARGETS = {"Inference, batch 4096": 2, "Training, batch 4096": 1.5}
# Each runs in a new process, in the directory that `write_inputs` fills.
COMMANDS = (
    "daps propose --model model.npz --features video.hdf5 --out proposals.csv",
    "daps test",
    "wsdec test --recipe tuned",
)
# Seconds, by task and implementation.
Timings = dict[str, dict[str, float]]


def write_inputs(directory: Path) -> None:
    """Write a random model, a long video, and the inputs that the baselines also use."""
    network, size = build_random_network(), max(BATCH_SIZES)
    save_model(network, PAPER, directory / "model.npz")
    with write_random_features(directory / "video.hdf5", FRAME_COUNT) as features:
        table, index = gather_inputs(features, [Windows("video", 64 * np.arange(size))], PAPER)
    weights = get_values(network.get_weights())
    y = (np.random.default_rng(0).random((size, PAPER.K)) < 0.02).astype(np.float32)
    (V, V_lengths), (C, C_lengths) = map(pack_sequences, wsdec.make_batch())
    np.savez(
        directory / "inputs.npz",
        **{f"weights/{name}": value for name, value in weights.items()},
        **{"table": table, "index": index, "y": y, "a": np.tile(weights["anchors"], (size, 1, 1))},
        **{"V": V, "V_lengths": V_lengths, "C": C, "C_lengths": C_lengths},
        sizes=[wsdec.D, wsdec.H, wsdec.V, wsdec.ANCHOR_VIDEOS, wsdec.CAPTIONED_VIDEOS],
        batch_sizes=BATCH_SIZES,
        round_count=ROUND_COUNT,
    )


def time_steps(directory: Path) -> Timings:
    """Time our step for each task. Each ends with a download, which waits for the GPU."""
    network, timings = build_random_network(), Timings()
    forward, train_step = Proposer(network, PAPER).forward, build_train_step(network, PAPER)
    with np.load(directory / "inputs.npz") as inputs:
        for size in BATCH_SIZES:
            index, y, a = (inputs[key][:size] for key in ("index", "y", "a"))
            table = inputs["table"][: index.max() + 1]
            device_table = DeviceRows(arrays.upload(table))[np.arange(len(table))]
            tables = {"ours": device_table, "ours, with the upload": table}
            timings[f"Inference, batch {size}"] = time_interleaved(
                {name: partial(forward, x, index) for name, x in tables.items()}, ROUND_COUNT
            )
            timings[f"Training, batch {size}"] = time_interleaved(
                {name: partial(train_step, 1e-3, 0, x, index, y, a) for name, x in tables.items()},
                ROUND_COUNT,
            )
    for task, (step, _) in wsdec.build_theano_steps().items():
        timings[task] = time_interleaved({"ours": step}, ROUND_COUNT)
    return timings


def time_baselines(directory: Path, python: str, device: str = "cuda") -> dict[str, Any]:
    """Run the baselines in `python`, and return its `torch` version and their `seconds`."""
    # That interpreter must not load the libraries of this one's environment.
    environment = {k: v for k, v in os.environ.items() if k not in ("PYTHONHOME", "PYTHONPATH")}
    paths = environment.get("LD_LIBRARY_PATH", "").split(":")
    environment["LD_LIBRARY_PATH"] = ":".join(
        p for p in paths if p and not p.startswith(sys.prefix)
    )
    command = [python, "-m", "experiments.baselines.gpu", str(directory / "inputs.npz"), device]
    result = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    if result.returncode:
        raise InputError(f"PEER_PYTHON={python}: {_get_last_line(result.stderr)}")
    return json.loads(_get_last_line(result.stdout))


def compare_timings(
    timings: Timings, baselines: Mapping[str, dict[str, float]]
) -> Iterator[Measurement]:
    """Yield every time, and for each task our speedup over the faster baseline."""
    for task, seconds in timings.items():
        for name, duration in (seconds | baselines.get(task, {})).items():
            yield Measurement(f"{task}: {name}", 1000 * duration, "ms")
        if task in baselines:
            speedup = min(baselines[task].values()) / seconds["ours"]
            yield Measurement(f"{task}: PyTorch / ours", speedup, "x", TARGETS.get(task, 1))


def time_long_video(directory: Path) -> Iterator[Measurement]:
    """Time proposing from disk to CSV, and separately the network and the reading."""
    path, forward = directory / "video.hdf5", Proposer(build_random_network(), PAPER).forward
    with daps.open_features(path) as features:
        batches = split_windows(generate_sliding_windows(features, "video", PAPER), GPU_BATCH_SIZE)
        inputs = [gather_inputs(features, [batch], PAPER) for batch in batches]

    def read_features() -> None:
        with daps.open_features(path) as features:
            features.read("video")

    def propose_to_csv() -> None:
        with daps.open_features(path) as features:
            proposals = daps.propose(directory / "model.npz", features)
            daps.write_proposals(directory / "all.csv", proposals)

    parts = {"network": lambda: [forward(*x) for x in inputs], "reading": read_features}
    seconds = time_interleaved({"disk to CSV": propose_to_csv, **parts}, min(ROUND_COUNT, 3))
    yield from (Measurement(f"Long video: {name}", 1000 * s, "ms") for name, s in seconds.items())
    ratio = (seconds["disk to CSV"] - seconds["reading"]) / seconds["network"]
    yield Measurement("Long video: all but the reading / network", ratio, "x", at_most=3)


def time_command(directory: Path, command: str) -> tuple[Measurement, str]:
    """Run `command` on the GPU, and return its wall time and its standard output."""
    program, *arguments = command.split()
    package = {"daps": "lasagne_daps", "wsdec": "wsdec_theano"}[program]
    code = f"import sys; from {package}.cli.main import main; sys.exit(main())"
    start_time = time.monotonic()
    result = subprocess.run(
        [sys.executable, "-c", code, *arguments, "--device", "cuda"],
        cwd=directory,
        capture_output=True,
        text=True,
    )
    seconds = time.monotonic() - start_time
    if result.returncode:
        raise InputError(f"{command}: {_get_last_line(result.stderr)}")
    return Measurement(command.partition(" --model")[0], seconds, "s"), result.stdout


def _get_last_line(text: str) -> str:
    return text.strip().rpartition("\n")[2]
