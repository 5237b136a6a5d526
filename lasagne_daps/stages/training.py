"""The stages that produce a DAPs model: features, anchors and training."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from lasagne_daps.common.errors import InputError, logger
from lasagne_daps.common.files import write_json
from lasagne_daps.common.runs.checkpoints import load_checkpoint
from lasagne_daps.common.runs.feature_cache import PreparedFeatures, cache_training_features
from lasagne_daps.common.runs.resolution import ModelFamily
from lasagne_daps.common.runs.run import Run, lock_run
from lasagne_daps.common.runs.settings import format_settings
from lasagne_daps.common.runs.training_loop import Trainable
from lasagne_daps.common.runs.training_stage import update_model
from lasagne_daps.common.runs.validation import Inputs, Spacing
from lasagne_daps.detection.training import add_classifier
from lasagne_daps.evaluation import evaluate
from lasagne_daps.inference.checkpoint_io import load_model
from lasagne_daps.recipes import FIT, RECIPES, Settings
from lasagne_daps.synthetic import write_synthetic_dataset
from lasagne_daps.training.anchors import (
    ANCHOR_SETTINGS,
    choose_anchors,
    collect_contained_actions,
    plot_anchors,
    propose_anchors,
)
from lasagne_daps.training.auto_config import describe_long_actions, get_action_lengths
from lasagne_daps.training.dataset import (
    TrainingPlan,
    TrainingSet,
    build_training_set,
    plan_training,
)
from lasagne_daps.training.sampling import make_batches

# Most of ActivityNet's actions are longer than the supplement's window.
PRESETS = {("activitynet", "paper"): f"scales={FIT}"}


def _validate_inputs(run: Run[Settings], inputs: Inputs) -> Spacing:
    if len(inputs.tests) > 1:
        raise InputError(f"{run.data.tests[1]}: DAPs takes one test file; leave out TEST2=")
    for split in filter(None, [inputs.train, *inputs.tests]):
        for video in split.videos.values():
            video.frames()  # Raises InputError for a video without timestamps.
    if run.external_model:
        return Spacing(run.settings.spacing, run.settings.spacing)
    plan = _plan_run(run, inputs)
    return Spacing(plan.settings.spacing, plan.spacing)


FAMILY = ModelFamily(
    "daps", RECIPES, write_synthetic_dataset, load_model, _validate_inputs, PRESETS
)
open_run = FAMILY.open_run


def prepare_features(run: Run[Settings]) -> PreparedFeatures:
    """Copy the feature vectors that training reads to `prepared.hdf5` (stage 1).

    Parameters
    ----------
    run : Run
        The result of `open_run`.

    Returns
    -------
    PreparedFeatures
        The copied `features`, their `annotations`, and a `digest` of their values.
    """
    with lock_run(run) as inputs:
        return cache_training_features(run, _plan_run(run, inputs).spacing)


def find_anchors(run: Run[Settings]) -> dict[str, Any]:
    """Cluster the anchor segments into `anchors.json`, and plot `anchors.png` (stage 2).

    Parameters
    ----------
    run : Run
        The result of `open_run`.

    Returns
    -------
    dict
        "anchors" is a (K, 2) list of (center, length). "ceiling" is the upper bound that they
        put on recall: the average recall on the training videos if every anchor of every window
        were proposed.
    """
    with lock_run(run) as inputs:
        return _update_anchors(run, _load_training_set(run, inputs))


def train(run: Run[Settings], *, extend: bool = True) -> Path:
    """Train the network and then the classifier of its proposals, or resume (stage 3).

    Also writes `history.csv` and `loss.png`.

    Parameters
    ----------
    run : Run
        The result of `open_run`.
    extend : bool, default True
        Whether to continue a model that was requested with fewer epochs than its recipe's.

    Returns
    -------
    Path
        The run's `model.npz`.

    Examples
    --------
    >>> model_path = train(open_run(overrides="width=16 K=16", epochs=1))  # doctest: +SKIP
    """
    with lock_run(run) as inputs, run.use_training_settings():
        data = _load_training_set(run, inputs)

        def make_trainer() -> Trainable:
            _log_plan(data)
            anchors = np.array(_update_anchors(run, data)["anchors"], np.float32)
            from lasagne_daps.training.trainer import Trainer  # Imports Theano, which is slow.

            return Trainer(data, anchors)

        update_model(run, data.digest, make_trainer, extend=extend)
        add_classifier(run.model, data, upgrade=extend)
    return run.model


def _plan_run(run: Run[Settings], inputs: Inputs) -> TrainingPlan:
    is_fine_tuned = run.model.exists() and load_checkpoint(run.model, "daps", ()).about.get("init")
    initial_model = run.init or (run.model if is_fine_tuned else None)
    return plan_training(inputs.features, inputs.training, run.settings, initial_model)


def _load_training_set(run: Run[Settings], inputs: Inputs) -> TrainingSet:
    plan = _plan_run(run, inputs)
    return build_training_set(plan, *cache_training_features(run, plan.spacing))


def _update_anchors(run: Run[Settings], data: TrainingSet) -> dict[str, Any]:
    settings, actions, initial_model = (
        data.plan.settings,
        data.plan.actions,
        data.plan.initial_model,
    )

    def write_anchors() -> None:
        points = collect_contained_actions(data.windows, actions, settings)
        anchors = choose_anchors(points, data)
        metrics = evaluate(
            propose_anchors(anchors, data.features, actions, settings),
            data.annotations,
            ambiguous=settings.ambiguous_positive,
            protocol="thumos",
            draws=0,
            check=False,
        )
        max_recall, synthetic = metrics["average_recall"][-1], data.features.synthetic
        title = f"{settings.K} anchors allow AR {max_recall:.1%} on the training videos"
        title += " (synthetic)" if synthetic else ""
        logger.info(title)
        plot_anchors(anchors, points, title, run.directory / "anchors.png")
        result = {"anchors": anchors.tolist(), "ceiling": max_recall, "synthetic": synthetic}
        write_json(run.directory / "anchors.json", {"version": 1, **result})

    dependencies = [data.digest, {name: getattr(settings, name) for name in ANCHOR_SETTINGS}]
    dependencies += [run.get_checksum(initial_model)] if initial_model else []
    outputs = ["anchors.json", "anchors.png"]
    path = run.run_stage(outputs, dependencies, write_anchors, shareable=True)
    return json.loads(path.read_bytes())


def _log_plan(data: TrainingSet) -> None:
    settings, lengths = data.plan.settings, get_action_lengths(data.plan.actions)
    if fitted := data.plan.fitted:
        batch_count = len(make_batches(data.windows, settings, np.random.default_rng(0)))
        logger.info(
            "Fitted to %d actions: %s, and about %d training steps; SET= (--set) overrides them",
            *(len(lengths), format_settings(fitted), settings.epochs * batch_count),
        )
    if note := describe_long_actions(lengths, settings):
        logger.warning("Note: %s", note)
