"""Benchmark of the full-size C3D with random weights, against PyTorch."""

from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import av
import numpy as np
import torch

from experiments.baselines.c3d import build_random_c3d, preprocess_clip
from experiments.bench.timing import Measurement, time_interleaved
from experiments.bench.videos import encode_video, measure_peak_memory, write_video
from lasagne_daps.common.c3d.architecture import MEAN_BGR
from lasagne_daps.common.c3d.encoder import C3D
from lasagne_daps.common.c3d.weights import read_mean
from lasagne_daps.common.video.decoding import open_container
from lasagne_daps.common.video.encoding import EncodingConfig, release_encoder

N_CLIPS = 8


def read_first_clip(video: Path) -> torch.Tensor:
    """Return the first clip with our preprocessing. PyTorch rounds a few pixels differently."""
    with open_container(video) as container:
        frames = [C3D.prepare(f.to_ndarray(format="rgb24")) for f in container.decode(video=0)][:16]
    return torch.from_numpy(frames - read_mean(None)).permute(3, 0, 1, 2)[None]


def encode_with_pytorch(model: torch.nn.Module, video: Path) -> np.ndarray:
    """Return fc7 for each 16 frames of `video`."""
    with av.open(str(video)) as container, torch.inference_mode():
        frames = np.array([frame.to_ndarray(format="bgr24") for frame in container.decode(video=0)])
        mean = torch.tensor(MEAN_BGR)[:, None, None, None]
        inputs = torch.stack(
            [preprocess_clip(clip, mean) for clip in torch.from_numpy(frames).split(16)]
        )
        # Channels last is the faster of PyTorch's two layouts on a CPU.
        inputs = inputs.contiguous(memory_format=torch.channels_last_3d)
        return torch.cat([model(batch) for batch in inputs.split(4)]).numpy()


def run_benchmark() -> list[Measurement]:
    """Measure clips per second from a video file to fc7, and the peak memory."""
    with TemporaryDirectory() as directory:
        weights, model = Path(directory, "random.pickle"), build_random_c3d()
        torch.save(model.state_dict(), weights)
        model = model.to(memory_format=torch.channels_last_3d)
        video = write_video(Path(directory, "timed.mp4"), 16 * N_CLIPS)
        run_theano = partial(encode_video, EncodingConfig(C3D(weights, None), 16, "cpu"), video)
        run_pytorch = partial(encode_with_pytorch, model, video)
        seconds = time_interleaved({"ours": run_theano, "PyTorch": run_pytorch}, rounds=3)
        error = float(np.abs(run_theano()[:1] - model(read_first_clip(video)).numpy()).max())
        release_encoder()
        memory = measure_peak_memory("C3D", Path(directory), weights)
    speedup = seconds["PyTorch"] / seconds["ours"]
    return [
        *(
            Measurement(f"C3D, video to fc7: {k}", N_CLIPS / t, "clips/s")
            for k, t in seconds.items()
        ),
        Measurement("C3D: speedup over PyTorch", speedup, "x", at_least=2),
        Measurement("C3D: difference from PyTorch's fc7", 1e6 * error, "millionths", at_most=100),
        *memory,
    ]
