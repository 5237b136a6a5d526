"""The classes of a data set, and its annotated actions as class indices."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from lasagne_daps.common.annotations import Video
from lasagne_daps.common.errors import logger
from lasagne_daps.common.features import Features

DEFAULT_LABEL = "action"
MAX_CLASSES = 1000


class Clip(NamedTuple):
    """The frames from `start` to `end` of a video, and the annotations in them.

    Attributes
    ----------
    segments, classes : ndarray, shapes (M, 2) and (M,)
        The start and end frames of the actions, in time order, and their class indices.
    ignored : ndarray, shape (I, 2)
        Ambiguous or unlabeled intervals, which are neither actions nor background.
    """

    video: str
    start: int
    end: int
    segments: np.ndarray
    classes: np.ndarray
    ignored: np.ndarray


def collect_labels(videos: Mapping[str, Video], features: Features) -> list[str]:
    """Return the class names."""
    labels = {
        label
        for name, video in videos.items()
        for _, _, label, is_ambiguous in _list_annotations(video, features.n_frames(name))
        if label and not is_ambiguous
    }
    if len(labels) > MAX_CLASSES:
        logger.warning(
            "%d distinct labels exceed the limit of %d, so all detections have one class",
            len(labels),
            MAX_CLASSES,
        )
        labels = set()
    return sorted(labels, key=lambda label: (label.casefold(), label)) or [DEFAULT_LABEL]


def make_clips(
    videos: Mapping[str, Video], features: Features, labels: Sequence[str]
) -> list[Clip]:
    """Return each non-empty video as one clip, in the order of their names.

    Actions whose label is not in `labels` are ignored, unless `DEFAULT_LABEL` is the only class.
    """
    indices = {label: index for index, label in enumerate(labels)}
    default_index, clips = 0 if list(labels) == [DEFAULT_LABEL] else -1, []
    for name in sorted(filter(features.n_rows, videos)):
        n_frames = features.n_frames(name)
        records = [
            (start, end, -1 if is_ambiguous else indices.get(label, default_index))
            for start, end, label, is_ambiguous in _list_annotations(videos[name], n_frames)
        ]
        table = np.array(sorted(records), int).reshape(-1, 3)
        actions, ignored = table[table[:, 2] >= 0], table[table[:, 2] < 0]
        clips.append(Clip(name, 0, n_frames, actions[:, :2], actions[:, 2], ignored[:, :2]))
    return clips


def count_actions(clips: Sequence[Clip]) -> int:
    """Return the number of labeled actions in `clips`."""
    return sum(len(clip.classes) for clip in clips)


def _list_annotations(video: Video, n_frames: int) -> list[tuple[int, int, str, bool]]:
    """Return (start, end, label, is_ambiguous) for each annotation that starts in the video."""
    labels = video.labels or [""] * len(video.ambiguous)
    rows = zip(video.frames().tolist(), labels, video.ambiguous.tolist(), strict=True)
    return [
        (first, last + 1, label, is_ambiguous)
        for (first, last), label, is_ambiguous in rows
        if first <= last and first < n_frames
    ]
