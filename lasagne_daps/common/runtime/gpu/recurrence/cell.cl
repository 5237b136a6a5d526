// The arithmetic of a cell for one unit, on private arrays. recurrence/codegen.py fills it in.
#define G $gates
#define S $states
#define V $vectors
#define AT(array, k) array[k]

INLINE void compute_cell(const float* xW, const float* hW, const float* vectors, const float* before,
                         float* after) {
  $forward
}

// Overwrites `d_state` and `d_hW`, and adds to `d_xW` and `d_vectors`.
INLINE void compute_cell_gradients(const float* xW, const float* hW, const float* vectors, const float* before,
                                   float* d_state, float* d_xW, float* d_hW, float* d_vectors) {
  $backward
}

// The B sequences are sorted by decreasing length, so those that are active at time t are the first
// `row_count` rows. Arrays that the forward pass stores for the backward pass are time-major, with
// row r at `offset + r`. POSITION is the index of the same step in the Op's inputs.
typedef struct {
  int t, offset, row_count, next_row_count;
} TimeStep;

INLINE TimeStep load_time_step(GLOBAL_MEM const int* plan, int B, int t) {
  GLOBAL_MEM const int* offsets = plan + 2 * B + t;
  const TimeStep now = {t, offsets[0], offsets[1] - offsets[0], offsets[2] - offsets[1]};
  return now;
}

#define SEQUENCE(r) plan[r]
#define POSITION(now, r) (plan[B + (r)] + now.t * direction)
#define TABLE_ROW(now, r) (has_index ? index[POSITION(now, r)] : POSITION(now, r))

// What a thread keeps for its unit j across rows.
typedef struct {
  float values[V], gradients[V];
} Vectors;

INLINE void load_vectors(GLOBAL_MEM const float* vectors, int j, Vectors* out) {
  UNROLL for (int k = 0; k < V; k++) out->values[k] = j < H ? vectors[k * H + j] : 0, out->gradients[k] = 0;
}

INLINE float add_dot4(float sum, float4 x, const float* w) {
  return fma(x.w, w[3], fma(x.z, w[2], fma(x.y, w[1], fma(x.x, w[0], sum))));
}
