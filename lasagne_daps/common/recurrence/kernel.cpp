// The time loop of the fused engine, for one thread's sequences. codegen.py fills in the cell.
constexpr long G = $gates, S = $states, SAVED_COUNT = $saved;
extern "C" long get_saved_count() { return SAVED_COUNT; }
#define AT(array, k) array[k * H + j]

// The number of sequences that advance together, small enough for their gates to stay in cache.
constexpr long GROUP_SIZE = 48;

// A scratch matrix. Its rows are padded to a multiple of PACK_WIDTH, and to fall in different cache sets.
struct ScratchMatrix {
  const long width, stride;
  real* const data;
  ScratchMatrix(long width, long count = GROUP_SIZE)
      : width(width), stride((width + 31) / 32 * 32 + 16),
        data((real*)aligned_alloc(64, count * stride * sizeof(real))) {}
  ~ScratchMatrix() { free(data); }
  real* operator[](long row) const { return data + row * stride; }
  void load_row(long row, const real* from) const {
    from ? memcpy((*this)[row], from, width * sizeof(real)) : memset((*this)[row], 0, width * sizeof(real));
  }
  void store_row(long row, real* to) const { memcpy(to, (*this)[row], width * sizeof(real)); }
  // Only the first tile of a block of columns needs to prefetch the weights. The others prefetch
  // `upcoming`, so that the element-wise pass which follows does not wait for main memory.
  void assign_matmul(long rows, const ScratchMatrix& a, long depth, const real* packed,
                     const real* upcoming = nullptr, long upcoming_size = 0) const {
    const long tiles = (rows + TILE_ROWS - 1) / TILE_ROWS;
    const long iterations = (tiles - 1) * depth * ((width + PACK_WIDTH - 1) / PACK_WIDTH);
    Prefetch prefetch{(const char*)upcoming, iterations ? (upcoming_size * long(sizeof(real)) + iterations - 1) / iterations : 0};
    for (long column = 0; column < width; column += PACK_WIDTH)
      for (long i = 0; i < tiles; i++) {
        const long first = rows * i / tiles, count = rows * (i + 1) / tiles - first;
        const real* weights = packed + column * depth;
        if (HAS_SPARE_REGISTERS && i && upcoming_size) {
          gemm_tile<TILE_ROWS, false, true>(count, a[first], a.stride, weights, depth, (*this)[first] + column, stride, prefetch);
          prefetch.address += depth * prefetch.stride;
        } else
          gemm_tile<TILE_ROWS>(count, a[first], a.stride, weights, depth, (*this)[first] + column, stride);
      }
  }
};

// The gradient of W_h: the sum of h^T d_hW, accumulated DEPTH steps at a time while in cache.
// `sum` and `packed` are both laid out in blocks of PACK_WIDTH columns, so access is sequential.
struct WeightGradient {
  static constexpr long DEPTH = 96, PADDED_DEPTH = DEPTH + 1;
  const long H;
  const ScratchMatrix sum, h, packed;
  long pending_count = 0;
  WeightGradient(long H) : H(H), sum(G * H, H), h(H, DEPTH), packed(G * H, PADDED_DEPTH) {
    memset(sum.data, 0, H * sum.stride * sizeof(real));
  }
  void add_step(const real* h_before, const real* d_hW) {
    h.load_row(pending_count, h_before);
    for (long column = 0; column < G * H; column += PACK_WIDTH)
      memcpy(packed.data + column * PADDED_DEPTH + pending_count * PACK_WIDTH, d_hW + column, PACK_WIDTH * sizeof(real));
    if (++pending_count == DEPTH) flush();
  }
  void flush() {
    for (long column = 0; column < G * H; column += PACK_WIDTH)
      for (long j = 0; j < H; j += TILE_ROWS)
        gemm_tile<TILE_ROWS, true>(H - j, h[0] + j, h.stride, packed.data + column * PADDED_DEPTH, pending_count, sum.data + column * H + j * PACK_WIDTH, PACK_WIDTH);
    pending_count = 0;
  }
  void store_sum(real* d_W_h) {
    flush();
    for (long j = 0; j < H; j++)
      for (long column = 0; column < G * H; column += PACK_WIDTH) {
        real *to = d_W_h + j * G * H + column, *from = sum.data + column * H + j * PACK_WIDTH;
        column + PACK_WIDTH <= G * H ? memcpy(to, from, PACK_WIDTH * sizeof(real)) : memcpy(to, from, (G * H - column) * sizeof(real));
      }
  }
};

// `order` lists this thread's sequences, longest first, so the active ones are a prefix.
#define SEQUENCES long count, const long* order, const long* offsets, const long* lengths, \
  long backwards, const long* index, long H, const real* table, const real* packed, const real* vectors
#define POSITION(b, t) (offsets[b] + (backwards ? lengths[b] - 1 - (t) : (t)))

// With `packed_W_x`, the table holds the inputs x, of size D, instead of x W_x.
// With `mean` and `scale` too, x is standardized first.
// `all_saved` receives one row for each step, in the order of computation.
extern "C" void forward(SEQUENCES, long D, const real* packed_W_x, const real* mean, const real* scale,
                        const real* initial, real* steps, real* final, real* all_saved) {
  FlushSubnormals flush;
  const ScratchMatrix state(S * H), hW_rows(G * H), inputs(D), xW_rows(G * H), discarded(SAVED_COUNT * H, 1);
  for (; count > 0; count -= GROUP_SIZE, order += GROUP_SIZE) {
    long active_count = count < GROUP_SIZE ? count : GROUP_SIZE;
    for (long r = 0; r < active_count; r++) {
      state.load_row(r, initial ? initial + order[r] * S * H : nullptr);
      hW_rows.load_row(r, nullptr);
    }
    for (long t = 0; active_count; t++) {
      if (packed_W_x) {
        for (long r = 0; r < active_count; r++) {
          const real* x = table + index[POSITION(order[r], t)] * D;
          if (!mean) inputs.load_row(r, x);
          else for (long j = 0; j < D; j++) inputs[r][j] = (x[j] - mean[j]) * scale[j];
        }
        xW_rows.assign_matmul(active_count, inputs, D, packed_W_x);
      }
      if (t || initial) hW_rows.assign_matmul(active_count, state, H, packed, all_saved, all_saved ? active_count * SAVED_COUNT * H : 0);
      for (long r = 0; r < active_count; r++) {
        const long step = POSITION(order[r], t);
        const real *xW = packed_W_x ? xW_rows[r] : table + index[step] * G * H;
        const real *hW = hW_rows[r], *before = state[r];
        real* after = state[r];
        real* saved = all_saved ? all_saved + r * SAVED_COUNT * H : discarded.data;
        #pragma omp simd
        for (long j = 0; j < H; j++) { $forward }
        if (steps) memcpy(steps + step * H, after, H * sizeof(real));
      }
      if (all_saved) all_saved += active_count * SAVED_COUNT * H;
      while (active_count && lengths[order[active_count - 1]] == t + 1)
        active_count--, state.store_row(active_count, final + order[active_count] * S * H);
    }
  }
}

// `packed` is the transpose of W_h, and `d_table` starts at row `first_row` of the table.
// Without `d_initial`, the initial states were zero.
extern "C" void backward(SEQUENCES, const real* all_saved, const real* d_steps,
                         const real* d_final, long first_row, real* d_table, real* d_W_h,
                         real* d_vectors, real* d_initial) {
  FlushSubnormals flush;
  const ScratchMatrix d_states(S * H), d_hW_rows(G * H), d_h(H);
  WeightGradient gradient(H);
  const long saved_size = SAVED_COUNT * H;
  for (; count > 0; count -= GROUP_SIZE, order += GROUP_SIZE) {
    const long size = count < GROUP_SIZE ? count : GROUP_SIZE;
    for (long r = 0; r < size; r++) all_saved += lengths[order[r]] * saved_size;
    const real* saved_rows = all_saved;
    long active_count = 0;
    for (long t = lengths[order[0]] - 1; t >= 0; t--) {
      for (; active_count < size && lengths[order[active_count]] > t; active_count++)
        d_states.load_row(active_count, d_final ? d_final + order[active_count] * S * H : nullptr);
      saved_rows -= active_count * saved_size;
      for (long r = 0; r < active_count; r++) {
        const long step = POSITION(order[r], t);
        const real *xW = table + index[step] * G * H, *saved = saved_rows + r * saved_size;
        real *d_state = d_states[r], *d_hW = d_hW_rows[r], *d_xW = d_table + (index[step] - first_row) * G * H;
        if (d_steps)
          for (long j = 0; j < H; j++) d_state[j] += d_steps[step * H + j];
        #pragma omp simd
        for (long j = 0; j < H; j++) { $backward }
        if (t || d_initial) gradient.add_step(saved, d_hW);
      }
      if (!t && !d_initial) break;
      const long upcoming_size = t ? active_count * saved_size : 0;
      d_h.assign_matmul(active_count, d_hW_rows, G * H, packed, saved_rows - upcoming_size, upcoming_size);
      for (long r = 0; r < active_count; r++)
        for (long j = 0; j < H; j++) d_states[r][j] += d_h[r][j];
    }
    for (long r = 0; d_initial && r < size; r++) d_states.store_row(r, d_initial + order[r] * S * H);
  }
  gradient.store_sum(d_W_h);
}
