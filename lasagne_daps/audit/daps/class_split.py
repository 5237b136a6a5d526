"""A split by class: train on half of the classes, and test on the actions of the other half."""

import csv
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from lasagne_daps.audit.columns import LONGER, SHORTER, SIMILAR
from lasagne_daps.common.annotations import Annotations, Video
from lasagne_daps.common.errors import InputError
from lasagne_daps.common.files import write_atomically
from lasagne_daps.common.runs.datasets import Dataset
from lasagne_daps.common.runs.validation import Inputs

_BOUND_COLUMNS = {"frames": ("f-init", "f-end"), "seconds": ("t-init", "t-end")}


def write_seen_class_dataset(dataset: Dataset, inputs: Inputs, directory: Path) -> Dataset:
    """Write the training videos that contain only seen classes, and return `dataset` with them.

    The times are those of the annotation file, because `inputs` counts the model's frames.
    """
    videos, source = _select_seen_videos(inputs).values(), dataset.read_train()
    if len(videos) < 2 or SIMILAR not in group_unseen_actions(inputs):
        raise InputError(
            "a split by class needs two training videos of only the seen classes, and test "
            "actions of the other classes with similar lengths"
        )
    rows = [row for video in videos for row in _list_rows(source[video.name])]
    path = directory / "half-of-the-classes.csv"
    with (
        write_atomically(path) as temporary,
        temporary.open("w", encoding="utf-8", newline="") as file,
    ):
        writer = csv.DictWriter(file, list({name: None for row in rows for name in row}))
        writer.writeheader()
        writer.writerows(rows)
    # An option that only the original training file used would now be rejected as unused.
    unused = inputs.tests[0].annotations.unused_options
    options = {k.lstrip("-").replace("-", "_") if k.startswith("--") else "columns" for k in unused}
    changes: dict[str, Any] = dict.fromkeys([*options, "train_subset"])
    return replace(dataset, name="", train=path, **changes)


def group_unseen_actions(inputs: Inputs) -> dict[str, Annotations]:
    """Return the test actions of the unseen classes, grouped by length.

    SIMILAR lengths are between the 5th and 95th percentiles of the seen training actions.
    """
    lengths = [np.diff(video.frames())[:, 0] for video in _select_seen_videos(inputs).values()]
    if not lengths:
        return {}
    bin_edges = np.quantile(np.concatenate(lengths), [0.05, 0.95])
    seen_classes, test_set = _list_seen_classes(inputs), inputs.tests[0]
    groups: dict[str, list[Video]] = {}
    for video in test_set.videos.values():
        if not video.labels:
            continue
        unseen = ~np.isin(video.labels, seen_classes) & ~video.ambiguous
        bins = np.digitize(np.diff(video.frames())[:, 0], bin_edges)
        for i, group in enumerate((SHORTER, SIMILAR, LONGER)):
            if (selected := unseen & (bins == i)).any():
                bounds = {unit: segments[selected] for unit, segments in video.bounds.items()}
                subset = replace(
                    video, bounds=bounds, ambiguous=np.zeros(0, bool), labels=(), sentences=()
                )
                groups.setdefault(group, []).append(subset)
    return {group: Annotations(test_set.annotations.path, v) for group, v in groups.items()}


def _list_rows(video: Video) -> Iterator[dict[str, Any]]:
    fps = None if video.fps_assumed or video.fps_implied else video.fps
    metadata = {"video-duration": video.duration, "video-frames": video.n_frames, "frame-rate": fps}
    for index, ambiguous in enumerate(video.ambiguous):
        row = {"video-name": video.name, "label": "Ambiguous" if ambiguous else "action"}
        for unit, segments in video.bounds.items():
            row |= zip(_BOUND_COLUMNS[unit], segments[index].tolist(), strict=True)
        yield row | {name: value for name, value in metadata.items() if value}


def _get_classes(video: Video) -> set[str]:
    pairs = zip(video.labels, video.ambiguous, strict=False)
    return {label for label, ambiguous in pairs if not ambiguous}


def _list_seen_classes(inputs: Inputs) -> list[str]:
    """Return every second training class, in alphabetical order."""
    return sorted(set().union(*map(_get_classes, inputs.training.videos.values())))[::2]


def _select_seen_videos(inputs: Inputs) -> dict[str, Video]:
    seen, videos = set(_list_seen_classes(inputs)), inputs.training.videos
    return {name: video for name, video in videos.items() if set() < _get_classes(video) <= seen}
