// One time step and its matrix product, with the weights in registers: for small batches.
//
// A block computes UNITS units of one row group, which is the rows r with r % group_count == group.
// schedules.py defines UNITS and MAX_TILE_ROWS.
#define UNIT_TILES CEIL_DIV(H, UNITS)
// A thread holds COLUMNS of the block's weight columns, for one of SLICES slices of the depth.
#define COLUMNS (IS_BACKWARD ? 4 : G)
#define LANES (PRODUCTS * UNITS / COLUMNS)
#define SLICES (BLOCK_SIZE / LANES)
#define QUADS CEIL_DIV(DEPTH, 4 * SLICES)
#define PADDED_DEPTH (QUADS * 4 * SLICES)
// Both strides are padded to avoid bank conflicts.
#define COLUMN_STRIDE (BLOCK_SIZE + LANES)
#define ROW_STRIDE (COLUMNS * COLUMN_STRIDE | 16)
// Rows are processed in tiles that fit in 48 KB of shared memory.
#define TILE_ROWS MIN(MAX_TILE_ROWS, 12288 / (PADDED_DEPTH + ROW_STRIDE))

KERNEL void recurrence(PARAMETERS, npy_int32 t) {
  LOCAL_MEM float4 inputs[TILE_ROWS * PADDED_DEPTH / 4];
  LOCAL_MEM float partial_sums[TILE_ROWS * ROW_STRIDE];
  const int thread = LID_0, group = GID_0 / UNIT_TILES, group_count = GDIM_0 / UNIT_TILES;
  const int first_unit = GID_0 % UNIT_TILES * UNITS, slice = thread / LANES;
  // For the cell's arithmetic, a thread handles unit j of one row of the tile.
  const int tile_row = thread / UNITS, j = first_unit + thread % UNITS;
  const int has_unit = tile_row < TILE_ROWS && j < H;

  float weights[COLUMNS][4 * QUADS];
  UNROLL for (int c = 0; c < COLUMNS; c++) {
    const int column = c * LANES + thread % LANES, unit = first_unit + column % UNITS;
    UNROLL for (int i = 0; i < 4 * QUADS; i++) {
      const int k = (i / 4 * SLICES + slice) * 4 + i % 4;
      weights[c][i] = k < DEPTH && unit < H ? WEIGHT(k, column / UNITS, unit) : 0;
    }
  }
  Vectors cell_vectors;
  load_vectors(vectors, j, &cell_vectors);

  const TimeStep now = load_time_step(plan, B, t);
  const int row_count = CEIL_DIV(now.row_count - group, group_count);
  const int product_row_count = CEIL_DIV(PRODUCT_ROW_COUNT(now) - group, group_count);
  for (int tile = 0; tile < row_count; tile += TILE_ROWS) {
    const int r = (tile + tile_row) * group_count + group, is_active = has_unit && tile + tile_row < row_count;
    const int product_rows = MIN(TILE_ROWS, product_row_count - tile);
    Unit unit;
    if (is_active) load_unit(ARGUMENTS, now, r, j, TABLE_ROW(now, r), &unit);
    GLOBAL_MEM const float* source = PRODUCT_INPUT(now, tile * group_count + group);

    UNROLL for (int row = 0; row < TILE_ROWS; row++) {
      UNROLL for (int i = 0; i < CEIL_DIV(PADDED_DEPTH, BLOCK_SIZE); i++) {
        const int k = i * BLOCK_SIZE + thread;
        const float value = row < product_rows && k < DEPTH ? source[row * group_count * DEPTH + k] : 0;
        if (k < PADDED_DEPTH) ((LOCAL_MEM_ARG float*)inputs)[row * PADDED_DEPTH + k] = value;
      }
    }
    local_barrier();

    for (int row = 0; row < product_rows; row++) {
      float sums[COLUMNS] = {0};
      UNROLL for (int q = 0; q < QUADS; q++) {
        const float4 x = inputs[(row * QUADS + q) * SLICES + slice];
        UNROLL for (int c = 0; c < COLUMNS; c++) sums[c] = add_dot4(sums[c], x, weights[c] + 4 * q);
      }
      UNROLL for (int c = 0; c < COLUMNS; c++) partial_sums[row * ROW_STRIDE + c * COLUMN_STRIDE + thread] = sums[c];
    }
    local_barrier();

    if (is_active) {
      float products[PRODUCTS] = {0};
      if (tile_row < product_rows) {
        UNROLL for (int p = 0; p < PRODUCTS; p++) {
          const int column = p * UNITS + thread % UNITS;
          const int start = tile_row * ROW_STRIDE + column / LANES * COLUMN_STRIDE + column % LANES;
          UNROLL for (int s = 0; s < SLICES; s++) products[p] += partial_sums[start + s * LANES];
        }
      }
      update_unit(ARGUMENTS, now, r, j, &unit, &cell_vectors, products);
    }
  }
  if (has_unit) store_vector_gradients(ARGUMENTS, group * MAX_TILE_ROWS + tile_row, j, &cell_vectors);
}
