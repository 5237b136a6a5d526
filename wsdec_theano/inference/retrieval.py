"""Searching many videos for the segment that a sentence describes."""

import math
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import NamedTuple

from lasagne_daps.common.errors import InputError, logger, require_positive, require_type
from lasagne_daps.common.features import Features
from lasagne_daps.common.files import PathLike
from lasagne_daps.common.runs.settings import Overrides
from wsdec_theano.inference.captioning import localize
from wsdec_theano.inference.predictor import Model
from wsdec_theano.inference.relevance import find_unknown_words

# The number of sentence-video pairs whose results are in memory before they are ranked.
MAX_PAIRS = 200_000


class Hit(NamedTuple):
    """A video's best segment for a sentence. `segment` is (start, end) in seconds."""

    video: str
    segment: tuple[float, float]
    score: float


def search(
    model: PathLike,
    features: Features,
    sentences: Sequence[str],
    videos: Sequence[str] | None = None,
    *,
    top: int | None = None,
    min_score: float | None = None,
    durations: Mapping[str, float] | None = None,
    fps: float | None = None,
    recipe: str | None = None,
    overrides: Overrides = "",
    device: str | None = None,
) -> dict[str, list[Hit]]:
    """Localize each sentence in every video, and rank the segments by score.

    Each video is read and encoded once, for any number of sentences.

    Parameters
    ----------
    model : str or path
        A checkpoint.
    features : Features
        The result of `open_features`.
    sentences : list of str
        The queries.
    videos : list of str, optional
        The names of the videos to search. By default, all of `features`.
    top : int, optional
        The maximum number of hits for each sentence.
    min_score : float, optional
        The lowest score of a hit. By default, the model's threshold, which 5% of its mismatched
        training pairs exceed. With -1, every video is ranked.
    durations, fps
        As in `caption`.
    recipe, overrides, device
        As in `load`.

    Returns
    -------
    dict of str to list of Hit
        Each sentence's hits (`video`, `segment`, `score`), best first and at most one per video.
        The list is empty if nothing matches, or if the model knows no word of the sentence.

    Examples
    --------
    >>> hits = search("model.npz", features, ["a person opens a door"], top=1)  # doctest: +SKIP
    """
    require_type("videos", videos, list | tuple | None, "a list of names")
    validate_search_options(sentences, top, min_score)
    predictor = Model.open(model, recipe, overrides, device)
    require_type("features", features, Features, "the result of `open_features`")
    threshold = _get_threshold(predictor) if min_score is None else min_score
    hits = {sentence: list[Hit]() for sentence in sentences}
    queries = _select_known_sentences(predictor, list(hits))
    names = list(dict.fromkeys(features.names if videos is None else videos)) if queries else []
    chunk_size = math.ceil(MAX_PAIRS / max(len(queries), 1))
    for first in range(0, len(names), chunk_size):
        submission = localize(
            model,
            features,
            dict.fromkeys(names[first : first + chunk_size], queries),
            durations=durations,
            fps=fps,
            recipe=recipe,
            overrides=overrides,
            device=device,
        )
        for name, events in submission.videos.items():
            for event in events:
                if event.score is not None and event.score >= threshold:
                    hits[event.sentence].append(Hit(name, (event.start, event.end), event.score))
        for ranking in hits.values() if top or first + chunk_size >= len(names) else ():
            ranking[:] = sorted(ranking, key=lambda hit: (-hit.score, hit.video))[:top]
    return hits


def validate_search_options(
    sentences: Sequence[str], top: int | None, min_score: float | None
) -> None:
    """Reject arguments that `search` would, so that a command fails before it encodes videos."""
    require_type("sentences", sentences, list | tuple, "a list of sentences")
    for sentence in sentences:
        require_type("a sentence", sentence, str, "a string")
        if not sentence.strip():
            raise InputError("a sentence is empty; give the words to search for")
    require_positive("--top", top, integer=True)
    if min_score is not None and not (isinstance(min_score, Real) and -1 <= min_score <= 1):
        raise InputError(f"--min-score is {min_score!r}; give a number from -1 to 1")


def _get_threshold(model: Model) -> float:
    if (threshold := model.about.get("min_score")) is not None:
        return threshold
    logger.warning(
        "%s: records no score threshold, so every video is ranked; give --min-score, or %s",
        model.path,
        "train on videos whose sentences differ"
        if "min_score" in model.about
        else "repeat its training command, which adds the threshold without training again",
    )
    return -math.inf


def _select_known_sentences(model: Model, sentences: Sequence[str]) -> list[str]:
    """Return the sentences that have a word in the vocabulary, and warn about the other words."""
    words = (word for text in sentences for word in find_unknown_words(text, model.vocabulary))
    if unknown := list(dict.fromkeys(words)):
        logger.warning(
            "%s: %d words are not in its vocabulary, which lowers their sentences' scores: %s",
            model.path,
            len(unknown),
            ", ".join(word[:30] for word in unknown[:10]) + ", ..." * (len(unknown) > 10),
        )
    max_words = model.settings.max_sentence_words
    return [text for text in sentences if model.vocabulary.has_known_word(text, max_words)]
