"""Benchmark of DINOv2-small with its published weights, against `transformers` on PyTorch."""

from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from experiments.baselines import dinov2 as baseline
from experiments.bench.timing import Measurement, measure_gemm_flops, time_interleaved
from experiments.bench.videos import encode_video, measure_peak_memory, write_video
from lasagne_daps.common.dinov2.encoder import DINOv2, FastDINOv2
from lasagne_daps.common.dinov2.network import compile_encoder
from lasagne_daps.common.dinov2.weights import IMAGE_SIZE, find_weights, get_grid_size, read_weights
from lasagne_daps.common.video.encoding import EncodingConfig, release_encoder

STRIDE = 8


def count_flop(weights: dict) -> int:
    """Return the FLOP of one image's matrix multiplications. A multiply-add counts as two."""
    n_patches, n_blocks = get_grid_size(weights) ** 2, len(weights) - 2
    n_tokens = 1 + n_patches
    hidden_size = len(weights["norm"]["gain"])
    per_block = n_tokens * 12 * hidden_size**2 + 2 * n_tokens**2 * hidden_size
    return 2 * (n_blocks * per_block + n_patches * weights["embedding"]["W"].size)


def run_benchmark() -> list[Measurement]:
    """Measure frames per second from pixels and from a video file, and the peak memory."""
    weights, model, batch_size = read_weights(), baseline.load_model(find_weights()), DINOv2.batch
    images = np.random.default_rng(0).integers(0, 256, (batch_size, IMAGE_SIZE, IMAGE_SIZE, 3))
    pixels = baseline.normalize_images(images)
    run_theano = partial(compile_encoder(weights), pixels)
    run_pytorch = partial(baseline.compute_features, model, pixels)
    seconds = time_interleaved({"ours": run_theano, "PyTorch": run_pytorch}, rounds=5)
    speedup = seconds["PyTorch"] / seconds["ours"]
    utilization = batch_size * count_flop(weights) / seconds["ours"] / measure_gemm_flops()
    error = float(np.abs(run_theano() - run_pytorch()).max())
    with TemporaryDirectory() as directory:
        video = write_video(Path(directory, "timed.mp4"), 3 * batch_size * STRIDE)
        file_seconds: dict[str, float] = {}
        for encoder in DINOv2(None, None), FastDINOv2(None, None):
            encode_file = partial(encode_video, EncodingConfig(encoder, STRIDE, "cpu"), video)
            file_seconds |= time_interleaved({encoder.name: encode_file}, rounds=2)
        release_encoder()
        memory = measure_peak_memory("DINOv2", Path(directory))
    return [
        *(
            Measurement(f"DINOv2, pixels to features: {name}", batch_size / t, "frames/s")
            for name, t in seconds.items()
        ),
        Measurement("DINOv2: speedup over PyTorch", speedup, "x", at_least=1),
        Measurement("DINOv2: GEMM utilization", 100 * utilization, "%", at_least=80),
        Measurement("DINOv2: difference from transformers", 1e6 * error, "millionths", at_most=100),
        *(
            Measurement(f"{name}, video to features", 3 * batch_size / t, "frames/s")
            for name, t in file_seconds.items()
        ),
        Measurement(
            "DINOv2-154 from a video: speedup over PyTorch at 224",
            3 * seconds["PyTorch"] / file_seconds[FastDINOv2.name],
            "x",
            at_least=2,
        ),
        *memory,
    ]
