"""Anchor widths that are fitted to timestamps, or estimated without them."""

import numpy as np
import pytest

from lasagne_daps.common.features import make_array_features
from wsdec_theano.model.vocabulary import Vocabulary
from wsdec_theano.synthetic import EVENT_SENTENCES
from wsdec_theano.training import anchor_widths


@pytest.mark.parametrize(
    ("widths", "expected"),
    [
        ([0.05] * 9, (0.055,)),
        (np.linspace(0, 0.4, 101), (0.088, 0.22, 0.37)),
        ([0, 0], (0.02,)),
        ([1, 1], (1,)),
    ],
)
def test_widths_follow_the_timestamps(widths, expected):
    segments = {"video": np.stack([np.zeros(len(widths)), widths], axis=1)}
    assert anchor_widths.fit_widths_to_segments(segments) == expected


def test_the_peak_is_the_interval_with_the_highest_correlation():
    step_count = 12  # Few enough that every length up to 70% is searched.
    profiles, t = np.random.default_rng(0).standard_normal((step_count, 20)), np.arange(step_count)
    masks = [(t >= i) & (t < i + n) for n in range(1, 9) for i in range(step_count - n + 1)]
    expected = [max(masks, key=lambda m, p=p: np.corrcoef(m, p)[0, 1]).mean() for p in profiles.T]
    np.testing.assert_allclose(anchor_widths.find_peak_widths(profiles), expected)
    assert anchor_widths.find_peak_widths(profiles[:1]).tolist() == [1] * 20


@pytest.mark.parametrize("event_steps", [3, 10, 25])
def test_the_width_is_estimated_from_sentences_alone(event_steps):
    rng, features, sentences = np.random.default_rng(0), {}, {}
    vectors = 2 * rng.standard_normal((len(EVENT_SENTENCES), 16))
    for name in map(str, range(60)):
        event, start = rng.integers(len(vectors)), rng.integers(60 - event_steps)
        features[name] = rng.standard_normal((60, 16), np.float32)
        features[name][start : start + event_steps] += vectors[event]
        features[name][:, 0] = 7  # A constant feature must not divide by zero.
        sentences[name] = [EVENT_SENTENCES[event]]
    vocabulary = Vocabulary.from_sentences(EVENT_SENTENCES, 99, min_count=1)
    actual = anchor_widths.estimate_widths_from_sentences(
        make_array_features(features, 16), sentences, vocabulary
    )
    assert actual == pytest.approx([event_steps / 60], rel=0.15)
