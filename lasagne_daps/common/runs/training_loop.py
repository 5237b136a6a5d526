"""The epoch loop of both models: history, progress, and periodic checkpoints."""

import math
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from tqdm import tqdm

from lasagne_daps.common.errors import DivergenceError, InputError, logger
from lasagne_daps.common.runs.checkpoints import Arrays, Checkpoint, get_values
from lasagne_daps.common.runs.history import plot_history, write_history
from lasagne_daps.common.runtime import device

EpochMetrics = dict[str, Any]


class Trainable(Protocol):
    """A model that `run_epochs` can train.

    Attributes
    ----------
    weights : dict
        The model's shared variables, by name.
    state : dict
        Any other shared variables that training updates, such as the optimizer's.
    about : dict
        Metadata for the checkpoint.
    history : list of dict
        The metrics of the finished epochs. The caller sets it before training.
    """

    weights: dict[str, Any]
    state: dict[str, Any]
    about: dict[str, Any]
    history: list[EpochMetrics]

    def run_epoch(self, epoch: int, rng: np.random.Generator) -> EpochMetrics:
        """Train for one epoch, counted from 0, and return its losses and scores."""

    def should_keep(self, history: Sequence[EpochMetrics]) -> bool:
        """Return whether the latest weights replace the checkpoint's."""


def run_epochs(
    trainer: Trainable,
    checkpoint: Checkpoint,
    model_path: Path,
    count_epochs: Callable[[], int],
    plot_title: str,
) -> None:
    """Train until `checkpoint.history` has `count_epochs()` entries, saving to `model_path`.

    `count_epochs` is called after every epoch, since early stopping can change the total.
    """
    history, durations, seed = checkpoint.history, list[float](), checkpoint.settings["seed"]
    save_limiter, plot_limiter = _RateLimiter(), _RateLimiter()
    if not count_epochs():
        checkpoint.state = get_values(trainer.state)
        checkpoint.save(model_path)
    while len(history) < count_epochs():
        epoch, start_time = len(history), time.monotonic()
        try:
            # Seeding by epoch lets a resumed run continue without a stored generator state.
            metrics = trainer.run_epoch(epoch, np.random.default_rng([seed, epoch]))
            latest_weights: Arrays = get_values(trainer.weights)
            if not all(np.isfinite(array).all() for array in latest_weights.values()):
                raise DivergenceError
        except DivergenceError:
            raise InputError(
                f"{model_path.parent}: the loss diverged in epoch {epoch + 1}, which was not "
                'saved; lower the learning rate with SET="learning_rate=..."'
            ) from None
        history.append({"epoch": epoch + 1, **metrics, "device": device.describe_device()})
        durations.append(time.monotonic() - start_time)
        remaining_epochs = count_epochs() - len(history)
        _log_epoch(metrics, epoch + 1, remaining_epochs, durations)

        if trainer.should_keep(history):
            checkpoint.weights, latest_weights = latest_weights, {}
        with save_limiter.measure_task(force=not remaining_epochs) as is_due:
            if is_due:
                checkpoint.state = latest_weights | get_values(trainer.state)
                checkpoint.save(model_path)
                checkpoint.state = {}
        if remaining_epochs:
            with plot_limiter.measure_task() as is_due:
                write_history(history, model_path.with_name("history.csv"))
                if is_due:
                    plot_history(history, plot_title, model_path.with_name("loss.png"))


def _log_epoch(metrics: EpochMetrics, number: int, remaining: int, durations: list[float]) -> None:
    values = (f"{k} {v:.4g}" if isinstance(v, float) else f"{k} {v}" for k, v in metrics.items())
    time_left = tqdm.format_interval(remaining * np.mean(durations[-5:]))
    timing = f"{durations[-1]:.0f} s, {time_left} left"
    logger.info("Epoch %d/%d (%s): %s", number, number + remaining, timing, ", ".join(values))


class _RateLimiter:
    """Limits a periodic task to 5% of the elapsed time."""

    def __init__(self) -> None:
        self._next_time = 0.0

    @contextmanager
    def measure_task(self, force: bool = False) -> Iterator[bool]:
        """Yield whether the task is due, and time the block if it is."""
        start_time = time.monotonic()
        yield (is_due := force or start_time >= self._next_time)
        if is_due:
            self._next_time = start_time + 20 * (time.monotonic() - start_time)


def average_losses(steps: Iterable[dict[str, float]]) -> dict[str, float]:
    """Return the mean of each loss over an epoch's steps."""
    losses = list(steps)
    return {name: math.fsum(step[name] for step in losses) / len(losses) for name in losses[0]}


def split_validation(names: Iterable[str], fraction: float) -> tuple[list[str], list[str]]:
    """Split video names into training and validation lists, independently of the run's seed."""
    names = sorted(names)
    held_out = set(np.random.default_rng(0).permutation(len(names))[: int(fraction * len(names))])
    training = [name for index, name in enumerate(names) if index not in held_out]
    return training, [names[index] for index in sorted(held_out)]
