"""Selecting the training windows, and dividing them into batches."""

from collections.abc import Mapping, Sequence
from itertools import groupby, product

import numpy as np

from lasagne_daps.common.features import Features
from lasagne_daps.common.segments import compute_tiou
from lasagne_daps.model.windows import Windows, get_last_window_start
from lasagne_daps.recipes import Settings

# The released code's bin edges for the summed tIoU between a window and its video's actions.
OVERLAP_EDGES = (0.05, 0.15, 0.4)
SAMPLE_SIZE = 512


def select_training_windows(
    features: Features, actions: Mapping[str, np.ndarray], settings: Settings
) -> list[Windows]:
    """Select the training windows of each video in `actions`, which are (start, end) frames."""
    rng, windows = np.random.default_rng(settings.seed), []
    for (video, segments), scale in product(actions.items(), settings.scales):
        if settings.training_windows == "balanced":
            T = int(settings.T * scale)
            starts = _sample_balanced_starts(features.n_frames(video), segments, T, rng)
        else:
            last_start = get_last_window_start(features, video, scale, settings)
            starts = np.arange(0, last_start + 1, settings.step)
        if len(starts):
            windows.append(Windows(video, starts, scale))
    return windows


def _sample_balanced_starts(
    n_frames: int, actions: np.ndarray, T: int, rng: np.random.Generator
) -> np.ndarray:
    """Bin all start frames by overlap with `actions`, and sample about equally from each bin."""
    starts = np.arange(n_frames - T + 1)
    overlap = np.zeros(len(starts))
    for action in actions:
        nearby = starts[max(0, action[0] - T) : max(0, action[1])]
        overlap[nearby] += compute_tiou(np.stack([nearby, nearby + T], axis=1), action)
    bin_index = np.digitize(overlap, OVERLAP_EDGES)
    bins = [starts[bin_index == i] for i in range(len(OVERLAP_EDGES) + 1)]
    counts = np.array([len(members) for members in bins])
    sizes = np.minimum(counts, counts.min() + counts.std() * rng.random(len(bins))).astype(int)
    samples = [
        rng.choice(members, size, replace=False) for members, size in zip(bins, sizes, strict=True)
    ]
    return np.sort(np.concatenate(samples))


def make_batches(
    windows: Sequence[Windows], settings: Settings, rng: np.random.Generator
) -> list[list[Windows]]:
    """Shuffle the windows into one epoch's batches.

    The unit of shuffling is a run of `settings.run_length` consecutive windows, which share most of
    their steps. The windows are repeated until there are `settings.least_batches` batches.
    """
    groups = _subsample_windows(windows, settings, rng)
    min_windows = (settings.least_batches - 1) * settings.batch + 1
    while sum(len(group.starts) for group in groups) < min_windows:
        groups += _subsample_windows(windows, settings, rng)
    group_index = np.repeat(np.arange(len(groups)), [len(group.starts) for group in groups])
    starts = np.concatenate([group.starts for group in groups])
    run_index = (np.arange(len(starts)) + rng.integers(settings.run_length)) // settings.run_length
    order = np.argsort(rng.permutation(run_index[-1] + 1)[run_index], kind="stable")
    batches = (np.sort(order[i : i + settings.batch]) for i in range(0, len(order), settings.batch))
    return [
        [
            groups[index]._replace(starts=starts[list(members)])
            for index, members in groupby(batch, group_index.__getitem__)
        ]
        for batch in batches
    ]


def sample_windows_evenly(windows: Sequence[Windows]) -> list[Windows]:
    """Return about `SAMPLE_SIZE` evenly spaced windows."""
    ends = np.cumsum([len(group.starts) for group in windows])
    stride = max(1, ends[-1] // SAMPLE_SIZE)
    samples = (
        group._replace(starts=group.starts[(len(group.starts) - end) % stride :: stride])
        for group, end in zip(windows, ends, strict=True)
    )
    return [group for group in samples if len(group.starts)]


def _subsample_windows(
    windows: Sequence[Windows], settings: Settings, rng: np.random.Generator
) -> list[Windows]:
    """Keep every `training_stride * scale`-th window of each group, from a random offset."""
    strides = [max(1, round(settings.training_stride * group.scale)) for group in windows]
    return [
        group._replace(starts=group.starts[rng.integers(min(stride, len(group.starts))) :: stride])
        for group, stride in zip(windows, strides, strict=True)
    ]
