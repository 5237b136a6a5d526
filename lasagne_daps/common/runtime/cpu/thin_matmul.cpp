// out = a times the packed (depth, width) matrix. With IS_TRANSPOSED, `a` is stored by columns, and
// `out` must be zero: a few of its columns at a time are read sequentially, and added.
template <bool IS_TRANSPOSED>
static void multiply(long rows, long depth, long width, const real* a, long lda, const real* packed, real* out) {
  FlushSubnormals flush;
  const long step = IS_TRANSPOSED ? 12 : depth;
  for (long k = 0; k < depth; k += step)
    for (long r = 0; r < rows; r += TILE_ROWS)
      for (long column = 0; column < width; column += PACK_WIDTH)
        gemm_tile<TILE_ROWS, IS_TRANSPOSED>(rows - r, a + (IS_TRANSPOSED ? k * lda + r : r * lda), lda,
            packed + column * depth + k * PACK_WIDTH, depth - k < step ? depth - k : step, out + r * width + column, width);
}
extern "C" void multiply_packed(long is_transposed, long rows, long depth, long width, const real* a, long lda,
                                const real* packed, real* out) {
  (is_transposed ? multiply<true> : multiply<false>)(rows, depth, width, a, lda, packed, out);
}
