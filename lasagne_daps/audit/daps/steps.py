"""DAPs' optimizer steps: choosing a budget, counting a run's steps, and timing one."""

import math
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

import lasagne_daps as daps
from lasagne_daps.audit.budget import AUTHORS_STEPS, TRAINING, TrainingSummary, has_converged
from lasagne_daps.common.runs.run import Run
from lasagne_daps.common.runs.validation import Inputs
from lasagne_daps.recipes import Settings
from lasagne_daps.training.dataset import TrainingSet, build_training_set, plan_training
from lasagne_daps.training.sampling import make_batches, select_training_windows
from lasagne_daps.training.trainer import VALIDATION_METRIC, Trainer

# `get_equal_budget` accepts this relative error, and tries strides up to this many times larger.
BUDGET_ERROR, MAX_STRIDE_FACTOR = 0.02, 64
TIMED_STEP_COUNT = 8


def get_authors_budget(settings: Settings, inputs: Inputs) -> dict[str, Any]:
    """Return the overrides with which `settings` take at least the authors' steps."""
    return {"least_batches": math.ceil(AUTHORS_STEPS["daps"][TRAINING] / max(1, settings.epochs))}


def get_equal_budget(settings: Settings, baseline: Settings, inputs: Inputs) -> dict[str, Any]:
    """Return the overrides with which `settings` take as many steps per epoch as `baseline`.

    An epoch consists of whole passes over every `training_stride`-th window. The result has the
    smallest stride for which some number of passes fits.
    """
    target, counts = estimate_epoch_steps(baseline, inputs), _count_windows(settings, inputs)
    tolerance = max(BUDGET_ERROR * target, 0.5)
    if abs(_estimate_steps(counts, settings) - target) <= tolerance:
        return {}
    for stride in range(settings.training_stride, MAX_STRIDE_FACTOR * settings.training_stride):
        steps_per_pass = np.maximum(counts / stride, 1).sum() / settings.batch
        pass_count = max(1, round(target / steps_per_pass))
        # Half a pass below the target, so that the random offsets cannot add a pass.
        min_batches = math.ceil((pass_count - 0.5) * steps_per_pass)
        overrides = {"training_stride": stride, "least_batches": min_batches}
        if abs(_estimate_steps(counts, settings.override(overrides)) - target) <= tolerance:
            return overrides
    return {}


def estimate_epoch_steps(settings: Settings, inputs: Inputs) -> int:
    """Return the expected steps of one epoch, without reading a feature vector."""
    return _estimate_steps(_count_windows(settings, inputs), settings)


def count_epoch_steps(run: Run, epoch_count: int) -> list[int]:
    """Return the exact steps of each epoch of `run`, by drawing its batches again."""
    with _open_training_set(run) as data:
        generators = (np.random.default_rng([run.settings.seed, k]) for k in range(epoch_count))
        return [len(make_batches(data.windows, data.plan.settings, rng)) for rng in generators]


def summarize_training(run: Run) -> TrainingSummary:
    """Return the steps and the convergence of the trained model of `run`."""
    history = daps.load_model(run.model)[0].history
    recalls = list_held_out_recalls(history)
    losses = [-recall for recall in recalls] or [epoch["loss"] for epoch in history]
    steps = {TRAINING: sum(count_epoch_steps(run, len(history)))}
    return TrainingSummary(steps, has_converged(losses))


def list_held_out_recalls(history: Sequence[Mapping[str, Any]]) -> list[float]:
    """Return each epoch's held-out AR@100, or nothing if no action was held out."""
    return [epoch[VALIDATION_METRIC] for epoch in history if VALIDATION_METRIC in epoch]


def measure_step_seconds(run: Run, location_targets: Sequence[str]) -> list[float]:
    """Return the median CPU time of a step of `run` with each of `location_targets`.

    The networks take turns on the same batches, so that the machine's load affects them equally.
    """
    anchors = daps.load_model(run.model)[0].weights["anchors"]
    with _open_training_set(run) as data:
        settings, trainers = data.plan.settings, []
        for target in location_targets:
            plan = data.plan._replace(settings=settings.override({"location_target": target}))
            trainers.append(Trainer(replace(data, plan=plan), anchors))
        batches = make_batches(data.windows, settings, np.random.default_rng(0))
        seconds = np.zeros((1 + TIMED_STEP_COUNT, len(trainers)))  # The first step is a warm-up.
        for step, index in np.ndindex(seconds.shape):
            trainer, start_time = trainers[index], time.process_time()
            batch = trainer.prepare_batch(batches[step % len(batches)])
            trainer.train_step(settings.learning_rate, step, *batch)
            seconds[step, index] = time.process_time() - start_time
    return np.median(seconds[1:], axis=0).tolist()


@contextmanager
def _open_training_set(run: Run) -> Iterator[TrainingSet]:
    with run.lock() as inputs:
        plan = plan_training(inputs.features, inputs.training, run.settings, None)
        data = build_training_set(plan, *daps.prepare_features(run))
        with data.features:
            yield data


def _count_windows(settings: Settings, inputs: Inputs) -> np.ndarray:
    """Return the number of training windows of each video and scale, divided by the scale."""
    plan = plan_training(inputs.features, inputs.training, settings, None)
    keys = {video.name: key for key, video in inputs.training.videos.items()}
    actions = {keys[name]: segments for name, segments in plan.actions.items()}
    windows = select_training_windows(inputs.features, actions, plan.settings)
    return np.array([len(group.starts) / group.scale for group in windows])


def _estimate_steps(window_counts: np.ndarray, settings: Settings) -> int:
    windows_per_pass = np.maximum(window_counts / settings.training_stride, 1).sum()
    pass_count = math.ceil(((settings.least_batches - 1) * settings.batch + 1) / windows_per_pass)
    return math.ceil(pass_count * windows_per_pass / settings.batch)
