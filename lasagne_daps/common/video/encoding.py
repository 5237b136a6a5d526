"""The visual encoder protocol, and the loop that runs an encoder over one video."""

import gc
import math
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from functools import lru_cache
from itertools import islice
from typing import Any, ClassVar, Protocol

import numpy as np
from av.video.reformatter import VideoReformatter

from lasagne_daps.common.errors import InputError
from lasagne_daps.common.files import PathLike
from lasagne_daps.common.runtime.device import select_device
from lasagne_daps.common.video.decoding import VideoDecoder
from lasagne_daps.common.video.pictures import convert_to_rgb

EncoderFunction = Callable[[np.ndarray], np.ndarray]
_load_lock = threading.Lock()


class Encoder(Protocol):
    """A visual encoder, which computes one feature vector for each clip of `span` frames.

    It stores file paths rather than weights, so that it can be hashed and sent to workers. The
    constructor validates the files, and must not import Theano.

    It is a dataclass, whose fields are `checksum` and every option that affects the features. They
    are part of the feature cache's key, unless they are None.

    Parameters
    ----------
    weights, mean : path-like or None
        The weight file and the optional mean file.

    Attributes
    ----------
    name : str
        The name that is recorded in feature files.
    layer : str
        The name of the output layer, which is the suffix of a feature file's state directory.
    span : int
        The number of frames per clip.
    batch : int
        The number of clips per forward pass.
    width : int
        The feature dimension.
    checksum : str
        A checksum of the values in its files.
    """

    name: ClassVar[str]
    layer: ClassVar[str]
    span: ClassVar[int]
    batch: ClassVar[int]
    width: int
    checksum: str

    def __init__(self, weights: PathLike | None, mean: PathLike | None) -> None: ...

    def __hash__(self) -> int:
        """Return a hash of the files' identity: equal encoders share one loaded network."""

    def prepare(self, image: np.ndarray, /) -> np.ndarray:
        """Resize an RGB `image` of shape (height, width, 3) to the network's input size."""

    def load(self) -> tuple[EncoderFunction, str]:
        """Return the compiled network, and the current checksum of the files.

        The network maps prepared images of shape (n_clips, span, ...) to (n_clips, width).
        """


@dataclass(frozen=True)
class EncodingConfig:
    """The settings that determine a video's features.

    Attributes
    ----------
    encoder : Encoder
        The visual encoder.
    stride : int
        Feature vector i is computed from the clip that starts at frame ``i * stride``.
    device : {"cpu", "cuda"}
        Where the encoder runs.
    rate : float, optional
        If given, frames are first repeated or dropped to reach this frame rate.
    """

    encoder: Encoder
    stride: int
    device: str
    rate: float | None = None

    def describe_encoder(self) -> dict[str, Any]:
        """Return the encoder's name, and those of its fields that are not None."""
        values = asdict(self.encoder)  # type: ignore[call-overload]
        return {"name": self.encoder.name} | {k: v for k, v in values.items() if v is not None}

    def load_network(self) -> EncoderFunction:
        """Return the compiled network, which is cached until `release_encoder`."""
        with _load_lock:
            return _load_network(self.encoder, self.device)

    def encode_video(self, video: VideoDecoder) -> Generator[np.ndarray, None, None]:
        """Yield batches of feature vectors, while a background thread decodes the next batch."""
        encoder, reformatter, network = self.encoder, VideoReformatter(), self.load_network()

        def preprocess_frame(frame: Any) -> np.ndarray:
            return encoder.prepare(convert_to_rgb(frame, reformatter))

        def read_batch() -> np.ndarray:
            return np.array(list(islice(clips, encoder.batch)))

        with video.iterate_with_progress() as frames, ThreadPoolExecutor(1) as executor:
            resampled = resample_frames(frames, (self.rate or video.fps) / video.fps)
            clips = iterate_clips(resampled, preprocess_frame, encoder.span, self.stride)
            batch = read_batch()
            while len(batch):
                next_batch = executor.submit(read_batch)
                yield network(batch)
                batch = next_batch.result()


def resample_frames(frames: Iterable, ratio: float) -> Iterator:
    """Multiply the frame rate by `ratio`, yielding the frame on screen at each new frame time."""
    for index, frame in enumerate(frames):
        repeats = count_resampled_frames(index + 1, ratio) - count_resampled_frames(index, ratio)
        yield from [frame] * repeats


def count_resampled_frames(n_frames: int, ratio: float) -> int:
    """Return the number of frames that `resample_frames` yields for `n_frames` input frames."""
    return math.ceil(round(n_frames * ratio, 6))


def iterate_clips(frames: Iterable, preprocess: Callable, span: int, stride: int) -> Iterator[list]:
    """Yield each complete clip of `span` preprocessed frames that starts at a multiple of `stride`.

    A video shorter than `span` yields one clip, padded with its last frame.
    """
    window: deque = deque(maxlen=span)
    previous = None
    for index, frame in enumerate(frames):
        if index % stride < span:
            window.append(window[-1] if frame is previous else preprocess(frame))
            previous = frame
            if len(window) == span and (index + 1 - span) % stride == 0:
                yield list(window)
    if 0 < len(window) < span:
        yield [*window, *[window[-1]] * (span - len(window))]


@lru_cache(1)
def _load_network(encoder: Encoder, device: str) -> EncoderFunction:
    select_device(device)
    network, checksum = encoder.load()
    if checksum != encoder.checksum:
        raise InputError(
            f"{encoder.name}: its files have changed since the run began, or differ on a worker; "
            "use the same files everywhere, and run again"
        )
    gc.collect()  # Theano graphs have reference cycles that would keep the unpacked weights alive.
    return network


def release_encoder() -> None:
    """Free the network that this process caches between videos."""
    if _load_network.cache_info().currsize:
        _load_network.cache_clear()
        gc.collect()
