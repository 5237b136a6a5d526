// The backward pass, with the interface that forward.cl describes. The matrix product is
// d_hW[t + 1] W_h^T, the gradient that reaches h from the next time step.
//
// `states`, `hW` and `d_hW` are time-major, and `d_xW` is in the order of the Op's inputs.
// `d_state` is (S, B, H). `d_vectors` is (slots, V, H), with one slot for each thread of a unit.
#define PARAMETERS GLOBAL_MEM const float* table, GLOBAL_MEM const int* index, GLOBAL_MEM const int* plan, \
  GLOBAL_MEM const float* W_h, GLOBAL_MEM const float* vectors, npy_int32 B, \
  npy_int32 direction, npy_int32 has_index, GLOBAL_MEM const float* states, GLOBAL_MEM const float* hW, \
  GLOBAL_MEM const float* d_outputs, GLOBAL_MEM const float* d_final, GLOBAL_MEM float* d_state, \
  GLOBAL_MEM float* d_xW, GLOBAL_MEM float* d_hW, npy_int32 state_rows, npy_int32 has_d_outputs, \
  npy_int32 has_d_final, GLOBAL_MEM float* d_vectors
#define ARGUMENTS table, index, plan, W_h, vectors, B, direction, has_index, states, hW, d_outputs, \
  d_final, d_state, d_xW, d_hW, state_rows, has_d_outputs, has_d_final, d_vectors

#define IS_BACKWARD 1
#define DEPTH (G * H)
#define PRODUCTS 1
#define PRODUCT_ROW_COUNT(now) now.next_row_count
#define PRODUCT_INPUT(now, r) (d_hW + ((ga_size)now.offset + now.row_count + (r)) * G * H)
#define WEIGHT(k, product, j) W_h[(j) * G * H + (k)]

typedef struct {
  float xW[G], hW[G], before[S], d_state[S], d_output;
  int position;
} Unit;

INLINE void load_unit(PARAMETERS, TimeStep now, int r, int j, int table_row, Unit* unit) {
  const ga_size row = now.offset + r;
  const int is_last_step = r >= now.next_row_count;
  unit->position = POSITION(now, r);
  UNROLL for (int k = 0; k < G; k++) {
    unit->xW[k] = table[((ga_size)table_row * G + k) * H + j];
    unit->hW[k] = hW[(row * G + k) * H + j];
  }
  UNROLL for (int k = 0; k < S; k++) {
    unit->before[k] = states[((ga_size)k * state_rows + row) * H + j];
    if (!is_last_step) unit->d_state[k] = d_state[((ga_size)k * B + r) * H + j];
    else unit->d_state[k] = has_d_final ? d_final[((ga_size)SEQUENCE(r) * S + k) * H + j] : 0;
  }
  unit->d_output = has_d_outputs ? d_outputs[(ga_size)unit->position * H + j] : 0;
}

INLINE void update_unit(PARAMETERS, TimeStep now, int r, int j, Unit* unit, Vectors* cell_vectors, const float* products) {
  const ga_size row = now.offset + r, position = unit->position;
  float unit_d_xW[G] = {0}, unit_d_hW[G];
  unit->d_state[0] += products[0] + unit->d_output;
  compute_cell_gradients(unit->xW, unit->hW, cell_vectors->values, unit->before, unit->d_state, unit_d_xW,
                         unit_d_hW, cell_vectors->gradients);
  UNROLL for (int k = 0; k < G; k++) {
    d_hW[(row * G + k) * H + j] = unit_d_hW[k];
    d_xW[(position * G + k) * H + j] = unit_d_xW[k];
  }
  UNROLL for (int k = 0; k < S; k++) d_state[((ga_size)k * B + r) * H + j] = unit->d_state[k];
}

INLINE void store_vector_gradients(PARAMETERS, int slot, int j, Vectors* cell_vectors) {
  UNROLL for (int k = 0; k < V; k++) d_vectors[((ga_size)slot * V + k) * H + j] += cell_vectors->gradients[k];
}
