// The merge task: folds one step's totals into the attention over all earlier pages. A workgroup
// takes one KV head of one sequence.
#include "paged_stage.h"

void KERNEL_NAME(const float *totals, size_t totals_offset, const float *maxima,
                 size_t maxima_offset, const float *sums, size_t sums_offset,
                 const float *old_maxima, size_t old_maxima_offset, const float *old_sums,
                 size_t old_sums_offset, float *out, size_t out_offset, size_t first_sequence,
                 float *new_maxima, size_t new_maxima_offset, float *new_sums,
                 size_t new_sums_offset, size_t workgroup) {
  out += out_offset + first_sequence * KV_HEADS * GROUP * DEPTH;
  NO_UNROLL for (size_t row = 0; row < GROUP; row += LANES) {
    size_t at = workgroup * GROUP + row, rows = MIN(LANES, rows_from(row));
    vector_t current = load_first(maxima + maxima_offset + at, rows);
    vector_t old = load_first(old_maxima + old_maxima_offset + at, rows);
    vector_t largest = maximum(old, current), factor = exponential(current - largest);
    vector_t old_share = load_first(old_sums + old_sums_offset + at, rows);
    old_share *= exponential(old - largest);
    vector_t sum = load_first(sums + sums_offset + at, rows) * factor + old_share;
    store_first(new_maxima + new_maxima_offset + at, largest, rows);
    store_first(new_sums + new_sums_offset + at, sum, rows);
    factor *= reciprocal(sum), old_share *= reciprocal(sum);
    NO_UNROLL for (size_t lane = 0; lane < rows; ++lane) {
      const float *restrict total = totals + totals_offset + (at + lane) * DEPTH;
      float *restrict mean = out + (at + lane) * DEPTH;
      float added = factor[lane], kept = old_share[lane];
      // Before the first step, the mean may hold anything.
      for (size_t d = 0; d < DEPTH; ++d) mean[d] = total[d] * added + (kept ? mean[d] * kept : 0);
    }
  }
}
