// The softmax task: unnormalised weights, with each row's maximum and sum. A workgroup takes one
// tile of rows.
#include "paged_stage.h"

#define GROUP_TILES CEIL_DIV(GROUP, TILE_ROWS)

void KERNEL_NAME(const float *scores, size_t scores_offset, float *weights, size_t weights_offset,
                 float *maxima, size_t maxima_offset, float *sums, size_t sums_offset,
                 size_t workgroup) {
  size_t task_head = workgroup / GROUP_TILES, row = workgroup % GROUP_TILES * TILE_ROWS;
  scores += scores_offset + task_head * TOKENS * GROUP + row;
  weights += weights_offset + task_head * TOKENS * GROUP + row;
  column_t largest, added;
  EACH_VECTOR(v) largest[v] = broadcast(LOWEST), added[v] = (vector_t){0};
  _Pragma("clang loop unroll_count(4)") for (size_t token = 0; token < TOKENS; ++token)
    EACH_VECTOR(v) {
      size_t at = token * GROUP + v * LANES;
      largest[v] = maximum(largest[v], load_first(scores + at, rows_from(row + v * LANES)));
    }
  _Pragma("clang loop unroll_count(2)") for (size_t token = 0; token < TOKENS; ++token)
    EACH_VECTOR(v) {
      size_t at = token * GROUP + v * LANES, rows = rows_from(row + v * LANES);
      vector_t weight = exponential(load_first(scores + at, rows) - largest[v]);
      store_first(weights + at, weight, rows);
      added[v] += weight;
    }
  EACH_VECTOR(v) {
    size_t at = task_head * GROUP + row + v * LANES, rows = rows_from(row + v * LANES);
    store_first(maxima + maxima_offset + at, largest[v], rows);
    store_first(sums + sums_offset + at, added[v], rows);
  }
}
