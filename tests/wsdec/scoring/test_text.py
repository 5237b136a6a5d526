"""The tokenizer and the n-gram metrics, against pycocoevalcap."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.rouge.rouge import Rouge

from lasagne_daps.common.errors import InputError
from wsdec_theano.scoring import ngrams
from wsdec_theano.scoring.tokenizer import tokenize_sentences


def sentence_strategy(min_words):
    return st.lists(st.sampled_from("abcd"), min_size=min_words, max_size=9).map(" ".join)


@given(st.lists(st.tuples(sentence_strategy(0), sentence_strategy(1)), min_size=1, max_size=8))
def test_ngram_metrics_equal_pycocoevalcap(pairs):
    hypotheses, references = ({n: [pair[side]] for n, pair in enumerate(pairs)} for side in (0, 1))
    for compute_metric, reference in (
        (ngrams.compute_cider, Cider()),
        (ngrams.compute_rouge_l, Rouge()),
        (ngrams.compute_bleu, Bleu()),
    ):
        assert compute_metric(pairs) == pytest.approx(
            reference.compute_score(references, hypotheses)[0]
        )


def test_references_of_punctuation_alone_score_zero():
    assert ngrams.compute_cider([("a man", ""), ("", "")]) == 0


def test_tokens_stay_with_their_sentences(java, monkeypatch):
    monkeypatch.setenv("JAVA_TOOL_OPTIONS", "-verbose:class -Duser.language=tr")
    expected = {
        "": "",
        " It's a Man,\nrunning!": "it 's a man running",
        "one\rtwo\x0bthree\x0cfour\u2028five": "one two three four five",
        "...": "",
        "café au lait": "caf au lait",
        "cafe\u0301 au lait": "caf au lait",
        "the letter U.": "the letter u",
        "abc123!@#": "abc123!@#",
        "a ||| b": "a | | | b",
    }
    assert tokenize_sentences(expected) == expected


def test_shifted_tokenizer_output_is_rejected(fake_java):
    fake_java("print('Welcome!'); print(sys.stdin.read().lower(), end='')")
    with pytest.raises(InputError, match="3 lines for 2"):
        tokenize_sentences(["a man"])
