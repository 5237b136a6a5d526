// The forward pass, as a schedule calls it. The first PRODUCT_ROW_COUNT rows of a time step each
// need the matrix product of PRODUCT_INPUT, of length DEPTH, which gives PRODUCTS values for
// each unit: here h W_h.
//
// `states` is (S, state_rows, H), and holds the states before each step. If `training`, it and `hW`
// are time-major. Otherwise time steps alternate between two blocks of B rows, and `hW` is unused.
#define PARAMETERS GLOBAL_MEM const float* table, GLOBAL_MEM const int* index, GLOBAL_MEM const int* plan, \
  GLOBAL_MEM const float* W_h, GLOBAL_MEM const float* vectors, npy_int32 B, \
  npy_int32 direction, npy_int32 has_index, GLOBAL_MEM float* states, GLOBAL_MEM float* hW, \
  GLOBAL_MEM float* outputs, GLOBAL_MEM float* final, npy_int32 state_rows, npy_int32 has_initial, \
  npy_int32 has_outputs, npy_int32 training
#define ARGUMENTS table, index, plan, W_h, vectors, B, direction, has_index, states, hW, outputs, \
  final, state_rows, has_initial, has_outputs, training

#define IS_BACKWARD 0
#define DEPTH H
#define PRODUCTS G
#define STATE_ROW(now, r) ((ga_size)(training ? now.offset : now.t % 2 * B) + (r))
#define PRODUCT_ROW_COUNT(now) (now.t || has_initial ? now.row_count : 0)
#define PRODUCT_INPUT(now, r) (states + STATE_ROW(now, r) * H)
#define WEIGHT(k, product, j) W_h[((k) * G + (product)) * H + (j)]

// The inputs of one unit at one step, other than the matrix product.
typedef struct {
  float xW[G], before[S];
  int position;
} Unit;

INLINE void load_unit(PARAMETERS, TimeStep now, int r, int j, int table_row, Unit* unit) {
  unit->position = has_outputs ? POSITION(now, r) : 0;
  UNROLL for (int k = 0; k < G; k++) unit->xW[k] = table[((ga_size)table_row * G + k) * H + j];
  UNROLL for (int k = 0; k < S; k++)
    unit->before[k] = now.t || has_initial ? states[((ga_size)k * state_rows + STATE_ROW(now, r)) * H + j] : 0;
}

// Computes and stores the unit's new states, and returns h.
INLINE float update_unit(PARAMETERS, TimeStep now, int r, int j, Unit* unit, Vectors* cell_vectors, const float* products) {
  const ga_size row = STATE_ROW(now, r), next_row = row + (training ? now.row_count : now.t % 2 ? -B : B);
  const int is_last_step = r >= now.next_row_count;
  float after[S];
  compute_cell(unit->xW, products, cell_vectors->values, unit->before, after);
  if (has_outputs) outputs[(ga_size)unit->position * H + j] = after[0];
  UNROLL for (int k = 0; k < S; k++) {
    if (is_last_step) final[((ga_size)SEQUENCE(r) * S + k) * H + j] = after[k];
    else states[((ga_size)k * state_rows + next_row) * H + j] = after[k];
  }
  if (training) {
    UNROLL for (int k = 0; k < G; k++) hW[(row * G + k) * H + j] = products[k];
    if (!now.t && !has_initial) {
      UNROLL for (int k = 0; k < S; k++) states[((ga_size)k * state_rows + row) * H + j] = 0;
    }
  }
  return after[0];
}

INLINE void store_vector_gradients(PARAMETERS, int slot, int j, Vectors* cell_vectors) {}
