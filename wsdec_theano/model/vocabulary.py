"""Conversion between sentences and token ids."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np

from lasagne_daps.common.errors import InputError

BEGIN, END, UNKNOWN = 0, 1, 2
SPECIAL_TOKENS = ("<begin>", "<end>", "<unk>")


def split_words(sentence: str) -> list[str]:
    """Split a sentence into lower-case words, with `.` and `,` as separate words."""
    return re.findall(r"[.,]|[^\s.,]+", sentence.lower())


class Vocabulary:
    """A word list in which `words[i]` has token id i. It begins with `SPECIAL_TOKENS`."""

    def __init__(self, words: Sequence[str]) -> None:
        self.words = list(words)
        self._token_ids = {word: i for i, word in enumerate(words) if i > UNKNOWN}

    @classmethod
    def from_sentences(
        cls,
        sentences: Iterable[str],
        max_size: int,
        initial_words: Sequence[str] = SPECIAL_TOKENS,
        min_count: int = 2,
    ) -> "Vocabulary":
        """Extend `initial_words` with the words that occur `min_count` times, by frequency."""
        counts = Counter(word for sentence in sentences for word in split_words(sentence))
        frequent = sorted(
            (w for w in counts if counts[w] >= min_count), key=lambda w: (-counts[w], w)
        )
        existing = set(initial_words[len(SPECIAL_TOKENS) :])
        words = [*initial_words, *(word for word in frequent if word not in existing)]
        return cls(words[: max(max_size, len(initial_words))])

    def has_known_word(self, sentence: str, max_words: int | None = None) -> bool:
        """Return whether the first `max_words` words include a known one, punctuation aside."""
        words = split_words(sentence)[:max_words]
        return any(word in self._token_ids and re.search(r"\w", word) for word in words)

    def encode(self, sentence: str, max_words: int | None = None) -> np.ndarray:
        """Return the token ids of the first `max_words` words, between BEGIN and END."""
        words = split_words(sentence)[:max_words]
        return np.array([BEGIN, *(self._token_ids.get(word, UNKNOWN) for word in words), END])

    def join_tokens(self, tokens: np.ndarray) -> str:
        """Join the words of `tokens` with spaces, omitting BEGIN and END."""
        return " ".join(self.words[token] for token in np.asarray(tokens).tolist() if token > END)

    def decode(self, tokens: np.ndarray) -> str:
        """Convert `tokens` to a sentence, with no space before punctuation."""
        return re.sub(r" ([.,])", r"\1", self.join_tokens(tokens))


def require_learnable_words(
    sentences: Iterable[str],
    max_size: int,
    location: object,
    initial_words: Sequence[str] = SPECIAL_TOKENS,
) -> None:
    """Raise `InputError` if most training sentences share no word with any other sentence."""
    sentences = list(sentences)
    vocabulary = Vocabulary.from_sentences(sentences, max_size, initial_words)
    unknown = [sentence for sentence in sentences if not vocabulary.has_known_word(sentence)]
    if 2 * len(unknown) > len(sentences):
        raise InputError(
            f"{location}: {len(unknown)} of {len(sentences)} sentences, such as "
            f"{unknown[0][:40]!r}, would contain only <unk>, because a word must occur at least "
            "twice to be learned; separate words with spaces, or add more sentences"
        )
