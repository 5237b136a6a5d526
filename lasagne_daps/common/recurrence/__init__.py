"""Running any recurrent cell over a batch of sequences, with gradients.

`cell` defines the interface. `fused` runs a cell in a kernel that `codegen` generates, and `scan`
runs it under `theano.scan`.
"""

from collections.abc import Sequence

from lasagne_daps.common.backend import T, Tensor
from lasagne_daps.common.recurrence.cell import Cell, Recurrence, States
from lasagne_daps.common.recurrence.fused import run_fused
from lasagne_daps.common.recurrence.scan import run_scan
from lasagne_daps.common.runtime.engines import get_compile_mode

__all__ = ["Cell", "States", "recur"]

ENGINES = ("fused", "scan", "stock")


def recur(
    cell: Cell,
    table: Tensor,
    lengths: Tensor,
    W_h: Tensor,
    vectors: Sequence[Tensor],
    *,
    index: Tensor | None = None,
    initial: Sequence[Tensor] | None = None,
    backwards: bool = False,
    engine: str = "fused",
) -> States:
    """Run `cell` over B sequences whose time steps are concatenated without padding.

    Parameters
    ----------
    cell : Cell
        A cell with G gates. It is applied to H hidden units.
    table : (rows, G * H) tensor
        The input projections x W_x, with the gates side by side.
    lengths : (B,) integer tensor
        The number of time steps in each sequence, at least 1.
    W_h : (H, G * H) tensor
        The hidden-to-hidden weights.
    vectors : sequence of (H,) or scalar tensors
        The cell's other `cell.n_vectors` parameters, such as biases and peepholes.
    index : (steps,) integer tensor, optional
        The row of `table` for each time step, so that sequences can share rows. By default, step
        i reads row i.
    initial : sequence of (B, H) tensors, optional
        The `cell.n_states` states before the first step, h first. By default, zeros.
    backwards : bool, default False
        Process each sequence from its last step. The results keep the order of the input.
    engine : {"fused", "scan", "stock"}, default "fused"
        "fused" runs a generated kernel. "scan" runs `theano.scan` with our rewrites, and "stock"
        runs it in Theano's default mode.

    Returns
    -------
    States
        `steps`, (steps, H), and `final`, a (B, H) tensor for each state. Both are differentiable
        with respect to `table`, `W_h`, `vectors` and `initial`.

    Examples
    --------
    A cumulative sum over two sequences, of three steps and two:

    >>> from lasagne_daps.common.functions import Function
    >>> def step(xW, hW, states, vectors):
    ...     return [xW[0] + hW[0]]
    >>> cell = Cell(step, n_gates=1, n_states=1, n_vectors=0)
    >>> xW, lengths = T.matrix(), T.lvector()
    >>> states = recur(cell, xW, lengths, T.eye(1), [])
    >>> Function([xW, lengths], states.steps)([[1], [2], [3], [4], [5]], [3, 2]).ravel().tolist()
    [1.0, 3.0, 6.0, 4.0, 9.0]
    """
    if engine not in ENGINES:
        raise ValueError(f"engine={engine!r} is not one of {ENGINES}")
    vectors, initial = tuple(vectors), tuple(initial or ())
    if len(vectors) != cell.n_vectors:
        raise ValueError(f"len(vectors)={len(vectors)}, but cell.n_vectors={cell.n_vectors}")
    if initial and len(initial) != cell.n_states:
        raise ValueError(f"len(initial)={len(initial)}, but cell.n_states={cell.n_states}")
    index = T.arange(table.shape[0]) if index is None else index
    recurrence = Recurrence(
        cell=cell,
        table=table,
        index=T.cast(index, "int64"),
        lengths=T.cast(lengths, "int64"),
        W_h=W_h,
        vectors=vectors,
        initial=initial,
        backwards=backwards,
    )
    if engine == "fused":
        return run_fused(recurrence)
    return run_scan(recurrence, get_compile_mode(engine))
