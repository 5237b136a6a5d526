"""WS-DEC's optimizer steps: choosing a budget, and counting a run's steps."""

import math
from collections.abc import Sequence
from typing import Any

import wsdec_theano as wsdec
from lasagne_daps.audit.budget import (
    AUTHORS_STEPS,
    PRETRAINING,
    TRAINING,
    TrainingSummary,
    has_converged,
)
from lasagne_daps.common.runs.run import Run
from lasagne_daps.common.runs.validation import Inputs
from wsdec_theano import schedule
from wsdec_theano.recipes import Settings
from wsdec_theano.training.trainer import HELD_OUT_FRACTION

# The fraction of the authors' steps that a departure takes, unless the audit has their budget.
DEPARTURE_BUDGET = 0.1
# Each phase's training losses, and their held-out counterparts.
CURVES = {
    PRETRAINING: {"L_c": schedule.HELD_OUT_L_C},
    TRAINING: {"L_c": schedule.HELD_OUT_CYCLE_L_C, "L_a": schedule.HELD_OUT_L_A, "L_m": ""},
}


def get_authors_budget(settings: Settings, inputs: Inputs) -> dict[str, Any]:
    """Return the overrides with which `settings` take at least the authors' steps."""
    steps, video_count = AUTHORS_STEPS["wsdec"], len(inputs.training.videos)
    cycle = schedule.get_epoch_cycle(settings)
    cycle_steps = sum(_count_batches(settings, loss, video_count) for loss in cycle)
    # The schedule would round to the nearest cycle of epochs, which can be below the budget.
    rounded_up = math.ceil(steps[TRAINING] / cycle_steps) * cycle_steps
    return {"patience": 0, "pretrain_steps": steps[PRETRAINING], "steps": rounded_up}


def get_equal_budget(settings: Settings, baseline: Settings, inputs: Inputs) -> dict[str, Any]:
    """Return the overrides with which `settings` and `baseline` take equally many steps.

    Early stopping would give each run its own budget, so it is disabled.
    """
    if not baseline.patience:
        return {}
    limits = {k: round(DEPARTURE_BUDGET * count) for k, count in AUTHORS_STEPS["wsdec"].items()}
    return {
        "patience": 0,
        "pretrain_steps": min(baseline.pretrain_steps, limits[PRETRAINING]),
        "steps": min(baseline.steps, limits[TRAINING]),
    }


def summarize_training(run: Run) -> TrainingSummary:
    """Return the steps and the convergence of the trained model of `run`."""
    checkpoint, settings = wsdec.load_model(run.model)
    history, video_count = checkpoint.history, checkpoint.about["video_count"]
    run_schedule, cycle = (
        schedule.Schedule(settings, video_count),
        schedule.get_epoch_cycle(settings),
    )
    boundary = run_schedule.count_pretraining_epochs(history)
    phases = {PRETRAINING: range(boundary)}
    if settings.learning_rate:  # The pretrained captioner has no second phase.
        phases[TRAINING] = range(boundary, len(history))

    def count_steps(epoch: int) -> int:
        loss = schedule.PRETRAINING if epoch < boundary else cycle[(epoch - boundary) % len(cycle)]
        held_out = int(HELD_OUT_FRACTION * video_count) * run_schedule.is_monitored(epoch, history)
        return _count_batches(settings, loss, video_count - held_out)

    def list_values(epochs: Sequence[int], name: str) -> list[float]:
        return [history[epoch][name] for epoch in epochs if name in history[epoch]]

    curves = [
        list_values(epochs, held_out_loss) or list_values(epochs, loss)
        for phase, epochs in phases.items()
        for loss, held_out_loss in CURVES[phase].items()
    ]
    steps = {phase: sum(map(count_steps, epochs)) for phase, epochs in phases.items()}
    return TrainingSummary(steps, all(has_converged(curve) for curve in curves if curve))


def _count_batches(settings: Settings, loss: str, video_count: int) -> int:
    batch_sizes = {
        schedule.PRETRAINING: settings.pretrain_batch,
        schedule.CYCLE: settings.batch,
        schedule.ANCHOR: settings.anchor_batch,
    }
    return math.ceil(video_count / batch_sizes[loss])
