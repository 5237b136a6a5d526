"""Fusion of a Lasagne update rule into one in-place kernel for each parameter."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from lasagne_daps.common.backend import T, Tensor, theano
from lasagne_daps.common.runtime.codegen import DTYPES, CodeBuilder, is_translatable
from lasagne_daps.common.runtime.cpu import lowering
from lasagne_daps.common.runtime.cpu.compiler import call_kernel, compile_kernel
from lasagne_daps.common.runtime.cpu.threads import parallel_map, split_range


class FusedUpdate(theano.Op):
    """Computes new values of its first `n_written` inputs, element-wise from all its inputs."""

    __props__ = ("source", "n_written", "inplace")

    def __init__(self, source: str, n_written: int, inplace: bool = False) -> None:
        self.source, self.n_written, self.inplace = source, n_written, inplace
        if inplace:
            self.destroy_map = {i: [i] for i in range(n_written)}

    def make_node(self, *inputs: Tensor) -> theano.Apply:
        """Compile the kernel, and return a node with one output for each written input."""
        compile_kernel(self.source)
        return theano.Apply(self, inputs, [v.type() for v in inputs[: self.n_written]])

    def perform(self, node: theano.Apply, inputs: list[np.ndarray], outputs: Any) -> None:
        """Run the kernel, with the elements split among the cores."""
        kernel, shape = compile_kernel(self.source).update, inputs[0].shape
        arrays = [_prepare_operand(v, x, shape) for v, x in zip(node.inputs, inputs, strict=True)]
        if not self.inplace:
            arrays[: self.n_written] = map(np.copy, arrays[: self.n_written])
        parts = split_range(arrays[0].size, min_size=50_000)
        parallel_map(lambda part: call_kernel(kernel, part.start, part.stop, *arrays), parts)
        for output, array in zip(outputs, arrays, strict=False):
            output[0] = array


def _prepare_operand(variable: Tensor, array: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Return `array` as the kernel reads it: one element, or C-contiguous with `shape`."""
    if not all(variable.broadcastable) and array.shape != shape:
        axes = zip(variable.broadcastable, shape, strict=True)
        if array.shape != tuple(1 if is_broadcast else size for is_broadcast, size in axes):
            raise ValueError(f"an update's operand has shape {array.shape}, expected {shape}")
        array = np.broadcast_to(array, shape)
    return np.asarray(array, variable.dtype, order="C")


class InPlaceUpdateOptimizer(theano.gof.Optimizer):
    """Makes each `FusedUpdate` overwrite its inputs, unless their old values are still needed."""

    def apply(self, graph: theano.FunctionGraph) -> None:
        """Rewrite `graph`."""
        nodes = [node for node in graph.toposort() if isinstance(node.op, FusedUpdate)]
        if not nodes:
            return
        graph.attach_feature(theano.gof.DestroyHandler())
        try:
            _replace_in_place(graph, nodes)  # Each validation searches the whole graph for cycles.
        except theano.gof.InconsistencyError:
            for node in nodes:
                with suppress(theano.gof.InconsistencyError):
                    _replace_in_place(graph, [node])


def _replace_in_place(graph: theano.FunctionGraph, nodes: Sequence[theano.Apply]) -> None:
    replacements: list[tuple[Tensor, Tensor]] = []
    for node in nodes:
        op = FusedUpdate(node.op.source, node.op.n_written, inplace=True)
        replacements += zip(node.outputs, op.make_node(*node.inputs).outputs, strict=True)
    graph.replace_all_validate(replacements, reason="in-place updates")


# After all other rewrites, because each of them would otherwise be validated against cycles.
theano.compile.optdb.register(
    "in_place_updates", InPlaceUpdateOptimizer(), 201, lowering.REWRITE_TAG
)


def fuse_updates(
    updates: Mapping[Tensor, Tensor], gradients: Sequence[Tensor]
) -> dict[Tensor, Tensor]:
    """Return `updates` with one `FusedUpdate` for each of `gradients`.

    It computes the updates that are element-wise functions of that gradient and of their own old
    value. The other updates are unchanged.
    """
    gradient_set, fused_updates = set(gradients), dict(updates)
    candidates = {}
    for state, new_value in updates.items():
        if isinstance(new_value, Tensor) and new_value.type == state.type:
            operands = _find_operands(new_value, gradient_set)
            if state in operands and all(operand.dtype in DTYPES for operand in operands):
                candidates[state] = operands
    for gradient in gradients:
        states = [
            state
            for state, operands in candidates.items()
            if gradient in operands and state.broadcastable == gradient.broadcastable
        ]
        if not states or all(gradient.broadcastable):
            continue
        inputs = list(dict.fromkeys(states + [v for s in states for v in candidates.pop(s)]))
        op = FusedUpdate(_generate_source(inputs, [updates[s] for s in states]), len(states))
        fused_updates.update(zip(states, op(*inputs, return_list=True), strict=True))
    return fused_updates


def _find_operands(result: Tensor, gradients: Collection[Tensor]) -> dict[Tensor, None]:
    """Return the inputs of the kernel for `result`, as an ordered set.

    They are the gradients, the broadcast values, and whatever a kernel cannot compute.
    """
    operands: dict[Tensor, None] = {}
    visited: set[Tensor] = set()

    def visit_variable(variable: Tensor) -> None:
        node = variable.owner
        source = node.inputs[0] if node and isinstance(node.op, T.DimShuffle) else variable
        # A scalar constant becomes a literal, so that g++ can turn `x ** 2` into `x * x`.
        if variable in visited or (isinstance(source, theano.Constant) and not source.ndim):
            return
        visited.add(variable)
        is_broadcast = variable.broadcastable != result.broadcastable
        if variable in gradients or is_broadcast or not (node and is_translatable(node)):
            operands[variable] = None
        else:
            for operand in node.inputs:
                visit_variable(operand)

    visit_variable(result)
    return operands


def _generate_source(inputs: Sequence[Tensor], results: Sequence[Tensor]) -> str:
    code = CodeBuilder(
        {v: f"a{n}[{0 if all(v.broadcastable) else 'i'}]" for n, v in enumerate(inputs)}
    )
    stores = "".join(f"a{n}[i] = {code.emit_variable(result)};" for n, result in enumerate(results))
    arguments = ", ".join(f"npy_{v.dtype}* __restrict a{n}" for n, v in enumerate(inputs))
    return f"""
extern "C" void update(long start, long stop, {arguments}) {{
  FlushSubnormals flush;
  #pragma omp simd
  for (long i = start; i < stop; i++) {{ {code} {stores} }}
}}"""
