// The kernels of operations.py. Blank lines separate them, and each is compiled on its own.

// out = table[index]
KERNEL void gather_rows(GLOBAL_MEM const float* table, GLOBAL_MEM const int* index, GLOBAL_MEM float* out,
                        npy_int32 row_count, npy_int32 row_size) {
  const int r = THREAD_INDEX / row_size, j = THREAD_INDEX % row_size;
  if (r < row_count) out[THREAD_INDEX] = table[(ga_size)index[r] * row_size + j];
}

// `plan` holds the n updated rows of `table`, then n + 1 offsets into `sources`, then `sources`:
// the rows of `updates` to add to each.
KERNEL void scatter_add_rows(GLOBAL_MEM float* table, GLOBAL_MEM const float* updates,
                             GLOBAL_MEM const int* plan, npy_int32 n, npy_int32 row_size) {
  const int r = THREAD_INDEX / row_size, j = THREAD_INDEX % row_size;
  if (r >= n) return;
  GLOBAL_MEM const int* sources = plan + 2 * n + 1;
  float total = 0;
  for (int s = plan[n + r]; s < plan[n + r + 1]; s++) total += updates[(ga_size)sources[s] * row_size + j];
  table[(ga_size)plan[r] * row_size + j] += total;
}

// Reduces (outer, n, inner) to (outer, chunks, inner), which has `size` elements. `slices` threads,
// a power of two, share each output. They are adjacent only if inner == 1, so that loads coalesce.
#define COMBINE(a, b) (is_maximum ? (a > b || a != a ? a : b) : a + b)
KERNEL void reduce(GLOBAL_MEM const float* x, GLOBAL_MEM float* out, npy_int32 size, npy_int32 n,
                   npy_int32 inner, npy_int32 chunks, npy_int32 slices, npy_int32 is_maximum) {
  LOCAL_MEM float partial[BLOCK_SIZE];
  const int thread = LID_0, lanes = BLOCK_SIZE / slices, slice_stride = inner == 1 ? 1 : lanes;
  const int slice = thread / slice_stride % slices;
  const int i = GID_0 * lanes + (inner == 1 ? thread / slices : thread % lanes);
  float total = is_maximum ? -INFINITY : 0;
  if (i < size) {
    x += (ga_size)(i / inner / chunks) * n * inner + i % inner;
    for (int k = i / inner % chunks * slices + slice; k < n; k += chunks * slices) {
      const float value = x[(ga_size)k * inner];
      total = COMBINE(total, value);
    }
  }
  partial[thread] = total;
  for (int distance = slices / 2; distance; distance /= 2) {
    local_barrier();
    if (slice < distance) partial[thread] = COMBINE(partial[thread], partial[thread + distance * slice_stride]);
  }
  if (i < size && !slice) out[i] = partial[thread];
}

// A key orders the elements of a row by value, and equal values by lowest column. NaN gets the
// order `nan_order`.
INLINE ga_ulong make_key(float value, int column, ga_uint nan_order) {
  const ga_uint bits = value == 0 ? 0 : float_to_bits(value);
  const ga_uint order = value != value ? nan_order : bits >> 31 ? ~bits : bits | 0x80000000u;
  return (ga_ulong)order << 32 | ~(ga_uint)column;
}
// One block finds the k largest values of a row, and their columns. With `log_softmax`, the values
// are those of the row's log-softmax.
KERNEL void top_k(GLOBAL_MEM const float* x, GLOBAL_MEM float* values, GLOBAL_MEM ga_long* columns,
                  npy_int32 row_size, npy_int32 k, npy_uint32 nan_order, npy_int32 log_softmax) {
  LOCAL_MEM ga_ulong keys[BLOCK_SIZE];
  LOCAL_MEM float sums[BLOCK_SIZE];
  const int thread = LID_0;
  x += (ga_size)GID_0 * row_size, values += (ga_size)GID_0 * k, columns += (ga_size)GID_0 * k;
  ga_ulong previous = ~(ga_ulong)0, best = previous;
  float maximum = 0, log_sum = 0;
  for (int rank = 0; rank < k; rank++) {
    // After the first rank, only the thread whose element was selected reads its columns again.
    if (best == previous) {
      best = 0;
      for (int j = thread; j < row_size; j += BLOCK_SIZE) {
        const ga_ulong key = make_key(x[j], j, nan_order);
        if (key > best && (!rank || key < previous)) best = key;
      }
    }
    keys[thread] = best;
    for (int distance = BLOCK_SIZE / 2; distance; distance /= 2) {
      local_barrier();
      if (thread < distance && keys[thread + distance] > keys[thread]) keys[thread] = keys[thread + distance];
    }
    local_barrier();
    previous = keys[0];
    if (!thread) columns[rank] = ~(ga_uint)previous;
    if (!rank && log_softmax) maximum = x[~(ga_uint)previous];
    local_barrier();
  }
  for (int j = thread; j < log_softmax * row_size; j += BLOCK_SIZE) log_sum += exp(x[j] - maximum);
  sums[thread] = log_sum;
  for (int distance = log_softmax * BLOCK_SIZE / 2; distance; distance /= 2) {
    local_barrier();
    if (thread < distance) sums[thread] += sums[thread + distance];
  }
  if (thread) return;
  log_sum = log_softmax ? log(sums[0]) : 0;
  for (int rank = 0; rank < k; rank++) values[rank] = x[columns[rank]] - maximum - log_sum;
}

// The same masks as DropoutMask.perform. Each 32-bit hash gives two 16-bit random numbers.
KERNEL void dropout_mask(GLOBAL_MEM float* mask, npy_int32 size, npy_uint32 first_key, npy_uint32 second_key,
                         npy_uint32 keep_threshold, npy_float32 scale) {
  if (THREAD_INDEX >= size) return;
  ga_uint x = THREAD_INDEX / 2 + first_key;
  x = (x ^ x >> 16) * 0x7FEB352Du + second_key;
  x = (x ^ x >> 15) * 0x846CA68Bu;
  x ^= x >> 16;
  mask[THREAD_INDEX] = (THREAD_INDEX % 2 ? x >> 16 : x & 0xFFFFu) >= keep_threshold ? scale : 0;
}
