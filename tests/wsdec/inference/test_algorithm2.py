"""Algorithm 2: initial segments, the fixed-point iteration, and merging."""

import numpy as np
import pytest

from lasagne_daps.audit.reference import wsdec as reference
from lasagne_daps.common.segments import to_bounds, to_center_length
from wsdec_theano.inference.algorithm2 import draw_initial_segments, find_events, merge_segments
from wsdec_theano.recipes import RECIPES, Settings


@pytest.mark.parametrize(
    ("stability", "expected_videos", "expected_bounds"),
    [
        ("keep_stable", [0, 1], [[0.1, 0.51], [0.1, 0.5]]),
        ("drop_stable", [0], [[0.0, 0.2]]),
        ("off", [0, 0, 1], [[0.1, 0.51], [0.0, 0.2], [0.1, 0.5]]),
    ],
)
def test_segments_are_filtered_and_merged(stability, expected_videos, expected_bounds):
    before = to_center_length(np.array([[0.1, 0.4], [0.2, 0.6], [0.7, 0.9], [0.1, 0.5]]))
    after = to_center_length(np.array([[0.1, 0.5], [0.11, 0.51], [-0.1, 0.2], [0.1, 0.5]]))
    video_index, merged = merge_segments(
        np.array([0, 0, 0, 1]), before, after, Settings(stability=stability)
    )
    assert video_index.tolist() == expected_videos
    np.testing.assert_allclose(to_bounds(merged), expected_bounds, atol=1e-12)


def test_rounds_record_their_movement():
    settings = Settings(rounds=6, stability="off", merge_iou=1)
    events = find_events(reference.Contraction(), np.array([0]), np.array([[0.3, 0.4]]), settings)
    distances = [np.abs(after - before).max() for _, before, after in events.movements]
    np.testing.assert_allclose(distances, 0.1 / 2 ** np.arange(6))
    np.testing.assert_allclose(events.captions, [[0.5, 0.2]], atol=0.004)


def test_only_the_released_recipe_redraws_initial_segments_per_batch():
    for recipe, expect_equal in {"paper": True, "released": False}.items():
        first, second = (draw_initial_segments(2, index, RECIPES[recipe])[1] for index in (0, 1))
        assert np.array_equal(first, second) == expect_equal
        assert np.array_equal(first[:15], first[15:])
