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
} place_t;

INLINE place_t moved(place_t place, size_t m, size_t n) {
  const size_t offset = m * C_STRIDE_M + n * C_STRIDE_N;
  return (place_t){place.result + offset, place.rest + m * REST_STRIDE_M + n * REST_STRIDE_N,
                   place.initial + offset, place.bias + m * BIAS_STRIDE_M + n * BIAS_STRIDE_N};
}

INLINE int is_last_block(size_t k) { return k + BLOCK_K >= SIZE_K; }

// Up to LANES sums along N, of all products before `k`.
INLINE vector_t load_sums(place_t c, size_t count, size_t k) {
  if (k) return load_strided(c.rest, REST_STRIDE_N, count);
  return ACCUMULATE ? load_strided(c.initial, C_STRIDE_N, count) : (vector_t){0};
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
