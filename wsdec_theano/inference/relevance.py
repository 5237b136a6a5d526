"""The score of a sentence with a video. It is comparable across videos and sentences."""

import re
from collections.abc import Sequence

import numpy as np

from wsdec_theano.inference.compiled import VideoBatch
from wsdec_theano.model.matching import COSINE_SCALE, MatchingLocalizer
from wsdec_theano.model.vocabulary import Vocabulary, split_words


def localize_and_score(
    batch: VideoBatch, video_index: np.ndarray, sentences: Sequence[str], vocabulary: Vocabulary
) -> tuple[np.ndarray, np.ndarray]:
    """Compute l(V, C) and the score of each sentence in the video `video_index` of `batch`.

    With a matching localizer, the similarity is the highest cosine of the sentence in the video.
    With any other, it is the captioner's geometric mean probability per token at l(V, C). The score
    is the similarity times the fraction of the sentence's words that are in `vocabulary`, because
    a sentence about something unknown would otherwise match by its articles and prepositions.

    Returns
    -------
    segments : ndarray, shape (sentences, 2)
        Centers and widths, in fractions of the video.
    scores : ndarray, shape (sentences,)
        From -1 to 1, rounded to 5 decimals.
    """
    if not sentences:
        return np.zeros((0, 2)), np.zeros(0)
    network, distinct = batch.compiled.network, set(sentences)
    encoded = {
        text: vocabulary.encode(text, network.settings.max_sentence_words) for text in distinct
    }
    known_fractions = {text: _compute_known_fraction(text, vocabulary) for text in distinct}
    C = [encoded[text] for text in sentences]
    S = batch.localize(video_index, C)
    if isinstance(network.localizer, MatchingLocalizer):
        similarities = batch.compute_similarities(video_index, C) / COSINE_SCALE
    else:
        token_counts = [len(tokens) - 1 for tokens in C]  # BEGIN is not predicted.
        similarities = np.exp(batch.compute_log_likelihood(video_index, S, C) / token_counts)
    return S, np.round(similarities * np.array([known_fractions[text] for text in sentences]), 5)


def find_unknown_words(sentence: str, vocabulary: Vocabulary) -> list[str]:
    """Return the words of `sentence` that are not in `vocabulary`, punctuation aside."""
    return [word for word in _list_words(sentence) if not vocabulary.has_known_word(word)]


def _compute_known_fraction(sentence: str, vocabulary: Vocabulary) -> float:
    word_count = len(_list_words(sentence))
    return (word_count - len(find_unknown_words(sentence, vocabulary))) / max(word_count, 1)


def _list_words(sentence: str) -> list[str]:
    return [word for word in split_words(sentence) if re.search(r"\w", word)]
