"""DINOv2 as an `Encoder`."""

from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import av
import numpy as np

from lasagne_daps.common.dinov2.weights import IMAGE_SIZE, Weights, find_weights, read_weights
from lasagne_daps.common.errors import InputError
from lasagne_daps.common.files import PathLike
from lasagne_daps.common.runtime.cpu.threads import CORE_COUNT
from lasagne_daps.common.video.array_validation import hash_arrays
from lasagne_daps.common.video.encoding import EncoderFunction

# ImageNet's mean and standard deviation, for RGB from 0 to 255.
MEAN = 255 * np.array([0.485, 0.456, 0.406], np.float32)[:, None, None]
DEVIATION = 255 * np.array([0.229, 0.224, 0.225], np.float32)[:, None, None]


@dataclass(unsafe_hash=True)
class DINOv2:
    """Encodes one frame as its class token, concatenated with the mean of its patch tokens."""

    name: ClassVar[str] = "DINOv2"
    layer: ClassVar[str] = "tokens"
    span: ClassVar[int] = 1
    batch: ClassVar[int] = 4 * CORE_COUNT
    image_size: ClassVar[int] = IMAGE_SIZE
    with_middle: ClassVar[bool] = False
    checksum: str

    def __init__(self, weights: PathLike | None, mean: PathLike | None) -> None:
        if mean is not None:
            raise InputError(
                f"{mean}: --mean applies only to C3D; give C3D's --weights, or omit --mean"
            )
        # Without a path, each worker looks in its own cache.
        self.weights: Path | None = None if weights is None else find_weights(weights)
        arrays = read_weights(self.weights, self.image_size)
        self.checksum = _hash_weights(arrays)
        self.width = (4 if self.with_middle else 2) * len(arrays["norm"]["gain"])

    @classmethod
    def prepare(cls, picture: np.ndarray) -> np.ndarray:
        """Resize an RGB image to (3, size, size), without a crop: events occur at the edges too."""
        frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(picture), "rgb24")
        resized = frame.reformat(cls.image_size, cls.image_size, interpolation="BICUBIC")
        return resized.to_ndarray().transpose(2, 0, 1)

    def load(self) -> tuple[EncoderFunction, str]:
        """Compile the network, and return it with the current checksum of its weights."""
        from lasagne_daps.common.dinov2.network import compile_encoder

        weights = read_weights(self.weights, self.image_size)
        encode = compile_encoder(weights, self.with_middle)
        return lambda clips: encode((clips[:, 0] - MEAN) / DEVIATION), _hash_weights(weights)


class FastDINOv2(DINOv2):
    """DINOv2 on smaller images, which have 122 tokens in place of 257.

    It also pools the tokens at half the depth, which costs almost nothing and improves detection.
    Its position embeddings differ, and therefore so does its `checksum`.
    """

    name: ClassVar[str] = "DINOv2-154"
    image_size: ClassVar[int] = 154
    with_middle: ClassVar[bool] = True


def _hash_weights(weights: Weights) -> str:
    return hash_arrays(array for layer in weights.values() for array in layer.values())
