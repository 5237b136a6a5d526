// Prepended to every CPU kernel. `real` is float or double.
#include <math.h>
#include <stdlib.h>
#include <string.h>

typedef float npy_float32;
typedef double npy_float64;
typedef signed char npy_int8, npy_bool;
typedef short npy_int16;
typedef int npy_int32;
typedef long npy_int64;
#define npy_rint rint

#define INLINE static inline __attribute__((always_inline))

// Not constants, or g++ would specialize the arithmetic for both ends and blend three results.
__attribute__((visibility("hidden"))) float tanh_limits[] = {-9, 9};

// libm's tanhf is scalar, and costs more than the matrix multiplications. This is a minimax
// rational fit on [-9, 9], within 3e-8 of tanh before rounding. NaN propagates.
INLINE float vector_tanh(float x) {
  const float low = tanh_limits[0], high = tanh_limits[1];
  x = high < x ? high : x;
  x = x < low ? low : x;
  const float u = x * x;
  const float p = 1 + u * (1.338398038e-1f + u * (3.498996202e-3f + u * (2.066126468e-5f + u * 1.341982495e-8f)));
  const float q = 1 + u * (4.671730186e-1f + u * (2.589020685e-2f + u * (3.291038580e-4f + u * 7.804730595e-7f)));
  return x * p / q;
}
INLINE double vector_tanh(double x) { return tanh(x); }
template <class Real> INLINE Real vector_sigmoid(Real x) { return (1 + vector_tanh(x / 2)) / 2; }

// Gradients decay to subnormal numbers along a sequence, and x86 computes those very slowly.
struct FlushSubnormals {
#ifdef __SSE__
  const unsigned saved_csr = __builtin_ia32_stmxcsr();
  FlushSubnormals() { __builtin_ia32_ldmxcsr(saved_csr | 0x8040); }
  ~FlushSubnormals() { __builtin_ia32_ldmxcsr(saved_csr); }
#endif
};

#if defined(__AVX512F__)
constexpr long VECTOR_BYTES = 64, TILE_ROWS = 12;
#elif defined(__AVX__)
constexpr long VECTOR_BYTES = 32, TILE_ROWS = 6;
#else
constexpr long VECTOR_BYTES = 16, TILE_ROWS = 6;
#endif
typedef real Vector __attribute__((vector_size(VECTOR_BYTES), aligned(sizeof(real)), may_alias));
constexpr long LANES = VECTOR_BYTES / sizeof(real), PACK_WIDTH = 2 * LANES;

extern "C" long get_pack_width() { return PACK_WIDTH; }

// The memory that `gemm_tile` prefetches with REDIRECT, `stride` bytes further at each step of the
// depth. It takes two general registers, and AVX-512's 12 row pointers leave none.
struct Prefetch { const char* address; long stride; };
constexpr bool HAS_SPARE_REGISTERS = TILE_ROWS <= 6;

// A (rows, PACK_WIDTH) tile of a matrix multiplication, accumulated in registers. `packed` is one
// (depth, PACK_WIDTH) block from `pack_weights`: BLAS repacks the weights at every call, which costs more
// than multiplying a few rows. With OUTER, `a` is transposed and the result is added to `out`.
template <long ROWS, bool OUTER = false, bool REDIRECT = false>
static void gemm_tile(long rows, const real* a, long lda, const real* packed, long depth, real* out, long ldo,
                      Prefetch prefetch = {}) {
  if constexpr (ROWS > 1)
    if (rows < ROWS) return gemm_tile<ROWS - 1, OUTER, REDIRECT>(rows, a, lda, packed, depth, out, ldo, prefetch);
  Vector left[ROWS] = {}, right[ROWS] = {};
  #pragma GCC unroll 4
  for (long k = 0; k < depth; k++) {
    const Vector* w = (const Vector*)(packed + k * PACK_WIDTH);
    __builtin_prefetch(REDIRECT ? prefetch.address + k * prefetch.stride : (const char*)(w + 64));
    #pragma GCC unroll 12
    for (long r = 0; r < ROWS; r++) {
      const real factor = a[OUTER ? k * lda + r : r * lda + k];
      left[r] += factor * w[0];
      right[r] += factor * w[1];
    }
  }
  #pragma GCC unroll 12
  for (long r = 0; r < ROWS; r++) {
    Vector* destination = (Vector*)(out + r * ldo);
    destination[0] = OUTER ? destination[0] + left[r] : left[r];
    destination[1] = OUTER ? destination[1] + right[r] : right[r];
  }
}
