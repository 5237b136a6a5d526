// One transformer block, in address, one image as_vector a time. Every matrix multiplication has depth d, so
// that a block of packed weights stays in the L1 cache, and takes CHUNK tokens, which stay in L2.
constexpr long HEAD_DIM = 64, CHUNK = 132;

// exp(x) for x <= 0, with a relative error below 2e-7. g++ does not vectorize libm's expf.
INLINE float vector_exp(float x) {
  x = x < -80.f ? -80.f : x;
  const int n = (int)(x * 1.44269504f - .5f), bits = (n + 127) << 23;
  const float r = x - n * .693359375f + n * 2.12194440e-4f;
  float power;
  memcpy(&power, &bits, sizeof power);
  return power * (1 + r * (1 + r * (1 / 2.f + r * (1 / 6.f + r * (1 / 24.f + r * (1 / 120.f + r * (1 / 720.f)))))));
}

// x times the normalized distribution function, with the erfc of Abramowitz and Stegun, 7.1.26.
INLINE float gelu(float x) {
  const float t = 1 / (1 + .3275911f * .70710678f * fabsf(x));
  const float sum = t * (.254829592f + t * (-.284496736f + t * (1.421413741f + t * (-1.453152027f + t * 1.061405429f))));
  return (x > 0 ? x : 0) - .5f * fabsf(x) * sum * vector_exp(-.5f * x * x);
}

static void layer_norm(long rows, long d, const real* x, const real* gain, const real* shift, real* out) {
  for (; rows--; x += d, out += d) {
    real mean = 0, squares = 0;
    #pragma omp simd reduction(+ : mean)
    for (long i = 0; i < d; i++) mean += x[i];
    mean /= d;
    #pragma omp simd reduction(+ : squares)
    for (long i = 0; i < d; i++) squares += (x[i] - mean) * (x[i] - mean);
    const real factor = 1 / sqrtf(squares / d + 1e-6f);
    for (long i = 0; i < d; i++) out[i] = (x[i] - mean) * factor * gain[i] + shift[i];
  }
}

// Calls epilogue(row, column, values) with each Vector of `a` times the `packed` weights.
template <class Epilogue>
INLINE void matmul(long rows, const real* a, long lda, const real* packed, long depth, long columns, Epilogue epilogue) {
  alignas(64) real part[TILE_ROWS * PACK_WIDTH];
  for (long c = 0; c < columns; c += PACK_WIDTH, packed += depth * PACK_WIDTH)
    for (long r = 0; r < rows; r += TILE_ROWS) {
      const long count = rows - r < TILE_ROWS ? rows - r : TILE_ROWS;
      gemm_tile<TILE_ROWS>(count, a + r * lda, lda, packed, depth, part, PACK_WIDTH);
      for (long i = 0; i < count; i++)
        for (long j = 0; j < PACK_WIDTH; j += LANES) epilogue(r + i, c + j, *(Vector*)(part + i * PACK_WIDTH + j));
    }
}
INLINE Vector& as_vector(const real* address) { return *(Vector*)address; }

// One attention head. The queries, (tokens, HEAD_DIM) with row stride `ld`, are overwritten by the
// output. `keys` is a packed (HEAD_DIM, padded) matrix, and `values` a packed (tokens, HEAD_DIM) one.
static void apply_attention(long tokens, long padded, real* q, long ld, const real* keys, const real* values, real* scores) {
  constexpr long ROWS = 2 * TILE_ROWS;
  real inverse_sum[ROWS];
  for (long first = 0; first < tokens; first += ROWS, q += ROWS * ld) {
    const long rows = tokens - first < ROWS ? tokens - first : ROWS;
    for (long c = 0; c < padded; c += PACK_WIDTH)
      for (long r = 0; r < rows; r += TILE_ROWS)
        gemm_tile<TILE_ROWS>(rows - r, q + r * ld, ld, keys + c * HEAD_DIM, HEAD_DIM, scores + r * padded + c, padded);
    for (long r = 0; r < rows; r++) {
      real *s = scores + r * padded, maximum = s[0], sum = 0;
      #pragma omp simd reduction(max : maximum)
      for (long i = 0; i < tokens; i++) maximum = s[i] > maximum ? s[i] : maximum;
      #pragma omp simd reduction(+ : sum)
      for (long i = 0; i < tokens; i++) sum += s[i] = vector_exp((s[i] - maximum) * .125f);
      inverse_sum[r] = 1 / sum;
    }
    matmul(rows, scores, padded, values, tokens, HEAD_DIM, [&](long r, long c, Vector v) { as_vector(q + r * ld + c) = v * inverse_sum[r]; });
  }
}

extern "C" void transformer_block(long images, long tokens, long d, real* x,
                      const real* gain1, const real* shift1, const real* b_qkv, const real* b_o, const real* scale1,
                      const real* gain2, const real* shift2, const real* b_up, const real* b_down, const real* scale2,
                      const real* W_qkv, const real* W_o, const real* W_up, const real* W_down) {
  FlushSubnormals flush;
  const long padded = (tokens + PACK_WIDTH - 1) / PACK_WIDTH * PACK_WIDTH, size = padded * d;
  real* const q = (real*)aligned_alloc(64, (3 * size + 2 * CHUNK * d + 2 * TILE_ROWS * padded) * sizeof(real));
  real *keys = q + size, *values = keys + size, *normalized = values + size, *hidden = normalized + CHUNK * d, *scores = hidden + CHUNK * d;
  memset(keys, 0, size * sizeof(real));
  for (; images--; x += tokens * d) {
    for (long first = 0; first < tokens; first += CHUNK) {
      const long rows = tokens - first < CHUNK ? tokens - first : CHUNK;
      layer_norm(rows, d, x + first * d, gain1, shift1, normalized);
      matmul(rows, normalized, d, W_qkv, d, d, [&](long r, long c, Vector v) { as_vector(q + (first + r) * d + c) = v + as_vector(b_qkv + c); });
      matmul(rows, normalized, d, W_qkv + d * d, d, d, [&](long r, long c, Vector v) {
        const unsigned long token = first + r;
        real* to = keys + c / HEAD_DIM * HEAD_DIM * padded + token / PACK_WIDTH * PACK_WIDTH * HEAD_DIM + c % HEAD_DIM * PACK_WIDTH + token % PACK_WIDTH;
        v += as_vector(b_qkv + d + c);
        for (long i = 0; i < LANES; i++) to[i * PACK_WIDTH] = v[i];
      });
      matmul(rows, normalized, d, W_qkv + 2 * d * d, d, d, [&](long r, long c, Vector v) {
        as_vector(values + (c / PACK_WIDTH * tokens + first + r) * PACK_WIDTH + c % PACK_WIDTH) = v + as_vector(b_qkv + 2 * d + c);
      });
    }
    for (long c = 0; c < d; c += HEAD_DIM) apply_attention(tokens, padded, q + c, d, keys + c * padded, values + c * tokens, scores);
    for (long first = 0; first < tokens; first += CHUNK) {
      const long rows = tokens - first < CHUNK ? tokens - first : CHUNK;
      real* const y = x + first * d;
      matmul(rows, q + first * d, d, W_o, d, d, [&](long r, long c, Vector v) { as_vector(y + r * d + c) += as_vector(scale1 + c) * (v + as_vector(b_o + c)); });
      layer_norm(rows, d, y, gain2, shift2, normalized);
      for (long quarter = 0; quarter < 4; quarter++) {
        matmul(rows, normalized, d, W_up + quarter * d * d, d, d, [&](long r, long c, Vector v) { as_vector(hidden + r * d + c) = v + as_vector(b_up + quarter * d + c); });
        for (long i = 0; i < rows * d; i++) hidden[i] = gelu(hidden[i]);
        matmul(rows, hidden, d, W_down + quarter * d * d, d, d, [&](long r, long c, Vector v) {
          as_vector(y + r * d + c) += as_vector(scale2 + c) * (quarter ? v : v + as_vector(b_down + c));
        });
      }
    }
  }
  free(q);
}
