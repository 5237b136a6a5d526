"""Generating one kernel for an element-wise Theano expression over strided arrays."""

from collections.abc import Mapping, Sequence
from operator import itemgetter
from typing import Any

import numpy as np

from lasagne_daps.common.backend import T, Tensor, theano
from lasagne_daps.common.runtime.codegen import CodeBuilder
from lasagne_daps.common.runtime.gpu import arrays, kernels

# The scalar Ops whose C code is tested under both CUDA and OpenCL.
SCALAR_OPS = (
    *(
        getattr(theano.scalar, name)
        for names in (
            "Add Sub Mul TrueDiv Neg Abs Sgn Inv Sqr Sqrt Pow Exp Log Log1p Tanh Sin Cos Erf",
            "Maximum Minimum Clip Switch Second Identity Cast LT LE GT GE EQ NEQ IsNan AND OR",
        )
        for name in names.split()
    ),
    T.nnet.sigm.ScalarSigmoid,
    T.nnet.sigm.ScalarSoftplus,
)
DTYPES = ("bool", "int8", "int16", "int32", "int64", "float32", "float64")
# For each axis of an array, the axis of the result that it runs along; None if it is broadcast.
AxisMap = Sequence[int | None]


def is_supported(node: theano.Apply | None) -> bool:
    """Return whether `node` is an element-wise operation that a kernel can include."""
    if not (node and isinstance(node.op, T.Elemwise) and type(node.op.scalar_op) in SCALAR_OPS):
        return False
    return all(variable.dtype in DTYPES for variable in (*node.inputs, *node.outputs))


def map_axes(variable: Tensor) -> AxisMap:
    """Return the `AxisMap` of an array that has the axes of `variable`."""
    return [None if broadcast else axis for axis, broadcast in enumerate(variable.broadcastable)]


class ElementwiseKernel:
    """Computes `results` from a GPU array for each operand, then a host value for each scalar.

    Parameters
    ----------
    results : sequence of tensors
        Variables of the same shape.
    operands : mapping
        For each array that the expression reads, its variable and its `AxisMap`.
    scalars : sequence of tensors
        Variables with one element, which are passed by value.
    in_place : bool
        Overwrite the first operand with the first result.
    """

    def __init__(
        self,
        results: Sequence[Tensor],
        operands: Mapping[Tensor, AxisMap],
        scalars: Sequence[Tensor] = (),
        in_place: bool = False,
    ) -> None:
        self.source, result = _generate_source(results, operands, scalars, in_place), results[0]
        self._typecodes = [arrays.pygpu.gpuarray.dtype_to_typecode(v.dtype) for v in results]
        self._ndim, self._operand_count, self._in_place = result.ndim, len(operands), in_place
        # A call concatenates (1,), `shape` and the operands' shapes. These getters read from that
        # tuple; the repeated index 0 makes each return a tuple.
        axes = [None, *[None] * result.ndim, *(a for axes in operands.values() for a in axes)]
        sources = [axes.index(axis) if axis in axes else 1 + axis for axis in range(result.ndim)]
        checked = [i for i, axis in enumerate(axes) if axis is not None]
        self._get_shape = itemgetter(*sources, 0, 0)
        self._get_actual = itemgetter(0, 0, *checked)
        self._get_expected = itemgetter(0, 0, *(axes.index(axes[i]) for i in checked))

    def __call__(self, *values: Any, shape: tuple[int, ...] = ()) -> Any:
        """Return the result, or a list of several. `shape` sizes the axes that no operand has."""
        operands, sizes = values[: self._operand_count], (1, *(shape or (1,) * self._ndim))
        arguments: list[Any] = []
        for array in operands:
            sizes += array.shape
            arguments += array, array.offset, *array.strides
        for value in values[self._operand_count :]:
            arguments.append(np.asarray(value).item())
        out_shape = self._get_shape(sizes)[:-2]
        if self._get_actual(sizes) != self._get_expected(sizes) or (shape and shape != out_shape):
            shapes = [array.shape for array in operands] + [shape] * bool(shape)
            raise ValueError(f"shapes {shapes} cannot be broadcast together")
        if self._in_place:
            outputs = list(operands[:1])
        else:
            outputs = [arrays.allocate(out_shape, typecode) for typecode in self._typecodes]
        kernel, size = kernels.compile_kernel(self.source, "elementwise"), outputs[0].size
        block_count = kernels.count_blocks(size)
        kernels.launch_kernel(kernel, block_count, *outputs, size, *out_shape[1:], *arguments)
        return outputs if outputs[1:] else outputs[0]


def _generate_source(
    results: Sequence[Tensor],
    operands: Mapping[Tensor, AxisMap],
    scalars: Sequence[Tensor],
    in_place: bool,
) -> str:
    inner_axes = range(1, results[0].ndim)
    parameters = [f"GLOBAL_MEM npy_{v.dtype}* out{k}" for k, v in enumerate(results)]
    parameters += "npy_int32 size", *(f"npy_int32 n{axis}" for axis in inner_axes)
    reads = {}
    for k, (operand, axes) in enumerate(operands.items()):
        # Offsets and strides are in bytes, as pygpu reports them.
        parameters += f"GLOBAL_MEM char* a{k}", f"ga_ssize offset{k}"
        parameters += [f"ga_ssize stride{k}_{i}" for i in range(len(axes))]
        terms = "".join(f" + i{a} * stride{k}_{i}" for i, a in enumerate(axes) if a is not None)
        reads[operand] = f"*(GLOBAL_MEM npy_{operand.dtype}*)(a{k} + offset{k}{terms})"
    for k, scalar in enumerate(scalars):
        parameters.append(f"npy_{scalar.dtype} s{k}")
        reads[scalar] = f"s{k}"
    code = CodeBuilder(reads)
    targets = [f"out{k}[THREAD_INDEX]" for k in range(len(results))]
    if in_place:
        targets[0] = next(iter(reads.values()))
    stores = [f"{t} = {code.emit_variable(v)};" for t, v in zip(targets, results, strict=True)]
    indices = "".join(f"const int i{a} = i0 % n{a}; i0 /= n{a}; " for a in reversed(inner_axes))
    return f"""
KERNEL void elementwise({", ".join(parameters)}) {{
  if (THREAD_INDEX >= size) return;
  int i0 = THREAD_INDEX; {indices}
  {code}
  {" ".join(stores)}
}}"""
