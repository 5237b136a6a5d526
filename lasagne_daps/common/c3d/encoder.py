"""C3D as an `Encoder`, with the preprocessing of the Caffe original."""

from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import ClassVar

import numpy as np

from lasagne_daps.common.c3d.architecture import CLIP_FRAMES, CROP, RESIZED_SHAPE
from lasagne_daps.common.c3d.weights import read_mean, read_weights
from lasagne_daps.common.errors import InputError
from lasagne_daps.common.files import PathLike
from lasagne_daps.common.video.array_validation import hash_arrays
from lasagne_daps.common.video.encoding import EncoderFunction


@dataclass(unsafe_hash=True)
class C3D:
    """Encodes a clip of 16 frames as the activations of fc7, after its ReLU."""

    name: ClassVar[str] = "C3D"
    layer: ClassVar[str] = "fc7"
    span: ClassVar[int] = CLIP_FRAMES
    batch: ClassVar[int] = 4
    checksum: str

    def __init__(self, weights: PathLike | None, mean: PathLike | None) -> None:
        if weights is None:
            raise InputError("C3D needs its weights: give --weights (WEIGHTS=) c3d_model.pkl")
        arrays = read_weights(weights)
        self.checksum, self.width = hash_arrays([*arrays, read_mean(mean)]), len(arrays[-1])
        self.weights, self.mean = Path(weights).absolute(), Path(mean).absolute() if mean else None

    @staticmethod
    def prepare(picture: np.ndarray) -> np.ndarray:
        """Resize and crop an RGB image to (112, 112, 3) in BGR order.

        Sampling is bilinear without antialiasing, which FFmpeg's scaler would add.
        """
        rows, y_weights = _compute_bilinear_taps(picture.shape[0], axis=0)
        columns, x_weights = _compute_bilinear_taps(picture.shape[1], axis=1)
        above, below = picture[rows].take(columns, axis=2).astype(np.float32)
        left, right = (above + (below - above) * y_weights[:, None, None, None]).swapaxes(0, 1)
        return np.rint(left + (right - left) * x_weights[:, None]).astype(np.uint8)[..., ::-1]

    def load(self) -> tuple[EncoderFunction, str]:
        """Compile the network, and return it with the current checksum of its files."""
        from lasagne_daps.common.c3d.network import compile_fc7

        weights, mean = read_weights(self.weights), read_mean(self.mean)
        fc7 = compile_fc7(weights)
        return lambda clips: fc7(np.moveaxis(clips - mean, 4, 1)), hash_arrays([*weights, mean])


@lru_cache(16)
def _compute_bilinear_taps(length: int, axis: int) -> tuple[np.ndarray, np.ndarray]:
    """Return, for each pixel of the crop, its two source indices and the second one's weight."""
    resized_length = RESIZED_SHAPE[axis]
    centers = (np.arange(resized_length)[CROP[axis]] + 0.5) * length / resized_length - 0.5
    lower = np.floor(centers)
    indices = np.clip([lower, lower + 1], 0, length - 1).astype(int)
    return indices, (centers - lower).astype(np.float32)
