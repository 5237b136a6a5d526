"""Training DAPs: gradient descent on Eq. 2, with validation on held-out videos."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from lasagne_daps.common.backend import T, lasagne
from lasagne_daps.common.files import PathLike
from lasagne_daps.common.nn.normalization import estimate_standardization
from lasagne_daps.common.nn.optimizers import (
    TrainStep,
    add_moving_average,
    get_optimizer_state,
    get_update_rule,
)
from lasagne_daps.common.parallel import prefetch_map
from lasagne_daps.common.runs.checkpoints import Arrays, get_values, set_values
from lasagne_daps.common.runs.training_loop import EpochMetrics, average_losses
from lasagne_daps.evaluation import evaluate
from lasagne_daps.evaluation.proposal_files import Proposals
from lasagne_daps.inference.checkpoint_io import load_model
from lasagne_daps.inference.proposer import Proposer
from lasagne_daps.model.losses import build_assignment, compute_losses
from lasagne_daps.model.network import Network
from lasagne_daps.model.step_inputs import gather_inputs
from lasagne_daps.model.windows import Windows, split_windows
from lasagne_daps.recipes import Settings
from lasagne_daps.training.dataset import TrainingSet
from lasagne_daps.training.device_dataset import make_input_gatherer
from lasagne_daps.training.sampling import make_batches, sample_windows_evenly
from lasagne_daps.training.targets import (
    compute_class_weights,
    find_overlapping_actions,
    match_anchors,
)

VALIDATION_METRIC = "held-out AR@100"


def build_train_step(
    network: Network,
    settings: Settings,
    class_weights: tuple[float, float] = (1, 1),
    average: Network | None = None,
) -> TrainStep:
    """Compile one optimizer step on Eq. 2.

    Parameters
    ----------
    network : Network
        The network to train.
    settings : Settings
        The loss and the optimizer.
    class_weights : tuple of float
        The weights of labels 0 and 1 in L_conf.
    average : Network, optional
        A second network, which receives the moving average of the parameters.

    Returns
    -------
    TrainStep
        Its arguments are the learning rate, the dropout seed, `network.inputs` and the targets. The
        targets are `y` and `a` of `compute_losses`, or with `location_target=assigned` the result
        of `find_overlapping_actions`.
    """
    seed = T.lscalar("seed")
    s, logit = lasagne.layers.get_output([network.location, network.logit], seed=seed)
    if settings.location_target == "assigned":
        targets = [T.tensor3("actions")]
        y, a = build_assignment(s, logit, targets[0], settings.alpha)
    else:
        targets = y, a = [T.matrix("y"), T.tensor3("a")]
    losses = compute_losses(s, logit, y, a, settings, class_weights)
    groups = [(dict.fromkeys(network.get_params(trainable=True), 1.0), 0)]
    rule = get_update_rule(settings.optimizer)
    if average:
        averages = dict(zip(network.get_params(), average.get_params(), strict=True))
        rule = add_moving_average(rule, averages, settings.averaging)
    inputs, decayed = [seed, *network.inputs, *targets], network.get_params(regularizable=True)
    return TrainStep(
        inputs, losses, groups, rule, settings.weight_decay, decayed=decayed, engine=settings.engine
    )


class Trainer:
    """A DAPs model in training. It implements `common.runs.training_loop.Trainable`."""

    history: list[EpochMetrics]

    def __init__(self, data: TrainingSet, anchors: np.ndarray) -> None:
        settings = data.plan.settings
        self.data, self.settings, self.anchors = data, settings, anchors
        self.network = Network(settings, data.features.width, anchors)
        average = Network(settings, data.features.width, anchors) if settings.averaging else None
        initial_weights, source = self._get_initial_weights()
        for network in filter(None, [self.network, average]):
            variables = network.get_weights()
            set_values(variables, get_values(variables) | initial_weights, source)
        class_weights = self._compute_class_weights()
        self.train_step = build_train_step(self.network, settings, class_weights, average)
        self.gather_inputs = make_input_gatherer(data.features, data.windows, settings)
        model = average or self.network
        # Validation uses fixed inference settings, so that changing them needs no retraining.
        fixed_settings = Settings(engine=settings.engine, window_stride=0).get_inference_values()
        self.proposer = Proposer(model, replace(settings, **fixed_settings))

        self.weights = model.get_weights()
        self.state = get_optimizer_state([self.train_step], self.weights)
        self.about = data.features.compute_metadata() | {"fitted": data.plan.fitted}

    def run_epoch(self, epoch: int, rng: np.random.Generator) -> EpochMetrics:
        """Train for one epoch, and return the mean losses and the validation score."""
        # A resumed run uses the checkpoint's anchors and input statistics, not recomputed ones.
        self.anchors = self.weights["anchors"].get_value()
        for name, variable in self.network.get_weights().items():
            if variable not in self.train_step.state:
                variable.set_value(self.weights[name].get_value())
        batches = make_batches(self.data.windows, self.settings, rng)
        prepared_batches = prefetch_map(self.prepare_batch, batches, f"Epoch {epoch + 1}")
        record = average_losses(
            self.train_step(self.settings.learning_rate, rng.integers(2**31), *batch)
            for batch in prepared_batches
        )
        if any(len(video.frames()) for video in self.data.held_out.values()):
            record[VALIDATION_METRIC] = self._score_held_out()
        return record

    def should_keep(self, history: Sequence[EpochMetrics]) -> bool:
        """Return whether the setting `keep` selects the latest epoch."""
        scores = [record.get(VALIDATION_METRIC, 0) for record in history]
        return self.settings.keep == "last" or scores[-1] == max(scores)

    def prepare_batch(self, batch: Sequence[Windows]) -> tuple[Any, ...]:
        """Return the inputs and targets of `train_step` for a batch of windows."""
        inputs = self.gather_inputs(batch)
        actions = find_overlapping_actions(batch, self.data.plan.actions, self.settings)
        if self.settings.location_target == "assigned":
            return (*inputs, actions)
        return (*inputs, *match_anchors(self.anchors, actions, self.settings))

    def _score_held_out(self) -> float:
        """Compute AR@100 on the held-out videos."""
        held_out = self.data.held_out
        proposals = self.proposer.propose(self.data.features, list(held_out))
        if not any(len(video.scores) for video in proposals.values()):
            return 0.0
        metrics = evaluate(
            Proposals(proposals, "frames"), held_out, protocol="thumos", draws=0, check=False
        )
        return metrics["ar_at"]["100"]

    def _get_initial_weights(self) -> tuple[Arrays, PathLike]:
        """Return the initial model's weights, or else the input statistics, and their source."""
        data, settings = self.data, self.settings
        if initial_model := data.plan.initial_model:
            checkpoint, _ = load_model(initial_model, None, settings.get_network_settings())
            return checkpoint.weights | {"anchors": self.anchors}, initial_model
        smallest = [group for group in data.windows if group.scale == min(settings.scales)]
        steps, _ = gather_inputs(data.features, sample_windows_evenly(smallest), settings)
        return estimate_standardization(steps, data.features.width), data.features.path

    def _compute_class_weights(self) -> tuple[float, float]:
        if not self.settings.class_weights:
            return 1, 1
        n_positive, n_total = 0.0, 0
        for group in split_windows(self.data.windows):
            actions = find_overlapping_actions([group], self.data.plan.actions, self.settings)
            labels, _ = match_anchors(self.anchors, actions, self.settings)
            n_positive, n_total = n_positive + float(labels.sum()), n_total + labels.size
        return compute_class_weights(n_positive, n_total)
