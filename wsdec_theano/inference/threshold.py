"""The score below which a search reports no match. Choosing it needs no timestamps."""

from collections.abc import Mapping, Sequence

import numpy as np

from lasagne_daps.common.features import Features
from lasagne_daps.common.files import PathLike
from lasagne_daps.common.runs.checkpoints import PARTS, load_checkpoint
from wsdec_theano.inference.predictor import Model
from wsdec_theano.inference.relevance import localize_and_score
from wsdec_theano.model.batches import make_video_batches
from wsdec_theano.model.vocabulary import split_words

# The fraction of mismatched sentence-video pairs that score above the threshold.
FALSE_MATCH_RATE = 0.05
MAX_VIDEOS, SENTENCES_PER_VIDEO = 256, 16


def store_score_threshold(
    path: PathLike, features: Features, sentences: Mapping[str, Sequence[str]]
) -> None:
    """Add the threshold to the checkpoint `path`, as `about["min_score"]`.

    `features` and `sentences` are the training data. The threshold is None if they have no
    mismatched pair, as when all videos have the same sentences.
    """
    model, pairs, scores = Model.open(path), sample_mismatched_pairs(sentences), list[float]()
    for names in make_video_batches(features, {name: len(pairs[name]) for name in pairs}):
        texts = [text for name in names for text in pairs[name]]
        video_index = np.repeat(np.arange(len(names)), [len(pairs[name]) for name in names])
        batch = model.read_batch(features, names)
        scores += localize_and_score(batch, video_index, texts, model.vocabulary)[1].tolist()
    checkpoint = load_checkpoint(path, "wsdec", PARTS)
    threshold = round(float(np.quantile(scores, 1 - FALSE_MATCH_RATE)), 5) if scores else None
    checkpoint.about["min_score"] = threshold
    checkpoint.save(path)


def sample_mismatched_pairs(sentences: Mapping[str, Sequence[str]]) -> dict[str, list[str]]:
    """Map a sample of the videos to random sentences that they are not annotated with."""
    rng, names, pairs = np.random.default_rng(0), sorted(sentences), {}
    corpus = [text for name in names for text in sentences[name]]
    for name in (names[index] for index in rng.permutation(len(names))[:MAX_VIDEOS]):
        annotated = list(map(split_words, sentences[name]))
        indices = rng.choice(len(corpus), min(SENTENCES_PER_VIDEO, len(corpus)), replace=False)
        if texts := [corpus[i] for i in indices if split_words(corpus[i]) not in annotated]:
            pairs[name] = texts
    return pairs
