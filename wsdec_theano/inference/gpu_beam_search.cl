// One step of `beam_search.beam_search`, with one thread for each caption.
//
// A caption has `beam` rows. A row's `tokens` has `max_words + 2` entries, and an inactive row has
// the score -inf. `best_tokens` is the best finished hypothesis, followed by -1.
INLINE int is_forbidden(GLOBAL_MEM const ga_long* tokens, int length, ga_long next_token) {
  int repeats_bigram = 0;
  for (int i = 1; i < length; i++) repeats_bigram |= tokens[i - 1] == tokens[length - 1] && tokens[i] == next_token;
  return repeats_bigram || next_token == BEGIN || next_token == UNKNOWN;
}

KERNEL void extend_hypotheses(GLOBAL_MEM float* log_p, GLOBAL_MEM const ga_long* next_tokens,
                              GLOBAL_MEM const double* scores, GLOBAL_MEM const ga_long* tokens,
                              GLOBAL_MEM double* new_scores, GLOBAL_MEM ga_long* new_tokens,
                              GLOBAL_MEM ga_long* last_tokens, GLOBAL_MEM ga_long* parents,
                              GLOBAL_MEM double* best_scores, GLOBAL_MEM ga_long* best_tokens,
                              npy_int32 caption_count, npy_int32 beam, npy_int32 k, npy_int32 max_words,
                              npy_int32 clean, npy_int32 length) {
  const int caption = THREAD_INDEX, first_row = caption * beam, row_size = max_words + 2;
  if (caption >= caption_count) return;
  const int first_candidate = first_row * k, stop_candidate = first_candidate + beam * k;
  for (int c = first_candidate; clean && c < stop_candidate; c++)
    if (scores[c / k] > -INFINITY && is_forbidden(tokens + c / k * row_size, length, next_tokens[c]))
      log_p[c] = -INFINITY;

  double best_score = best_scores[caption];
  for (int row = first_row; row < first_row + beam; row++) {
    // Select the best remaining candidate that is above the best finished hypothesis.
    double score = best_score;
    int choice = -1;
    for (int c = first_candidate; c < stop_candidate; c++)
      if (scores[c / k] + log_p[c] > score) score = scores[c / k] + log_p[c], choice = c;
    new_scores[row] = score;
    parents[row] = choice < 0 ? row : choice / k;
    last_tokens[row] = choice < 0 ? END : next_tokens[choice];
    if (choice < 0) continue;
    log_p[choice] = -INFINITY;
    GLOBAL_MEM ga_long* hypothesis = new_tokens + row * row_size;
    for (int i = 0; i < length; i++) hypothesis[i] = tokens[choice / k * row_size + i];
    hypothesis[length] = next_tokens[choice];

    const int has_ended = hypothesis[length] == END;
    if (has_ended || length == max_words) {
      best_score = score;
      for (int i = 0; i < row_size; i++)
        best_tokens[caption * row_size + i] = i <= length ? hypothesis[i] : has_ended ? -1 : END;
    }
  }
  best_scores[caption] = best_score;
  for (int row = first_row; row < first_row + beam; row++)
    if (new_scores[row] <= best_score) new_scores[row] = -INFINITY;
}
