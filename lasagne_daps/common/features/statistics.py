"""Feature statistics, for standardization and for detecting features of the wrong type."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

if TYPE_CHECKING:
    from lasagne_daps.common.features.reader import Features

_BLOCK_ROWS = 4096
_SAMPLED_VIDEOS, _SAMPLED_ROWS = 64, 32
# The largest accepted ratio between a sample's norm (or distance from the training mean) and that
# of the training features. One video can be an outlier, so a small sample gets a looser bound.
_MAX_RATIO_SMALL_SAMPLE, _MAX_RATIO_LARGE_SAMPLE, _LARGE_SAMPLE_VIDEOS = 5.0, 2.5, 20


class FeatureStatistics(NamedTuple):
    """The mean and standard deviation of each feature dimension, as float64 of shape (width,)."""

    mean: np.ndarray
    deviation: np.ndarray


def compute_statistics(
    features: "Features", videos: Iterable[str] | None = None
) -> FeatureStatistics:
    """Compute the statistics of all feature vectors of `videos` (default: all), block by block."""
    count, mean, sum_of_squares = 0, np.zeros(features.width), np.zeros(features.width)
    for video in features.names if videos is None else videos:
        rows = np.arange(features.n_rows(video))
        for start in range(0, len(rows), _BLOCK_ROWS):
            block = features.read(video, rows[start : start + _BLOCK_ROWS]).astype(np.float64)
            delta, fraction = block.mean(0) - mean, len(block) / (count + len(block))
            sum_of_squares += len(block) * block.var(0) + count * fraction * delta**2
            count, mean = count + len(block), mean + fraction * delta
    return FeatureStatistics(mean, np.sqrt(sum_of_squares / max(count, 1)))


def sample_rows(features: "Features", videos: Sequence[str] | None = None) -> list[np.ndarray]:
    """Return evenly spaced finite feature vectors, as one array for each of up to 64 videos."""
    names, samples = features.names if videos is None else videos, []
    for name in (names[i] for i in _select_evenly(len(names), _SAMPLED_VIDEOS)):
        # Some files are finite only in the rows whose frame is a multiple of the span.
        step = max(1, features.span // features.stride)
        rows = step * _select_evenly(-(-features.n_rows(name) // step), _SAMPLED_ROWS)
        vectors = features.read(name, rows, finite=False).astype(np.float64)
        samples.append(vectors[np.isfinite(vectors).all(axis=1)])
    return [vectors for vectors in samples if len(vectors)]


def fingerprint_video(features: "Features", video: str) -> str:
    """Return a name-independent identifier: the row count and a hash of two middle rows."""
    row_count, step = features.n_rows(video), max(1, features.span // features.stride)
    rows = np.arange(row_count // 2 // step * step, row_count, step)[:2]
    digest = hashlib.sha256(features.read(video, rows, finite=False).data).hexdigest()
    return f"{row_count}:{digest}"


def summarize_sample(videos: list[np.ndarray]) -> dict[str, Any] | None:
    """Return the statistics of a `sample_rows` result for a checkpoint, or None if it is empty."""
    if not videos:
        return None
    vectors = np.concatenate(videos)
    mean, deviation = vectors.mean(0).tolist(), vectors.std(0).tolist()
    return {"mean": mean, "deviation": deviation, "videos": len(videos)}


def describe_distribution_shift(videos: list[np.ndarray], summary: Mapping[str, Any]) -> str | None:
    """Describe how the sample `videos` clearly differs from the training `summary`, if it does."""
    mean, deviation = np.array(summary["mean"]), np.array(summary["deviation"])
    if not videos or not deviation.any():
        return None
    vectors = np.concatenate(videos)
    is_large_sample = len(videos) >= _LARGE_SAMPLE_VIDEOS
    max_ratio = _MAX_RATIO_LARGE_SAMPLE if is_large_sample else _MAX_RATIO_SMALL_SAMPLE
    norm = np.sqrt((vectors**2).mean(0).sum())
    expected_norm = np.sqrt((mean**2 + deviation**2).sum())
    if not expected_norm / max_ratio <= norm <= expected_norm * max_ratio:
        return (
            f"the feature vectors have a norm of {norm:.3g}, but the model's training features "
            f"had {expected_norm:.3g}"
        )
    rms_distance = np.sqrt(((vectors - mean) ** 2).mean(0))
    if (ratio := np.linalg.norm(rms_distance) / np.linalg.norm(deviation)) > max_ratio:
        return (
            f"the feature vectors are {ratio:.3g} times as far from the training mean as the "
            "model's training features"
        )
    # Without a PCA, all feature vectors of one encoder point in nearly the same direction.
    mean_dominates = (
        summary.get("videos", 0) >= _LARGE_SAMPLE_VIDEOS and mean @ mean > expected_norm**2 / 2
    )
    if mean_dominates and vectors.mean(0) @ mean < 0.2 * (mean @ mean):
        return "the mean feature vector points away from the mean of the model's training features"
    # After a PCA, the variance is concentrated in some dimensions; another basis has it in others.
    epsilon = deviation.max() / 1000
    expected, actual = np.log(deviation + epsilon), np.log(rms_distance + epsilon)
    is_comparable = len(mean) >= 64 and len(vectors) >= 16 and expected.std() > 0.3
    if is_comparable and np.cov(expected, actual)[0, 1] < 0.25 * expected.var():
        return "the variance is in different dimensions than in the model's training features"
    return None


def _select_evenly(count: int, max_count: int) -> np.ndarray:
    return np.linspace(0, count - 1, min(count, max_count)).astype(int)
