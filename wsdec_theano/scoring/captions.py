"""Dense-caption scores, as the 2018 and 2019 versions of densevid_eval compute them.

At each tIoU threshold, a prediction is paired with every reference event whose tIoU reaches the
threshold, or with a nonsense word if there is none. Each video's pairs are scored as one corpus.
Scores are averaged over all reference videos, where a missing one scores 0, then over thresholds.
"""

import random
import string
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from itertools import chain
from numbers import Real

import numpy as np

from lasagne_daps.common.bootstrap import validate_bootstrap
from lasagne_daps.common.errors import InputError, require_type
from lasagne_daps.common.scoring.scores import AnnotationScores, Metrics, VideoScores
from lasagne_daps.common.version import get_code_version
from wsdec_theano.scoring import ngrams
from wsdec_theano.scoring.inputs import (
    References,
    ScoringInputs,
    SubmissionSource,
    compute_official_iou,
    get_event_bounds,
    get_reference_events,
    load_inputs,
    load_references,
    load_submission,
)
from wsdec_theano.scoring.language import require_english
from wsdec_theano.scoring.meteor import Meteor, SentencePair, compute_meteor_score
from wsdec_theano.scoring.tokenizer import tokenize_sentences
from wsdec_theano.submissions import Event

_BLEU_METRICS = ("Bleu_1", "Bleu_2", "Bleu_3", "Bleu_4")
_DETECTION_METRICS = ("Precision", "Recall")
CAPTION_METRICS = ("METEOR", "CIDEr", "ROUGE_L", *_BLEU_METRICS, *_DETECTION_METRICS)
TIOUS = (0.3, 0.5, 0.7, 0.9)
MAX_PREDICTIONS = 1000
MAX_CHARACTERS = 2000

Corpus = tuple[SentencePair, ...]


def evaluate_captions(
    submission: SubmissionSource,
    references: References,
    *,
    version: int = 2018,
    metrics: Sequence[str] = CAPTION_METRICS,
    seed: int = 0,
    meteor: Meteor | None = None,
    tious: Sequence[float] = TIOUS,
    count_missing: bool = True,
    check: bool = True,
) -> Metrics:
    """Score dense captions as ActivityNet's evaluator, densevid_eval, does.

    Parameters
    ----------
    submission : str, path, Submission or dict
        The predictions. A dictionary maps each video to a list of (start, end, sentence).
    references : str, path, Annotations or dict, or a list of them
        The ground truth. A dictionary maps each video to ``{"segments": ..., "sentences": ...}``.
    version : {2018, 2019}
        The version of densevid_eval. They pair unmatched predictions with different words.
    metrics : sequence of str
        Any of `CAPTION_METRICS`. All but Precision and Recall need Java.
    seed : int
        The seed of the 2019 version's random word.
    meteor : Meteor, optional
        A running METEOR process to reuse. By default, one is started for this call.
    tious : sequence of float
        The tIoU thresholds.
    count_missing : bool
        If true, a reference video without predictions scores 0, as in the official evaluator.
        If false, it is excluded.
    check : bool
        If true, times that appear to be in the wrong unit raise `InputError`.

    Returns
    -------
    dict
        Each metric as a fraction, averaged over the thresholds. Also `tious`, `per_tiou` (each
        metric at each threshold), `videos` (the number scored), `evaluator`, `interpretation` (how
        the files were read), `notes`, `code_version` and `signature`.

    Examples
    --------
    >>> references = {"v": {"segments": [[0, 10], [10, 20]], "sentences": ["he runs", "he dives"]}}
    >>> scores = evaluate_captions({"v": [(0, 10, "he runs")]}, references, metrics=["Recall"])
    >>> scores["Recall"]
    0.5
    """
    return score_captions(
        submission,
        references,
        version=version,
        metrics=metrics,
        seed=seed,
        meteor=meteor,
        tious=tious,
        count_missing=count_missing,
        check=check,
    ).summary


def score_captions(
    submission: SubmissionSource,
    references: References,
    *,
    version: int = 2018,
    metrics: Sequence[str] = CAPTION_METRICS,
    seed: int = 0,
    meteor: Meteor | None = None,
    tious: Sequence[float] = TIOUS,
    count_missing: bool = True,
    check: bool = True,
) -> VideoScores:
    """Score dense captions, and keep each video's scores for bootstrap intervals.

    Parameters
    ----------
    submission, references, version, metrics, seed, meteor, tious, count_missing, check
        As in `evaluate_captions`.

    Returns
    -------
    VideoScores
        Its `summary` is the result of `evaluate_captions`.
    """
    metrics = _validate_options(metrics, tious)
    validate_bootstrap(1, seed)
    require_type("meteor", meteor, Meteor | None, "a Meteor")
    nonsense = _make_nonsense_word(version, seed)
    reads_text = bool(set(metrics) - set(_DETECTION_METRICS))
    with ExitStack() as stack:
        if "METEOR" in metrics:
            # Start Java first, so that it loads its tables while the inputs are read.
            meteor = meteor or stack.enter_context(Meteor())
        inputs = _load_caption_inputs(submission, references, reads_text)
        annotated = {name: list(chain(*files)) for name, files in inputs.annotated.items()}
        ground_truth = {name: get_event_bounds(events) for name, events in annotated.items()}
        notes = inputs.check_time_scales(ground_truth) if check else []
        names = [name for name in annotated if count_missing or inputs.predicted.get(name)]
        if not names:
            raise InputError(
                f"{inputs.submission_name}: has no events to score; remove --drop-missing"
            )
        detection, corpora, annotation_scores = [], [], []
        for name in names:
            predicted = inputs.predicted.get(name, [])[:MAX_PREDICTIONS]
            iou = compute_official_iou(get_event_bounds(predicted)[:, None], ground_truth[name])
            detection.append(_compute_precision_recall(iou, inputs.annotated[name], tious))
            recalled = (iou.max(axis=0, initial=0)[:, None] > np.array(tious)).mean(axis=1)
            annotation_scores.append(AnnotationScores(recalled, np.diff(ground_truth[name])[:, 0]))
            for tiou in tious:
                corpora.append(_pair_sentences(predicted, annotated[name], iou >= tiou, nonsense))
        values = dict(zip(_DETECTION_METRICS, np.stack(detection, axis=1), strict=True))
        if reads_text:
            values |= _compute_sentence_metrics(corpora, metrics, meteor)

    per_video_and_tiou = {name: values[name].reshape(-1, len(tious)) for name in metrics}
    per_video = {name: scores.mean(axis=1) for name, scores in per_video_and_tiou.items()}
    summary = {
        **{name: float(scores.mean()) for name, scores in per_video.items()},
        "tious": [float(tiou) for tiou in tious],
        "per_tiou": {
            name: scores.mean(axis=0).tolist() for name, scores in per_video_and_tiou.items()
        },
        "videos": len(names),
        "evaluator": f"captions as ActivityNet's densevid_eval of {version}",
        "interpretation": inputs.get_interpretation("captions"),
        "notes": notes + _make_notes(inputs, count_missing),
        "code_version": get_code_version(),
        "signature": (
            f"densevid:{version}{f'|seed:{seed}' if version == 2019 else ''}"
            f"|tiou:{','.join(map(str, tious))}|max:{MAX_PREDICTIONS}"
            f"{'' if count_missing else '|missing:dropped'}|{inputs.provenance}"
        ),
    }
    missing = frozenset(name for name in names if not inputs.predicted.get(name))
    weights = np.ones(len(names))
    return VideoScores(names, per_video, weights, summary, missing, annotation_scores, "Recall")


def require_scorable(references: References, version: int = 2018) -> None:
    """Check that captions can be scored against `references`, without starting Java.

    Parameters
    ----------
    references, version
        As in `evaluate_captions`.

    Raises
    ------
    InputError
        If `version` is unsupported, or the references lack sentences or timestamps, have a
        sentence longer than 2,000 characters, or are not in English.
    """
    _make_nonsense_word(version, 0)
    for file in load_references(references):
        videos = get_reference_events(file)
        for name, events in videos.items():
            _check_sentence_lengths(events, f"{file.path}: video {name!r}")
        require_english((e.sentence for e in chain(*videos.values())), file.path, references=True)


def _validate_options(metrics: Sequence[str], tious: Sequence[float]) -> list[str]:
    require_type("metrics", metrics, str | list | tuple, "a list of names")
    require_type("tious", tious, list | tuple | np.ndarray, "a list of thresholds")
    names = [metrics] if isinstance(metrics, str) else list(metrics)
    if not names or not all(name in CAPTION_METRICS for name in names):
        raise InputError(f"unknown metrics {metrics!r}; choose from {', '.join(CAPTION_METRICS)}")
    if not len(tious) or not all(
        isinstance(tiou, Real) and 0 <= float(tiou) <= 1 for tiou in tious
    ):
        raise InputError(f"tious is {tious!r}; pass at least one threshold, each from 0 to 1")
    return names


def _load_caption_inputs(
    result: SubmissionSource, references: References, reads_text: bool
) -> ScoringInputs:
    """Load and validate the inputs. With `reads_text`, they must be English captions."""
    (submission, source), files = load_submission(result), load_references(references)
    if reads_text and submission.is_localization:
        raise InputError(
            f"{source}: is a localization result, whose sentences are the references'; pass "
            '--task localization, or remove each "gt_timestamp" if they are captions'
        )
    if not files:
        raise InputError("caption scores need references; pass at least one annotation file")
    inputs = load_inputs(submission, source, files)
    scored = {name: inputs.predicted.get(name, [])[:MAX_PREDICTIONS] for name in inputs.annotated}
    for name, events in scored.items():
        _check_sentence_lengths(events, f"{source}: video {name!r}")
    if reads_text:
        require_scorable(files)
        require_english((e.sentence for e in chain(*scored.values())), source, references=False)
    return inputs


def _make_nonsense_word(version: int, seed: int) -> str:
    if version == 2018:
        return "abc123!@#"
    if version == 2019:
        # The official evaluator draws one word per pair. None can match, so one word is enough.
        rng = random.Random(seed)
        return "".join(rng.choices(string.ascii_lowercase, k=rng.randint(10, 20)))
    detail = ", and its scores cannot be compared with later ones" if version == 2017 else ""
    raise InputError(f"evaluator version {version!r} is not supported{detail}; choose 2018 or 2019")


def _check_sentence_lengths(events: Sequence[Event], location: str) -> None:
    for number, event in enumerate(events, 1):
        if len(event.sentence) > MAX_CHARACTERS:
            raise InputError(
                f"{location}, entry {number} has {len(event.sentence):,} characters; "
                f"shorten the sentence to {MAX_CHARACTERS:,}"
            )


def _compute_precision_recall(
    iou: np.ndarray, files: Sequence[Sequence[Event]], tious: Sequence[float]
) -> np.ndarray:
    """Return (2, thresholds) precision and recall, each maximized over the reference files."""
    best = np.zeros((2, len(tious)))
    if len(iou):
        hits = iou > np.reshape(tious, (-1, 1, 1))
        for hit in np.split(hits, np.cumsum([len(file) for file in files[:-1]], dtype=int), axis=2):
            best = np.maximum(best, [hit.any(axis=2).mean(axis=1), hit.any(axis=1).mean(axis=1)])
    return best


def _pair_sentences(
    predicted: Sequence[Event], annotated: Sequence[Event], matched: np.ndarray, nonsense: str
) -> Corpus:
    pairs: list[SentencePair] = []
    for event, row in zip(predicted, matched.tolist(), strict=True):
        matches = [other.sentence for other, hit in zip(annotated, row, strict=True) if hit]
        pairs += [(event.sentence, reference) for reference in matches or [nonsense]]
    return tuple(pairs)


def _compute_sentence_metrics(
    corpora: Sequence[Corpus], metrics: Sequence[str], meteor: Meteor | None
) -> dict[str, np.ndarray]:
    """Compute each metric for each corpus. Duplicate sentences and corpora are processed once."""
    unique = [corpus for corpus in dict.fromkeys(corpora) if corpus]
    pairs = dict.fromkeys(chain(*unique))
    tokens = tokenize_sentences(chain.from_iterable(pairs))
    tokenized = {pair: (tokens[pair[0]], tokens[pair[1]]) for pair in pairs}

    def score_corpora(
        score: Callable[[list[SentencePair]], object], empty: object = 0.0
    ) -> np.ndarray:
        scores = {corpus: score([tokenized[pair] for pair in corpus]) for corpus in unique}
        return np.array([scores.get(corpus, empty) for corpus in corpora])

    values: dict[str, np.ndarray] = {}
    if set(metrics) & set(_BLEU_METRICS):
        bleu = score_corpora(ngrams.compute_bleu, [0.0] * len(_BLEU_METRICS))
        values.update(zip(_BLEU_METRICS, bleu.T, strict=True))
    if "ROUGE_L" in metrics:
        values["ROUGE_L"] = score_corpora(ngrams.compute_rouge_l)
    if "CIDEr" in metrics:
        values["CIDEr"] = score_corpora(ngrams.compute_cider)
    if meteor and "METEOR" in metrics:
        counts = meteor.compute_statistics(list(tokenized.values()))
        row_index = {pair: i for i, pair in enumerate(tokenized.values())}
        pooled = score_corpora(
            lambda corpus: counts[[row_index[pair] for pair in corpus]].sum(axis=0),
            counts[:0].sum(axis=0),
        )
        values["METEOR"] = compute_meteor_score(pooled)
    return values


def _make_notes(inputs: ScoringInputs, count_missing: bool) -> list[str]:
    scored = [inputs.predicted.get(name, []) for name in inputs.annotated]
    events = list(chain(*scored))
    outcome = "score 0" if count_missing else "are left out"
    counts = {
        f"Reference videos without predictions, which {outcome}": sum(
            not video for video in scored
        ),
        "Submitted videos outside the references, which are ignored": len(
            inputs.predicted.keys() - inputs.annotated.keys()
        ),
        f"Videos cut to their first {MAX_PREDICTIONS:,} predictions": sum(
            len(video) > MAX_PREDICTIONS for video in scored
        ),
        "Predictions without a positive length, which match nothing": sum(
            event.end <= event.start for event in events
        ),
        "Predictions with non-ASCII characters, which count as spaces": sum(
            not event.sentence.isascii() for event in events
        ),
    }
    return [f"{description}: {count:,}" for description, count in counts.items() if count]
