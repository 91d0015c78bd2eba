// Operations on vectors of f32 that softmax needs. The including file defines one of
// OUTPUT_F32, OUTPUT_BF16 and OUTPUT_F16.
#pragma once

#include "vector.h"

typedef VECTOR_OF(int32_t, LANES) ints_t;

#define HIDDEN (-__builtin_inff())
// A maximum that starts here, and not at -inf, leaves a row with no visible key weights of 0.
#define LOWEST (-__FLT_MAX__)

// `condition` is a comparison's result: all ones or all zeros in each lane.
INLINE bits_t select_bits(ints_t condition, bits_t if_true, bits_t if_false) {
  return ((bits_t)condition & if_true) | (~(bits_t)condition & if_false);
}

INLINE vector_t select(ints_t condition, vector_t if_true, vector_t if_false) {
  return (vector_t)select_bits(condition, (bits_t)if_true, (bits_t)if_false);
}

// Skips a NaN in `value`, which shows in its weight anyway.
INLINE vector_t maximum(vector_t largest, vector_t value) {
  return select(value > largest, value, largest);
}

// For x <= 0, within about 2 ulp plus the rounding of x. -inf gives 0, and NaN stays NaN.
INLINE vector_t exponential(vector_t x) {
  const float log2_e = 1.44269504f;
  // Adding this rounds to a whole number, and leaves it in the low bits as a biased exponent.
  const float rounder = 0x1.8p23f + 127;
  vector_t rounded = x * log2_e + rounder;
  vector_t f = x * log2_e - (rounded - rounder);
  // A minimax fit of 2^f from -1/2 to 1/2, exact at 0.
  vector_t power = f * 1.32647291e-3f + 9.67151264e-3f;
  power = power * f + 5.55073374e-2f;
  power = power * f + 2.40222421e-1f;
  power = power * f + 6.93146978e-1f;
  power = power * f + 1;
  // Anything smaller would soon be subnormal, which some CPUs take a hundred cycles over.
  return select(x < -80, (vector_t){0}, power * (vector_t)((bits_t)rounded << 23));
}

#if defined(OUTPUT_F32)
typedef float output_t;
#else
typedef uint16_t output_t;
#endif
typedef VECTOR_OF(output_t, LANES) outputs_t;

// Rounds to nearest, ties to even.
INLINE outputs_t narrow(vector_t value) {
#if defined(OUTPUT_F32)
  return value;
#elif defined(OUTPUT_BF16)
  bits_t bits = (bits_t)value;
  bits_t rounded = select_bits(value == value, bits + 0x7fff + (bits >> 16 & 1), bits | 1 << 22);
  return __builtin_convertvector(rounded >> 16, outputs_t);
#elif defined(__F16C__) || defined(__aarch64__)
  return (outputs_t)__builtin_convertvector(value, VECTOR_OF(_Float16, LANES));
#else
  bits_t magnitude = (bits_t)value & 0x7fffffff;
  vector_t absolute = (vector_t)magnitude;
  bits_t half = (magnitude - ((127 - 15) << 23) + 0xfff + (magnitude >> 13 & 1)) >> 13;
  // Beside 0.5, the last bit of an f32 is worth the smallest f16, so the addition rounds.
  half = select_bits(absolute < 0x1p-14f, (bits_t)(absolute + 0.5f) & 0xffff, half);
  half = select_bits(absolute < 65520, half, 0x7c00 | ((bits_t)(value != value) & 0x200));
  return __builtin_convertvector(half | ((bits_t)value >> 16 & 0x8000), outputs_t);
#endif
}

// Up to LANES values that lie `stride` apart. A load pads with zeros.
INLINE vector_t load_inputs(const input_t *source, size_t stride, size_t count) {
  if (stride == 1) return widen(LOAD_FIRST(narrow_t, source, count));
  narrow_t values = {0};
  for (size_t i = 0; i < MIN(count, LANES); ++i) values[i] = source[i * stride];
  return widen(values);
}

INLINE void store_outputs(output_t *target, size_t stride, vector_t value, size_t count) {
  outputs_t values = narrow(value);
  if (stride == 1 && count >= LANES)
    __builtin_memcpy_inline(target, &values, sizeof values);
  else
    for (size_t i = 0; i < MIN(count, LANES); ++i) target[i * stride] = values[i];
}
