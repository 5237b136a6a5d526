"""Building a vocabulary, and encoding and decoding sentences."""

import pytest

from lasagne_daps.common.errors import InputError
from wsdec_theano.model.vocabulary import Vocabulary, require_learnable_words


def test_sentences_are_encoded_with_the_most_frequent_words():
    sentences = [" A dog, a\ncat.", "the Dog runs.", "<end> <end> ñu ñu"]
    vocabulary = Vocabulary.from_sentences(sentences, 7)
    assert vocabulary.words[3:] == [".", "<end>", "a", "dog"]
    tokens = vocabulary.encode("A DOG barks. <end> a", max_words=5)
    assert tokens.tolist() == [0, 5, 6, 2, 3, 4, 1]
    assert vocabulary.decode(tokens) == "a dog <unk>. <end>"


def test_text_with_only_unknown_words_is_rejected():
    require_learnable_words(["a dog runs.", "a cat sits.", "zebra."], 99, "train.json")
    without_spaces = ["一个男人坐下.", "一个男人在跑步.", "一个女人在挥手."]
    with pytest.raises(InputError, match="3 of 3 sentences"):
        require_learnable_words(without_spaces, 99, "train.json")
