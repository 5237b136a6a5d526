"""Algorithm 2: from random segments to events, by the iteration S <- l(V, g(V, S)) of Eq. 18.

Segments are (n, 2) arrays of (center, width), in fractions of the video. `video_index[i]` is the
video of segment i.
"""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from lasagne_daps.common.segments import compute_tiou, to_bounds, to_center_length
from wsdec_theano.recipes import Settings


class CaptionLocalizeCycle(Protocol):
    """The captioner and the localizer for a batch of videos. `VideoBatch` implements it."""

    def caption(self, video_index: np.ndarray, segments: np.ndarray, /) -> list[np.ndarray]:
        """Compute g(V, S): the tokens of a sentence for each segment."""

    def localize(self, video_index: np.ndarray, sentences: Sequence[np.ndarray], /) -> np.ndarray:
        """Compute l(V, C): a segment for each sentence."""


class Movement(NamedTuple):
    """The segments before and after one round of the iteration."""

    video_index: np.ndarray
    before: np.ndarray
    after: np.ndarray


class Events(NamedTuple):
    """The final segments and their captions' tokens, with the `Movement` of each round."""

    video_index: np.ndarray
    segments: np.ndarray
    captions: list[np.ndarray]
    movements: list[Movement]


def draw_initial_segments(
    n_videos: int, batch_index: int, settings: Settings
) -> tuple[np.ndarray, np.ndarray]:
    """Return `video_index` and the segments S^(r), with centers and widths uniform in (0, 1)."""
    rng = np.random.default_rng(
        [settings.seed, 0 if settings.start_draw == "fixed" else batch_index + 1]
    )
    S_r = rng.random((settings.starts, 2))
    return np.repeat(np.arange(n_videos), settings.starts), np.tile(S_r, (n_videos, 1))


def find_events(
    cycle: CaptionLocalizeCycle, video_index: np.ndarray, S: np.ndarray, settings: Settings
) -> Events:
    """Run lines 4 to 13, from the initial segments `S`."""
    C, movements = cycle.caption(video_index, S), []
    for _ in range(settings.rounds):
        S_new = cycle.localize(video_index, C)
        movements.append(Movement(video_index, S, S_new))
        video_index, S = merge_segments(video_index, S, S_new, settings)
        C = cycle.caption(video_index, S)
    return Events(video_index, S, C, movements)


def merge_segments(
    video_index: np.ndarray, S: np.ndarray, S_new: np.ndarray, settings: Settings
) -> tuple[np.ndarray, np.ndarray]:
    """Run SEGMENTMERGE (line 7, section C.2), and return the new `video_index` and segments.

    Segments are first filtered by the IoU (Eq. 22) between `S` and `S_new`. Each remaining one is
    then merged into the earlier segment of its video that it overlaps most, if that IoU is above
    `settings.merge_iou`.
    """
    before, after = to_clipped_bounds(S), to_clipped_bounds(S_new)
    stable = compute_tiou(before, after) > settings.stable_iou
    filters = {"keep_stable": stable, "drop_stable": ~stable, "off": np.ones_like(stable)}

    kept: list[int] = []
    kept_by_video: dict[int, list[int]] = {}
    for i in np.flatnonzero(filters[settings.stability]):
        candidates = kept_by_video.setdefault(int(video_index[i]), [])
        overlap = compute_tiou(after[candidates], after[i])
        if overlap.max(initial=0) > settings.merge_iou:
            j = candidates[overlap.argmax()]
            after[j] = min(after[j, 0], after[i, 0]), max(after[j, 1], after[i, 1])
        else:
            kept.append(i)
            candidates.append(i)
    return video_index[kept], to_center_length(after[kept])


def to_clipped_bounds(S: np.ndarray) -> np.ndarray:
    """Convert (center, width) to (start, end), clipped to [0, 1]."""
    return np.clip(to_bounds(S.astype(np.float64)), 0, 1)
