"""Algorithm 1 of the supplement, in order. A number in a comment is a line of the algorithm.

V is a batch of videos, and C holds their sentences. Each of the algorithm's three loops has three
methods: `run_*_step` takes arrays and applies one update, `build_*_losses` builds the Theano
expression of the loss, and `*_update` compiles the update. Branches without a line number
implement recipes other than `paper`.
"""

from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from lasagne_daps.common.backend import T, Tensor, theano
from lasagne_daps.common.nn.optimizers import TrainStep, get_update_rule
from lasagne_daps.common.segments import compute_tiou, to_bounds
from wsdec_theano.inference.compiled import CompiledNetwork
from wsdec_theano.layers import L
from wsdec_theano.model.batches import Ragged
from wsdec_theano.model.localizer import make_anchors
from wsdec_theano.model.matching import compute_matching_loss
from wsdec_theano.model.network import Network
from wsdec_theano.schedule import ANCHOR, CYCLE, PRETRAINING, get_epoch_cycle

# The fake proposal S^(f), as (center, width): the whole video.
FAKE_PROPOSAL = (0.5, 1.0)
Losses = dict[str, float]
LossTerms = dict[str, Tensor]
Rng = np.random.Generator
OptionalArray = np.ndarray | None
no_gradient = theano.gradient.disconnected_grad


class BatchTargets(NamedTuple):
    """The supervision for a batch's sentences, other than their tokens."""

    # (sentences,): the video of each sentence.
    video_index: np.ndarray
    # Maps the captions of every sentence's anchors to (sentences, anchors) METEOR scores.
    score_captions: Callable[[list[np.ndarray]], np.ndarray]
    # (sentences, 2): the ground-truth segments, only with `anchor_label=timestamps`.
    segments: np.ndarray | None = None


# Lines 3-4, 13-14 and 24-25: maps (batch size, rng, progress label) to batches (V, C, targets).
BatchSource = Callable[[int, Rng, str], Iterable[tuple[Ragged, Ragged, BatchTargets]]]


class Algorithm1:
    """The training steps of one network.

    Each step takes a learning rate `lr` and returns its losses. If its `video_index` is omitted,
    sentence i belongs to video i.
    """

    def __init__(self, network: Network) -> None:
        self.network, self.settings = network, network.settings
        self.compiled = CompiledNetwork(network)
        self._seed = T.lscalar("seed")

    def run_epoch(
        self, epoch: int, pretrain_epochs: int, D: BatchSource, rng: Rng, decay: float = 1
    ) -> Iterator[Losses]:
        """Make one pass over D, and yield each step's losses.

        `epoch` counts from 0, and `decay` multiplies the learning rates.
        """
        settings, step = self.settings, epoch - pretrain_epochs
        cycle, lr = get_epoch_cycle(settings), decay * settings.learning_rate
        if epoch < pretrain_epochs:  # 2
            lr = decay * settings.pretrain_rate
            for V, C, targets in D(settings.pretrain_batch, rng, PRETRAINING):  # 3, 4
                yield self.run_pretraining_step(lr, rng, V, C, targets.video_index)
        elif cycle[step % len(cycle)] == CYCLE:  # 12
            for V, C, targets in D(settings.batch, rng, CYCLE):  # 13, 14
                if settings.uses_timestamps:
                    yield self.run_pretraining_step(
                        lr * settings.L_c, rng, V, C, targets.video_index, targets.segments
                    )
                else:
                    yield self.run_cycle_step(lr, rng, V, C, targets.video_index)
        else:  # 23
            for V, C, targets in D(settings.anchor_batch, rng, ANCHOR):  # 24, 25
                label, metrics = self.compute_anchor_labels(V, C, targets, rng)
                if label.any() or settings.L_m:
                    metrics |= self.run_anchor_step(lr, rng, V, C, label, targets.video_index)
                yield metrics

    def run_pretraining_step(
        self,
        lr: float,
        rng: Rng,
        V: Ragged,
        C: Ragged,
        video_index: OptionalArray = None,
        S: OptionalArray = None,
    ) -> Losses:
        """Run lines 5 to 7 on the segments `S`, which default to the fake proposal."""
        S = np.tile(FAKE_PROPOSAL, (len(C.lengths), 1)) if S is None else S
        return _apply_update(self.pretraining_update, lr, rng, V, video_index, C, S)

    def build_pretraining_losses(self, seed: Tensor | None) -> LossTerms:
        """Build L_c at the captioner's input segments. `seed=None` disables dropout."""
        L_c = -self.network.teacher_force({}, seed=seed).log_likelihood.mean()  # 5, 6
        return {"loss": L_c, "L_c": L_c}

    @cached_property
    def pretraining_update(self) -> TrainStep:
        """The update of line 7."""
        S, theta_2 = self.network.captioner.segments.input_var, self.network.theta_2()
        return self._compile_update(S, self.build_pretraining_losses(self._seed), {}, theta_2, {})

    def run_cycle_step(
        self, lr: float, rng: Rng, V: Ragged, C: Ragged, video_index: OptionalArray = None
    ) -> Losses:
        """Run lines 15 to 20."""
        delta = self.settings.noise * rng.uniform(-1, 1, (len(C.lengths), 2))
        return _apply_update(self.cycle_update, lr, rng, V, video_index, C, delta)

    def build_cycle_losses(
        self, delta: Tensor, seed: Tensor | None, running_updates: dict
    ) -> LossTerms:
        """Build L_c = dist(C, C') and L_s = dist(S', S''). S' is `S_1`, and S'' is `S_2`."""
        settings, g, localizer = self.settings, self.network.captioner, self.network.localizer
        video = [localizer.video.outputs, *localizer.video.states]
        S_1, *encoding = L.get_output(  # 15
            [localizer.segments, *video], seed=seed, running_updates=running_updates
        )
        V = dict(zip(video, encoding, strict=True))
        forced = self.network.teacher_force({**V, g.segments: S_1 + delta}, seed=seed)
        losses = {"L_c": -forced.log_likelihood.mean()} if settings.L_c else {}  # 18
        if settings.L_s:
            C_1, lengths = localizer.tokens.input_var, localizer.lengths.input_var
            if settings.cycle_caption == "generated":
                decoder_inputs = list(map(no_gradient, forced.decoder_inputs))
                C_1, lengths = self.compiled.build_generated_captions(decoder_inputs)  # 16
            else:
                C_1 = T.set_subtensor(C_1[forced.position], no_gradient(forced.log_p).argmax(1))
            S_2 = L.get_output(  # 17; the supplement misprints l as g.
                localizer.segments,
                {**V, localizer.tokens: C_1, localizer.lengths: lengths},
                seed=seed + 1 if settings.fresh_dropout and seed is not None else seed,
            )
            target = S_1 if settings.segment_target == "clean" else no_gradient(S_1 + delta)
            losses["L_s"] = T.sqr(S_2 - target).mean()  # 18
        return self._add_weighted_total(losses)

    @cached_property
    def cycle_update(self) -> TrainStep:
        """The update of lines 19 and 20. A shared encoder is updated with the captioner."""
        network, delta, running_updates = self.network, T.matrix("delta"), dict[Tensor, Tensor]()
        theta_2 = network.theta_2()
        theta_1 = {p: self.settings.localizer_rate for p in network.theta_1() if p not in theta_2}
        if self.settings.fast_refiner:
            theta_1 |= {p: 1 for p in theta_1 if p.name.startswith("localizer.refiner")}
        terms = self.build_cycle_losses(delta, self._seed, running_updates)
        return self._compile_update(delta, terms, theta_1, theta_2, running_updates)

    def compute_anchor_labels(
        self, V: Ragged, C: Ragged, targets: BatchTargets, rng: Rng
    ) -> tuple[np.ndarray, Losses]:
        """Compute the labels of L_a (lines 26, 28 and 29).

        Returns
        -------
        label : ndarray, shape (sentences, anchors)
            With `anchor_label=meteor`, the anchor whose caption has the highest METEOR against
            the sentence, with ties resolved by `label_ties`. Otherwise, a softmax over the anchors.
        metrics : dict
            With `anchor_label=meteor`, `best_METEOR` is the mean score of the best anchors, and
            `all_tied` is the fraction of sentences whose anchors all tie.
        """
        settings, anchors, n = self.settings, make_anchors(self.settings), len(C.lengths)
        batch, sentence_index = self.compiled.bind_videos(V), np.repeat(np.arange(n), len(anchors))
        video_index, S_a = targets.video_index[sentence_index], np.tile(anchors, (n, 1))
        if not settings.L_a:
            return np.zeros((n, len(anchors))), {}
        if settings.anchor_label != "meteor":
            if targets.segments is not None:
                logits = compute_tiou(to_bounds(S_a), to_bounds(targets.segments[sentence_index]))
            else:
                sentences = np.split(C.steps, np.cumsum(C.lengths))
                repeated = [sentences[i] for i in sentence_index]
                logits = batch.compute_log_likelihood(video_index, S_a, repeated)
            return softmax(logits.reshape(n, -1) / settings.temperature, axis=1), {}

        # A video's anchors are captioned once, however many sentences it has.
        video_count, anchor_count = len(V.lengths), len(anchors)
        videos = np.repeat(np.arange(video_count), anchor_count)
        C_a = batch.caption(videos, np.tile(anchors, (video_count, 1)))  # 26
        rows = video_index * anchor_count + np.tile(np.arange(anchor_count), n)
        score = targets.score_captions([C_a[row] for row in rows])  # 28
        best = score == score.max(axis=1, keepdims=True)  # 29
        tied = best.all(axis=1)
        if settings.label_ties == "narrowest":
            widths = np.where(best, anchors[:, 1], np.inf)
            narrowest = widths == widths.min(axis=1, keepdims=True)
            label = narrowest / narrowest.sum(axis=1, keepdims=True)
        else:
            tie_breaker = 1 if settings.label_ties == "first" else 1 + rng.random(score.shape)
            label = np.eye(anchor_count)[(best * tie_breaker).argmax(axis=1)]
        if settings.label_ties in ("narrowest", "skip"):
            label[tied] = 0
        return label, {"best_METEOR": float(score.max(1).mean()), "all_tied": float(tied.mean())}

    def run_anchor_step(
        self,
        lr: float,
        rng: Rng,
        V: Ragged,
        C: Ragged,
        label: np.ndarray,
        video_index: OptionalArray = None,
    ) -> Losses:
        """Run lines 27, 30 and 31."""
        return _apply_update(self.anchor_update, lr, rng, V, video_index, C, label)

    def build_anchor_losses(
        self, label: Tensor, seed: Tensor | None, running_updates: dict
    ) -> LossTerms:
        """Build L_a and L_m. A row of `label` sums to 1, or is zero for an unlabeled sentence."""
        settings, localizer, losses = self.settings, self.network.localizer, LossTerms()
        layers = [localizer.scores, *([localizer.matches] if settings.L_m else [])]
        confidence, *matches = L.get_output(  # 27
            layers, seed=seed, running_updates=running_updates
        )
        if settings.L_a:
            log_p = T.nnet.logsoftmax(confidence)
            losses["L_a"] = -(label * log_p).sum() / T.maximum(label.sum(), 1)  # 30
        if settings.L_m:
            video_index = self.network.video_index.input_var
            losses["L_m"] = compute_matching_loss(matches[0], video_index, settings.match_sharpness)
        return self._add_weighted_total(losses)

    @cached_property
    def anchor_update(self) -> TrainStep:
        """The update of line 31."""
        label, running_updates = T.matrix("label"), dict[Tensor, Tensor]()
        theta_1 = dict.fromkeys(self.network.theta_1(), self.settings.anchor_rate)
        terms = self.build_anchor_losses(label, self._seed, running_updates)
        return self._compile_update(label, terms, theta_1, [], running_updates)

    def _add_weighted_total(self, terms: LossTerms) -> LossTerms:
        """Add the key "loss". The weight of each term is the setting of the same name."""
        return {"loss": sum(getattr(self.settings, k) * loss for k, loss in terms.items()), **terms}

    def _compile_update(
        self,
        extra_input: Tensor,
        terms: LossTerms,
        theta_1: dict,
        theta_2: list,
        running_updates: dict,
    ) -> TrainStep:
        """Compile one update. `theta_1` maps each parameter to its learning rate multiplier."""
        network, settings = self.network, self.settings
        return TrainStep(
            [self._seed, *network.get_input_vars(), extra_input],
            terms,
            [
                (theta_1, settings.localizer_clip),
                (dict.fromkeys(theta_2, 1.0), settings.captioner_clip),
            ],
            get_update_rule(settings.optimizer, settings.momentum),
            settings.weight_decay,
            running_updates,
            decayed=None if settings.decay_biases else network.get_params(regularizable=True),
            engine=settings.engine,
        )


def _apply_update(
    update: TrainStep,
    lr: float,
    rng: Rng,
    V: Ragged,
    video_index: OptionalArray,
    C: Ragged,
    extra_input: np.ndarray,
) -> Losses:
    video_index = np.arange(len(V.lengths)) if video_index is None else video_index
    return update(lr, rng.integers(2**30), *V, video_index, *C, extra_input)
