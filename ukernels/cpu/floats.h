// Operations on vectors of f32 that softmax needs.
#pragma once

#include "functions.h"

#define MASKED (-__builtin_inff())
// A running maximum starts here and not at -inf, so that a fully masked row gets weights of 0 and
// not NaN.
#define LOWEST (-__FLT_MAX__)

// Loads and widens up to LANES values that lie `stride` apart, and pads with zeros.
INLINE vector_t load_inputs(const input_t *source, size_t stride, size_t count) {
  return widen(LOAD_STRIDED(narrow_t, source, stride, count));
}

// Loads up to VECTOR_DEPTH values that lie `stride` apart, in the form that multiply_add takes.
INLINE vector_t load_steps(const input_t *source, size_t stride, size_t depth) {
  typedef VECTOR_OF(input_t, VECTOR_DEPTH) steps_t;
  steps_t values = LOAD_STRIDED(steps_t, source, stride, depth);
  return load_along_depth((const input_t *)&values, VECTOR_DEPTH);
}

// Packs the upper halves of two vectors of f32 into pairs of bf16.
INLINE vector_t pack_bf16_pairs(bits_t first, bits_t second) {
  return (vector_t)(first >> 16 | (second & 0xffff0000));
}
