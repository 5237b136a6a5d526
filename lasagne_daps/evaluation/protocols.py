"""The THUMOS14 and ActivityNet protocols: units, thresholds, and the proposals each video keeps.

The floating-point expressions match the official evaluators'. Rearranging them changes the scores.
"""

import re
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from lasagne_daps.common.errors import InputError
from lasagne_daps.evaluation.recall import EQ3_TIOUS

FRACTIONS = np.arange(1, 101) / 100
THUMOS_MAP_TIOUS = np.array([0.3, 0.4, 0.5, 0.6, 0.7])
ACTIVITYNET_TIOUS = np.linspace(0.5, 0.95, 10)
# The metrics JSON has AR@N at these N under either protocol.
COMMON_AR_POINTS = (1, 5, 10, 50, 100)
# A lower rate is that of feature vectors. Rounding to it would hide errors in the boundaries.
MIN_VIDEO_FPS = 10
THUMOS_VIDEO = re.compile(r"video_(test|validation)_\d{7}")
# ActivityNet names its videos by their YouTube IDs, which are 64 bits in base64.
_YOUTUBE_ID = re.compile(r"(?:^|/)(?:v_)?([\w-]{10}[AEIMQUYcgkosw048])(?:\.\w+)?$", re.ASCII)


@dataclass(frozen=True)
class Protocol:
    """One benchmark's evaluation parameters.

    Attributes
    ----------
    unit : {"frames", "seconds"}
        The unit in which the tIoU of proposals is computed, if the videos have a frame rate.
    tious : ndarray
        The thresholds of average recall.
    ar_points : tuple of int
        The values of N for which AR@N is reported.
    curve_points : tuple of int
        The values of N for which recall is reported against tIoU.
    map_tious : ndarray
        The thresholds of mAP.
    """

    unit: str
    tious: np.ndarray
    ar_points: tuple[int, ...]
    curve_points: tuple[int, ...]
    map_tious: np.ndarray


PROTOCOLS = {
    "thumos": Protocol(
        "frames", EQ3_TIOUS, (50, 100, 200, 500, 1000), (100, 1000), THUMOS_MAP_TIOUS
    ),
    "activitynet": Protocol(
        "seconds", ACTIVITYNET_TIOUS, COMMON_AR_POINTS, (10, 100), ACTIVITYNET_TIOUS
    ),
}


def choose_protocol(name: str | None, videos: Collection[str]) -> str:
    """Validate `name`, or if it is None, return the protocol of the data set that has `videos`."""
    if name is None:
        ids = [match[1] for video in videos if (match := _YOUTUBE_ID.search(video))]
        # Numbered names such as video_00004 can look like IDs, but share a prefix.
        is_activitynet = len(ids) > 0.9 * len(videos) and len({id_[:2] for id_ in ids}) > 1
        return "activitynet" if is_activitynet and _has_mixed_case(ids) else "thumos"
    if name not in PROTOCOLS:
        raise InputError(f"unknown protocol {name!r}; use {' or '.join(PROTOCOLS)}")
    return name


def _has_mixed_case(ids: list[str]) -> bool:
    """Return whether most `ids` have a capital after the first character, and a small letter."""
    return 2 * sum(id_[1:] != id_[1:].lower() and id_ != id_.upper() for id_ in ids) > len(ids)


@dataclass(frozen=True)
class Budget:
    """The number of proposals that each video keeps along the recall curve.

    Attributes
    ----------
    counts : ndarray, shape (videos,)
        The proposals that each video has available.
    n_videos : int
        The denominator of the average number of proposals per video.
    fractions : ndarray, shape (100,)
        The fraction of `counts` that is kept at each point.
    """

    counts: np.ndarray
    n_videos: int
    fractions: np.ndarray

    @property
    def proposals_per_video(self) -> np.ndarray:
        """The curve's x values."""
        return self.fractions * (self.counts.sum() / self.n_videos)

    def count_kept(self, points: tuple[int, ...] = ()) -> np.ndarray:
        """Return the (videos, P) counts kept at each N in `points`, by default along the curve."""
        counts = self.counts[:, None]
        fractions = self.n_videos * np.array(points) / counts.sum() if points else self.fractions
        return np.minimum(counts * fractions, counts).astype(np.int64)


def compute_thumos_budget(counts: np.ndarray) -> Budget:
    """Keep 1% to 100% of each video's `counts` proposals, averaged over videos that have any."""
    return Budget(counts, int(np.count_nonzero(counts)), FRACTIONS)


def compute_activitynet_budget(counts: np.ndarray, total: int, max_proposals: int) -> Budget:
    """Keep an average of up to `max_proposals` per annotated video.

    `total` includes the proposals of videos without annotations.
    """
    max_total = max_proposals * len(counts)
    counts = np.minimum((counts * (max_total / total)).astype(np.int64), counts)
    if counts.sum() <= 0:
        raise InputError(
            f"--max-proposals {max_proposals} leaves no proposal for the annotated videos; "
            "increase it, or remove the proposals of videos without annotations"
        )
    return Budget(counts, len(counts), FRACTIONS * (max_total / counts.sum()))
