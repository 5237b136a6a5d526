// exp(x) for x <= 0, as 2^n exp(r) with |r| <= log(2) / 2 and a Taylor series. g++ does not
// vectorize libm's expf.
INLINE float vector_exp(float x) {
  x = x < -80.f ? -80.f : x;
  const int n = x * 1.44269504f - 0.5f, bits = (n + 127) << 23;
  const float r = x - n * 0.693147181f;
  float power;
  memcpy(&power, &bits, sizeof power);
  return power * (1 + r * (1 + r * (1.f / 2 + r * (1.f / 6 + r * (1.f / 24 + r * (1.f / 120 + r * (1.f / 720)))))));
}
INLINE double vector_exp(double x) { return exp(x); }

// For each row of x, the k largest values of log_softmax(row + bias), and their column indices.
extern "C" void log_softmax_top_k(long rows, long columns, const real* x, const real* bias, long k,
                                  real* values, long* indices) {
  for (; rows--; x += columns, values += k, indices += k) {
    for (long rank = 0; rank < k; rank++) values[rank] = -INFINITY, indices[rank] = 0;
    real threshold = -INFINITY;
    long count = 0;
    for (long j = 0; j < columns; j++) {
      const real logit = x[j] + bias[j];
      if (!(logit > threshold) && count == k) continue;
      long rank = count < k ? count++ : k - 1;
      for (; rank && logit > values[rank - 1]; rank--) values[rank] = values[rank - 1], indices[rank] = indices[rank - 1];
      values[rank] = logit, indices[rank] = j, threshold = values[k - 1];
    }
    const real maximum = values[0];
    real total = 0;
    #pragma omp simd reduction(+ : total)
    for (long j = 0; j < columns; j++) total += vector_exp(x[j] + bias[j] - maximum);
    for (long rank = 0; rank < k; rank++) values[rank] -= maximum + log(total);
  }
}
