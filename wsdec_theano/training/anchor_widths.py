"""Fitting the anchors' widths to the training data, with or without timestamps."""

from collections.abc import Mapping, Sequence

import numpy as np

from lasagne_daps.common.features import Features
from wsdec_theano.model.batches import read_videos
from wsdec_theano.model.vocabulary import UNKNOWN, Vocabulary

# Widths are fractions of a video. The minimum is that of the `anchor_widths` setting.
MIN_WIDTH, MAX_ESTIMATED_WIDTH = 0.02, 0.7
# With timestamps, the anchors are a little wider than these quantiles of the events' widths.
QUANTILES, MARGIN = (0.2, 0.5, 0.85), 1.1
# A width that is less than this multiple of the previous one adds anchors but no accuracy.
MIN_WIDTH_RATIO = 1.2
# Without timestamps, the anchors have this quantile of the estimated widths. It is close to the
# true width if the estimates agree, and wider if they do not, which limits the cost of an error.
ESTIMATE_QUANTILE = 0.65
MAX_SAMPLED_VIDEOS = 2000


def fit_widths_to_segments(segments: Mapping[str, np.ndarray]) -> tuple[float, ...]:
    """Return up to three anchor widths for each video's (start, end) fractions."""
    event_widths = np.concatenate([bounds[:, 1] - bounds[:, 0] for bounds in segments.values()])
    widths: list[float] = []
    for width in map(_round_width, MARGIN * np.quantile(event_widths, QUANTILES)):
        if not widths or width >= MIN_WIDTH_RATIO * widths[-1]:
            widths.append(width)
    return tuple(widths)


def estimate_widths_from_sentences(
    features: Features, sentences: Mapping[str, Sequence[str]], vocabulary: Vocabulary
) -> tuple[float, ...]:
    """Return one anchor width, estimated without timestamps.

    Each sentence gets a direction in feature space: the covariance of its words with the mean
    features of the *other* videos. Its own video is projected on that direction, and the interval
    that stands out most from the rest of the video estimates the event's width.
    """
    names = sorted(sentences)[:: -(-len(sentences) // MAX_SAMPLED_VIDEOS)]
    means, mean_squares = np.zeros((2, len(names), features.width))
    for index, name in enumerate(names):
        steps = read_videos(features, [name]).steps.astype(np.float64)
        means[index], mean_squares[index] = steps.mean(axis=0), (steps**2).mean(axis=0)
    variance = mean_squares.mean(axis=0) - means.mean(axis=0) ** 2
    # Dividing by the variance standardizes both the direction and the projected steps.
    means = (means - means.mean(axis=0)) / np.maximum(variance, 0.05**2 * variance.mean() or 1)

    def encode_words(name: str) -> np.ndarray:
        present = np.zeros((len(sentences[name]), len(vocabulary.words)), np.float32)
        for row, sentence in zip(present, sentences[name], strict=True):
            row[vocabulary.encode(sentence)] = 1
        return present[:, UNKNOWN + 1 :]

    words = np.array([encode_words(name).max(axis=0) for name in names])  # (videos, words)
    words = (words - words.mean(axis=0)) / np.sqrt(words.std(axis=0) + 0.02)
    covariance, widths = words.T @ means, list[float]()  # (words, feature_dim)
    for index, name in enumerate(names):
        present = encode_words(name)
        directions = present @ covariance - np.outer(present @ words[index], means[index])
        widths.extend(find_peak_widths(read_videos(features, [name]).steps @ directions.T))
    return (_round_width(float(np.quantile(widths, ESTIMATE_QUANTILE))),)


def find_peak_widths(profiles: np.ndarray) -> np.ndarray:
    """Return the width of the interval that correlates best with each column of `profiles`.

    `profiles` has shape (steps, n), and the n widths are fractions of the steps.
    """
    step_count = len(profiles)
    if step_count < 2:
        return np.ones(profiles.shape[1])
    sums = np.cumsum(np.pad(profiles - profiles.mean(axis=0), ((1, 0), (0, 0))), axis=0)
    fractions = np.geomspace(MIN_WIDTH, MAX_ESTIMATED_WIDTH, 40)
    lengths = np.unique(np.maximum(1, (fractions * step_count).astype(int)))
    contrasts = [
        (sums[n:] - sums[:-n]).max(axis=0) / np.sqrt(n * (step_count - n)) for n in lengths
    ]
    return lengths[np.argmax(contrasts, axis=0)] / step_count


def _round_width(width: float) -> float:
    return float(f"{np.clip(width, MIN_WIDTH, 1):.2g}")
