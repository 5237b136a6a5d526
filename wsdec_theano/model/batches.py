"""Ragged batches of videos and sentences: concatenated sequences and their lengths."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from lasagne_daps.common.errors import InputError
from lasagne_daps.common.features import Features
from lasagne_daps.common.features.resampling import select_rows
from lasagne_daps.common.parallel import group_by_size
from lasagne_daps.common.runtime.engines import uses_gpu_kernels
from lasagne_daps.common.runtime.gpu.device_rows import upload_table
from wsdec_theano.recipes import FRAMES_PER_STEP

# The approximate size of an inference batch, in time steps. It bounds memory use.
BATCH_STEPS = 8000
# The number of time steps that each segment or sentence counts as, toward BATCH_STEPS.
STEPS_PER_SEGMENT = 16


class Ragged(NamedTuple):
    """Sequences of different lengths, concatenated along the first axis."""

    steps: np.ndarray
    lengths: np.ndarray


def pack_sequences(sequences: Sequence[np.ndarray]) -> Ragged:
    """Concatenate `sequences` and record their lengths."""
    return Ragged(np.concatenate(sequences), np.array([len(steps) for steps in sequences]))


def read_videos(features: Features, videos: Sequence[str]) -> Ragged:
    """Read the features x_t of section B.1, one vector per `FRAMES_PER_STEP` frames."""
    for video in videos:
        if not features.n_rows(video):
            raise InputError(
                f"{features.path}, video {video!r}: has no feature vectors; extract it again"
            )
    return pack_sequences(
        [features.read(video, select_rows(features, video, FRAMES_PER_STEP)) for video in videos]
    )


def make_video_reader(
    features: Features, videos: Sequence[str], engine: str
) -> Callable[[Sequence[str]], Ragged]:
    """Return a function that reads any subset of `videos`, as `read_videos` does.

    On a GPU, all of `videos` are copied to device memory once, if they fit.
    """
    read = partial(read_videos, features)
    if not uses_gpu_kernels(engine):
        return read
    lengths = {video: len(select_rows(features, video, FRAMES_PER_STEP)) for video in videos}
    table = upload_table(lengths, features.width, lambda video: read([video]).steps)
    return (lambda names: Ragged(*table.select_sequences(names))) if table else read


def make_video_batches(features: Features, segment_counts: Mapping[str, int]) -> list[list[str]]:
    """Group the videos of `segment_counts` into batches of about `BATCH_STEPS` steps."""

    def count_steps(name: str) -> int:
        steps = features.n_frames(name) // max(FRAMES_PER_STEP, features.stride)
        return steps + STEPS_PER_SEGMENT * segment_counts[name]

    return group_by_size(segment_counts, count_steps, BATCH_STEPS)
