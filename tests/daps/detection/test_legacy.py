"""The parts of stored models' classifiers. `test_stored.py` checks their detections."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from lasagne_daps.common.features import make_array_features
from lasagne_daps.detection.legacy.frame_classifier import FrameProbabilities
from lasagne_daps.detection.legacy.segment_classifier import FeaturePooler


@given(st.integers(0, 159), st.integers(1, 80))
def test_feature_pooler_averages_over_frames(start, length):
    vectors = np.random.default_rng(0).standard_normal((15, 3))
    pooler = FeaturePooler(
        make_array_features({"v": vectors}, 16), "v", 16, np.ones(3), np.full(3, 2)
    )
    frames, segment = np.repeat((vectors - 1) / 2, 16, axis=0), np.array([[start, start + length]])
    mean = frames[start : start + length].mean(axis=0)
    np.testing.assert_allclose(
        pooler.pool_segments(segment)[0], mean / np.linalg.norm(mean), atol=1e-3
    )
    np.testing.assert_allclose(
        pooler.compute_contrasts(segment)[0, :3], mean - frames.mean(0), atol=1e-4
    )


def test_frame_probabilities_give_segments_and_means_in_frames():
    pooler = FeaturePooler(make_array_features({"v": np.zeros((6, 1))}, 16), "v", 16, 0, 1)
    logits = 30 * np.eye(3)[[0, 0, 1, 2, 2, 1]]
    probabilities = FrameProbabilities(pooler, logits, smoothing=0)
    np.testing.assert_equal(
        probabilities.find_segments(), ([[0, 32], [32, 48], [80, 96]], [0, 1, 1])
    )
    np.testing.assert_allclose(
        probabilities.compute_means(np.array([[24, 56]])), [[0.25, 0.5]], atol=1e-6
    )
    np.testing.assert_equal(
        FrameProbabilities(pooler, logits, smoothing=48).find_segments()[0][0], [0, 48]
    )
