"""Training inputs in memory: all steps are computed once, and a batch selects them by index."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from lasagne_daps.common.features import Features
from lasagne_daps.common.runtime.engines import uses_gpu_kernels
from lasagne_daps.common.runtime.gpu.device_rows import upload_table
from lasagne_daps.model.step_inputs import (
    Steps,
    build_step_table,
    find_distinct_steps,
    gather_inputs,
)
from lasagne_daps.model.windows import Windows
from lasagne_daps.recipes import Settings

# Bounds on a step's video index, first frame and number of feature vectors. Their product fits in
# an int64 key.
KEY_BOUNDS = 2**20, 2**28, 2**14
# On a CPU, the steps of a larger training set are computed from the file for each batch.
MAX_HOST_BYTES = 512 << 20


def make_input_gatherer(
    features: Features, windows: Sequence[Windows], settings: Settings
) -> Callable[[Sequence[Windows]], tuple[Any, np.ndarray]]:
    """Return a function like `gather_inputs`, for batches that are sampled from `windows`.

    With the GPU engine, its table is `DeviceRows` if all steps fit in GPU memory.
    """
    gather_from_disk = partial(gather_inputs, features, settings=settings)
    is_on_gpu = uses_gpu_kernels(settings.engine)
    # Steps that are plain feature vectors cost no more to read than to select.
    if not (is_on_gpu or settings.similarity_lags or max(settings.scales) > 1):
        return gather_from_disk
    windows_by_video = defaultdict(list)
    for group in windows:
        windows_by_video[group.video].append(group)
    steps_by_video = {
        video: find_distinct_steps(features, groups, settings)[0]
        for video, groups in windows_by_video.items()
    }

    def build_video_table(video: str) -> np.ndarray:
        return build_step_table(features, steps_by_video[video], settings)

    lengths = {video: len(steps.first_frame) for video, steps in steps_by_video.items()}
    row_size = build_video_table(windows[0].video).shape[1]
    table: Any
    if is_on_gpu:
        table = getattr(upload_table(lengths, row_size, build_video_table), "rows", None)
    else:
        table = _build_host_table(lengths, row_size, build_video_table)
    if table is None:
        return gather_from_disk
    video_indices = {video: i for i, video in enumerate(steps_by_video)}

    def compute_keys(steps: Steps) -> np.ndarray:
        video_index = np.array([video_indices[video] for video in steps.videos])[steps.video_index]
        return np.ravel_multi_index((video_index, steps.first_frame, steps.n_vectors), KEY_BOUNDS)

    table_keys = np.concatenate(list(map(compute_keys, steps_by_video.values())))

    def gather_from_table(batch: Sequence[Windows]) -> tuple[Any, np.ndarray]:
        steps, index = find_distinct_steps(features, batch, settings)
        rows = table_keys.searchsorted(batch_keys := compute_keys(steps))
        if (table_keys.take(rows, mode="clip") != batch_keys).any():
            return gather_from_disk(batch)
        return table[rows], index

    return gather_from_table


def _build_host_table(
    lengths: Mapping[str, int], row_size: int, build_rows: Callable[[str], np.ndarray]
) -> np.ndarray | None:
    """Concatenate the rows of each video in `lengths`, unless they exceed `MAX_HOST_BYTES`."""
    offsets = [0, *accumulate(lengths.values())]
    if 4 * offsets[-1] * row_size > MAX_HOST_BYTES:
        return None
    table = np.empty((offsets[-1], row_size), np.float32)
    for video, (start, stop) in zip(lengths, pairwise(offsets), strict=True):
        table[start:stop] = build_rows(video)
    return table
