"""Generation of the fused CPU and GPU kernels' source, from a cell's `step` and its gradient."""

from functools import cache
from pathlib import Path
from string import Template

from lasagne_daps.common.backend import T, Tensor, theano
from lasagne_daps.common.recurrence.cell import Cell
from lasagne_daps.common.runtime.codegen import VECTORIZED_FUNCTIONS, CodeBuilder

_HINT = (
    'the "fused" engine needs a cell.step that is element-wise in its arguments; '
    'pass parameters in `vectors`, or use engine="scan"'
)


@cache
def generate_kernel_source(
    template: Path, cell: Cell, dtype: str, save_activations: bool = False
) -> str:
    """Return the file `template` with the cell's forward and backward code for hidden unit j.

    The file defines `AT(array, k)` as unit j of the array's k-th gate, state or vector. By
    default, the backward code recomputes the step from `xW`, `hW` and `before`. With
    `save_activations`, the forward code writes `$saved` values to the array `saved`: the states
    `before`, and then the activations and gates of `hW` that the backward code reads.
    """
    G, S, V = cell.n_gates, cell.n_states, cell.n_vectors
    sizes = {"xW": G, "hW": G, "before": S, "vectors": V, "d_state": S}
    symbols = {name: [T.scalar(dtype=dtype) for _ in range(n)] for name, n in sizes.items()}
    loads = {v: f"AT({name}, {k})" for name in sizes for k, v in enumerate(symbols[name])}
    xW, hW, before, vectors, d_state = symbols.values()

    after = [T.as_tensor(state) for state in cell.apply_step(xW, hW, before, vectors)]
    forward = _generate_body(loads, {"after": after})
    # A cost, because `known_grads` would drop the path from one new state through another.
    cost = sum(d * state for d, state in zip(d_state, after, strict=True))
    gradient_inputs = {"d_xW": xW, "d_hW": hW, "d_state": before, "d_vectors": vectors}
    gradients = {
        array: theano.grad(cost, inputs, disconnected_inputs="ignore")
        for array, inputs in gradient_inputs.items()
    }
    saved: list[Tensor] = []
    if save_activations:
        results = [gradient for values in gradients.values() for gradient in values]
        saved, saved_indices = _select_saved_values(before, after, results, hW)
        forward = _generate_body(loads, {"after": after, "saved": saved})
        loads |= {v: f"AT(saved, {k})" for v, k in saved_indices.items()}
    backward = _generate_body(loads, gradients)
    return Template(template.read_text()).substitute(
        gates=G, states=S, vectors=V, saved=len(saved), forward=forward, backward=backward
    )


def _generate_body(loads: dict[Tensor, str], stores: dict[str, list[Tensor]]) -> str:
    """Return the statements that compute each array in `stores`. All loads precede all stores."""
    code, lines = CodeBuilder(loads), []
    for array, values in stores.items():
        operator = "+=" if array in ("d_xW", "d_vectors") else "="
        for k, value in enumerate(values):
            try:
                lines.append(f"AT({array}, {k}) {operator} {code.emit_variable(value)};")
            except TypeError as error:
                raise TypeError(f"{error}: {_HINT}") from error
    return "\n".join([str(code), *lines])


def _select_saved_values(
    before: list[Tensor], after: list[Tensor], gradients: list[Tensor], hW: list[Tensor]
) -> tuple[list[Tensor], dict[Tensor, int]]:
    """Return the values that `gradients` need from the forward pass, and each reader's index.

    `theano.grad` applies an activation again to the same input, so several variables of the
    gradients can stand for one saved value.
    """

    def get_key(v: Tensor) -> object:
        is_activation = v.owner and getattr(v.owner.op, "scalar_op", None) in VECTORIZED_FUNCTIONS
        return (v.owner.op, *v.owner.inputs) if is_activation and v.dtype == hW[0].dtype else v

    ancestors = theano.gof.graph.ancestors
    candidates = {get_key(v): v for v in ancestors([*after, *hW]) if get_key(v) is not v or v in hW}
    blockers = [v for v in ancestors(gradients) if get_key(v) in candidates]
    readers = before + [v for v in ancestors(gradients, blockers) if v in blockers]
    keys = list(dict.fromkeys(map(get_key, readers)))
    return [candidates.get(key, key) for key in keys], {v: keys.index(get_key(v)) for v in readers}
