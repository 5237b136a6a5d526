"""Fitting the segment classifier to jittered actions and random segments."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby

import numpy as np
from scipy.linalg import eigh
from threadpoolctl import threadpool_limits

from lasagne_daps.common.features import Features
from lasagne_daps.common.features.resampling import select_rows
from lasagne_daps.common.segments import compute_tiou
from lasagne_daps.detection.classifier import (
    CHANGE_OFFSETS,
    EmbeddedVideo,
    Embedding,
    OrderedClassifier,
    compute_changes,
)
from lasagne_daps.detection.labels import Clip
from lasagne_daps.detection.softmax_regression import fit_softmax

N_COMPONENTS = 128
# The PCA and the statistics of change come from about this many vectors and videos.
PCA_VECTORS, STATISTICS_VIDEOS = 6000, 32
# Each action is jittered JITTERED_SEGMENTS / n_actions times, but at most MAX_JITTERS times. As
# many random segments are added.
JITTERED_SEGMENTS, MAX_JITTERS = 6000, 40
# The largest standard deviation of a boundary's jitter, as a fraction of the action's length.
MAX_JITTER_SCALE = 0.45
# A segment's target for the class of its action rises from 0 to 1 between these tIoUs.
TARGET_TIOUS = (0.35, 0.8)
# The L2 penalty on the mean loss is (n_actions + PENALTY_OFFSET) ** -PENALTY_POWER.
PENALTY_OFFSET, PENALTY_POWER = 5, 1.4
# 0 gives each action of a class the same weight, and 1 each of its clips.
CLIP_BALANCE = 0.7
# A few actions of similar lengths do not show that all actions have that length.
MIN_LOG_LENGTH_DEVIATION = 0.33
# The video's context counts only if this many videos show how classes co-occur.
MIN_CONTEXT_VIDEOS, MAX_CONTEXT = 8, 0.8
# Sliding windows extend this factor beyond the usual action lengths, in steps of this ratio.
WINDOW_LENGTH_MARGIN, WINDOW_LENGTH_RATIO = 1.6, 1.15


def fit_classifier(
    features: Features, clips: Sequence[Clip], n_classes: int, step: int, seed: int
) -> OrderedClassifier:
    """Fit a classifier of proposals to `clips`, which contain at least one action."""
    classes = np.concatenate([clip.classes for clip in clips])
    lengths = _get_action_lengths(clips)
    action_weights = iter(_compute_action_weights(clips, n_classes))
    n_jitters = min(MAX_JITTERS, -(-JITTERED_SEGMENTS // len(classes)))
    random_per_frame = n_jitters * len(classes) / sum(clip.end - clip.start for clip in clips)
    rng, examples = np.random.default_rng(seed), []
    # Multithreaded sums are not deterministic. `limit_blas_threads` would miss SciPy's own BLAS
    # if that was loaded later.
    with threadpool_limits(1, "blas"):
        embedding = _fit_embedding(features, clips, step)
        for video, video_clips in groupby(clips, lambda clip: clip.video):
            embedded = EmbeddedVideo(embedding, features, video)
            for clip in video_clips:
                n_random = 1 + int(random_per_frame * (clip.end - clip.start))
                segments = _sample_segments(clip, n_jitters, rng.choice(lengths, n_random), rng)
                weights = np.append(next(action_weights).repeat(n_jitters), [1] * n_random)
                targets = weights[:, None] * _assign_targets(segments, clip, n_classes)
                used = targets.any(axis=1)
                examples.append((embedded.describe_segments(segments[used]), targets[used]))
        x, targets = map(np.concatenate, zip(*examples, strict=True))
        W, b = fit_softmax(x, targets, (len(classes) + PENALTY_OFFSET) ** -PENALTY_POWER)
    return OrderedClassifier(embedding, W, b, np.array(estimate_context(clips)), np.zeros(0))


def add_sliding_windows(classifier: OrderedClassifier, clips: Sequence[Clip]) -> OrderedClassifier:
    """Return a `classifier` that scores windows as long as the actions of `clips`."""
    shortest, longest = np.percentile(_get_action_lengths(clips), [2, 98])
    shortest, longest = shortest / WINDOW_LENGTH_MARGIN, longest * WINDOW_LENGTH_MARGIN
    # Windows much shorter than a step cannot be told apart.
    shortest = min(max(shortest, classifier.embedding.step / 2), longest)
    count = 1 + round(np.log(longest / shortest) / np.log(WINDOW_LENGTH_RATIO))
    return replace(classifier, window_lengths=np.geomspace(shortest, longest, count))


def estimate_context(clips: Sequence[Clip]) -> float:
    """Return `MAX_CONTEXT` times Cohen's kappa of the classes of two actions in the same video.

    Kappa is 1 if every video has a single class, and 0 if classes co-occur at random.
    """
    by_video = [
        np.concatenate([clip.classes for clip in video_clips])
        for _, video_clips in groupby(clips, lambda clip: clip.video)
    ]
    n_classes = 1 + max(classes.max(initial=0) for classes in by_video)
    counts = np.array([np.bincount(c, minlength=n_classes) for c in by_video if len(c)])
    sizes = counts.sum(axis=1)
    chance = ((counts / sizes[:, None]).mean(axis=0) ** 2).sum()
    if len(counts) < MIN_CONTEXT_VIDEOS or np.isclose(chance, 1):
        return 0
    # Videos with one action count only if there are no others.
    has_pairs = sizes > 1
    agreements = (counts * (counts - 1)).sum(axis=1)[has_pairs] / (sizes * (sizes - 1))[has_pairs]
    agreement = agreements.mean() if has_pairs.any() else 1
    return MAX_CONTEXT * max(0, float((agreement - chance) / (1 - chance)))


def _compute_action_weights(clips: Sequence[Clip], n_classes: int) -> list[np.ndarray]:
    """Return each clip's action weights. They balance the classes, and partly a class's clips."""
    counts = np.array([np.bincount(clip.classes, minlength=n_classes) for clip in clips])
    class_weights = counts.sum() / n_classes / counts.sum(axis=0).clip(1)
    mean_counts = counts.sum(axis=0) / (counts > 0).sum(axis=0).clip(1)
    weights = class_weights * (mean_counts / counts.clip(1)) ** CLIP_BALANCE
    return [row[clip.classes] for row, clip in zip(weights, clips, strict=True)]


def _get_action_lengths(clips: Sequence[Clip]) -> np.ndarray:
    return np.concatenate([np.diff(clip.segments)[:, 0] for clip in clips])


def _fit_embedding(features: Features, clips: Sequence[Clip], step: int) -> Embedding:
    """Fit the PCA, whose components are scaled by the fourth root of their inverse variance."""
    rows = {clip.video: select_rows(features, clip.video, step) for clip in clips}
    interval = 1 + sum(map(len, rows.values())) // PCA_VECTORS
    sample = np.vstack(
        [features.read(video, indices[::interval]) for video, indices in rows.items()]
    )
    mean, dim = sample.mean(axis=0), features.width
    sample = (sample - mean).astype(np.float64)
    largest = (max(0, dim - N_COMPONENTS), dim - 1)
    variances, axes = eigh(sample.T @ sample / len(sample), subset_by_index=largest)
    deviations = np.sqrt(variances.clip(1e-6 * variances.max() or 1))
    log_lengths = np.log(_get_action_lengths(clips), dtype=np.float32)
    embedding = Embedding(
        step=np.array(step),
        mean=mean,
        projection=(axes / np.sqrt(deviations * deviations.sum())).astype(np.float32),
        change_mean=np.zeros(len(CHANGE_OFFSETS)),
        change_deviation=np.ones(len(CHANGE_OFFSETS)),
        log_length=log_lengths.mean(),
        log_length_deviation=log_lengths.std().clip(MIN_LOG_LENGTH_DEVIATION),
    )
    videos = list(rows)[:: 1 + len(rows) // STATISTICS_VIDEOS]
    changes = np.vstack([compute_changes(embedding.project_video(features, v)) for v in videos])
    return replace(
        embedding, change_mean=changes.mean(axis=0), change_deviation=changes.std(axis=0).clip(1e-3)
    )


def _sample_segments(
    clip: Clip, n_jitters: int, random_lengths: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Return `n_jitters` copies of each action, then a random segment for each random length."""
    copies = clip.segments.repeat(n_jitters, axis=0)
    scales = np.diff(copies) * rng.uniform(0, MAX_JITTER_SCALE, (len(copies), 1))
    half_lengths = random_lengths * 2 ** rng.uniform(-1, 1, len(random_lengths)) / 2
    centers = rng.uniform(clip.start, clip.end, len(random_lengths))
    random_segments = np.stack([centers - half_lengths, centers + half_lengths], axis=1)
    return np.vstack([rng.normal(copies, scales), random_segments]).clip(clip.start, clip.end)


def _assign_targets(segments: np.ndarray, clip: Clip, n_classes: int) -> np.ndarray:
    """Return the (n, n_classes + 1) soft targets. A segment that is not trained on has zeros."""
    low, high = TARGET_TIOUS
    matches = ((compute_tiou(clip.segments[:, None], segments) - low) / (high - low)).clip(0, 1)
    classes, columns = np.unique(clip.classes, return_inverse=True)
    targets = np.zeros((len(classes), len(segments)))
    np.maximum.at(targets, columns, matches)
    # An action can have several labels. They share the target that the best match would get.
    positive = targets.max(axis=0, initial=0)
    targets = np.vstack([targets * positive / targets.sum(axis=0).clip(1e-9), 1 - positive]).T
    is_ignored = (compute_tiou(segments[:, None], clip.ignored) > low).any(axis=1)
    targets[(is_ignored & (positive == 0)) | (np.diff(segments)[:, 0] <= 0)] = 0
    all_targets = np.zeros((len(segments), n_classes + 1))
    all_targets[:, np.append(classes, n_classes)] = targets
    return all_targets
