// Non-maximum suppression of (first, last) frame segments.
#include <algorithm>
#include <numeric>
#include <queue>

// Calls visit(j, tIoU) for each segment j whose tIoU with segment i exceeds `min_tiou`.
// `segments` are sorted by their first frames, so only a range around i has to be scanned.
template <class Visit>
INLINE void visit_overlapping(long n, const real* segments, long i, real min_tiou, Visit visit) {
  const real first = segments[2 * i], last = segments[2 * i + 1];
  const real length = last - first + 1, max_offset = (1 - min_tiou) * length + 1;
  long j = i;
  while (j > 0 && (first - segments[2 * j - 2]) * min_tiou <= max_offset) j--;
  for (; j < n && segments[2 * j] - first <= max_offset; j++) {
    const real a = segments[2 * j], b = segments[2 * j + 1];
    const real intersection = (b < last ? b : last) - (a > first ? a : first) + 1;
    const real tiou = intersection / (length + (b - a + 1) - intersection);
    if (tiou > min_tiou) visit(j, tiou);
  }
}

// Repeatedly keeps the top-scoring segment and drops those whose tIoU with it exceeds `threshold`.
// If `sigma` is not 0, the scores of the other overlapping segments decay (Soft-NMS).
// `order` lists the segments by descending initial score. Returns the number of indices in `kept`.
static long suppress_greedily(long n, const real* segments, real* scores, const long* order, const real* parameters, long* kept) {
  const real threshold = parameters[0], sigma = parameters[1], min_score = parameters[2];
  // Soft-NMS ignores a tIoU up to 0.25, which bounds the range that is scanned.
  const real min_tiou = sigma && threshold > 0.25 ? 0.25 : threshold;
  // A segment whose score has decayed is requeued lazily, when it reaches the front.
  std::vector<real> queued_scores(scores, scores + n);
  std::vector<char> done(n);
  std::priority_queue<std::pair<real, long>> requeued;
  long n_kept = 0;
  for (long next = 0; next < n || !requeued.empty();) {
    long i;
    if (next < n && (requeued.empty() || queued_scores[order[next]] >= requeued.top().first)) i = order[next++];
    else i = requeued.top().second, requeued.pop();
    if (done[i] || scores[i] < min_score) continue;
    if (scores[i] < queued_scores[i]) {
      requeued.emplace(queued_scores[i] = scores[i], i);
      continue;
    }
    done[i] = true, kept[n_kept++] = i;
    visit_overlapping(n, segments, i, min_tiou, [&](long j, real tiou) {
      if (tiou > threshold) done[j] = true;
      else if (!done[j]) scores[j] *= exp(-tiou * tiou / sigma);
    });
  }
  return n_kept;
}

// Applies NMS to each group of consecutive segments, and overwrites `sizes` with the counts kept.
extern "C" int suppress_groups(long n_groups, long* sizes, const long* segments, const real* scores, const real* parameters, long* kept, real* kept_scores) {
  for (long group = 0, offset = 0; group < n_groups; group++) {
    const long n = sizes[group];
    std::vector<long> by_start(n), order(n);
    std::iota(by_start.begin(), by_start.end(), offset);
    std::stable_sort(by_start.begin(), by_start.end(), [&](long a, long b) { return segments[2 * a] < segments[2 * b]; });
    std::vector<real> bounds(2 * n), group_scores(n);
    for (long i = 0; i < n; i++) {
      bounds[2 * i] = segments[2 * by_start[i]], bounds[2 * i + 1] = segments[2 * by_start[i] + 1];
      group_scores[i] = scores[by_start[i]];
    }
    std::iota(order.begin(), order.end(), 0);
    std::stable_sort(order.begin(), order.end(), [&](long a, long b) { return group_scores[a] > group_scores[b]; });
    sizes[group] = suppress_greedily(n, bounds.data(), group_scores.data(), order.data(), parameters, kept);
    for (long i = 0; i < sizes[group]; i++, kept++) *kept_scores++ = group_scores[*kept], *kept = by_start[*kept];
    offset += n;
  }
  return 0;
}
