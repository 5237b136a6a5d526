"""The measurement of the METEOR labels in `experiments.anchor_labels`."""

import numpy as np
import pytest

from experiments.anchor_labels import compare_with_prior


def test_correct_labels_beat_their_prior_and_unlabeled_sentences_are_left_out():
    anchors = np.array([[0, 0.5], [0.5, 1]])
    ground_truth = np.array([[0, 0.5], [0.5, 0.75], [0, 0.1]])
    labels = np.array([[1, 0], [0, 1], [0, 0]])
    assert compare_with_prior(anchors, labels, ground_truth) == pytest.approx((0.75, 0.375))
