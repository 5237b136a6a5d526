"""The DAPs study: the training and the measurements of each trial."""

import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import lasagne_daps as daps
from lasagne_daps.audit import columns, plan
from lasagne_daps.audit.budget import TrainingSummary
from lasagne_daps.audit.daps import class_split, steps
from lasagne_daps.audit.daps.controls import make_controls, randomize_scores
from lasagne_daps.audit.daps.steps import get_authors_budget, get_equal_budget
from lasagne_daps.audit.daps.tables import EVALUATOR_OPTIONS, MEAN_AP, make_tables
from lasagne_daps.audit.estimates import Scores, rename_metric
from lasagne_daps.audit.trials import MODEL, AuditOptions, Outcome, Trial
from lasagne_daps.common.annotations import Annotations
from lasagne_daps.common.runs.datasets import Dataset
from lasagne_daps.common.runs.run import Run
from lasagne_daps.common.runs.validation import Inputs
from lasagne_daps.evaluation import score_proposals
from lasagne_daps.evaluation.proposal_files import Proposals
from lasagne_daps.recipes import Settings
from lasagne_daps.stages import apply_annotation_names
from lasagne_daps.training.anchors import propose_anchors

__all__ = ["get_authors_budget", "get_equal_budget", "make_tables"]
MODEL_TYPE, PACKAGE = "daps", daps


def select_dataset(
    variant: plan.Variant, options: AuditOptions, resolved: Dataset, inputs: Inputs
) -> Dataset:
    """Return the data set that `variant` trains on. `resolved` is `options.dataset` with paths."""
    if variant.label != plan.HALF_CLASSES:
        return options.dataset
    return class_split.write_seen_class_dataset(resolved, inputs, options.output_directory)


def estimate_seconds(run: Run, inputs: Inputs) -> float:
    """Return a rough estimate of the duration of `run` on one core."""
    settings = run.settings
    window_count = settings.epochs * steps.estimate_epoch_steps(settings, inputs) * settings.batch
    step_cost = settings.width * (settings.depth * settings.width + inputs.features.width) + 12_000
    return 10 + window_count * settings.N * step_cost * 1.4e-10


def train_model(run: Run) -> TrainingSummary:
    """Train the model of `run`, unless it is cached."""
    with run.lock():
        daps.train(run)
        return steps.summarize_training(run)


def measure_trial(trial: Trial, sections: set[str]) -> Outcome:
    """Score the model of `trial`, and the controls and statistics that `sections` need."""
    run, label = trial.run, trial.variant.label
    is_paper = "recipes" in sections and label == plan.PAPER
    inputs, (checkpoint, settings) = trial.open_inputs(), daps.load_model(run.model)
    features, videos, compute_scores = inputs.features, inputs.test_videos, partial(_score, inputs)
    statistics: dict[str, float] = {}
    facts: dict[str, Any] = {"settings": {k: getattr(settings, k) for k in plan.SWEEPS["daps"]}}
    with features:
        overrides = run.settings.get_inference_values()
        proposals = {MODEL: daps.propose(run.model, features, list(videos), overrides=overrides)}
        anchors = propose_anchors(checkpoint.weights["anchors"], features, videos, settings)
        if is_paper or label == plan.HALF_CLASSES:
            proposals |= make_controls(features, anchors, settings)
        if is_paper:
            proposals[plan.RANDOM_SCORES] = randomize_scores(proposals[MODEL], settings.seed)
        systems = {name: compute_scores(value) for name, value in proposals.items()}
        if is_paper:
            for name, options in EVALUATOR_OPTIONS.items():
                systems[name] = compute_scores(proposals[MODEL], **options)
            _add_other_lengths(systems, run.model, settings, inputs)
        groups = class_split.group_unseen_actions(inputs) if "classes" in sections else {}
        for column, actions in groups.items():
            for name in proposals if label == plan.HALF_CLASSES else [MODEL]:
                scores = compute_scores(proposals[name], actions)
                systems[name] = systems[name] | rename_metric(scores, columns.RECALL, column)
        if "anchors" in sections:
            summary = compute_scores(anchors)[columns.RECALL].summary
            statistics[columns.UPPER_BOUND] = summary["average_recall"][-1]
    has_labels = any(video.labels for video in inputs.tests[0].annotations.values())
    metrics = daps.evaluate_run(run) if "recipes" in sections and has_labels else {}
    if "average_mAP" in metrics:
        statistics[MEAN_AP] = metrics["average_mAP"]
    if "relaxation" in sections:
        facts["held_out"] = steps.list_held_out_recalls(checkpoint.history)
        facts["epoch_steps"] = steps.count_epoch_steps(run, len(checkpoint.history))
    if label == plan.EXACT:
        targets = daps.RECIPES[plan.PAPER].location_target, settings.location_target
        facts["step_seconds"] = steps.measure_step_seconds(run, targets)
    return Outcome(systems, statistics, facts)


def _score(
    inputs: Inputs, proposals: Proposals, annotations: Annotations | None = None, **options: Any
) -> Scores:
    proposals = apply_annotation_names(proposals, inputs.test_videos)
    ground_truth = annotations or inputs.tests[0].annotations
    scores = score_proposals(proposals, ground_truth, check=False, **options)
    return dict.fromkeys(scores.values, scores)


def _add_other_lengths(
    systems: dict[str, Scores], model: Path, settings: Settings, inputs: Inputs
) -> None:
    """Add a column for each other T to the model and to its controls, which do not change."""
    for T, proposals in _propose_at_other_lengths(model, settings, inputs):
        sources = {name: systems[name] for name in plan.DAPS_CONTROLS}
        sources[MODEL] = _score(inputs, proposals)
        sources[plan.RANDOM_SCORES] = _score(inputs, randomize_scores(proposals, settings.seed))
        for name, scores in sources.items():
            systems[name] |= rename_metric(scores, columns.RECALL, f"{columns.AT_LENGTH}{T}")


def _propose_at_other_lengths(
    model: Path, settings: Settings, inputs: Inputs
) -> Iterator[tuple[int, Proposals]]:
    """Yield (T, proposals) for half and for twice the window length that `model` was trained at."""
    # A checkpoint fixes its T, but a file in the authors' layout does not.
    with tempfile.TemporaryDirectory() as directory:
        daps.export_model(model, exported := Path(directory, "model.npz"))
        for N in max(1, settings.N // 2), 2 * settings.N:
            T, names = N * settings.step, list(inputs.test_videos)
            yield T, daps.propose(exported, inputs.features, names, overrides={"T": T, "N": N})
