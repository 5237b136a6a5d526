"""The stages of a WS-DEC run. Each one first brings the earlier stages up to date."""

import json
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import asdict, replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from lasagne_daps.common.annotations import Annotations, Video
from lasagne_daps.common.errors import InputError
from lasagne_daps.common.features import Features
from lasagne_daps.common.files import compute_fingerprint, write_json
from lasagne_daps.common.runs.config_writer import write_config
from lasagne_daps.common.runs.feature_cache import cache_training_features
from lasagne_daps.common.runs.resolution import ModelFamily
from lasagne_daps.common.runs.run import Run, lock_run
from lasagne_daps.common.runs.training_stage import update_model
from lasagne_daps.common.runs.validation import Inputs, Spacing
from wsdec_theano.inference.checkpoint_io import load_model
from wsdec_theano.model.vocabulary import SPECIAL_TOKENS, Vocabulary, require_learnable_words
from wsdec_theano.recipes import FRAMES_PER_STEP, RECIPES, Settings
from wsdec_theano.schedule import Schedule
from wsdec_theano.scoring import (
    Meteor,
    evaluate_captions,
    evaluate_localization,
    merge_metrics,
    require_java,
    require_scorable,
)
from wsdec_theano.submissions import Submission, write_submission
from wsdec_theano.synthetic import write_synthetic_dataset

MIN_TIME_STEPS = 4
MIN_SENTENCES = 10


def _validate_inputs(run: Run[Settings], inputs: Inputs) -> Spacing:
    """Reject inputs that WS-DEC cannot be trained or scored on."""
    features = inputs.features
    if inputs.train:
        if run.settings.needs_meteor:
            require_java()
        annotations, videos = inputs.train.annotations, inputs.train.videos
        if missing := sorted(annotations.keys() - {video.name for video in videos.values()}):
            raise InputError(
                f"{features.path}: has no features for {len(missing)} videos of "
                f"{annotations.path}, such as {missing[0]!r}; extract them, or remove them there"
            )
        texts = [text for group in get_sentences(annotations).values() for text in group]
        if not run.init:
            _require_enough_sentences(annotations, len(texts), run.settings)
        require_learnable_words(
            texts, run.settings.vocabulary, annotations.path, _get_initial_words(run)
        )
        if run.settings.uses_timestamps:
            get_relative_segments(features, videos, annotations.path)
        vector_count = np.median([features.n_rows(name) for name in videos])
        if (steps := vector_count * features.stride / FRAMES_PER_STEP) < min(
            vector_count, MIN_TIME_STEPS
        ):
            raise InputError(
                f"{features.path}: at a stride of {features.stride}, a video's "
                f"{vector_count:.0f} vectors make {steps:.0f} steps of {FRAMES_PER_STEP} frames; "
                "check --feature-stride"
            )
    require_scorable([file.annotations for file in inputs.tests])
    return Spacing(FRAMES_PER_STEP, FRAMES_PER_STEP)


def _require_enough_sentences(annotations: Annotations, count: int, settings: Settings) -> None:
    """Reject training sets from which a new model could learn neither words nor locations."""
    if count < MIN_SENTENCES:
        raise InputError(
            f"{annotations.path}: has {count} sentences, and a new model needs at least "
            f"{MIN_SENTENCES}; add more, or fine-tune a trained model with INIT= (--init)"
        )
    if len(annotations) < 2 and not settings.uses_timestamps:
        raise InputError(
            f"{annotations.path}: has only one video, and without timestamps a model learns by "
            "comparing videos; add more videos, or add timestamps and use RECIPE=supervised"
        )


FAMILY = ModelFamily("wsdec", RECIPES, write_synthetic_dataset, load_model, _validate_inputs)
open_run = FAMILY.open_run


def train(run: Run[Settings], *, extend: bool = True, meteor: Meteor | None = None) -> Path:
    """Train a model by Algorithm 1, or resume. Also writes `history.csv` and `loss.png`.

    Parameters
    ----------
    run : Run
        The result of `open_run`.
    extend : bool, default True
        Whether to continue a model that was requested with fewer epochs than its recipe's.
    meteor : Meteor, optional
        A running METEOR process, to avoid starting Java again.

    Returns
    -------
    Path
        The run's `model.npz`.

    Examples
    --------
    >>> model_path = train(open_run(recipe="tuned"))  # doctest: +SKIP
    """
    with lock_run(run) as inputs, run.use_training_settings(), ExitStack() as stack:
        features, annotations, digest = cache_training_features(run, FRAMES_PER_STEP)
        sentences = get_sentences(annotations)
        segments = (
            get_relative_segments(features, annotations, annotations.path)
            if run.settings.uses_timestamps
            else None
        )
        times = [{name: bounds.tolist() for name, bounds in segments.items()}] if segments else []
        data_digest = compute_fingerprint([digest, sentences, *times])

        def make_trainer() -> Any:
            from wsdec_theano.training.trainer import Trainer

            scorer = meteor or Meteor()
            if not meteor and run.settings.needs_meteor:
                stack.enter_context(scorer)  # Java loads its tables during pretraining.
            settings, words = _get_settings_and_vocabulary(run, data_digest, sentences)
            trainer = Trainer(features, sentences, settings, scorer, segments, run.init, words)
            trainer.about |= {"stride": inputs.features.stride, "fps": _get_common_fps(annotations)}
            return trainer

        schedule = Schedule(run.settings, len(sentences))
        update_model(
            run,
            data_digest,
            make_trainer,
            extend=extend,
            count_extra_epochs=schedule.count_pretraining_epochs,
            resolve_epochs=schedule.count_epochs,
        )
        if "min_score" not in load_model(run.model)[0].about:
            from wsdec_theano.inference.threshold import store_score_threshold

            store_score_threshold(run.model, features, sentences)
    return run.model


def caption_run(
    run: Run[Settings], *, scheduler: str | None = None, meteor: Meteor | None = None
) -> tuple[Path, Path]:
    """Caption the test videos and localize their sentences, training first if needed.

    The sentences come from the first test file.

    Parameters
    ----------
    run : Run
        The result of `open_run`.
    scheduler : str, optional
        The address of a Dask scheduler to run on.
    meteor : Meteor, optional
        As for `train`.

    Returns
    -------
    captions, localization : Path
        The run's `captions.json` and `localization.json`.
    """
    with lock_run(run, testing=True) as inputs:
        captions, localization = (
            run.directory / "captions.json",
            run.directory / "localization.json",
        )
        features, videos, localized_videos = (
            inputs.features,
            inputs.test_videos,
            inputs.tests[0].videos,
        )
        ground_truth = {name: video.seconds() for name, video in localized_videos.items()}
        if not run.external_model:
            train(run, extend=False, meteor=meteor)

        def write_outputs() -> None:
            from wsdec_theano.inference.captioning import caption, localize

            options: dict[str, Any] = {"overrides": asdict(run.settings), "device": run.device}
            options["durations"] = get_durations(features, videos)
            result = caption(run.model, features, sorted(videos), **options, scheduler=scheduler)
            write_submission(captions, apply_annotation_names(result, videos))
            sentences = {name: video.sentences for name, video in localized_videos.items()}
            result = localize(run.model, features, sentences, **options, strict=False)
            for name, events in result.videos.items():
                pairs = zip(events, ground_truth[name].tolist(), strict=False)
                events[:] = [replace(event, ground_truth=tuple(bounds)) for event, bounds in pairs]
            write_submission(localization, apply_annotation_names(result, localized_videos))

        checksums = [run.get_checksum(p) for p in (run.model, features.path, *run.data.tests)]
        run.run_stage(
            [captions.name, localization.name],
            [checksums, run.data.to_dict(), asdict(run.settings), run.device],
            write_outputs,
        )
        write_config(run, testing=True)
    return captions, localization


def evaluate_run(
    run: Run[Settings],
    *,
    version: int | None = None,
    scheduler: str | None = None,
    meteor: Meteor | None = None,
) -> dict[str, Any]:
    """Score the results of `caption_run`, and write `metrics.json`.

    Parameters
    ----------
    run : Run
        The result of `open_run`.
    version : {2018, 2019}, optional
        The version of densevid_eval to follow. By default, that of the run's config, or else 2018.
    scheduler : str, optional
        The address of a Dask scheduler to run on.
    meteor : Meteor, optional
        As for `train`.

    Returns
    -------
    dict
        The metrics of `evaluate_captions` and `evaluate_localization`. "run" holds the recipe,
        settings, device and code version.
    """
    require_java()
    with lock_run(run, testing=True) as inputs:
        version = run.scoring_options.get("evaluator_version", 2018) if version is None else version
        require_scorable([file.annotations for file in inputs.tests], version)
        captions, localization = caption_run(run, scheduler=scheduler, meteor=meteor)

        def write_outputs() -> None:
            references = [file.annotations for file in inputs.tests]
            scores = evaluate_captions(
                captions, references, version=version, meteor=meteor, check=False
            )
            metrics = merge_metrics(
                scores, evaluate_localization(localization, references[:1], check=False)
            )
            write_json(run.directory / "metrics.json", {**metrics, "run": run.get_metadata()})

        checksums = [run.get_checksum(path) for path in (captions, localization, *run.data.tests)]
        dependencies = [checksums, run.data.to_dict(), version, run.get_metadata()]
        path = run.run_stage(["metrics.json"], dependencies, write_outputs)
        write_config(run, testing=True, scoring_options={"evaluator_version": version})
        return json.loads(path.read_bytes())


def get_sentences(annotations: Annotations) -> dict[str, tuple[str, ...]]:
    """Return each video's sentences, the only annotation that weak supervision reads."""
    for name, video in annotations.items():
        if not video.sentences:
            raise InputError(
                f"{annotations.path}, video {name!r}: has no sentences; add one, or remove it"
            )
    return {name: video.sentences for name, video in annotations.items()}


def get_durations(features: Features, videos: Mapping[str, Video]) -> dict[str, float]:
    """Return the duration in seconds of each video whose duration or frame rate is known."""
    return {
        name: video.duration or features.n_frames(name) / (video.fps or 0)
        for name, video in videos.items()
        if video.duration or video.fps
    }


def apply_annotation_names(submission: Submission, videos: Mapping[str, Video]) -> Submission:
    """Re-key events from feature keys to the names in `videos`."""
    return replace(submission, videos={videos[k].name: v for k, v in submission.videos.items()})


def get_relative_segments(
    features: Features, videos: Mapping[str, Video], path: Any
) -> dict[str, np.ndarray]:
    """Return each sentence's (start, end) as fractions of its video's duration."""
    seconds = get_durations(features, videos)
    for name, video in videos.items():
        if not video.timed:
            raise InputError(
                f"{path}, video {name!r}: has no timestamps; add them, or use RECIPE=tuned"
            )
        if name not in seconds:
            raise InputError(
                f"{path}, video {name!r}: its length in seconds is unknown; give --fps"
            )
    return {k: np.clip(np.sort(v.seconds()) / seconds[k], 0, 1) for k, v in videos.items()}


def _get_initial_words(run: Run[Settings]) -> Sequence[str]:
    return load_model(run.init)[0].about["words"] if run.init else SPECIAL_TOKENS


def _get_settings_and_vocabulary(
    run: Run[Settings], data_digest: str, sentences: Mapping[str, Any]
) -> tuple[Settings, Vocabulary]:
    """Return a resumed model's anchors and words, or a vocabulary that extends that of `INIT=`."""
    settings = run.settings
    if run.model.exists():
        checkpoint, stored = load_model(run.model)
        if checkpoint.about.get("inputs") == data_digest:
            settings = replace(settings, anchor_widths=stored.anchor_widths)
            return settings, Vocabulary(checkpoint.about["words"])
    texts = chain(*sentences.values()) if settings.epochs else ()
    return settings, Vocabulary.from_sentences(
        texts, settings.vocabulary, _get_initial_words(run), settings.min_word_count
    )


def _get_common_fps(annotations: Annotations) -> float | None:
    """Return the median frame rate, if 90% of the videos are within 10% of it."""
    fps = np.array([video.fps or 0 for video in annotations.values()])
    median_fps = float(np.median(fps))
    return (
        median_fps
        if median_fps and np.mean(abs(fps - median_fps) <= median_fps / 10) >= 0.9
        else None
    )
