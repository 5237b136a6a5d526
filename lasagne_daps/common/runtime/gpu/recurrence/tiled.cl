// The whole forward pass in one launch, with h in shared memory: for large batches, and
// H <= BLOCK_SIZE.
//
// A block computes all units of TILE_ROWS sequences, so blocks are independent. A thread computes
// unit j of ROWS of them, and reads the weights from the L2 cache. schedules.py defines TILE_ROWS.
#define LANES (H > 128 ? 256 : H > 64 ? 128 : H > 32 ? 64 : 32)
#define ROWS (TILE_ROWS * LANES / BLOCK_SIZE)
#define QUADS CEIL_DIV(H, 4)
// The cell's inputs are loaded for this many rows at once, so that their latencies overlap.
#define CHUNK_ROWS MIN(ROWS, 8)

INLINE void load_weights(GLOBAL_MEM const float* W_h, int quad, int j, float* weights) {
  W_h = &WEIGHT(4 * quad, 0, j);
  UNROLL for (int g = 0; g < G; g++) {
    UNROLL for (int i = 0; i < 4; i++)
      weights[4 * g + i] = H % 4 == 0 || 4 * quad + i < H ? WEIGHT(i, g, 0) : 0;
  }
}

KERNEL void recurrence(PARAMETERS) {
  LOCAL_MEM float4 inputs[TILE_ROWS * QUADS];
  LOCAL_MEM int table_rows[TILE_ROWS];
  LOCAL_MEM_ARG float* h = (LOCAL_MEM_ARG float*)inputs;
  const int thread = LID_0, tile = GID_0 * TILE_ROWS, first_row = thread / LANES * ROWS;
  const int has_unit = thread % LANES < H, j = MIN(thread % LANES, H - 1);
  Vectors cell_vectors;
  load_vectors(vectors, j, &cell_vectors);
  const TimeStep first = load_time_step(plan, B, 0);
  for (int i = thread; i < TILE_ROWS * 4 * QUADS; i += BLOCK_SIZE) {
    const int r = tile + i / (4 * QUADS), k = i % (4 * QUADS);
    h[i] = r < PRODUCT_ROW_COUNT(first) && k < H ? PRODUCT_INPUT(first, r)[k] : 0;
  }

  for (int t = 0, has_rows = 1; has_rows; t++) {
    const TimeStep now = load_time_step(plan, B, t);
    has_rows = tile < now.next_row_count;
    const int row_count = now.row_count - tile, quad_count = PRODUCT_ROW_COUNT(now) ? QUADS : 0;
    local_barrier();
    const int table_row = thread < MIN(TILE_ROWS, row_count) ? TABLE_ROW(now, tile + thread) : 0;
    float sums[ROWS][G] = {{0}}, weights[4 * G], next_weights[4 * G];
    load_weights(W_h, 0, j, next_weights);
    for (int q = 0; q < quad_count; q++) {
      UNROLL for (int i = 0; i < 4 * G; i++) weights[i] = next_weights[i];
      load_weights(W_h, MIN(q + 1, QUADS - 1), j, next_weights);
      UNROLL for (int row = 0; row < ROWS; row++) {
        const float4 x = inputs[(first_row + row) * QUADS + q];
        UNROLL for (int g = 0; g < G; g++) sums[row][g] = add_dot4(sums[row][g], x, weights + 4 * g);
      }
    }
    if (thread < TILE_ROWS) table_rows[thread] = table_row;
    local_barrier();

    // Each chunk uses the first rows of `sums` and then shifts the rest down. That keeps `sums` in
    // registers without unrolling the cell's code ROWS times.
    const int stop_row = has_unit ? MIN(first_row + ROWS, row_count) : 0;
    for (int row = first_row; row < stop_row; row += CHUNK_ROWS) {
      Unit units[CHUNK_ROWS];
      UNROLL for (int i = 0; i < CHUNK_ROWS; i++)
        if (row + i < stop_row) load_unit(ARGUMENTS, now, tile + row + i, j, table_rows[row + i], units + i);
      UNROLL for (int i = 0; i < CHUNK_ROWS; i++)
        if (row + i < stop_row)
          h[(row + i) * 4 * QUADS + j] = update_unit(ARGUMENTS, now, tile + row + i, j, units + i, &cell_vectors, sums[i]);
      UNROLL for (int i = CHUNK_ROWS; i < ROWS; i++) {
        UNROLL for (int g = 0; g < G; g++) sums[i - CHUNK_ROWS][g] = sums[i][g];
      }
    }
  }
}
