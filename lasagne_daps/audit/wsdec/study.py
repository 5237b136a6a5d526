"""The WS-DEC study: the training and the measurements of each trial."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cache

import numpy as np

import wsdec_theano as wsdec
from lasagne_daps.audit import plan
from lasagne_daps.audit.budget import TrainingSummary
from lasagne_daps.audit.estimates import Scores
from lasagne_daps.audit.results import Row
from lasagne_daps.audit.trials import MODEL, AuditOptions, Outcome, Trial
from lasagne_daps.audit.wsdec.controls import Submissions, get_duration, make_controls
from lasagne_daps.audit.wsdec.fixed_point import measure_iteration
from lasagne_daps.audit.wsdec.steps import get_authors_budget, get_equal_budget, summarize_training
from lasagne_daps.audit.wsdec.tables import (
    CAPTION_METRICS,
    EVALUATOR_2019,
    EVENT_COUNT,
    LOCALIZATION_METRICS,
    make_tables,
)
from lasagne_daps.common.annotations import Annotations, Video
from lasagne_daps.common.runs.datasets import Dataset
from lasagne_daps.common.runs.run import Run
from lasagne_daps.common.runs.validation import Inputs
from lasagne_daps.common.scoring.scores import VideoScores
from lasagne_daps.common.segments import compute_tiou
from wsdec_theano.inference.algorithm2 import draw_initial_segments
from wsdec_theano.inference.predictor import Model
from wsdec_theano.recipes import AUTO
from wsdec_theano.schedule import Schedule
from wsdec_theano.scoring import Meteor, score_captions, score_localization
from wsdec_theano.stages import get_durations
from wsdec_theano.submissions import Event, Submission

__all__ = ["get_authors_budget", "get_equal_budget", "make_tables"]
MODEL_TYPE, PACKAGE = "wsdec", wsdec
MAX_FIXED_POINT_VIDEOS, N_SAMPLES = 200, 3


@cache
def get_meteor() -> Meteor:
    """Return the METEOR scorer that all runs in this process share. It exits with the process."""
    return Meteor().__enter__()


def train_model(run: Run) -> TrainingSummary:
    """Train the model of `run`, unless it is cached."""
    wsdec.train(run, meteor=get_meteor())
    return summarize_training(run)


def select_dataset(
    variant: plan.Variant, options: AuditOptions, resolved: Dataset, inputs: Inputs
) -> Dataset:
    """Return the data set that `variant` trains on, which is always the audit's."""
    return options.dataset


def estimate_seconds(run: Run, inputs: Inputs) -> float:
    """Return a rough estimate of the duration of `run` on one core."""
    settings, n_videos = run.settings, len(inputs.training.videos)
    schedule = Schedule(settings, n_videos)
    n_epochs = schedule.count_pretraining_epochs([]) + 2 * schedule.count_epochs(
        settings.epochs, []
    )
    if settings.patience == AUTO:
        n_epochs *= 3  # With an empty history, the counts are those of the earliest plateau.
    video_cost = settings.width * (settings.depth * settings.width + inputs.features.width) + 34_000
    return 7 + n_epochs * n_videos * video_cost * 1.4e-8


def measure_trial(trial: Trial, sections: set[str]) -> Outcome:
    """Score the model of `trial`, and the controls and statistics that `sections` need."""
    run, inputs = trial.run, trial.open_inputs()
    references, videos = [test.annotations for test in inputs.tests], inputs.test_videos
    model = wsdec.load(run.model, overrides=run.settings.get_inference_values())
    with inputs.features:
        submissions = _predict_submissions(model, inputs, videos)
        captions, systems = submissions.captions, {MODEL: _compute_scores(submissions, references)}
        statistics = {EVENT_COUNT: float(np.mean(list(map(len, captions.videos.values()))))}
        facts: Row = {"settings": {"starts": run.settings.starts}}
        if "recipes" not in sections:
            return Outcome(systems, statistics, facts)

        facts["samples"] = _select_samples(captions)
        training = inputs.training.videos.values()
        controls = make_controls(training, references[0], captions, run.settings.seed)
        # Each video gets the next video's features.
        names = list(videos)
        shuffled = dict(zip(names[1:] + names[:1], videos.values(), strict=True))
        controls[plan.SHUFFLED] = _predict_submissions(model, inputs, shuffled)
        systems |= {name: _compute_scores(value, references) for name, value in controls.items()}
        if trial.variant.label != plan.PAPER:
            return Outcome(systems, statistics, facts)

        systems[EVALUATOR_2019] = _compute_scores(submissions, references, version=2019)
        annotated = inputs.tests[0].videos
        names = [name for name, v in annotated.items() if len(v.sentences)][:MAX_FIXED_POINT_VIDEOS]
        events = [
            annotated[name].seconds() / get_duration(references[0][annotated[name].name])
            for name in names
        ]
        _, segments = draw_initial_segments(1, 0, run.settings)
        iteration = measure_iteration(model.read_batch(inputs.features, names), segments, events)
    return Outcome(
        systems | iteration.systems, statistics | iteration.statistics, facts | iteration.facts
    )


def _predict_submissions(model: Model, inputs: Inputs, videos: Mapping[str, Video]) -> Submissions:
    """Run `model` on both tasks. The keys of `videos` name the features to use for each video."""
    features, synthetic = inputs.features, inputs.features.synthetic or model.about["synthetic"]
    feature_durations = get_durations(features, inputs.test_videos)
    seconds = {video.name: feature_durations[key] for key, video in inputs.test_videos.items()}
    durations = {key: seconds[video.name] for key, video in videos.items()}
    captions = {
        videos[key].name: events
        for key, events in model.caption_videos(features, durations).items()
    }
    # Localization is scored on the first annotation file only.
    annotated = {video.name: video for video in inputs.tests[0].videos.values()}
    queries = {
        key: annotated[video.name] for key, video in videos.items() if video.name in annotated
    }
    sentences = {key: video.sentences for key, video in queries.items()}
    localized = {
        queries[key].name: [
            replace(event, ground_truth=tuple(times))
            for event, times in zip(events, queries[key].seconds().tolist(), strict=True)
        ]
        for key, events in model.localize_videos(features, durations, sentences, False).items()
    }
    return Submissions(Submission(captions, synthetic), Submission(localized, synthetic))


def _compute_scores(
    submissions: Submissions, references: list[Annotations], version: int = 2018
) -> Scores:
    captions = score_captions(
        submissions.captions,
        references,
        version=version,
        metrics=CAPTION_METRICS,
        meteor=get_meteor(),
        check=False,
    )
    localization = score_localization(submissions.localization, references[:1], check=False)
    events = submissions.captions.videos
    fractions = np.array([_compute_repeat_fraction(events.get(k, [])) for k in captions.videos])
    return {
        **dict.fromkeys(CAPTION_METRICS, captions),
        **dict.fromkeys(LOCALIZATION_METRICS, localization),
        "Repeats": VideoScores(captions.videos, {"Repeats": fractions}, captions.weights, {}),
    }


def _compute_repeat_fraction(events: list[Event]) -> float:
    """Return the fraction of `events` that repeat an earlier sentence at a tIoU above 0.5."""
    bounds = np.array([(event.start, event.end) for event in events]).reshape(-1, 2)
    sentences = np.array([event.sentence for event in events])
    duplicates = (compute_tiou(bounds[:, None], bounds) > 0.5) & (sentences[:, None] == sentences)
    return np.tril(duplicates, -1).any(axis=1).sum() / max(1, len(events))


def _select_samples(captions: Submission) -> Row:
    """Return the first events of the first videos, without the third-party reference sentences."""
    return {
        name: [[e.start, e.end, e.sentence] for e in captions.videos[name][:N_SAMPLES]]
        for name in sorted(captions.videos)[:N_SAMPLES]
    }
