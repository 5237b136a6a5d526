"""The inputs and outputs of the recurrence engines."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from lasagne_daps.common.backend import Tensor

Tensors = Sequence[Tensor]


@dataclass(frozen=True)
class Cell:
    """One time step of a recurrent network, apart from its two matrix multiplications.

    Parameters
    ----------
    step : callable
        `step(xW, hW, states, vectors)` returns the list of new states. Each argument is a
        sequence of tensors: x W_x for each gate, h W_h for each gate, the previous states, and the
        parameter vectors. The first state is h. `step` must be element-wise, because the "scan"
        engine calls it on (B, H) matrices and the "fused" engine on scalars.
    n_gates : int
        The length of `xW` and of `hW`.
    n_states : int
        The length of `states` and of the result.
    n_vectors : int
        The length of `vectors`, which may be 0.

    Examples
    --------
    >>> from lasagne_daps.common.backend import T
    >>> def step_rnn(xW, hW, states, vectors):
    ...     return [T.tanh(xW[0] + hW[0] + vectors[0])]
    >>> cell = Cell(step_rnn, n_gates=1, n_states=1, n_vectors=1)
    """

    step: Callable[[Tensors, Tensors, Tensors, Tensors], Tensors]
    n_gates: int
    n_states: int
    n_vectors: int

    def apply_step(self, xW: Tensors, hW: Tensors, states: Tensors, vectors: Tensors) -> Tensors:
        """Return the result of `step`, or raise ValueError if it is not `n_states` values."""
        new_states = self.step(xW, hW, states, vectors)
        new_states = [new_states] if isinstance(new_states, Tensor) else list(new_states)
        if len(new_states) != self.n_states:
            raise ValueError(
                f"cell.step returned {len(new_states)} states, but cell.n_states={self.n_states}"
            )
        return new_states


class Recurrence(NamedTuple):
    """The arguments of `recur`."""

    cell: Cell
    table: Tensor
    index: Tensor
    lengths: Tensor
    W_h: Tensor
    vectors: Tensors
    initial: Tensors
    backwards: bool


class States(NamedTuple):
    """The result of `recur`.

    Parameters
    ----------
    steps : (steps, H) tensor
        h after every time step.
    final : sequence of (B, H) tensors
        Each state after the last step that was processed, h first.
    """

    steps: Tensor
    final: Tensors
