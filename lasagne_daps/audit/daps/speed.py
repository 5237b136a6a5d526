"""The throughput of C3D and of DAPs, at the papers' sizes and with random weights."""

import time
from collections.abc import Callable

import numpy as np

from lasagne_daps.audit.published import C3D_FEATURE_DIM
from lasagne_daps.common.c3d.architecture import CLIP_FRAMES, CLIP_SHAPE, get_parameter_shapes
from lasagne_daps.common.c3d.network import compile_fc7
from lasagne_daps.common.features import make_array_features
from lasagne_daps.common.runtime import device
from lasagne_daps.inference.proposer import Proposer
from lasagne_daps.model.network import Network
from lasagne_daps.recipes import Settings

N_CLIPS, N_VECTORS, N_REPEATS = 4, 2000, 3


def measure_throughput() -> dict[str, list[float]]:
    """Return the frames per second of "C3D" and "DAPs" in each repeat, after a warm-up."""
    rng, settings = np.random.default_rng(0), Settings(standardize=False)
    weights = [(rng.random(shape, np.float32) - 0.5) / 20 for shape in get_parameter_shapes()]
    compute_fc7, clips = compile_fc7(weights), rng.random((N_CLIPS, *CLIP_SHAPE), np.float32)
    vectors = rng.random((N_VECTORS, C3D_FEATURE_DIM), np.float32)
    features = make_array_features({"video": vectors}, CLIP_FRAMES)
    proposer = Proposer(Network(settings, C3D_FEATURE_DIM), settings)
    tasks = {
        "C3D": (N_CLIPS * CLIP_FRAMES, lambda: compute_fc7(clips)),
        "DAPs": (N_VECTORS * CLIP_FRAMES, lambda: proposer.propose(features, features.names)),
    }
    return {
        name: [n_frames / measure_seconds(task) for _ in range(N_REPEATS + 1)][1:]
        for name, (n_frames, task) in tasks.items()
    }


def measure_seconds(task: Callable[[], object]) -> float:
    """Return the wall time of `task` or, on a CPU, its CPU time if that is less.

    Otherwise, other processes on the machine could make the claim fail.
    """
    wall_start, cpu_start = time.perf_counter(), time.process_time()
    task()
    wall_seconds, cpu_seconds = time.perf_counter() - wall_start, time.process_time() - cpu_start
    return wall_seconds if device.is_gpu_selected() else min(wall_seconds, cpu_seconds)
