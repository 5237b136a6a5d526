"""Beam search on the GPU, compared with the CPU's."""

import numpy as np
import pytest

import wsdec_theano as wsdec
from tests.common.runtime.gpu.comparison import make_floats, use_cpu
from wsdec_theano.inference.compiled import CompiledNetwork
from wsdec_theano.model.network import Network
from wsdec_theano.model.vocabulary import END

H, CAPTION_COUNT, MAX_WORDS = 11, 300, 9


def generate_captions(overrides, vocabulary_size, end_bias):
    settings = wsdec.RECIPES["released"].override(f"width={H} max_words={MAX_WORDS} {overrides}")
    network = Network(settings, 6, vocabulary_size)
    output = network.captioner.logits
    output.W.set_value(20 * output.W.get_value())
    output.b.set_value(end_bias * np.eye(vocabulary_size, dtype=np.float32)[END])
    states = [make_floats(CAPTION_COUNT, H, seed=seed) for seed in range(settings.depth)]
    captions = CompiledNetwork(network).generate_captions(
        make_floats(CAPTION_COUNT, 3 * H), *states
    )
    return [tokens.tolist() for tokens in captions]


@pytest.mark.parametrize(
    ("overrides", "vocabulary_size"),
    [
        ("beam=3", 12),
        ("beam=1 depth=1", 12),
        ("beam=4 clean_captions=true", 20),
        ("beam=7 clean_captions=true depth=1", 6),
    ],
)
def test_captions_match_the_cpu(overrides, vocabulary_size):
    with use_cpu():
        expected = generate_captions(overrides, vocabulary_size, 0)
    assert len(set(map(len, expected))) > 3
    assert generate_captions(overrides, vocabulary_size, 0) == expected


@pytest.mark.parametrize(("end_bias", "check_count"), [(-100, 2), (100, 1)])
def test_search_downloads_only_its_checks_and_its_result(transfers, end_bias, check_count):
    generate_captions("beam=3", 12, end_bias)
    expected = [(3 * CAPTION_COUNT,)] * check_count + [(CAPTION_COUNT, MAX_WORDS + 2)]
    assert [array.shape for array in transfers.downloaded if array.shape != (H, 12)] == expected
