"""Batched beam search."""

from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import log_softmax

from lasagne_daps.audit.reference import wsdec as reference
from lasagne_daps.common.runs.checkpoints import get_values
from wsdec_theano.inference.beam_search import beam_search
from wsdec_theano.inference.compiled import CompiledNetwork
from wsdec_theano.model.batches import pack_sequences
from wsdec_theano.model.localizer import ANCHORS
from wsdec_theano.model.network import Network
from wsdec_theano.model.vocabulary import END, UNKNOWN
from wsdec_theano.recipes import Settings


@given(st.integers(0, 999), st.integers(1, 6), st.integers(1, 7))
def test_batched_search_with_pruning_matches_the_reference(seed, beam, max_words):
    """The next token's distribution depends on the caption, the last token and the token sum."""
    tables = log_softmax(2 * np.random.default_rng(seed).standard_normal((4, 40, 5, 5)), axis=3)

    def run_step(previous, caption, parent, _, totals):
        total = totals[parent] + previous
        log_p = tables[caption, total, previous]
        best = np.argsort(-log_p, axis=1)[:, :beam]
        return np.take_along_axis(log_p, best, axis=1), best, total

    actual = beam_search(run_step, [np.arange(4), np.zeros(4, int)], beam, max_words)
    expected = [
        reference.beam_search(lambda w, t=t: t[sum(w), w[-1]], beam, max_words) for t in tables
    ]
    assert [caption.tolist() for caption in actual] == expected


@pytest.fixture(scope="module")
def compiled():
    return CompiledNetwork(Network(Settings(width=24, max_words=4), 3, 300))


@settings(max_examples=8)
@given(seed=st.integers(0, 999))
def test_compiled_search_matches_the_reference(compiled, seed):
    """The weights change between searches, and some (video, segment) pairs are repeated."""
    rng, network = np.random.default_rng(seed), compiled.network
    g = network.captioner
    g.words.W.set_value(rng.standard_normal((300, 24), np.float32))
    g.logits.W.set_value(rng.standard_normal((24, 300), np.float32))
    g.logits.b.set_value(np.float32(rng.uniform(0, 3) * (np.arange(300) == END)))
    videos = [rng.standard_normal((length, 3)) for length in (5, 9)]
    video_index, S = np.array([1, 0, 1, 1, 0]), rng.random((3, 2))[[0, 0, 1, 0, 2]]
    weights = {k: np.float64(v) for k, v in get_values(network.get_named_params()).items()}
    model = reference.Model(weights, network.settings.mask_scale, False, 3, 4)

    actual = compiled.bind_videos(pack_sequences(videos)).caption(video_index, S)
    expected = [model.caption_segment(videos[i], s) for i, s in zip(video_index, S, strict=True)]
    assert [c.tolist() for c in actual] == [c.tolist() for c in expected]


def test_repeated_sentences_are_localized_in_their_own_videos():
    rng = np.random.default_rng(0)
    videos = pack_sequences([rng.standard_normal((length, 3)) for length in (5, 9)])
    batch = CompiledNetwork(Network(Settings(width=8), 3, 9)).bind_videos(videos)
    video_index = np.array([1, 0, 1, 1])
    sentences = [np.array([0, *words, END]) for words in ([3, 4], [3, 4], [5], [3, 4])]
    expected = [batch.localize(video_index[[i]], [sentences[i]])[0] for i in range(4)]
    assert len(np.unique(expected, axis=0)) == 3
    np.testing.assert_allclose(batch.localize(video_index, sentences), expected, atol=1e-6)


def test_clean_captions_have_no_repeated_bigram_or_unknown_token():
    """The captioner is untrained, with a high bias for `<unk>` and a very low one for `<end>`."""

    def generate_captions(clean):
        network = Network(Settings(width=8, clean_captions=clean), 3, 30)
        network.captioner.logits.b.set_value(np.float32([0, -30, 1, *[0] * 27]))
        videos = pack_sequences([np.random.default_rng(0).standard_normal((9, 3))])
        batch = CompiledNetwork(network).bind_videos(videos)
        return [c[1:-1].tolist() for c in batch.caption(np.zeros(15, int), ANCHORS)]

    def has_repeated_bigram(words):
        return len(set(pairwise(words))) < len(words) - 1

    for words in generate_captions(clean=False):
        assert UNKNOWN in words and has_repeated_bigram(words)
    for words in generate_captions(clean=True):
        assert (len(words), has_repeated_bigram(words)) == (20, False)
        assert min(words) > UNKNOWN
