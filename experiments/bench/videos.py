"""Helpers of the encoder benchmarks: a test video, and the peak memory of extraction."""

import subprocess
import sys
from pathlib import Path

import av
import numpy as np

from experiments.bench.timing import Measurement
from lasagne_daps.common.video.decoding import VideoDecoder, open_container
from lasagne_daps.common.video.encoding import EncodingConfig

# It reads VmHWM, because getrusage would include the parent process's memory.
PEAK_MEMORY_SCRIPT = """
import sys
from lasagne_daps import extract_features
extract_features(sys.argv[1], sys.argv[1] + ".hdf5", weights=sys.argv[2] or None)
print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""


def write_video(path: Path, n_frames: int) -> Path:
    """Write an H.264 video of moving blocks, at THUMOS14's 320 x 180 pixels."""
    blocks = np.random.default_rng(0).integers(0, 256, (18, 32, 3), np.uint8)
    image = blocks.repeat(10, axis=0).repeat(10, axis=1)
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", 30, width=320, height=180)
        for index in range(n_frames):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(np.roll(image, index, axis=1))))
        container.mux(stream.encode())
    return path


def encode_video(config: EncodingConfig, video: Path) -> np.ndarray:
    """Return all feature vectors of `video`."""
    with open_container(video) as container:
        return np.concatenate(list(config.encode_video(VideoDecoder(container, video))))


def measure_peak_memory(name: str, directory: Path, weights: Path | str = "") -> list[Measurement]:
    """Return the peak memory of extracting 2,560 frames, and its ratio to that of 256 frames."""
    megabytes = {}
    for n_frames in 256, 2560:
        video = write_video(directory / f"{n_frames}.mp4", n_frames)
        output = subprocess.check_output([sys.executable, "-c", PEAK_MEMORY_SCRIPT, video, weights])
        megabytes[n_frames] = int(output) * 1024 / 1e6
    ratio = megabytes[2560] / megabytes[256]
    return [
        Measurement(f"{name}: peak memory", megabytes[2560], "MB"),
        Measurement(f"{name}: peak memory at 10 times the length", ratio, "x", at_most=1.1),
    ]
