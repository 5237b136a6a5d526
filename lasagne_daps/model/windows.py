"""The positions of windows in a video, and of steps in a window."""

from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from lasagne_daps.common.features import Features
from lasagne_daps.common.features.resampling import get_last_frame
from lasagne_daps.recipes import Settings

MAX_LISTED_VIDEOS = 20


class Windows(NamedTuple):
    """Windows of one video that begin at the frames `starts` and span `scale` * T frames."""

    video: str
    starts: np.ndarray
    scale: float = 1


class StepLayout(NamedTuple):
    """The feature vectors that form a window's N steps.

    Attributes
    ----------
    offsets : ndarray, shape (N,)
        The frame of each step's first feature vector, relative to the window's start.
    vector_counts : ndarray, shape (N,)
        The number of feature vectors that each step averages.
    last_offset : int
        The frame of the window's last feature vector, relative to its start.
    """

    offsets: np.ndarray
    vector_counts: np.ndarray
    last_offset: int


def generate_sliding_windows(
    features: Features, video: str, settings: Settings
) -> Iterator[Windows]:
    """Yield the inference windows of section 2.1, one `Windows` per scale."""
    for scale in settings.scales if features.n_rows(video) else ():
        stride = max(1, round((settings.window_stride or settings.T / 8) * scale))
        if settings.end_of_video != "cover":
            last = features.n_frames(video) - int(settings.T * scale)
            if settings.end_of_video == "pad":
                last = max(last, 0)
            starts = np.arange(0, last + 1, stride)
        else:
            last = get_last_window_start(features, video, scale, settings)
            starts = np.minimum(np.arange(0, last + stride, stride), last)
        yield Windows(video, starts, scale)


def describe_skipped_videos(
    features: Features, videos: Iterable[str], settings: Settings
) -> str | None:
    """Return a note listing the videos that `end_of_video=drop` gives no window, if any."""
    if settings.end_of_video != "drop":
        return None
    min_frames = int(settings.T * min(settings.scales))
    skipped = [video for video in videos if features.n_frames(video) < min_frames]
    if not skipped:
        return None
    names = ", ".join(skipped[:MAX_LISTED_VIDEOS])
    if len(skipped) > MAX_LISTED_VIDEOS:
        names += f" and {len(skipped) - MAX_LISTED_VIDEOS} more"
    return (
        f"skipped videos shorter than one window of {min_frames} frames: {names}; "
        'use SET="end_of_video=pad" (--set) to get proposals for them'
    )


def get_last_window_start(features: Features, video: str, scale: float, settings: Settings) -> int:
    """Return the start of the last window on the feature grid, or 0 if no window fits."""
    last_offset = compute_step_layout(settings, scale, features.span).last_offset
    latest_start = int(get_last_frame(features, video) - last_offset)
    return max(0, latest_start // settings.spacing * settings.spacing)


def split_windows(windows: Iterable[Windows], max_size: int = 512) -> Iterator[Windows]:
    """Split each group of windows into groups of at most `max_size`."""
    for group in windows:
        for i in range(0, len(group.starts), max_size):
            yield Windows(group.video, group.starts[i : i + max_size], group.scale)


@lru_cache
def compute_step_layout(
    settings: Settings, scale: float, span: int, n_missing: int = 0
) -> StepLayout:
    """Compute which feature vectors, each covering `span` frames, form a window's N steps.

    `n_missing` is 1 for a pooled window whose last vector would lie past the end of the video.
    """
    j = np.arange(settings.N + 1)
    if settings.step_input == "pooled":
        n_vectors = (settings.T - span) // settings.spacing + 1 - n_missing
        edges = np.round(n_vectors * j / settings.N).astype(int)
    else:
        edges = (j * scale).astype(int)
    offsets, counts = edges[:-1] * settings.spacing, np.maximum(np.diff(edges), 1)
    return StepLayout(offsets, counts, int(offsets[-1] + (counts[-1] - 1) * settings.spacing))


def is_inside_window(segments: np.ndarray) -> np.ndarray:
    """Return a mask of the non-empty (start, end) segments that lie within [0, 1]."""
    start, end = segments[..., 0], segments[..., 1]
    return (start >= 0) & (end <= 1) & (end > start)
