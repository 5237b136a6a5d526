"""Batched beam search over the captioner's decoder."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from lasagne_daps.common.backend import T, Tensor
from lasagne_daps.common.functions import Function
from lasagne_daps.common.runtime.engines import uses_stock_theano
from lasagne_daps.common.runtime.ops import TopK, select_top_k
from wsdec_theano.inference.beam_ops import (
    GatheredGRU,
    PackedMatmul,
    build_gathered_gru_step,
    pack_beam_weights,
)
from wsdec_theano.model.captioner import Captioner
from wsdec_theano.model.vocabulary import BEGIN, END, UNKNOWN
from wsdec_theano.recipes import Settings

# step(last_token, caption, parent, constant, *states) -> (log_p, next_tokens, *new_states)
# The first three arguments have one entry per hypothesis: its last token, its row of `constant`,
# and its row of `states`. `log_p` and `next_tokens` hold each hypothesis's top k extensions.
DecoderStep = Callable[..., Sequence[np.ndarray]]


def beam_search(
    step: DecoderStep,
    decoder_inputs: Sequence[np.ndarray],
    beam: int,
    max_words: int,
    clean: bool = False,
) -> list[np.ndarray]:
    """Search for the most probable caption for each row of `decoder_inputs`.

    At each step, a caption keeps its `beam` best extensions, and those that end are finished.
    Log-probabilities only decrease, so a hypothesis below the best finished one is pruned.

    Parameters
    ----------
    step : DecoderStep
        Advances the decoder by one token.
    decoder_inputs : sequence of ndarray
        The values of `Captioner.decoder_inputs`, each with one row per caption.
    beam : int
        The beam width.
    max_words : int
        The maximum number of words in a caption.
    clean : bool
        If true, captions contain no `<unk>` and no repeated bigram.

    Returns
    -------
    list of ndarray
        Each caption's token ids, from BEGIN to END.
    """
    constant, *states = decoder_inputs
    n = len(constant)
    best, best_score = [np.array([BEGIN, END])] * n, np.full(n, -np.inf)
    # One row per active hypothesis: its caption's index, its rank in that beam, and its tokens.
    caption, rank, score = np.arange(n), np.zeros(n, int), np.zeros(n)
    tokens, parent = np.full((n, 1), BEGIN), np.arange(n)
    for length in range(1, max_words + 1):
        log_p, next_tokens, *states = step(tokens[:, -1], caption, parent, constant, *states)
        if clean:
            log_p = np.where(_find_forbidden_tokens(tokens, next_tokens), -np.inf, log_p)
        extended = np.full((n, beam, log_p.shape[1]), -np.inf)
        extended[caption, rank] = score[:, None] + log_p
        row_index = np.zeros((n, beam), int)
        row_index[caption, rank] = np.arange(len(caption))

        top_score, top = select_top_k(extended.reshape(n, -1), beam)
        caption, rank = np.nonzero(top_score > best_score[:, None])
        parent_rank, choice = np.divmod(top[caption, rank], log_p.shape[1])
        parent, score = row_index[caption, parent_rank], top_score[caption, rank]
        tokens = np.column_stack([tokens[parent], next_tokens[parent, choice]])

        ended = tokens[:, -1] == END
        for row in np.flatnonzero(ended | (length == max_words)):
            if score[row] > best_score[caption[row]]:
                best_score[caption[row]] = score[row]
                best[caption[row]] = tokens[row] if ended[row] else np.append(tokens[row], END)
        active = score > best_score[caption]
        if not active.any():
            break
        caption, rank, score = caption[active], rank[active], score[active]
        tokens, parent = tokens[active], parent[active]
    return best


def _find_forbidden_tokens(tokens: np.ndarray, next_tokens: np.ndarray) -> np.ndarray:
    """Mark the `next_tokens` that are BEGIN or UNKNOWN, or that repeat a bigram of `tokens`."""
    successors = np.where(tokens[:, :-1] == tokens[:, -1:], tokens[:, 1:], BEGIN)
    repeated = (next_tokens[:, :, None] == successors[:, None, :]).any(axis=2)
    return repeated | (next_tokens == BEGIN) | (next_tokens == UNKNOWN)


def count_candidates(settings: Settings, vocabulary_size: int) -> int:
    """Return how many next tokens fill the beam, even if they include every forbidden token."""
    k = settings.beam + settings.clean_captions * (settings.max_words // 2 + 2)
    return min(k, vocabulary_size)


class Decoder:
    """The captioner's decoder, compiled to advance by one token.

    x W_x is computed once per distinct token of a search, and h W_h once per distinct parent
    hypothesis. The GPU engine uses `gpu_beam_search` instead.
    """

    def __init__(self, captioner: Captioner, settings: Settings) -> None:
        self._is_stock = uses_stock_theano(settings.engine)
        self._packed_inputs: dict[Tensor, Tensor] = {}
        tokens, token_index, parents, parent_index, caption = (T.lvector() for _ in range(5))
        constant, *previous_states = decoder_inputs = [T.matrix() for _ in captioner.decoder_inputs]
        token_xW = self._build_matmul(captioner.words.W[tokens], captioner.states[0].W_x)

        gru_step, table = build_gathered_gru_step if self._is_stock else GatheredGRU(), T.matrix()
        gru_inputs, states = (table, token_index, constant, caption), list[Tensor]()
        for gru, state in zip(captioner.states, previous_states, strict=True):
            if states:  # Higher layers have one input row per hypothesis, and no context.
                xW, no_context = self._build_matmul(states[-1], gru.W_x), T.zeros_like(constant[:1])
                gru_inputs = xW, T.arange(xW.shape[0]), no_context, T.zeros_like(parent_index)
            h = state[parents]
            hW = self._build_matmul(h, gru.W_h)
            states.append(gru_step(*gru_inputs, hW, h, parent_index, gru.b_x, gru.b_h))

        output, self._vocabulary_size = captioner.logits, captioner.logits.num_units
        # On a CPU, a graph rewrite fuses the bias, the log-softmax and TopK into one kernel.
        log_p = T.nnet.logsoftmax(self._build_matmul(states[-1], output.W) + output.b)
        top_k = TopK(count_candidates(settings, self._vocabulary_size))(log_p)
        weights = [*self._packed_inputs.values()]
        indices = [token_index, parents, parent_index, caption]
        self._projection_function = Function([*weights, tokens], token_xW, engine=settings.engine)
        self._step_function = Function(
            [*weights, table, *indices, *decoder_inputs], [*top_k, *states], engine=settings.engine
        )

    def make_step_function(self) -> DecoderStep:
        """Return the step function for one search, with the current weights."""
        weights = [pack_beam_weights(W.get_value(borrow=True)) for W in self._packed_inputs]
        table = _TokenTable(partial(self._projection_function, *weights), self._vocabulary_size)

        def run_step(
            last_token: np.ndarray, caption: np.ndarray, parent: np.ndarray, *inputs: np.ndarray
        ) -> Sequence[np.ndarray]:
            tokens, parents = table.look_up(last_token), np.unique(parent, return_inverse=True)
            return self._step_function(*weights, *tokens, *parents, caption, *inputs)

        return run_step

    def _build_matmul(self, x: Tensor, W: Tensor) -> Tensor:
        if self._is_stock:
            return T.dot(x, W)
        self._packed_inputs[W] = T.tensor3(dtype=W.dtype)
        return PackedMatmul(W.get_value(borrow=True).shape[1])(x, self._packed_inputs[W])


class _TokenTable:
    """A cache of `compute_rows(tokens)`, which returns one row for each token."""

    def __init__(self, compute_rows: Callable[[np.ndarray], np.ndarray], token_count: int) -> None:
        self._compute_rows, self._row_index = compute_rows, np.full(token_count, -1)
        self._rows, self._row_count = np.empty((0, 0)), 0

    def look_up(self, tokens: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the rows that have been computed so far, and each token's index in them."""
        if len(missing := np.unique(tokens[self._row_index[tokens] < 0])):
            new_rows, start = self._compute_rows(missing), self._row_count
            self._row_count += len(missing)
            if self._row_count > len(self._rows):
                previous, capacity = self._rows[:start], 4 * self._row_count
                shape = min(capacity, len(self._row_index)), new_rows.shape[1]
                self._rows = np.empty(shape, new_rows.dtype)
                self._rows[:start] = previous.reshape(start, shape[1])
            self._rows[start : self._row_count] = new_rows
            self._row_index[missing] = np.arange(start, self._row_count)
        return self._rows[: self._row_count], self._row_index[tokens]
