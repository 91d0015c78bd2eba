// Loads and stores rows of Q, K and V as vectors along the head dimension, two vectors at a time.
#pragma once

#include "floats.h"

// For bf16, two consecutive vectors hold the even and the odd values of one load, so that widening
// needs no shuffle.
INLINE vector_t load_vector(const input_t *row, size_t v) {
#ifdef INPUT_BF16
  bits_t both;
  __builtin_memcpy_inline(&both, row + v / 2 * 2 * LANES, sizeof both);
  return (vector_t)(v % 2 ? both & 0xffff0000 : both << 16);
#else
  return load_inputs(row + v * LANES, 1, LANES);
#endif
}

INLINE void store_pair(output_t *target, size_t stride, vector_t first, vector_t second) {
#ifdef INPUT_BF16
  const vector_t low = __builtin_shufflevector(first, second, ZIP_LOW);
  second = __builtin_shufflevector(first, second, ZIP_HIGH), first = low;
#endif
  store_outputs(target, stride, first, LANES);
  store_outputs(target + LANES * stride, stride, second, LANES);
}

// These interleave within each 128 bits, which is cheaper than a shuffle across them.
#define ZIP_QUAD(i) i, i + LANES, i + 1, i + 1 + LANES
#if LANES == 4
#define ZIP_QUADS(i) ZIP_QUAD(i)
#elif LANES == 8
#define ZIP_QUADS(i) ZIP_QUAD(i), ZIP_QUAD(i + 4)
#else
#define ZIP_QUADS(i) ZIP_QUAD(i), ZIP_QUAD(i + 4), ZIP_QUAD(i + 8), ZIP_QUAD(i + 12)
#endif

INLINE vector_t fold(vector_t x, vector_t y) {
  return __builtin_shufflevector(x, y, ZIP_QUADS(0)) + __builtin_shufflevector(x, y, ZIP_QUADS(2));
}

// Stores the horizontal sum of each of the first `count` vectors.
INLINE void store_sums_of_lanes(float *target, const vector_t x[4], size_t count) {
  union {
    vector_t whole;
    VECTOR_OF(float, 4) quads[LANES / 4];
  } folded = {fold(fold(x[0], x[2]), fold(x[1], x[3]))};
  UNROLL for (size_t i = 1; i < LANES / 4; ++i) folded.quads[0] += folded.quads[i];
  if (count == 4)
    __builtin_memcpy_inline(target, folded.quads, sizeof *folded.quads);
  else
    UNROLL for (size_t i = 0; i < count; ++i) target[i] = folded.quads[0][i];
}
