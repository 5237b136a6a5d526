"""Theano Ops for beam search: a matmul with packed weights, and a GRU step. Neither has a grad."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from lasagne_daps.common.backend import T, Tensor, theano
from lasagne_daps.common.runtime.codegen import CodeBuilder
from lasagne_daps.common.runtime.cpu.compiler import call_kernel, compile_kernel
from lasagne_daps.common.runtime.cpu.threads import parallel_map, split_range
from lasagne_daps.common.runtime.cpu.weight_packing import pack_weights
from lasagne_daps.common.runtime.ops import PerElementOp
from wsdec_theano.layers import gru_step

MATMUL_SOURCE = """
// Each block of 288 rows of x stays in cache while the packed weights are streamed.
extern "C" void packed_matmul(long rows, long depth, const real* x, const real* packed,
                              long first_pack, long end_pack, real* out, long out_stride) {
  FlushSubnormals flush;
  for (long begin = 0; begin < rows; begin += 288) {
    const long end = rows < begin + 288 ? rows : begin + 288;
    for (long column = first_pack * PACK_WIDTH; column < end_pack * PACK_WIDTH;
         column += PACK_WIDTH)
      for (long r = begin; r < end; r += TILE_ROWS) {
        // The rows of `out` are too far apart for the hardware's prefetcher.
        for (long i = r; i < r + TILE_ROWS && i < end; i++) {
          __builtin_prefetch(out + i * out_stride + column, 1);
          __builtin_prefetch(out + i * out_stride + column + PACK_WIDTH - 1, 1);
        }
        gemm_tile<TILE_ROWS>(end - r, x + r * depth, depth, packed + column * depth, depth,
                             out + r * out_stride + column, out_stride);
      }
  }
}
"""


def pack_beam_weights(W: np.ndarray) -> np.ndarray:
    """Pack `W` for `PackedMatmul`, once per search. BLAS would repack it on every call."""
    return pack_weights(W, compile_kernel(MATMUL_SOURCE, W.dtype.name).get_pack_width())


class PackedMatmul(theano.Op):
    """Compute x W on a CPU from x and `pack_beam_weights(W)`, where W has `n_columns` columns."""

    __props__ = ("n_columns",)

    def __init__(self, n_columns: int) -> None:
        self.n_columns = n_columns

    def make_node(self, x: Tensor, packed: Tensor) -> theano.Apply:
        """Compile the kernel and create the node."""
        compile_kernel(MATMUL_SOURCE, x.dtype)
        return theano.Apply(self, [x, packed], [T.matrix(dtype=x.dtype)])

    def perform(self, node: theano.Apply, inputs: list[np.ndarray], outputs: Any) -> None:
        """Run the kernel, with the output columns divided among threads."""
        x, packed = map(np.ascontiguousarray, inputs)
        library = compile_kernel(MATMUL_SOURCE, x.dtype.name)
        if packed.shape[1:] != (x.shape[1], library.get_pack_width()) or packed.dtype != x.dtype:
            raise ValueError(
                f"PackedMatmul: packed weights of shape {packed.shape} and dtype {packed.dtype} "
                f"do not match x of shape {x.shape} and dtype {x.dtype}"
            )
        out = np.empty((len(x), len(packed) * packed.shape[2]), x.dtype)
        kernel = library.packed_matmul

        def multiply_packs(packs: slice) -> None:
            call_kernel(kernel, *x.shape, x, packed, packs.start, packs.stop, out, out.shape[1])

        min_packs = 1 + 100_000 // max(1, x.size)
        parallel_map(multiply_packs, split_range(len(packed), min_size=min_packs))
        outputs[0][0] = out[:, : self.n_columns]


def build_gathered_gru_step(*inputs: Tensor) -> Tensor:
    """Build one GRU step with gathered inputs, from stock Theano operations.

    The inputs are named in `GatheredGRU.input_names`. Output row i has the input projection
    `xW[x_row[i]] + context[context_row[i]]`, the previous state `h[h_row[i]]`, and the recurrent
    projection `hW[h_row[i]]`.
    """
    xW, x_row, context, context_row, hW, h, h_row, *biases = inputs
    H, projections = h.shape[1], (xW[x_row] + context[context_row], hW[h_row])
    a, b = ([gates[:, k * H : (k + 1) * H] for k in range(3)] for gates in projections)
    return gru_step(a, b, [h[h_row]], [bias[k] for bias in biases for k in range(3)])[0]


class GatheredGRU(PerElementOp):
    """`build_gathered_gru_step` as one kernel, for a CPU or a GPU."""

    __props__ = ()
    input_names = "xW", "x_row", "context", "context_row", "hW", "h", "h_row", "b_x", "b_h"

    def get_output_shape(self, inputs: Sequence[Any]) -> tuple[int, int]:
        """Return (hypotheses, H)."""
        return len(inputs[1]), inputs[5].shape[1]

    def generate_element_code(self, dtype: str) -> str:
        """Generate the C statements that compute `out[i, j]`."""
        # In each template, @ stands for the column of one gate.
        xW = "(xW[x_row[i] * 3 * H + @] + context[context_row[i] * 3 * H + @])"
        loads = [
            template.replace("@", f"{k} * H + j")
            for template in (xW, "hW[h_row[i] * 3 * H + @]", "b_x[@]", "b_h[@]")
            for k in range(3)
        ]
        h, *values = (T.scalar(dtype=dtype) for _ in range(13))
        code = CodeBuilder({h: "h[h_row[i] * H + j]", **dict(zip(values, loads, strict=True))})
        result = code.emit_variable(gru_step(values[:3], values[3:6], [h], values[6:])[0])
        return f"{code} out[i * H + j] = {result};"

    def make_node(self, *inputs: Tensor) -> theano.Apply:
        """Compile the CPU kernel and create the node."""
        compile_kernel(_generate_gru_source(inputs[0].dtype), inputs[0].dtype)
        return theano.Apply(self, inputs, [T.matrix(dtype=inputs[0].dtype)])

    def perform(self, node: theano.Apply, inputs: list[np.ndarray], outputs: Any) -> None:
        """Run the CPU kernel, with the rows divided among threads."""
        arrays, dtype = list(map(np.ascontiguousarray, inputs)), inputs[0].dtype.name
        out = outputs[0][0] = np.empty(self.get_output_shape(inputs), dtype)
        kernel, H = compile_kernel(_generate_gru_source(dtype), dtype).gru_step, out.shape[1]
        parallel_map(
            lambda rows: call_kernel(kernel, rows.start, rows.stop, H, *arrays, out),
            split_range(len(out), min_size=1 + 20_000 // H),
        )


@cache
def _generate_gru_source(dtype: str) -> str:
    return f"""
extern "C" void gru_step(long start, long stop, long H, const real* xW, const long* x_row,
    const real* context, const long* context_row, const real* hW, const real* h,
    const long* h_row, const real* b_x, const real* b_h, real* __restrict out) {{
  FlushSubnormals flush;
  for (long i = start; i < stop; i++)
    #pragma omp simd
    for (long j = 0; j < H; j++) {{ {GatheredGRU().generate_element_code(dtype)} }}
}}"""
