// A 3x3x3 correlation with its bias, ReLU and pooling, by Winograd's minimal filtering.
// Arrays are (clips, time, height, width, channels), and a vector holds adjacent channels.
// A patch of 2 x M x M outputs takes 4 x N x N multiplications for each pair of channels,
// instead of 27 for each output.
constexpr long M = $size, N = M + 2, POINTS = 4 * N * N;
constexpr real a = $a, b = $b;

// Along one axis, in place: OUTPUTS + 2 inputs become values at the interpolation points,
// 0, 1, -1 and infinity for 2 outputs, or 0, a, -a, b, -b and infinity for 4.
template <long OUTPUTS, long S> INLINE void transform_input(Vector* v) {
  const Vector d0 = v[0], d1 = v[S], d2 = v[2 * S], d3 = v[3 * S];
  if constexpr (OUTPUTS == 2) {
    v[0] = d2 - d0, v[S] = d2 + d1, v[2 * S] = d2 - d1, v[3 * S] = d3 - d1;
  } else {
    const Vector d4 = v[4 * S], d5 = v[5 * S];
    const Vector even_a = d4 - b * b * d2, odd_a = d3 - b * b * d1;
    const Vector even_b = d4 - a * a * d2, odd_b = d3 - a * a * d1;
    v[0] = a * a * b * b * d0 - (a * a + b * b) * d2 + d4;
    v[S] = even_a + a * odd_a, v[2 * S] = even_a - a * odd_a;
    v[3 * S] = even_b + b * odd_b, v[4 * S] = even_b - b * odd_b;
    v[5 * S] = a * a * b * b * d1 - (a * a + b * b) * d3 + d5;
  }
}

// The output transform, in place: the values at those points become the first OUTPUTS elements.
template <long OUTPUTS, long S> INLINE void transform_output(Vector* v) {
  const Vector even_a = v[S] + v[2 * S], odd_a = v[S] - v[2 * S];
  if constexpr (OUTPUTS == 2) {
    v[0] += even_a, v[S] = odd_a + v[3 * S];
  } else {
    const Vector even_b = v[3 * S] + v[4 * S], odd_b = v[3 * S] - v[4 * S];
    v[0] += even_a + even_b;
    v[S] = a * odd_a + b * odd_b;
    v[2 * S] = a * a * even_a + b * b * even_b;
    v[3 * S] = a * a * a * odd_a + b * b * b * odd_b + v[5 * S];
  }
}

INLINE long ceil_div(long size, long unit) { return (size + unit - 1) / unit; }
INLINE Vector vector_max(Vector x, Vector y) { return x < y ? y : x; }

// The last vector of a pixel may have fewer than LANES `remaining` channels.
INLINE Vector load_vector(const real* from, long remaining) {
  if (remaining >= LANES) return *(const Vector*)from;
  Vector v = {};
  #pragma GCC unroll 16
  for (long i = 0; i < LANES; i++) v[i] = i < remaining ? from[i] : 0;
  return v;
}
INLINE void store_vector(real* to, long remaining, Vector v) {
  if (remaining >= LANES) *(Vector*)to = v;
  else for (long i = 0; i < remaining; i++) to[i] = v[i];
}

struct Shape { long T, H, W, inputs, filters, pool_time, pool_space; };

// The coordinates of a patch's first output.
struct PatchOrigin {
  long clip, t, y, x;
  PatchOrigin(const Shape& s, long patch) {
    const long x_count = ceil_div(s.W, M), y_count = ceil_div(s.H, M), t_count = ceil_div(s.T, 2);
    x = patch % x_count * M, y = patch / x_count % y_count * M;
    t = patch / x_count / y_count % t_count * 2, clip = patch / x_count / y_count / t_count;
  }
};

// A matrix of (patches, channels) for each point, padded so that rows fall in different cache sets.
struct Matrices {
  const long row, point;
  real* const data;
  Matrices(long patches, long channels)
      : row(ceil_div(channels, PACK_WIDTH) * PACK_WIDTH + (channels > 128 ? 16 : 0)), point(patches * row | 16),
        data((real*)aligned_alloc(64, POINTS * point * sizeof(real))) {}
  ~Matrices() { free(data); }
};

static void read_patch(const Shape& s, PatchOrigin at, const real* input, real* to, long stride) {
  for (long c = 0; c < s.inputs; c += LANES) {
    Vector v[4][N][N];
    for (long i = 0; i < 4; i++) {
      for (long j = 0; j < N; j++) {
        const long t = at.t + i - 1, y = at.y + j - 1, line = ((at.clip * s.T + t) * s.H + y) * s.W;
        const bool inside = 0 <= t && t < s.T && 0 <= y && y < s.H;
        #pragma GCC unroll 6
        for (long k = 0; k < N; k++) {
          const long x = at.x + k - 1;
          v[i][j][k] = inside && 0 <= x && x < s.W ? load_vector(input + (line + x) * s.inputs + c, s.inputs - c) : Vector{};
        }
        transform_input<M, 1>(v[i][j]);
      }
      for (long k = 0; k < N; k++) transform_input<M, N>(&v[i][0][k]);
    }
    for (long p = 0; p < N * N; p++) {
      Vector u[4];
      for (long i = 0; i < 4; i++) u[i] = v[i][p / N][p % N];
      transform_input<2, 1>(u);
      for (long i = 0; i < 4; i++) *(Vector*)(to + (i * N * N + p) * stride + c) = u[i];
    }
  }
}

static void write_patch(const Shape& s, PatchOrigin at, const real* from, long stride, const real* bias, real* output) {
  const long T = ceil_div(s.T, s.pool_time), H = ceil_div(s.H, s.pool_space), W = ceil_div(s.W, s.pool_space);
  const long times = s.T - at.t < 2 ? 1 : 2, rows = s.H - at.y < M ? s.H - at.y : M, columns = s.W - at.x < M ? s.W - at.x : M;
  const long dt = s.pool_time - 1, dx = s.pool_space - 1;
  for (long c = 0; c < s.filters; c += LANES) {
    Vector v[2][N][N];
    for (long p = 0; p < N * N; p++) {
      Vector u[4];
      for (long i = 0; i < 4; i++) u[i] = *(const Vector*)(from + (i * N * N + p) * stride + c);
      transform_output<2, 1>(u);
      v[0][p / N][p % N] = u[0], v[1][p / N][p % N] = u[1];
    }
    for (long i = 0; i < 2; i++) {
      for (long k = 0; k < N; k++) transform_output<M, N>(&v[i][0][k]);
      for (long j = 0; j < M; j++) transform_output<M, 1>(v[i][j]);
    }
    const Vector offset = load_vector(bias + c, s.filters - c);
    // A pooling window that crosses the bottom or right edge repeats its last element.
    for (long i = 0; i < times; i += s.pool_time)
      for (long j = 0; j < rows; j += s.pool_space)
        for (long k = 0; k < columns; k += s.pool_space) {
          const long i2 = i + dt < times ? i + dt : i, j2 = j + dx < rows ? j + dx : j, k2 = k + dx < columns ? k + dx : k;
          const auto pool_frame = [&](long n) { return vector_max(vector_max(v[n][j][k], v[n][j][k2]), vector_max(v[n][j2][k], v[n][j2][k2])); };
          const Vector maximum = dt ? vector_max(pool_frame(i), pool_frame(i2)) : dx ? pool_frame(i) : v[i][j][k];
          const long pixel = ((at.clip * T + ((at.t + i) >> dt)) * H + ((at.y + j) >> dx)) * W + ((at.x + k) >> dx);
          store_vector(output + pixel * s.filters + c, s.filters - c, vector_max(maximum + offset, Vector{}));
        }
  }
}

// Patches `start` to `stop`, at most `block` at a time. `packed` is (POINTS, blocks, inputs, PACK_WIDTH).
extern "C" void convolve(long start, long stop, long block, const Shape* shape, const real* input,
                         const real* packed, const real* bias, real* output) {
  FlushSubnormals flush;
  const Shape s = *shape;
  const Matrices in(block, s.inputs), out(block, s.filters);
  for (long blocks = ceil_div(stop - start, block); blocks; blocks--) {
    const long count = (stop - start) / blocks, tiles = ceil_div(count, TILE_ROWS);
    for (long r = 0; r < count; r++) read_patch(s, PatchOrigin(s, start + r), input, in.data + r * in.row, in.point);
    const real* packed_block = packed;
    for (long p = 0; p < POINTS; p++)
      for (long column = 0; column < s.filters; column += PACK_WIDTH, packed_block += s.inputs * PACK_WIDTH)
        for (long i = 0, r = 0; i < tiles; i++) {
          const long rows = (count - r) / (tiles - i);
          gemm_tile<TILE_ROWS>(rows, in.data + p * in.point + r * in.row, in.row, packed_block, s.inputs,
                          out.data + p * out.point + r * out.row + column, out.row);
          r += rows;
        }
    for (long r = 0; r < count; r++) write_patch(s, PatchOrigin(s, start + r), out.data + r * out.row, out.point, bias, output);
    start += count;
  }
}
