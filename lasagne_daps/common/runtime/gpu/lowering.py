"""Compiling a whole Theano graph for the GPU, without calling g++.

An Op that has no lowering rule runs on the host, between a download and an upload.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np
from tqdm import tqdm

from lasagne_daps.common.backend import T, Tensor, theano
from lasagne_daps.common.runtime.gpu import arrays, kernels
from lasagne_daps.common.runtime.gpu.device_rows import DeviceRows
from lasagne_daps.common.runtime.gpu.elementwise import ElementwiseKernel
from lasagne_daps.common.runtime.gpu.lowering_rules import is_read_by_top_k, lower_node
from lasagne_daps.common.runtime.gpu.translation import (
    PythonCall,
    Translation,
    get_device_type,
    get_host_type,
    gpu,
)

REWRITE_TAG = "gpu_kernels"
# These have no lowering rule and are too slow on the host, so a graph that contains one is left to
# Theano's own GPU back end.
UNSUPPORTED_OPS = (
    theano.scan_module.scan_op.Scan,
    T.nnet.abstract_conv.BaseAbstractConv,
    T.signal.pool.Pool,
)


def supports_graph(outputs: Any, updates: Mapping[Tensor, Tensor]) -> bool:
    """Return whether the graph of `outputs` and `updates` is free of `UNSUPPORTED_OPS`."""
    outputs = list(outputs.values()) if isinstance(outputs, dict) else outputs
    results = theano.gof.utils.flatten([outputs, *updates.values()])
    nodes = theano.gof.graph.io_toposort([], [v for v in results if isinstance(v, theano.Variable)])
    return not any(isinstance(node.op, UNSUPPORTED_OPS) for node in nodes)


@theano.gof.local_optimizer(None)
def decompose_op(node: theano.Apply) -> list[Tensor] | None:
    """Rewrite softmax, its gradient and the inner product as element-wise Ops and reductions."""
    op = node.op
    if isinstance(op, (T.nnet.Softmax, T.nnet.LogSoftmax)) and not is_read_by_top_k(node.out):
        x = node.inputs[0] - node.inputs[0].max(axis=1, keepdims=True)
        total = T.exp(x).sum(axis=1, keepdims=True)
        result = T.exp(x) / total if isinstance(op, T.nnet.Softmax) else x - T.log(total)
    elif isinstance(op, T.nnet.SoftmaxGrad):
        d_y, y = node.inputs
        result = y * (d_y - (d_y * y).sum(axis=1, keepdims=True))
    elif isinstance(op, T.basic.Dot) and not node.out.ndim:
        result = (node.inputs[0] * node.inputs[1]).sum()
    else:
        return None
    return [T.patternbroadcast(result, node.out.broadcastable)]


class GPULowering(theano.gof.Optimizer):
    """Rebuilds a graph in topological order, applying the lowering rule of each node."""

    def apply(self, graph: theano.FunctionGraph) -> None:
        """Replace the outputs of `graph` with their lowered versions."""
        theano.gof.opt.in2out(decompose_op).optimize(graph)
        theano.gof.MergeOptimizer().optimize(graph)
        translation = Translation()
        for node in graph.toposort():
            if (outputs := lower_node(node.op, node, translation)) is None:
                inputs = list(map(translation.to_host, node.inputs))
                outputs = node.clone_with_new_inputs(inputs).outputs
            translation.replacements |= zip(node.outputs, outputs, strict=True)
        for i, output in enumerate(_lower_outputs(graph.outputs, translation)):
            graph.change_input("output", i, output, REWRITE_TAG)


def _lower_outputs(outputs: Sequence[Tensor], translation: Translation) -> list[Tensor]:
    """Return the new outputs. A download blocks the host, so each waits for all other nodes."""
    lowered = []
    for output in outputs:
        if output.owner and isinstance(output.owner.op, gpu.basic_ops.GpuFromHost):
            # Its input may have been fused into a later kernel since this node was lowered.
            lowered.append(translation.to_device(output.owner.inputs[0]))
        else:
            lowered.append(translation.get_replacement(output))

    def download_first(array: arrays.GpuArray, *_: Any) -> np.ndarray:
        return arrays.download(array)

    return [
        PythonCall(download_first, [get_host_type(new)])(new, *lowered)
        if isinstance(old.type, T.TensorType) and isinstance(new.type, gpu.GpuArrayType)
        else new
        for old, new in zip(outputs, lowered, strict=True)
    ]


# This runs just before the CPU's rewrites, which then lower the nodes that remain on the host.
theano.compile.optdb.register("lower_to_gpu", GPULowering(), 198, REWRITE_TAG)


def lower_signature(
    inputs: Sequence[Tensor], outputs: Any, keep_on_device: Collection[Tensor]
) -> tuple[list[Tensor], Any, dict[Tensor, Tensor]]:
    """Return the `inputs`, `outputs` and `givens` to pass to `theano.function`.

    Float32 inputs with two or more axes become GPU variables, and so do the inputs and outputs
    in `keep_on_device`.
    """
    device_inputs = {
        v: get_device_type(v)(v.name)
        for v in inputs
        if v in keep_on_device or (v.dtype == "float32" and v.ndim > 1)
    }
    if keep_on_device:
        to_device = gpu.basic_ops.GpuFromHost(None)
        outputs = [to_device(v) if v in keep_on_device else v for v in outputs]
    givens = {old: gpu.basic_ops.host_from_gpu(new) for old, new in device_inputs.items()}
    return [device_inputs.get(v, v) for v in inputs], outputs, givens


def prepare_function(compiled: theano.compile.Function) -> None:
    """Prepare a lowered function for `call_function`, and compile its element-wise kernels."""
    # Theano's own validation of GPU arguments takes longer than a small kernel.
    compiled.trust_input = True
    ops = [node.op for node in compiled.maker.fgraph.toposort() if isinstance(node.op, PythonCall)]
    sources = {op.function.source for op in ops if isinstance(op.function, ElementwiseKernel)}
    for source in tqdm(sources, "Compiling kernels", leave=False, disable=None, delay=1):
        kernels.compile_kernel(source, "elementwise")


def call_function(
    compiled: Callable[..., Any], inputs: Sequence[Tensor], arguments: Sequence[Any]
) -> Any:
    """Call a prepared function on `arguments`, which are host values or `DeviceRows`."""
    if len(arguments) != len(inputs):
        raise TypeError(f"the function takes {len(inputs)} arguments, not {len(arguments)}")
    try:
        results = compiled(*map(_convert_argument, arguments, inputs))
    except arrays.pygpu.gpuarray.GpuArrayException as error:
        if "CUDA_ERROR_OUT_OF_MEMORY" in str(error):
            raise MemoryError("the GPU is out of memory") from error
        raise
    if not isinstance(results, list):
        return results
    return [DeviceRows(r) if isinstance(r, arrays.GpuArray) else r for r in results]


def _convert_argument(value: Any, variable: Tensor) -> Any:
    """Return `value` as an array of the type of `variable`, or raise TypeError."""
    expected = variable.type
    if not isinstance(expected, gpu.GpuArrayType):
        return expected.filter(value, allow_downcast=True)
    if isinstance(value, DeviceRows):
        array = value.to_gpu_array()
    else:
        array = arrays.upload(np.asarray(value, expected.dtype))
    pattern = expected.broadcastable
    is_valid = array.typecode == expected.typecode and array.ndim == len(pattern)
    # Only an unusual argument needs Theano's validation, which also words the error.
    return array if is_valid and not any(pattern) else expected.filter(array, strict=True)
