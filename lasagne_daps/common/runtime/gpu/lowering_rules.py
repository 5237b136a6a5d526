"""The GPU lowering rule of each Theano Op.

Float32 arrays are computed on the GPU, and shapes and indices on the host.
"""

from collections.abc import Callable, Sequence
from functools import cache, partial, singledispatch
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np

from lasagne_daps.common.backend import T, Tensor, theano
from lasagne_daps.common.recurrence.fused import RecurrenceBackward, RecurrenceForward
from lasagne_daps.common.runtime.gpu import arrays, kernels, operations, recurrence
from lasagne_daps.common.runtime.gpu.arrays import GpuArray, reshape_array
from lasagne_daps.common.runtime.gpu.device_rows import DeviceRows
from lasagne_daps.common.runtime.gpu.elementwise import ElementwiseKernel, is_supported, map_axes
from lasagne_daps.common.runtime.gpu.translation import PythonCall, Translation, call_on_device, gpu
from lasagne_daps.common.runtime.ops import DropoutMask, HostCall, PerElementOp, TopK

Node: TypeAlias = theano.Apply
Outputs: TypeAlias = Sequence[Tensor] | None
subtensor = T.subtensor
FIRST_INPUT, FIRST_TWO_INPUTS = slice(1), slice(2)


@singledispatch
def lower_node(op: theano.Op, node: Node, translation: Translation) -> Outputs:
    """Return the new outputs of `node`, or None to run it unchanged on the host."""
    return None


def _lower_to_call(
    function: Callable[..., Any],
    node: Node,
    translation: Translation,
    data: slice = FIRST_INPUT,
    view: bool = False,
) -> Outputs:
    """Lower `node` to `function`, with `node.inputs[data]` on the GPU and the rest on the host.

    Return None unless those inputs are float32, and at least one is already on the GPU.
    """
    data_inputs = node.inputs[data]
    if any(v.dtype != "float32" for v in data_inputs):
        return None
    if not any(map(translation.is_on_device, data_inputs)):
        return None
    inputs = list(map(translation.to_host, node.inputs))
    inputs[data] = map(translation.to_device, data_inputs)
    return call_on_device(function, inputs, node.outputs, view)


def _is_output_of(variable: Tensor, op_class: Any) -> bool:
    return variable.owner is not None and isinstance(variable.owner.op, op_class)


def _get_constant_index(node: Node) -> tuple | None:
    """Return the index of a Subtensor node as a tuple, or None if it depends on the inputs."""
    if not all(isinstance(v, theano.Constant) for v in node.inputs[1:]):
        return None
    return subtensor.get_idx_list([None, *(int(v.data) for v in node.inputs[1:])], node.op.idx_list)


@lower_node.register(gpu.basic_ops.HostFromGpu)
@lower_node.register(gpu.basic_ops.GpuFromHost)
@lower_node.register(theano.compile.ViewOp)
def _lower_identity(op: Any, node: Node, translation: Translation) -> Outputs:
    return [translation.get_replacement(node.inputs[0])]


def _read_shape(variable: Tensor, index: Any, like: Tensor, translation: Translation) -> Outputs:
    def get_shape(x: Any) -> np.ndarray:
        return np.array(x.shape[index], np.int64)

    return [PythonCall(get_shape, [like.type])(translation.get_replacement(variable))]


@lower_node.register(theano.compile.Shape)
@lower_node.register(theano.compile.Shape_i)
def _lower_shape(op: Any, node: Node, translation: Translation) -> Outputs:
    return _read_shape(node.inputs[0], getattr(op, "i", slice(None)), node.out, translation)


@lower_node.register(T.Elemwise)
def _lower_elemwise(op: Any, node: Node, translation: Translation) -> Outputs:
    """Fuse `node` with the element-wise nodes that only it reads, and with their DimShuffles.

    A fused node may also be an output of the graph, as an optimizer's moments are. The kernel then
    stores it too, and becomes its replacement.
    """
    result, is_on_device = node.outputs[0], translation.is_on_device
    # A mask that compares two vectors is far larger than they are, so it is not uploaded.
    is_large = result.dtype in ("float32", "bool") and _is_matrix(result)
    if not (is_supported(node) and (is_large or any(map(is_on_device, node.inputs)))):
        return _lower_host_scalar(node, translation)
    operands, scalars, sources, results, pending = {}, {}, {}, [result], list(node.inputs)
    while pending:
        v = pending.pop()
        clients = _get_clients(v)
        if v.broadcastable == result.broadcastable and is_on_device(v):
            has_one_client = len(clients - {"output"}) == 1
        else:
            has_one_client = len(clients) == 1
        if has_one_client and is_supported(v.owner) and (is_on_device(v) or _is_matrix(v)):
            results += [v] * ("output" in clients and v not in results)
            pending += v.owner.inputs
            continue
        source, axes = v, map_axes(v)
        while _is_output_of(source, T.DimShuffle):
            order, source = source.owner.op.new_order, source.owner.inputs[0]
            axes = [axes[order.index(a)] if a in order else None for a in range(source.ndim)]
        if all(v.broadcastable) and not is_on_device(v):
            scalars[v] = translation.to_host(source)
        else:
            operands[v], sources[v] = axes, translation.to_device(source)
    kernel = ElementwiseKernel(results, operands, list(scalars))
    outputs = call_on_device(kernel, [*sources.values(), *scalars.values()], results)
    translation.replacements |= zip(results, outputs, strict=True)
    return outputs[:1]


def _get_clients(variable: Tensor) -> set[Any]:
    """Return the nodes that read `variable`, and "output" if it is a host or GPU output."""
    return {
        "output" if client == "output" or _is_upload_of_output(client) else client
        for client, _ in variable.clients
    }


def _is_upload_of_output(node: Node) -> bool:
    is_upload = isinstance(node.op, gpu.basic_ops.GpuFromHost)
    return is_upload and all(client == "output" for client, _ in node.out.clients)


def _is_matrix(variable: Tensor) -> bool:
    return variable.broadcastable.count(False) > 1


def _lower_host_scalar(node: Node, translation: Translation) -> Outputs:
    """Call NumPy directly for scalar arithmetic, for which `Elemwise.perform` is slow."""
    name, input_count, output_count = node.op.nfunc_spec or ("", 0, 0)
    function = getattr(np, name, None)
    if not function or (input_count, output_count) != (len(node.inputs), 1) or node.out.ndim:
        return None
    dtype = node.out.dtype

    def compute_scalar(*values: np.ndarray) -> np.ndarray:
        return np.asarray(function(*values), dtype)

    return [PythonCall(compute_scalar, [node.out.type])(*map(translation.to_host, node.inputs))]


@lower_node.register(T.Alloc)
def _lower_alloc(op: Any, node: Node, translation: Translation) -> Outputs:
    (value, *sizes), (result,) = node.inputs, node.outputs
    if result.dtype != "float32":
        return None
    new_axes = result.ndim - value.ndim
    x = T.TensorType("float32", (True,) * new_axes + value.broadcastable)()
    if all(value.broadcastable) and not translation.is_on_device(value):
        kernel, value = ElementwiseKernel([x], {}, [x]), translation.to_host(value)
    else:
        kernel = ElementwiseKernel([x], {x: map_axes(x)[new_axes:]})
        value = translation.to_device(value)

    def broadcast_value(value: Any, *shape: np.ndarray) -> GpuArray:
        return kernel(value, shape=tuple(map(int, shape)))

    return call_on_device(broadcast_value, [value, *map(translation.to_host, sizes)], [result])


@lower_node.register(T.Rebroadcast)
def _lower_rebroadcast(op: Any, node: Node, translation: Translation) -> Outputs:
    broadcast_axes = [axis for axis, broadcast in op.axis.items() if broadcast]

    def check_broadcast_axes(x: GpuArray) -> GpuArray:
        for axis in broadcast_axes:
            if x.shape[axis] != 1:
                raise ValueError(f"axis {axis} of shape {x.shape} cannot be broadcast")
        return x

    return _lower_to_call(check_broadcast_axes, node, translation, view=True)


@lower_node.register(T.DimShuffle)
def _lower_dimshuffle(op: Any, node: Node, translation: Translation) -> Outputs:
    permutation, (x,) = op.shuffle + op.drop, node.inputs
    transposes, reshapes = op.shuffle != sorted(op.shuffle), bool(op.drop or op.augment)

    def shuffle_axes(x: GpuArray) -> GpuArray:
        result = x.transpose(permutation) if transposes else x
        if not reshapes:
            return result
        shape = x.shape
        return reshape_array(result, [1 if axis == "x" else shape[axis] for axis in op.new_order])

    if not translation.is_on_device(x):
        return None
    return call_on_device(shuffle_axes, [translation.to_device(x)], node.outputs, view=True)


@lower_node.register(T.Reshape)
def _lower_reshape(op: Any, node: Node, translation: Translation) -> Outputs:
    return _lower_to_call(reshape_array, node, translation, view=True)


@lower_node.register(T.Join)
def _lower_join(op: Any, node: Node, translation: Translation) -> Outputs:
    return _lower_to_call(arrays.concatenate_arrays, node, translation, slice(1, None))


@lower_node.register(T.Split)
def _lower_split(op: Any, node: Node, translation: Translation) -> Outputs:
    def split_array(x: GpuArray, axis: np.ndarray, sizes: np.ndarray) -> Any:
        length, offsets = x.shape[int(axis)], [0, *np.cumsum(sizes).tolist()]
        if len(sizes) != op.len_splits or offsets[-1] != length or offsets != sorted(offsets):
            raise ValueError(
                f"split: sizes={sizes.tolist()} must be {op.len_splits} non-negative integers "
                f"that sum to x.shape[{int(axis)}]={length}"
            )
        leading = (slice(None),) * (int(axis) % x.ndim)
        parts = [x[(*leading, slice(start, stop))] for start, stop in pairwise(offsets)]
        return parts if parts[1:] else parts[0]

    return _lower_to_call(split_array, node, translation, view=True)


@lower_node.register(subtensor.Subtensor)
def _lower_subtensor(op: Any, node: Node, translation: Translation) -> Outputs:
    # Most indices are constant, and evaluating one takes longer than applying it.
    constant_index, x = _get_constant_index(node), node.inputs[0]
    if constant_index and _is_output_of(x, theano.compile.Shape):
        return _read_shape(x.owner.inputs[0], constant_index[0], node.out, translation)

    def slice_array(x: GpuArray, *indices: Any) -> GpuArray:
        return x[constant_index or subtensor.get_idx_list((x, *indices), op.idx_list)]

    return _lower_to_call(slice_array, node, translation, view=True)


@lower_node.register(subtensor.IncSubtensor)
def _lower_inc_subtensor(op: Any, node: Node, translation: Translation) -> Outputs:
    def update_slice(x: GpuArray, y: GpuArray, *indices: Any) -> GpuArray:
        x = arrays.copy_array(x)
        if (target := x[subtensor.get_idx_list((x, *indices), op.idx_list)]).size:
            if op.set_instead_of_inc:
                target[...] = y
            else:
                _make_add_kernel(target.ndim)(target, _broadcast_to(y, target.shape))
        return x

    return _lower_to_call(update_slice, node, translation, FIRST_TWO_INPUTS)


@cache
def _make_add_kernel(ndim: int) -> ElementwiseKernel:
    a, b = (T.TensorType("float32", [False] * ndim)() for _ in range(2))
    return ElementwiseKernel([a + b], {a: map_axes(a), b: map_axes(b)}, in_place=True)


def _broadcast_to(x: GpuArray, shape: tuple[int, ...]) -> GpuArray:
    if x.shape == shape:
        return x
    result = arrays.allocate(shape)
    result[...] = x
    return result


@lower_node.register(subtensor.AdvancedSubtensor1)
def _lower_gather(op: Any, node: Node, translation: Translation) -> Outputs:
    return _lower_to_call(operations.gather_rows, node, translation)


@lower_node.register(subtensor.AdvancedIncSubtensor1)
def _lower_scatter_add(op: Any, node: Node, translation: Translation) -> Outputs:
    def scatter_add(table: GpuArray, updates: GpuArray, index: np.ndarray) -> GpuArray:
        updates = _broadcast_to(updates, (len(index), *table.shape[1:]))
        return operations.scatter_add_rows(arrays.copy_array(table), updates, index)

    if op.set_instead_of_inc:
        return None
    return _lower_to_call(scatter_add, node, translation, FIRST_TWO_INPUTS)


@lower_node.register(T.basic.Dot)
def _lower_dot(op: Any, node: Node, translation: Translation) -> Outputs:
    def multiply_with_vector(a: GpuArray, b: GpuArray) -> GpuArray:
        left = a if a.ndim == 2 else reshape_array(a, (1, len(a)))
        right = b if b.ndim == 2 else reshape_array(b, (len(b), 1))
        return reshape_array(operations.multiply_matrices(left, right), a.shape[:-1] + b.shape[1:])

    function = operations.multiply_matrices if node.out.ndim == 2 else multiply_with_vector
    return _lower_to_call(function, node, translation, FIRST_TWO_INPUTS)


@lower_node.register(T.blas.BatchedDot)
def _lower_batched_dot(op: Any, node: Node, translation: Translation) -> Outputs:
    if any(v.ndim != 3 for v in node.inputs):
        return None
    return _lower_to_call(operations.multiply_batches, node, translation, FIRST_TWO_INPUTS)


def _get_reduced_axes(node: Node) -> list[int]:
    ndim = node.inputs[0].ndim
    return sorted(axis % ndim for axis in (range(ndim) if node.op.axis is None else node.op.axis))


@lower_node.register(T.elemwise.Sum)
def _lower_sum(op: Any, node: Node, translation: Translation) -> Outputs:
    if node.out.dtype != "float32":
        return None
    compute_sum = partial(operations.reduce_axes, axes=_get_reduced_axes(node))
    return _lower_to_call(compute_sum, node, translation, view=True)


@lower_node.register(T.MaxAndArgmax)
def _lower_max_and_argmax(op: Any, node: Node, translation: Translation) -> Outputs:
    (x,), axes = node.inputs, _get_reduced_axes(node)
    if not (x.dtype == "float32" and translation.is_on_device(x)):
        return None
    # Two nodes, because most graphs use only one of the outputs.
    compute_max = partial(operations.reduce_axes, axes=axes, maximum=True)
    compute_argmax = partial(operations.compute_argmax, axes=axes)
    inputs, (values, indices) = [translation.to_device(x)], node.outputs
    return [
        *call_on_device(compute_max, inputs, [values], view=True),
        *call_on_device(compute_argmax, inputs, [indices]),
    ]


def is_read_by_top_k(variable: Tensor) -> bool:
    """Return whether `variable` is a float32 log-softmax that the top-k kernel can compute."""
    clients = [getattr(client, "op", None) for client, _ in variable.clients]
    is_log_softmax = _is_output_of(variable, T.nnet.LogSoftmax) and variable.dtype == "float32"
    return is_log_softmax and all(isinstance(op, TopK) for op in clients)


@lower_node.register(TopK)
def _lower_top_k(op: TopK, node: Node, translation: Translation) -> Outputs:
    if not is_read_by_top_k(x := node.inputs[0]):
        return _lower_to_call(partial(operations.select_top_k, k=op.k), node, translation)
    select = partial(operations.select_top_k, k=op.k, log_softmax=True)
    return call_on_device(select, [translation.to_device(x.owner.inputs[0])], node.outputs)


@lower_node.register(PerElementOp)
def _lower_per_element(op: PerElementOp, node: Node, translation: Translation) -> Outputs:
    named_inputs, dtype = zip(node.inputs, op.input_names, strict=True), node.out.dtype
    pointers = "".join(f"GLOBAL_MEM const npy_{v.dtype}* {name}, " for v, name in named_inputs)
    source = f"""
KERNEL void per_element({pointers}GLOBAL_MEM npy_{dtype}* out, npy_int32 n, npy_int32 H) {{
  const int i = THREAD_INDEX / H, j = THREAD_INDEX % H;
  if (i < n) {{ {op.generate_element_code(dtype)} }}
}}"""

    def compute_elements(*inputs: GpuArray) -> GpuArray:
        out = arrays.allocate(op.get_output_shape(inputs), dtype)
        kernel = kernels.compile_kernel(source, "per_element")
        arguments = *map(arrays.as_contiguous, inputs), out, *out.shape
        kernels.launch_kernel(kernel, kernels.count_blocks(out.size), *arguments)
        return out

    return call_on_device(compute_elements, map(translation.to_device, node.inputs), node.outputs)


@lower_node.register(HostCall)
def _lower_host_call(op: HostCall, node: Node, translation: Translation) -> Outputs:
    lowered = HostCall(lambda *matrices: op.function(*map(DeviceRows, matrices)), op.output_types)
    return lowered.make_node(*map(translation.to_device, node.inputs)).outputs


@lower_node.register(DropoutMask)
def _lower_dropout_mask(op: DropoutMask, node: Node, translation: Translation) -> Outputs:
    if op.dtype != "float32":
        return None
    generate_mask = partial(operations.generate_dropout_mask, op)
    return call_on_device(generate_mask, map(translation.to_host, node.inputs), node.outputs)


@lower_node.register(RecurrenceForward)
@lower_node.register(RecurrenceBackward)
def _lower_recurrence(op: Any, node: Node, translation: Translation) -> Outputs:
    table, index, lengths, *others = node.inputs
    if table.dtype != "float32":
        return None
    run = recurrence.run_forward if isinstance(op, RecurrenceForward) else recurrence.run_backward
    is_used = [bool(output.clients) for output in node.outputs]
    inputs = [translation.to_device(table), *map(translation.to_host, (index, lengths))]
    inputs += map(translation.to_device, others)
    return call_on_device(partial(run, op, is_used), inputs, node.outputs)
