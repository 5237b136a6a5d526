"""The "scan" and "stock" engines, which run a cell under `theano.scan` on any device."""

from lasagne_daps.common.backend import T, Tensor, theano
from lasagne_daps.common.recurrence.cell import Recurrence, States
from lasagne_daps.common.recurrence.ragged import compute_offsets, locate_steps


def run_scan(recurrence: Recurrence, mode: theano.Mode) -> States:
    """Build the graph. Sequences are padded to the longest, and keep their states once ended."""
    cell, table, index, lengths, W_h, vectors, initial, backwards = recurrence
    batch, units = lengths.shape[0], W_h.shape[0]
    offsets = compute_offsets(lengths)

    def orient_time(t: Tensor, length: Tensor) -> Tensor:
        return length - 1 - t if backwards else t

    t = T.arange(lengths.max())[:, None]
    is_active = T.lt(t, lengths[None, :])
    clamped_t = T.minimum(t, lengths[None, :] - 1)
    positions = offsets[None, :] + orient_time(clamped_t, lengths[None, :])
    inputs = table[index[positions.flatten()]].reshape((t.shape[0], batch, table.shape[1]))

    def run_step(xW: Tensor, is_active: Tensor, *rest: Tensor) -> list[Tensor]:
        states, (W, *parameters) = rest[: cell.n_states], rest[cell.n_states :]
        H = W.shape[0]
        gates = [
            [projection[:, g * H : (g + 1) * H] for g in range(cell.n_gates)]
            for projection in (xW, T.dot(states[0], W))
        ]
        new_states = cell.apply_step(gates[0], gates[1], states, parameters)
        pairs = zip(new_states, states, strict=True)
        return [T.switch(is_active[:, None], new, old) for new, old in pairs]

    zeros = [T.zeros((batch, units), table.dtype)] * cell.n_states
    history, _ = theano.scan(
        run_step,
        sequences=[inputs, T.cast(is_active, table.dtype)],
        outputs_info=[T.unbroadcast(state, 0, 1) for state in initial or zeros],
        non_sequences=[W_h, *vectors],
        mode=mode,
        strict=True,
        return_list=True,
    )
    sequence_index, time = locate_steps(lengths)
    rows = orient_time(time, lengths[sequence_index]) * batch + sequence_index
    return States(history[0].reshape((-1, units))[rows], [states[-1] for states in history])
