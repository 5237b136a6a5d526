"""Beam search with its hypotheses on the GPU, so that the host does not wait for each step.

It returns the same captions as `beam_search.beam_search`. Every caption keeps `beam` rows until
the search ends, whether they are active or not, so all steps have the same shapes.
"""

from pathlib import Path

import numpy as np

from lasagne_daps.common.backend import T, Tensor
from lasagne_daps.common.functions import Function
from lasagne_daps.common.runtime.gpu import arrays, kernels
from lasagne_daps.common.runtime.gpu.device_rows import DeviceRows
from lasagne_daps.common.runtime.ops import HostCall, TopK
from wsdec_theano.inference.beam_ops import GatheredGRU
from wsdec_theano.inference.beam_search import count_candidates
from wsdec_theano.model.captioner import Captioner
from wsdec_theano.model.vocabulary import BEGIN, END, UNKNOWN
from wsdec_theano.recipes import Settings

SOURCE = f"""#define BEGIN {BEGIN}
#define END {END}
#define UNKNOWN {UNKNOWN}
{Path(__file__).with_suffix(".cl").read_text()}"""
# The host waits for the GPU once in this many steps, to check whether any hypothesis is active.
STEPS_PER_CHECK = 4


class GPUBeamSearch:
    """Beam search over the decoder of `captioner`, compiled for the GPU engine."""

    def __init__(self, captioner: Captioner, settings: Settings) -> None:
        self.settings, self._step_function = settings, _compile_step(captioner, settings)
        decoder_inputs = [T.matrix() for _ in captioner.decoder_inputs]
        # One product for the whole vocabulary replaces a gather and a product at every step.
        projections = T.dot(captioner.words.W, captioner.states[0].W_x)
        best_tokens = HostCall(self._run_search, [T.lmatrix])(projections, *decoder_inputs)
        self._search_function = Function(decoder_inputs, best_tokens, engine=settings.engine)

    def generate_captions(self, *decoder_inputs: np.ndarray) -> list[np.ndarray]:
        """Return each caption's token ids, from the values of `Captioner.decoder_inputs`."""
        tokens = self._search_function(*decoder_inputs)
        lengths = (tokens >= 0).sum(axis=1).tolist()
        return [row[:length] for row, length in zip(tokens, lengths, strict=True)]

    def _run_search(
        self, projections: DeviceRows, context: DeviceRows, *states: DeviceRows
    ) -> list[np.ndarray]:
        n, beam, max_words = len(context), self.settings.beam, self.settings.max_words
        rows = np.arange(n * beam)
        index_vectors = np.full_like(rows, BEGIN), rows // beam, rows // beam, rows, 0 * rows
        indices = [DeviceRows(arrays.upload(vector)) for vector in index_vectors]
        last_tokens, parents = indices[0].array, indices[1].array

        # The kernel reads one (scores, tokens) pair and writes the other.
        scores = np.where(rows % beam, -np.inf, 0)
        tokens = np.full((len(rows), max_words + 2), BEGIN)
        current, following = ([arrays.upload(scores), arrays.upload(tokens)] for _ in range(2))
        best_scores = arrays.upload(np.full(n, -np.inf))
        best_tokens = arrays.upload(np.tile([BEGIN, END] + [-1] * max_words, (n, 1)))

        kernel = kernels.compile_kernel(SOURCE, "extend_hypotheses")
        for length in range(1, max_words + 1):
            results = self._step_function(*indices, projections, context, *states)
            (log_p, next_tokens), states = (r.array for r in results[:2]), results[2:]
            kernels.launch_kernel(
                *(kernel, kernels.count_blocks(n), log_p, next_tokens, *current, *following),
                *(last_tokens, parents, best_scores, best_tokens, n, beam, log_p.shape[1]),
                *(max_words, self.settings.clean_captions, length),
            )
            current, following = following, current
            if length % STEPS_PER_CHECK == 0 and np.isneginf(arrays.download(current[0])).all():
                break
        return [arrays.download(best_tokens)]


def _compile_step(captioner: Captioner, settings: Settings) -> Function:
    """Compile one decoder step, whose inputs and outputs all stay on the GPU."""
    # For each row: its last token, its row of the states, its caption, its own index, and 0.
    last_token, parent, caption, identity, zero = indices = [T.lvector() for _ in range(5)]
    projections, context, *states = matrices = [T.matrix() for _ in range(2 + settings.depth)]
    no_context = T.constant(np.zeros((1, 3 * settings.width), context.dtype))

    new_states: list[Tensor] = []
    for gru, h in zip(captioner.states, states, strict=True):
        gru_inputs = projections, last_token, context, caption
        if new_states:
            gru_inputs = T.dot(new_states[-1], gru.W_x), identity, no_context, zero
        new_states.append(
            GatheredGRU()(*gru_inputs, T.dot(h, gru.W_h), h, parent, gru.b_x, gru.b_h)
        )

    output = captioner.logits
    log_p = T.nnet.logsoftmax(T.dot(new_states[-1], output.W) + output.b)
    outputs = [*TopK(count_candidates(settings, output.num_units))(log_p), *new_states]
    return Function(
        [*indices, *matrices], outputs, engine=settings.engine, keep_on_device=indices + outputs
    )
