"""Benchmark of DAPs at the paper's sizes: 500 inputs, 256 units, 32 steps, 64 anchors, float32."""

import tempfile
from collections.abc import Callable, Iterator
from dataclasses import asdict
from functools import partial
from pathlib import Path

import numpy as np

import lasagne_daps as daps
from experiments.bench.timing import Measurement, measure_gemm_flops, time_interleaved
from lasagne_daps.common.features import Features
from lasagne_daps.common.malloc import tune_malloc
from lasagne_daps.common.runs.checkpoints import Checkpoint, get_values
from lasagne_daps.common.runtime.cpu.threads import CORE_COUNT
from lasagne_daps.inference.proposer import CPU_BATCH_SIZE, Proposer
from lasagne_daps.model.network import Network
from lasagne_daps.model.step_inputs import gather_inputs
from lasagne_daps.model.windows import Windows
from lasagne_daps.recipes import Settings
from lasagne_daps.training.sampling import make_batches, select_training_windows
from lasagne_daps.training.trainer import build_train_step

PAPER, RELEASED = daps.RECIPES["paper"], daps.RECIPES["released"]
FEATURE_DIM, N_FRAMES = 500, 4 * 3600 * 30


def build_random_network(settings: Settings = PAPER, feature_dim: int = FEATURE_DIM) -> Network:
    """Return an untrained network with realistic anchors, so that NMS has a realistic load."""
    rng = np.random.default_rng(0)
    lengths = rng.uniform(0.05, 0.9, PAPER.K)
    centers = rng.uniform(lengths / 2, 1 - lengths / 2)
    return Network(settings, feature_dim, np.stack([centers, lengths], 1))


def save_model(network: Network, settings: Settings, path: Path) -> Path:
    """Write an untrained `network` to `path` as a checkpoint."""
    weights = get_values(network.get_weights())
    metadata = {"recipe": "paper", "inputs": "", "basis": None, "synthetic": True}
    feature_dim = len(weights["lstm0.W_x"])
    Checkpoint("daps", asdict(settings), metadata | {"width": feature_dim}, weights).save(path)
    return path


def write_random_features(path: Path, n_frames: int = N_FRAMES) -> Features:
    """Write and open the features of one video, named "video", at stride 8."""
    vectors = np.random.default_rng(0).standard_normal((n_frames // 8, FEATURE_DIM), np.float32)
    with daps.write_features(path, stride=8) as writer:
        writer.add("video", [vectors / np.float32(np.sqrt(FEATURE_DIM))])
    return daps.open_features(path)


def run_benchmark() -> list[Measurement]:
    """Measure inference, a four-hour video from disk to CSV, and training."""
    import torch  # Imported late, because `check_gpu` uses this module without PyTorch.

    torch.set_num_threads(CORE_COUNT)
    with (
        tempfile.TemporaryDirectory() as directory,
        write_random_features(Path(directory, "features.hdf5")) as features,
    ):
        return [
            *_measure_inference(features),
            *_measure_long_video(features, Path(directory)),
            *_measure_training(features),
        ]


def _expand_windows(table: np.ndarray, index: np.ndarray) -> np.ndarray:
    """Return the windows in the baselines' layout, (steps, windows, features)."""
    return table[index.T]


def _count_forward_flop(table: np.ndarray, index: np.ndarray) -> tuple[float, float]:
    """Return the FLOP of the input projection, and of the other matmuls. h_0 W_h is skipped."""
    H, (n_windows, N) = PAPER.width, index.shape
    return 2 * table.size * 4 * H, 2 * n_windows * H * ((N - 1) * 4 * H + 3 * PAPER.K)


def _measure_inference(features: Features) -> Iterator[Measurement]:
    import torch

    from experiments.baselines.lstm import TorchNetwork, build_onnx_network

    network = build_random_network()
    weights, forward = get_values(network.get_weights()), Proposer(network, PAPER).forward
    inputs = {
        name: gather_inputs(
            features, [Windows("video", stride * np.arange(CPU_BATCH_SIZE))], recipe
        )
        for name, stride, recipe in [
            ("ours", 64, PAPER),
            ("ours, released pooling", 64, RELEASED),
            ("ours, no shared steps", PAPER.T, PAPER),
        ]
    }
    x, run_onnx = _expand_windows(*inputs["ours"]), build_onnx_network(weights, CORE_COUNT)
    run_pytorch = partial(TorchNetwork(weights).predict_confidences, torch.from_numpy(x))
    for expected in run_onnx(x)[1], run_pytorch():
        np.testing.assert_allclose(forward(*inputs["ours"])[1], expected, atol=1e-5)

    functions = {name: partial(forward, *arguments) for name, arguments in inputs.items()}
    # ONNX Runtime's speed depends on the batch size, so the best of these is reported.
    batch_sizes = 64, 256, CPU_BATCH_SIZE
    for size in batch_sizes:
        batches = [batch.copy() for batch in np.split(x, CPU_BATCH_SIZE // size, 1)]
        functions[f"onnx {size}"] = partial(lambda batches: list(map(run_onnx, batches)), batches)
    functions["PyTorch peephole cell"] = run_pytorch
    seconds, gemm_flops = time_interleaved(functions), measure_gemm_flops()
    seconds["ONNX Runtime"] = min(seconds.pop(f"onnx {size}") for size in batch_sizes)

    yield Measurement("GEMM rate", gemm_flops / 1e9, "GFLOP/s")
    for name, elapsed in seconds.items():
        yield Measurement(f"Inference: {name}", CPU_BATCH_SIZE / elapsed, "windows/s")
    for name, target in zip(inputs, (2, 1.5, 1), strict=True):
        speedup = seconds["ONNX Runtime"] / seconds[name]
        yield Measurement(f"Inference: {name} / ONNX Runtime", speedup, "x", at_least=target)
    utilization = sum(_count_forward_flop(*inputs["ours"])) / seconds["ours"] / gemm_flops
    yield Measurement("Inference: GEMM utilization", 100 * utilization, "%")


def _measure_training(features: Features) -> Iterator[Measurement]:
    import torch

    from experiments.baselines.lstm import TorchNetwork

    tune_malloc()  # As the commands do.
    network, rng = build_random_network(), np.random.default_rng(0)
    weights = get_values(network.get_weights())
    train_step = build_train_step(network, PAPER, average=build_random_network())
    windows = select_training_windows(features, {"video": np.zeros((0, 2), int)}, PAPER)
    table, index = gather_inputs(features, make_batches(windows, PAPER, rng)[0], PAPER)
    y = (rng.random((PAPER.batch, PAPER.K)) < 0.02).astype(np.float32)
    a = np.tile(weights["anchors"], (PAPER.batch, 1, 1))
    x = _expand_windows(table, index)
    tensors = torch.from_numpy(x), torch.from_numpy(y), torch.from_numpy(a)
    peephole, builtin = TorchNetwork(weights), TorchNetwork(weights, peepholes=False)
    run_theano = partial(train_step, 1e-3, 0, table, index, y, a)
    run_pytorch = partial(peephole.run_train_step, *tensors, PAPER.alpha)
    np.testing.assert_allclose(run_theano()["loss"], run_pytorch(), rtol=1e-4)

    unshared = table[index.ravel()], np.arange(index.size).reshape(index.shape)
    functions: dict[str, Callable[[], object]] = {
        "ours": run_theano,
        "ours, no shared steps": partial(train_step, 1e-3, 0, *unshared, y, a),
        "PyTorch peephole cell": run_pytorch,
        "PyTorch nn.LSTM (no peepholes)": partial(builtin.run_train_step, *tensors, PAPER.alpha),
    }
    seconds, gemm_flops = time_interleaved(functions, rounds=9), measure_gemm_flops()
    for name, elapsed in seconds.items():
        yield Measurement(f"Training: {name}", PAPER.batch / elapsed, "windows/s")
    speedup = seconds["PyTorch peephole cell"] / seconds["ours"]
    yield Measurement("Training: ours / PyTorch peephole cell", speedup, "x", at_least=2.5)
    input_flop, other_flop = _count_forward_flop(table, index)
    utilization = (2 * input_flop + 3 * other_flop) / seconds["ours"] / gemm_flops
    yield Measurement("Training: GEMM utilization", 100 * utilization, "%")


def _measure_long_video(features: Features, directory: Path) -> Iterator[Measurement]:
    """Time a long video from disk to CSV, and the network alone on the same windows."""
    network = build_random_network()
    model = save_model(network, PAPER, directory / "model.npz")
    starts = np.arange(0, N_FRAMES - PAPER.T + 1, PAPER.window_stride)
    batches = np.split(starts, range(CPU_BATCH_SIZE, len(starts), CPU_BATCH_SIZE))
    inputs = [gather_inputs(features, [Windows("video", batch)], PAPER) for batch in batches]
    forward = Proposer(network, PAPER).forward

    def run_pipeline() -> None:
        with daps.open_features(features.path) as reopened:
            daps.write_proposals(directory / "proposals.csv", daps.propose(model, reopened))

    functions = {"pipeline": run_pipeline, "network": lambda: [forward(*x) for x in inputs]}
    seconds = time_interleaved(functions, rounds=3)
    yield Measurement("Four-hour video, disk to CSV", seconds["pipeline"], "s")
    ratio = seconds["pipeline"] / seconds["network"]
    yield Measurement("Disk to CSV / network alone", ratio, "x", at_most=2.5)
