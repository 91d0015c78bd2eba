// Operations on vectors of f32 that softmax needs.
#pragma once

#include "outputs.h"

#define MASKED (-__builtin_inff())
// A running maximum starts here and not at -inf, so that a fully masked row gets weights of 0 and
// not NaN.
#define LOWEST (-__FLT_MAX__)

INLINE vector_t select(ints_t condition, vector_t if_true, vector_t if_false) {
  return (vector_t)select_bits(condition, (bits_t)if_true, (bits_t)if_false);
}

// A NaN in `value` is ignored, since it reaches the result through its own weight.
INLINE vector_t maximum(vector_t largest, vector_t value) {
  return select(value > largest, value, largest);
}

// exp(x) is power * (1 + f * slope), where power is a whole power of 2.
typedef struct {
  vector_t power, f, slope;
} exp_parts_t;

INLINE exp_parts_t split_exponential(vector_t x) {
  const float log2_e = 1.44269504f;
  // Adding this rounds to a whole number, and leaves it in the low bits as a biased exponent.
  const float rounder = 0x1.8p23f + 127;
  vector_t rounded = x * log2_e + rounder;
  vector_t f = x * log2_e - (rounded - rounder);
  // A minimax fit of 2^f from -1/2 to 1/2, exact at 0.
  vector_t slope = f * 1.32647291e-3f + 9.67151264e-3f;
  slope = slope * f + 5.55073374e-2f;
  slope = slope * f + 2.40222421e-1f;
  slope = slope * f + 6.93146978e-1f;
  return (exp_parts_t){(vector_t)((bits_t)rounded << 23), f, slope};
}

// Computes exp(x) for x <= 0, to about 2 ulp plus the rounding of x. -inf gives 0, and NaN stays
// NaN.
INLINE vector_t exponential(vector_t x) {
  exp_parts_t parts = split_exponential(x);
  // Anything smaller would soon be subnormal, which some CPUs take a hundred cycles over.
  return select(x < -80, (vector_t){0}, (parts.slope * parts.f + 1) * parts.power);
}

// Computes tanh(x) from exp(-2|x|) - 1, which is found without cancellation, so that a small result
// is as precise as a large one. NaN stays NaN.
INLINE vector_t hyperbolic_tangent(vector_t x) {
  const uint32_t sign = 1u << 31;
  // tanh(10) rounds to 1.
  vector_t exponent = maximum((vector_t)((bits_t)(x + x) | sign), broadcast(-20));
  exp_parts_t parts = split_exponential(exponent);
  vector_t lack = (1 - parts.power) - parts.power * parts.f * parts.slope;
  return (vector_t)((bits_t)(lack / (2 - lack)) | ((bits_t)x & sign));
}

// This is LOAD_FIRST for elements that lie `stride` apart.
#define LOAD_STRIDED(type, source, stride, count)                            \
  ({                                                                         \
    type gathered = {0};                                                     \
    const size_t length_ = sizeof(type) / sizeof(gathered[0]);               \
    if ((stride) == 1)                                                       \
      gathered = LOAD_FIRST(type, source, count);                            \
    else                                                                     \
      for (size_t i_ = 0; i_ < MIN(count, length_); ++i_)                    \
        gathered[i_] = (source)[i_ * (stride)];                              \
    gathered;                                                                \
  })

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
