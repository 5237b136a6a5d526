"""How the canonical embedding enters a localizer's logits and similarities."""

import numpy as np

from lasagne_daps.common.functions import Function
from wsdec_theano.layers import L
from wsdec_theano.model.batches import pack_sequences
from wsdec_theano.model.canonical import Projections
from wsdec_theano.model.network import Network
from wsdec_theano.recipes import RECIPES


def compute_cosines(query, steps, width, count):
    t, starts = (np.arange(len(steps)) + 0.5) / len(steps), np.linspace(0, 1 - width, count)
    offsets = t - starts[:, None]
    windows = (np.tanh(20 * offsets) - np.tanh(20 * (offsets - width))) @ steps
    return windows @ query / np.linalg.norm(windows, axis=1) / np.linalg.norm(query)


def test_the_canonical_cosine_is_half_of_the_logit_and_all_of_the_similarity():
    rng, video_index = np.random.default_rng(0), np.array([1, 0, 1])
    settings = RECIPES["tuned"].override("width=2 match_width=4 canonical_width=3")
    network = Network(settings.override("anchor_widths=0.4"), 5, 6)
    localizer = network.localizer
    layers = [localizer.logits, localizer.similarities, localizer.own_matches, localizer.segments]
    function = Function(network.get_input_vars(), L.get_output(layers, deterministic=True))
    videos = [rng.normal(size=(n, 5)) for n in (11, 30)]
    sentences = [rng.integers(6, size=n) for n in (3, 1, 4)]
    arguments = *pack_sequences(videos), video_index, *pack_sequences(sentences)
    disabled_logits, disabled_similarities, matches, _ = map(np.array, function(*arguments))
    np.testing.assert_allclose(disabled_similarities[:, 0], matches.max(axis=1))

    words, weights, bias = (rng.normal(size=shape) for shape in [(6, 3), (5, 3), 3])
    localizer.set_projections(Projections(words, weights, bias))
    logits, similarities, _, segments = function(*arguments)
    for i, tokens in enumerate(sentences):
        pair = words[tokens].sum(axis=0), videos[video_index[i]] @ weights + bias
        expected = disabled_logits[i] + (10 * compute_cosines(*pair, 0.4, 7) - matches[i]) / 2
        np.testing.assert_allclose(logits[i], expected, atol=1e-3)
        np.testing.assert_allclose(segments[i], [0.2 + 0.1 * expected.argmax(), 0.4], atol=1e-6)
        expected_similarity = 10 * compute_cosines(*pair, 0.1, 37).max()
        np.testing.assert_allclose(similarities[i], expected_similarity, atol=1e-3)
