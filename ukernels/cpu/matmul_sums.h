// Where a matmul's sums start, rest between blocks of K, and end.
//
// The last block of K applies the epilogue while its sums are still in registers: it adds the bias,
// shifts, and narrows. matmul.h lists the macros.
#pragma once

#include "outputs.h"

#define NARROWS (sizeof(output_t) < sizeof(lane_t))
#define HAS_EPILOGUE (HAS_BIAS || SHIFT || NARROWS)
// Unfinished sums rest in C if it is wide enough, and otherwise in scratch.
#define RESTS_APART (NARROWS && SIZE_K > BLOCK_K)
#define REST_STRIDE_M (RESTS_APART ? BLOCK_N + CACHE_LINE / 4 : C_STRIDE_M)
#define REST_STRIDE_N (RESTS_APART ? 1 : C_STRIDE_N)

// One element, in each of the matrices that have C's shape.
typedef struct {
  output_t *result;
  lane_t *rest;
  const lane_t *initial, *bias;
  // With RAISES_B: what that adds to each sum of its row.
  lane_t *excess;
} place_t;

INLINE place_t moved(place_t place, size_t m, size_t n) {
  const size_t offset = m * C_STRIDE_M + n * C_STRIDE_N;
  return (place_t){place.result + offset, place.rest + m * REST_STRIDE_M + n * REST_STRIDE_N,
                   place.initial + offset, place.bias + m * BIAS_STRIDE_M + n * BIAS_STRIDE_N,
                   place.excess + m};
}

INLINE int is_last_block(size_t k) { return k + BLOCK_K >= SIZE_K; }

// It is the product of A's rows with a raised column of zeros. Call it before load_sums.
INLINE void find_excess(place_t c, const input_t *a, size_t rows, size_t depth) {
  if (!RAISES_B) return;
  const vector_t zeros = raised((vector_t){0});
  NO_UNROLL for (size_t m = 0; m < rows; m += A_STRIDE_K == 1 ? 1 : LANES) {
    const input_t *row = a + m * A_STRIDE_M;
    vector_t sums = {0};
    if (A_STRIDE_K == 1) {
      for (size_t k = 0; k < depth; k += VECTOR_DEPTH)
        sums = multiply_add(sums, load_along_depth(row + k, depth - k), zeros);
      c.excess[m] = sum_lanes(sums);
    } else {
      for (size_t k = 0; k < depth; k += DEPTH_GROUP)
        sums = multiply_add(
            sums, load_across_depth(row + k * A_STRIDE_K, rows - m, A_STRIDE_K, depth - k), zeros);
      store_first(c.excess + m, sums, rows - m);
    }
  }
}

// Up to LANES sums along N, ready for the products from `k` on.
INLINE vector_t load_sums(place_t c, size_t count, size_t k) {
  vector_t sums = k            ? load_strided(c.rest, REST_STRIDE_N, count)
                  : ACCUMULATE ? load_strided(c.initial, C_STRIDE_N, count)
                               : (vector_t){0};
  return RAISES_B ? sums - *c.excess : sums;
}

INLINE void finish_sums(place_t c, vector_t sums, size_t count) {
  if (HAS_BIAS) sums += load_strided(c.bias, BIAS_STRIDE_N, count);
  if (SHIFT) sums = (vector_t)((ints_t)sums >> SHIFT);
  store_outputs(c.result, C_STRIDE_N, sums, count);
}

// After the block that begins at `k`.
INLINE void store_sums(place_t c, vector_t sums, size_t count, size_t k) {
  if (HAS_EPILOGUE && is_last_block(k))
    finish_sums(c, sums, count);
  else
    store_strided(c.rest, REST_STRIDE_N, sums, count);
}
