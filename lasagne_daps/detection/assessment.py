"""Running a detector on training videos that are held out, or cross-validated."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from lasagne_daps.common.annotations import Annotations
from lasagne_daps.common.errors import logger
from lasagne_daps.common.runs.checkpoints import Checkpoint, get_values
from lasagne_daps.common.scoring.scores import Metrics
from lasagne_daps.detection.classifier import OrderedClassifier
from lasagne_daps.detection.classifier_training import add_sliding_windows, fit_classifier
from lasagne_daps.detection.labels import (
    Clip,
    count_actions,
)
from lasagne_daps.detection.postprocessing import Detector
from lasagne_daps.detection.report import (
    ClipResult,
    build_report,
    choose_threshold,
    make_clip_result,
)
from lasagne_daps.evaluation.proposal_files import VideoProposals
from lasagne_daps.inference.proposer import build_proposer
from lasagne_daps.training.auto_config import SMALL_DATASET_ACTIONS
from lasagne_daps.training.dataset import TrainingSet
from lasagne_daps.training.trainer import Trainer

N_FOLDS = 3
# With fewer annotated videos, folds are made of parts of videos.
MIN_FOLD_VIDEOS = 2 * N_FOLDS
# Validation videos with this many actions make cross-validation unnecessary.
MIN_VALIDATION_ACTIONS = 50
_NO_PROPOSALS = VideoProposals(np.zeros((0, 2), np.int64), np.zeros(0, np.float32), None)


class Assessment(NamedTuple):
    """Whether sliding windows should replace the proposals, and the held-out report, if any."""

    uses_windows: bool
    report: Metrics | None


def assess_training(
    checkpoint: Checkpoint, data: TrainingSet, clips: Sequence[Clip], labels: Sequence[str]
) -> Assessment:
    """Choose the source of candidates and the score threshold on held-out parts of `clips`."""
    settings, n_actions = data.plan.settings, count_actions(clips)
    validation = [clip for clip in clips if clip.video in data.held_out]
    cross_validates = settings.cross_validate and count_actions(validation) < MIN_VALIDATION_ACTIONS
    # The values of `uses_windows` to compare. A network overfits a small data set.
    options = [False, True] if cross_validates else [False]
    if cross_validates and n_actions < SMALL_DATASET_ACTIONS:
        options = [True]
    if cross_validates:
        is_split = sum(len(clip.classes) > 0 for clip in clips) < MIN_FOLD_VIDEOS
        clips = [part for clip in clips for part in split_clip(clip)] if is_split else clips
        folds = make_folds(clips)
        source = f"{'parts of ' * is_split}the training videos, by {N_FOLDS}-fold cross-validation"
    else:
        folds, source = [validation], f"{len(validation)} held-out training videos"

    results: dict[bool, list[ClipResult]] = {option: [] for option in options}
    for fold in folds:
        held_out = {(clip.video, clip.start) for clip in fold}
        training = [clip for clip in clips if (clip.video, clip.start) not in held_out]
        if not (fold and count_actions(training)):
            continue
        classifier = fit_classifier(
            data.features, training, len(labels), settings.step, settings.seed
        )
        if True in options:
            with_windows = add_sliding_windows(classifier, training)
            results[True] += _run_detector(with_windows, data, labels, fold, {})
        if False in options:
            model = _train_without(data, checkpoint, fold) if cross_validates else checkpoint
            proposer = model and build_proposer(model, settings, data.features.path)
            videos = sorted({clip.video for clip in fold})
            proposals = proposer.propose(data.features, videos) if proposer else {}
            results[False] += _run_detector(classifier, data, labels, fold, proposals)
    if not any(len(result.events.annotated_classes) for result in results[options[0]]):
        return Assessment(options[0], None)
    uses_windows = max(options, key=lambda option: choose_threshold(results[option])[1])
    return Assessment(uses_windows, build_report(results[uses_windows], labels, source))


def split_clip(clip: Clip) -> list[Clip]:
    """Split a clip between its actions into at most `N_FOLDS` parts with similar action counts."""
    starts, ends = clip.segments[:, 0], np.maximum.accumulate(clip.segments[:, 1])
    # The indices of the actions that start after all earlier ones have ended.
    gaps = np.flatnonzero(starts[1:] >= ends[:-1]) + 1
    targets = [len(starts) * fold / N_FOLDS for fold in range(1, N_FOLDS) if len(gaps)]
    cuts = sorted({gaps[abs(gaps - target).argmin()] for target in targets})
    frames = [clip.start, *(int(ends[cut - 1] + starts[cut]) // 2 for cut in cuts), clip.end]
    parts = zip(
        pairwise(frames), np.split(clip.segments, cuts), np.split(clip.classes, cuts), strict=True
    )
    return [
        Clip(clip.video, start, end, segments, classes, clip.ignored)
        for (start, end), segments, classes in parts
    ]


def make_folds(clips: Sequence[Clip]) -> list[list[Clip]]:
    """Assign clips to `N_FOLDS` folds, stratified by their most frequent class and their size."""

    def get_stratum(clip: Clip) -> tuple[int, int]:
        majority_class = np.bincount(clip.classes).argmax() if len(clip.classes) else -1
        return int(majority_class), len(clip.classes)

    stratified = sorted(clips, key=get_stratum)
    return [stratified[fold::N_FOLDS] for fold in range(N_FOLDS)]


def _train_without(
    data: TrainingSet, checkpoint: Checkpoint, fold: Sequence[Clip]
) -> Checkpoint | None:
    """Retrain `checkpoint` on the windows that do not overlap `fold`, if there are any."""
    settings, windows = data.plan.settings, []
    for group in data.windows:
        starts, length = group.starts, settings.T * group.scale
        for clip in (clip for clip in fold if clip.video == group.video):
            starts = starts[(starts + length <= clip.start) | (starts >= clip.end)]
        if len(starts):
            windows.append(group._replace(starts=starts))
    if min(settings.scales) not in {group.scale for group in windows}:
        return None
    logger.info("Cross-validation: training a network without %d actions", count_actions(fold))
    no_videos = Annotations(data.held_out.path, [])
    trainer = Trainer(
        replace(data, windows=windows, held_out=no_videos), checkpoint.weights["anchors"]
    )
    for epoch in range(settings.epochs):
        trainer.run_epoch(epoch, np.random.default_rng([settings.seed, epoch]))
    return replace(checkpoint, weights=get_values(trainer.weights))


def _run_detector(
    classifier: OrderedClassifier,
    data: TrainingSet,
    labels: Sequence[str],
    clips: Sequence[Clip],
    proposals: Mapping[str, VideoProposals],
) -> list[ClipResult]:
    detector, features, results = (
        Detector(classifier, labels, data.plan.settings),
        data.features,
        [],
    )
    for clip in clips:
        detections = detector(features, clip.video, proposals.get(clip.video, _NO_PROPOSALS))
        predicted = classifier.predict_classes(features, clip.video, clip.segments)
        results.append(make_clip_result(clip, detections, labels, predicted))
    return results
