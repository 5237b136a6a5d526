"""BLEU, ROUGE-L and CIDEr of a corpus of tokenized (hypothesis, reference) pairs."""

import math
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from statistics import fmean

from pycocoevalcap.bleu.bleu_scorer import BleuScorer, cook_refs, cook_test
from pycocoevalcap.rouge.rouge import Rouge

from wsdec_theano.scoring.meteor import SentencePair

_MAX_ORDER = 4
_CIDER_SIGMA = 6.0
# A video's pairs recur at each tIoU threshold, but rarely in later videos.
_cache_recent = lru_cache(maxsize=2048)


def compute_bleu(pairs: Sequence[SentencePair]) -> list[float]:
    """Compute BLEU-1 to BLEU-4, from counts pooled over the pairs."""
    scorer = BleuScorer(n=_MAX_ORDER)
    scorer.ctest = [_count_bleu_matches(*pair) for pair in pairs]
    return scorer.compute_score(option="closest")[0]


def compute_rouge_l(pairs: Sequence[SentencePair]) -> float:
    """Compute the mean ROUGE-L of the pairs."""
    return fmean(_compute_pair_rouge_l(*pair) for pair in pairs)


def compute_cider(pairs: Sequence[SentencePair]) -> float:
    """Compute the mean CIDEr of the pairs, with document frequencies from their references.

    The result equals pycocoevalcap's, whose implementation would dominate the scoring time.
    """
    frequency: Counter[tuple[str, ...]] = Counter()
    for _, reference in pairs:
        for grams in _count_ngrams(reference):
            frequency.update(grams.keys())
    unseen_squared_idf = math.log(len(pairs)) ** 2
    squared_idf = {gram: math.log(len(pairs) / n) ** 2 for gram, n in frequency.items()}

    def compute_squared_norm(grams: Counter[tuple[str, ...]]) -> float:
        return sum(n * n * squared_idf.get(gram, unseen_squared_idf) for gram, n in grams.items())

    def compute_similarity(hypothesis: str, reference: str) -> float:
        hypothesis_ngrams, reference_ngrams = _count_ngrams(hypothesis), _count_ngrams(reference)
        cosines = 0.0
        for h, r in zip(hypothesis_ngrams, reference_ngrams, strict=True):
            if clipped := sum(min(h[g], r[g]) * r[g] * squared_idf[g] for g in h if g in r):
                cosines += clipped / math.sqrt(compute_squared_norm(h) * compute_squared_norm(r))
        # pycocoevalcap measures sentence length in bigrams.
        length_gap = hypothesis_ngrams[1].total() - reference_ngrams[1].total()
        return 10 * cosines / _MAX_ORDER * math.exp(-(length_gap**2) / (2 * _CIDER_SIGMA**2))

    return sum(n * compute_similarity(*pair) for pair, n in Counter(pairs).items()) / len(pairs)


def _replace_no_break_spaces(sentence: str) -> str:
    """Keep "1 1/2" as one token, because the evaluator's Python 2 did not split at U+00A0."""
    return sentence.replace("\xa0", "_")


@_cache_recent
def _count_bleu_matches(hypothesis: str, reference: str) -> dict[str, object]:
    return cook_test(
        _replace_no_break_spaces(hypothesis), cook_refs([_replace_no_break_spaces(reference)])
    )


@_cache_recent
def _compute_pair_rouge_l(hypothesis: str, reference: str) -> float:
    return Rouge().calc_score([hypothesis], [reference])


@_cache_recent
def _count_ngrams(sentence: str) -> list[Counter[tuple[str, ...]]]:
    words = _replace_no_break_spaces(sentence).split()
    shifted = [words[shift:] for shift in range(_MAX_ORDER)]
    return [Counter(zip(*shifted[:n], strict=False)) for n in range(1, _MAX_ORDER + 1)]
