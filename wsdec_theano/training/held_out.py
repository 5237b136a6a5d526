"""The metrics on held-out videos that the stopping rules of `schedule` read."""

from collections.abc import Iterable
from functools import cached_property

import numpy as np

from lasagne_daps.common.backend import T
from lasagne_daps.common.functions import Function
from wsdec_theano import schedule
from wsdec_theano.layers import L
from wsdec_theano.model.batches import Ragged
from wsdec_theano.recipes import AUTO
from wsdec_theano.training.algorithm1 import FAKE_PROPOSAL, Algorithm1, BatchTargets, Losses, Rng


class HeldOutMetrics:
    """Evaluates the network that `algorithm` trains, without dropout."""

    def __init__(self, algorithm: Algorithm1) -> None:
        self.algorithm, self.settings = algorithm, algorithm.settings

    def compute(
        self, metric: str, batches: Iterable[tuple[Ragged, Ragged, BatchTargets]], rng: Rng
    ) -> Losses:
        """Return `metric`, and the others that its stopping rule needs, as means over sentences."""
        rows, sentence_counts = [], []
        for V, C, targets in batches:
            rows.append(self._compute_batch(metric, V, C, targets, rng))
            sentence_counts.append(len(C.lengths))
        return {
            name: float(np.average([row[name] for row in rows], weights=sentence_counts))
            for name in rows[0]
        }

    def _compute_batch(
        self, metric: str, V: Ragged, C: Ragged, targets: BatchTargets, rng: Rng
    ) -> Losses:
        algorithm, video_index = self.algorithm, targets.video_index
        if metric == schedule.HELD_OUT_L_A:
            label, _ = algorithm.compute_anchor_labels(V, C, targets, rng)
            log_p = self._log_confidence_function(*V, video_index, *C)
            return {metric: float(-(label * log_p).sum() / max(label.sum(), 1))}

        batch = algorithm.compiled.bind_videos(V)
        sentences = np.split(C.steps, np.cumsum(C.lengths)[:-1])
        if metric == schedule.HELD_OUT_CYCLE_L_C:
            S = batch.localize(video_index, sentences)
        else:
            S = np.tile(FAKE_PROPOSAL, (len(sentences), 1))
        metrics = {metric: -float(batch.compute_log_likelihood(video_index, S, sentences).mean())}
        if self.settings.needs_meteor and self.settings.patience == AUTO:
            _, label_metrics = algorithm.compute_anchor_labels(V, C, targets, rng)
            metrics[schedule.HELD_OUT_METEOR] = label_metrics["best_METEOR"]
            metrics[schedule.HELD_OUT_TIED] = label_metrics["all_tied"]
        return metrics

    @cached_property
    def _log_confidence_function(self) -> Function:
        network = self.algorithm.network
        log_p = T.nnet.logsoftmax(L.get_output(network.localizer.scores, deterministic=True))
        return Function(network.get_input_vars(), log_p, engine=self.settings.engine)
