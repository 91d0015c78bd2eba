// The online softmax of TILE_ROWS query rows. Each has a lane, so it needs no work across lanes.
#pragma once

#include "floats.h"

#define TILE_VECTORS (TILE_ROWS / LANES)
#define EACH_VECTOR(v) UNROLL for (size_t v = 0; v < TILE_VECTORS; ++v)

// One value for each row of a tile.
typedef vector_t column_t[TILE_VECTORS];

// Turns a block of scores into weights, and updates the running maxima and sums. `rescale` is set
// to the factor that brings totals from the old maximum to the new one.
INLINE void online_softmax(column_t *restrict scores, size_t count, column_t maxima, column_t sums,
                         column_t rescale) {
  column_t largest, added;
  EACH_VECTOR(v) largest[v] = maxima[v], added[v] = (vector_t){0};
  _Pragma("clang loop unroll_count(4)") for (size_t key = 0; key < count; ++key)
    EACH_VECTOR(v) largest[v] = maximum(largest[v], scores[key][v]);
  _Pragma("clang loop unroll_count(2)") for (size_t key = 0; key < count; ++key)
    EACH_VECTOR(v) added[v] += scores[key][v] = exponential(scores[key][v] - largest[v]);
  EACH_VECTOR(v) {
    rescale[v] = exponential(maxima[v] - largest[v]);
    sums[v] = sums[v] * rescale[v] + added[v];
    maxima[v] = largest[v];
  }
}

// Returns 1 / sum for the sum of a row's weights, and 0 for a fully masked row.
INLINE vector_t reciprocal(vector_t sum) { return select(sum == 0, sum, 1 / sum); }
