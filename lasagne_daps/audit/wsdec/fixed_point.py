"""Measurements for Proposition 1: whether S <- l(V, g(V, S)) converges, and to which segments."""

from collections.abc import Sequence

import numpy as np

from lasagne_daps.audit import columns
from lasagne_daps.audit.estimates import Scores
from lasagne_daps.audit.trials import Outcome
from lasagne_daps.common.scoring.scores import VideoScores
from lasagne_daps.common.segments import compute_tiou
from wsdec_theano.inference.algorithm2 import CaptionLocalizeCycle, to_clipped_bounds

OWN_POINTS, OWN_EVENTS = "own points", "own events"
N_ROUNDS = 8
# In fractions of the video: the movement below which a segment has converged, and the size of the
# perturbation that estimates the Lipschitz constant.
CONVERGENCE_TOLERANCE, PERTURBATION = 1e-3, 0.02
# A segment is near an event from the first tIoU, and far from all events below the second.
NEAR_TIOU, FAR_TIOU = 0.5, 0.3


def measure_iteration(
    cycle: CaptionLocalizeCycle, initial_segments: np.ndarray, events: Sequence[np.ndarray]
) -> Outcome:
    """Iterate from `initial_segments` in each video, without filtering or merging.

    `initial_segments` are (center, width), and each video's `events` are (start, end). Both are in
    fractions of the video.
    """
    n_videos = len(events)
    video_index = np.repeat(np.arange(n_videos), len(initial_segments))

    def run_round(S: np.ndarray) -> np.ndarray:
        return cycle.localize(video_index, cycle.caption(video_index, S))

    trajectory = [np.tile(initial_segments, (n_videos, 1))]
    for _ in range(N_ROUNDS):
        trajectory.append(run_round(trajectory[-1]))
    movement = np.linalg.norm(np.diff(trajectory, axis=0), axis=2)
    angle = np.random.default_rng(0).uniform(0, 2 * np.pi, len(video_index))
    perturbed = trajectory[-2] + PERTURBATION * np.stack([np.cos(angle), np.sin(angle)], axis=1)
    lipschitz = np.linalg.norm(run_round(perturbed) - trajectory[-1], axis=1) / PERTURBATION
    converged = movement[-1] < CONVERGENCE_TOLERANCE

    # Each has shape (videos, initial segments, 2).
    first, second, last = (
        to_clipped_bounds(trajectory[i]).reshape(n_videos, -1, 2) for i in (0, 1, -1)
    )
    statistics = {
        columns.CONVERGED: float(converged.mean()),
        columns.CONTRACTING: float((converged & (lipschitz < 1)).sum() / max(1, converged.sum())),
        columns.SPREAD_OVER_SEGMENTS: float(last.std(axis=1).mean()),
        columns.SPREAD_OVER_VIDEOS: float(last.std(axis=0).mean()),
    }
    # The controls pair each video with another video's fixed points, or its events.
    stability = compute_tiou(first, second)
    other_last, other_events = np.roll(last, 1, axis=0), [*events[1:], events[0]]
    systems = {}
    for name, points in {OWN_POINTS: last, columns.OTHER_POINTS: other_last}.items():
        systems[name] = _make_scores(columns.FIT, _compute_best_tiou(points, events).mean(axis=1))
    for name, annotated in {OWN_EVENTS: events, columns.OTHER_EVENTS: other_events}.items():
        contrast = _compute_contrast(stability, first, annotated)
        systems[name] = _make_scores(columns.CONTRAST, contrast)
    facts = {
        "movement": movement.mean(axis=1).tolist(),
        "spread_over_starts": statistics[columns.SPREAD_OVER_SEGMENTS],
        "spread_over_videos": statistics[columns.SPREAD_OVER_VIDEOS],
    }
    return Outcome(systems, statistics, {"fixed_point": facts})


def _compute_best_tiou(segments: np.ndarray, events: Sequence[np.ndarray]) -> np.ndarray:
    """Return each segment's best tIoU with an event of its video, as (videos, segments)."""
    pairs = zip(segments, events, strict=True)
    return np.array([compute_tiou(S[:, None], annotated).max(axis=1) for S, annotated in pairs])


def _compute_contrast(
    stability: np.ndarray, segments: np.ndarray, events: Sequence[np.ndarray]
) -> np.ndarray:
    """Return each video's mean `stability` of near minus far segments, or 0 if it lacks either."""
    tiou = _compute_best_tiou(segments, events)
    near = np.ma.masked_where(tiou < NEAR_TIOU, stability).mean(axis=1)
    far = np.ma.masked_where(tiou >= FAR_TIOU, stability).mean(axis=1)
    return (near - far).filled(0)


def _make_scores(metric: str, values: np.ndarray) -> Scores:
    video_names = list(map(str, range(len(values))))
    return {metric: VideoScores(video_names, {metric: values}, np.ones(len(values)), {})}
