// The online softmax of TILE_ROWS query rows. Each has a lane, so it needs no work across lanes.
#pragma once

#include "floats.h"

#define TILE_VECTORS (TILE_ROWS / LANES)
#define EACH_VECTOR(v) UNROLL for (size_t v = 0; v < TILE_VECTORS; ++v)

// One value for each row of a tile.
typedef vector_t column_t[TILE_VECTORS];

// If the generated source defines CAP and CAP_SCALE, each score s becomes CAP * tanh(CAP_SCALE * s).
INLINE void cap_scores(column_t *scores, size_t count) {
#ifdef CAP
  _Pragma("clang loop unroll_count(2)") for (size_t key = 0; key < count; ++key)
    EACH_VECTOR(v) scores[key][v] = CAP * hyperbolic_tangent(CAP_SCALE * scores[key][v]);
#else
  (void)scores, (void)count;
#endif
}

// Each row of a tile sees the keys from its start up to its limit. All starts are 0 unless the
// generated source sets HAS_WINDOW.
typedef struct {
  ints_t starts[HAS_WINDOW ? TILE_VECTORS : 0], limits[TILE_VECTORS];
  size_t least_start, greatest_start, least_limit, greatest_limit;
} band_t;

INLINE void clear_band(band_t *band) {
  band->least_limit = SIZE_MAX, band->greatest_limit = 0;
  if (HAS_WINDOW) band->least_start = SIZE_MAX, band->greatest_start = 0;
}

INLINE void set_row(band_t *band, size_t v, size_t lane, size_t start, size_t limit) {
  band->limits[v][lane] = limit;
  band->least_limit = MIN(band->least_limit, limit);
  band->greatest_limit = MAX(band->greatest_limit, limit);
  if (!HAS_WINDOW) return;
  band->starts[v][lane] = start;
  band->least_start = MIN(band->least_start, start);
  band->greatest_start = MAX(band->greatest_start, start);
}

// The first key that any row sees.
INLINE size_t band_start(const band_t *band) { return HAS_WINDOW ? band->least_start : 0; }

// Masks the scores of `count` keys from `key` on. Only keys near the band's edges need any work.
INLINE void mask_band(column_t *restrict scores, const band_t *band, size_t key, size_t count) {
  for (size_t i = MAX(band->least_limit, key) - key; i < count; ++i)
    EACH_VECTOR(v)
      scores[i][v] = select(band->limits[v] > (int32_t)(key + i), scores[i][v], broadcast(MASKED));
  for (size_t i = 0; HAS_WINDOW && i < count && key + i < band->greatest_start; ++i)
    EACH_VECTOR(v)
      scores[i][v] = select(band->starts[v] > (int32_t)(key + i), broadcast(MASKED), scores[i][v]);
}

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

// A plain softmax gives NaN there, which the generated source asks for with EMPTY_IS_NAN.
// With no keys at all, it has no weights, and the product after it is 0.
#ifdef EMPTY_IS_NAN
#define ROW_FACTOR(sum) (KEYS ? 1 / (sum) : (vector_t){0})
#else
#define ROW_FACTOR(sum) reciprocal(sum)
#endif

// With NAN_IS_ZERO, the program replaces each weight that is NaN with 0. A row has all or none.
INLINE vector_t normalised(vector_t total, vector_t factor) {
#ifdef NAN_IS_ZERO
  return select(factor == factor, total * factor, (vector_t){0});
#else
  return total * factor;
#endif
}

// Rounds the weights to bf16 and pairs them, in place. Adding half of bf16's last bit makes the
// truncation round to nearest.
INLINE void pair_weights(column_t *weights, size_t count) {
  for (size_t i = 0; i < count / 2; ++i)
    EACH_VECTOR(v)
      weights[i][v] = pack_bf16_pairs((bits_t)weights[2 * i][v] + 0x8000,
                                      (bits_t)weights[2 * i + 1][v] + 0x8000);
  if (count % 2)
    EACH_VECTOR(v)
      weights[count / 2][v] = pack_bf16_pairs((bits_t)weights[count - 1][v] + 0x8000, (bits_t){0});
}
