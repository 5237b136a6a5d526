"""Checks of the DAPs supplement: Eq. 1 to 3, inference, and both ways to minimize Eq. 2."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import expit

from lasagne_daps.audit.conformance.checks import (
    Case,
    L,
    Pairs,
    Rng,
    define_check,
    get_float64_values,
    randomize_params,
)
from lasagne_daps.audit.reference import daps as reference
from lasagne_daps.audit.reference.gradients import Loss, Weights, run_adam
from lasagne_daps.common.annotations import Annotations, Video
from lasagne_daps.common.backend import T
from lasagne_daps.common.features.reader import make_array_features
from lasagne_daps.evaluation import evaluate, recall
from lasagne_daps.evaluation.proposal_files import Proposals, VideoProposals
from lasagne_daps.inference.proposer import Proposer
from lasagne_daps.model import layers, losses
from lasagne_daps.model.network import Network
from lasagne_daps.model.windows import Windows
from lasagne_daps.recipes import RECIPES
from lasagne_daps.training.anchors import cluster_anchors, collect_contained_actions
from lasagne_daps.training.dataset import TrainingPlan, TrainingSet
from lasagne_daps.training.sampling import select_training_windows
from lasagne_daps.training.targets import find_overlapping_actions, match_anchors
from lasagne_daps.training.trainer import Trainer, build_train_step

PAPER = RECIPES["paper"]
SMALL = replace(PAPER, T=64, N=4, K=3, width=2)
NO_TRAINING_AIDS: dict[str, Any] = dict.fromkeys(
    ("averaging", "grad_clipping", "input_dropout", "dropout", "weight_decay"), 0
)
# In a window of SMALL.T frames, the anchors' bounds are whole frames, and one tIoU is exactly 0.5.
ANCHORS = np.array([[0.25, 0.5], [0.5, 0.75], [0.75, 0.25]])
ACTIONS = np.array([[0, 16], [38, 60], [66, 90], [60, 135]])
WINDOW_STARTS = np.arange(0, 65, 16)


@define_check("DAPs Eq. 1", layers.make_lstm_cell)
def check_lstm(case: Case, rng: Rng) -> Pairs:
    """Check that the encoder is the peephole LSTM, from a zero state."""
    x, inputs = rng.standard_normal((3, 5, 2)), L.InputLayer((None, 5, 2))
    layer = layers.PeepholeLSTMLayer(inputs, 3, engine=case.engine)
    weights = randomize_params(layer.get_params())
    actual = case.evaluate_graph(L.get_output(layer), {inputs: x})
    yield actual, [reference.run_lstm(window, **weights) for window in x]


class SlidingWindowModel:
    """A random network with the paper's T and N, and a video with a feature every 8 frames."""

    def __init__(self, engine: Any) -> None:
        settings = replace(PAPER, K=6, width=4, engine=engine)
        network, frames = Network(settings, 3), np.random.default_rng(0).standard_normal((744, 3))
        randomize_params(network.get_params())
        # These weights give overlapping segments, for NMS, and a few that extend past the video.
        randomize_params([network.location.W], 0.2)
        network.location.b.set_value(np.linspace(0.2, 0.8, 12, dtype="float32"))
        self.proposer, theta = (
            Proposer(network, settings),
            get_float64_values(network.get_weights()),
        )
        self.features = make_array_features({"v": frames[::8]}, 8)
        self.starts = [*range(0, 240, settings.window_stride), 240]  # The last reaches the end.
        self.expected = [reference.f(theta, frames[t : t + 512 : 16]) for t in self.starts]


@define_check("DAPs section 2.1, sliding", Proposer.predict_windows)
def check_sliding_windows(case: Case, rng: Rng) -> Pairs:
    """Check that every delta frames, f reads 32 features, 16 frames apart, from a zero state."""
    model = case.get_fixture(SlidingWindowModel)
    (((windows,), S, C),) = model.proposer.predict_windows(model.features, ["v"])
    yield windows.starts, model.starts
    yield S, [S_v.ravel() for S_v, _ in model.expected]
    yield C, [C_v for _, C_v in model.expected]


@define_check("DAPs section 2.1, proposals", Proposer.propose)
def check_proposals(case: Case, rng: Rng) -> Pairs:
    """Check that each window's K segments are converted to frames and filtered by greedy NMS."""
    model = case.get_fixture(SlidingWindowModel)
    actual = model.proposer.propose(model.features, ["v"])["v"]
    segments = np.concatenate(
        [
            reference.decode_segments(S, start, 512, model.features.n_frames("v"))
            for (S, _), start in zip(model.expected, model.starts, strict=True)
        ]
    )
    valid = segments[:, 1] > segments[:, 0]
    segments, scores = segments[valid], np.concatenate([C for _, C in model.expected])[valid]
    kept = reference.apply_nms(segments, scores, PAPER.nms)
    yield actual.segments, segments[kept]
    yield actual.scores, scores[kept]


@define_check("DAPs Eq. 2, the loss", losses.compute_losses)
def check_loss(case: Case, rng: Rng) -> Pairs:
    """Check that a window's loss is alpha L_match + L_conf, and that a batch's is their mean."""
    s, a, logit = rng.random((4, 3, 2)), rng.random((4, 3, 2)), rng.standard_normal((4, 3))
    y = rng.random((4, 3)) < 0.5
    variables = T.matrix(), T.matrix(), T.matrix(), T.tensor3()
    inputs = dict(zip(variables, (s.reshape(4, 6), logit, y, a), strict=True))
    actual = case.evaluate_graph(losses.compute_losses(*variables, SMALL), inputs)
    x, c = list(map(np.diag, y)), expit(logit)
    yield actual["L_match"], np.mean(list(map(reference.L_match, x, s, a)))
    yield actual["L_conf"], np.mean(list(map(reference.L_conf, x, c)))
    yield actual["loss"], np.mean(list(map(reference.compute_loss, x, s, c, a, [SMALL.alpha] * 4)))


@define_check("DAPs Eq. 2, the assignment", losses.solve_assignment, uses_engine=False)
def check_assignment(case: Case, rng: Rng) -> Pairs:
    """Check that x* minimizes Eq. 2 over the assignments of one prediction to each annotation."""
    s, logit = rng.random((20, 4, 2)), rng.standard_normal((20, 4))
    actions = np.sort(rng.random((20, 3, 2))) + np.array([0, 0, 0.5])[:, None]
    y, a = losses.solve_assignment(s.reshape(20, 8), logit, actions, 20)
    for i in range(20):
        A = reference.select_annotations(actions[i], 0, 1)
        x = reference.find_best_assignment(s[i], expit(logit[i]), A, 20)
        yield y[i], x.sum(axis=1)
        yield a[i] * y[i, :, None], x @ A


@define_check("DAPs Eq. 2, alternating", build_train_step)
def check_alternation(case: Case, rng: Rng) -> Pairs:
    """Check that a step with location_target=assigned finds x*, and then updates theta."""

    def assign_targets(S: np.ndarray, C: np.ndarray, start: int) -> tuple[np.ndarray, np.ndarray]:
        A = reference.select_annotations(ACTIONS, start, SMALL.T)
        return reference.find_best_assignment(S, C, A, SMALL.alpha), A

    yield from _compare_training(
        rng, assign_targets, engine=case.engine, location_target="assigned"
    )


@define_check("DAPs section 2.2, the relaxation", Trainer.run_epoch)
def check_relaxation(case: Case, rng: Rng) -> Pairs:
    """Check that training minimizes Eq. 2 with the anchors L and labels Y in place of A and x."""

    def assign_targets(S: np.ndarray, C: np.ndarray, start: int) -> tuple[np.ndarray, np.ndarray]:
        return np.diag(reference.label_anchors(ANCHORS, ACTIONS, start, SMALL.T)), ANCHORS

    yield from _compare_training(rng, assign_targets, engine=case.engine)


def _compare_training(rng: Rng, assign_targets: Callable[..., tuple], **overrides: Any) -> Pairs:
    """Compare three epochs of one batch with Adam on finite differences of the reference loss."""
    settings = replace(SMALL, optimizer="adam", learning_rate=0.1, **NO_TRAINING_AIDS, **overrides)
    vectors = rng.standard_normal((8, 2))
    features, actions = make_array_features({"v": vectors}, 16), {"v": ACTIONS}
    plan, empty = TrainingPlan(settings, {}, actions, [], None), Annotations("none", [])
    windows = select_training_windows(features, actions, settings)
    trainer = Trainer(TrainingSet(plan, features, empty, empty, windows, ""), ANCHORS)
    trainable = list(randomize_params(trainer.network.get_params(trainable=True)))
    inputs = {start: vectors[start // 16 :][:4] for start in WINDOW_STARTS}

    def make_loss(theta: Weights) -> Loss:
        targets = [assign_targets(*reference.f(theta, v), start) for start, v in inputs.items()]
        return lambda theta: sum(
            reference.compute_loss(x, *reference.f(theta, v), A, settings.alpha) / len(inputs)
            for v, (x, A) in zip(inputs.values(), targets, strict=True)
        )

    initial = get_float64_values(trainer.weights)
    history = [trainer.run_epoch(epoch, rng) for epoch in range(3)]
    yield history[0]["loss"], make_loss(initial)(initial)
    expected = run_adam(make_loss, initial, trainable, 0.1, 3)
    for name, actual in get_float64_values(trainer.weights).items():
        yield actual, expected[name]


@define_check("DAPs section 2.2, the labels", match_anchors, uses_engine=False)
def check_labels(case: Case, rng: Rng) -> Pairs:
    """Check that y_i is 1 if anchor l_i has a tIoU of at least 0.5 with an annotation."""
    starts = np.arange(100)
    actions = find_overlapping_actions([Windows("v", starts)], {"v": ACTIONS}, SMALL)
    y, a = match_anchors(ANCHORS, actions, SMALL)
    yield y, [reference.label_anchors(ANCHORS, ACTIONS, start, SMALL.T) for start in starts]
    yield a, [ANCHORS] * len(starts)


@define_check("DAPs section 2.2, the anchors", cluster_anchors, uses_engine=False)
def check_clustering(case: Case, rng: Rng) -> Pairs:
    """Check that the anchors are k-means of the annotations' standardized centers and lengths."""
    onsets = np.arange(0, 600, 40)
    actions, starts = np.column_stack([onsets, onsets + rng.integers(8, 14, 15)]), onsets[::2] + 3
    points = collect_contained_actions([Windows("v", starts)], {"v": actions}, SMALL)
    expected = np.concatenate([reference.select_annotations(actions, t, SMALL.T) for t in starts])
    yield sorted(points.tolist()), sorted(expected.tolist())
    points = rng.random((60, 2)) * [1, 0.05]
    anchors = cluster_anchors(points, len(points), SMALL)
    distances = np.linalg.norm((points[:, None] - anchors) / points.std(axis=0), axis=2)
    yield anchors, [points[distances.argmin(axis=1) == k].mean(axis=0) for k in range(SMALL.K)]


@define_check("DAPs Eq. 3", recall.average_recall, uses_engine=False)
def check_average_recall(case: Case, rng: Rng) -> Pairs:
    """Check that AR is the mean recall at the eleven tIoU thresholds from 0.5 to 1."""
    segments, actions = (np.cumsum(rng.integers(5, 25, (n, 2)), axis=1) for n in (60, 30))
    proposals = Proposals({"v": VideoProposals(segments, -np.arange(60.0))}, "frames")
    ground_truth = Annotations("ground truth", [Video("v", {"frames": actions})])
    metrics = evaluate(proposals, ground_truth, draws=0, check=False)
    yield metrics["average_recall"][-1], reference.compute_average_recall(segments, actions)
