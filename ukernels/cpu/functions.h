// Elementary functions on vectors of f32.
#pragma once

#include "outputs.h"

INLINE floats_t floats_of(float value) { return value - (floats_t){0}; }

INLINE floats_t select(ints_t condition, floats_t if_true, floats_t if_false) {
  return (floats_t)select_bits(condition, (bits_t)if_true, (bits_t)if_false);
}

// A NaN in `value` is ignored, since it reaches the result through its own weight.
INLINE floats_t maximum(floats_t largest, floats_t value) {
  return select(value > largest, value, largest);
}

// exp(x) is power * (1 + f * slope), where power is a whole power of 2.
typedef struct {
  floats_t power, f, slope;
} exp_parts_t;

INLINE exp_parts_t split_exponential(floats_t x) {
  const float log2_e = 1.44269504f;
  // Adding this rounds to a whole number, and leaves it in the low bits as a biased exponent.
  const float rounder = 0x1.8p23f + 127;
  floats_t rounded = x * log2_e + rounder;
  floats_t f = x * log2_e - (rounded - rounder);
  // A minimax fit of 2^f from -1/2 to 1/2, exact at 0.
  floats_t slope = f * 1.32647291e-3f + 9.67151264e-3f;
  slope = slope * f + 5.55073374e-2f;
  slope = slope * f + 2.40222421e-1f;
  slope = slope * f + 6.93146978e-1f;
  return (exp_parts_t){(floats_t)((bits_t)rounded << 23), f, slope};
}

// Computes exp(x) for x <= 0, to about 2 ulp plus the rounding of x. -inf gives 0, and NaN stays
// NaN.
INLINE floats_t exponential(floats_t x) {
  exp_parts_t parts = split_exponential(x);
  // Anything smaller would soon be subnormal, which some CPUs take a hundred cycles over.
  return select(x < -80, (floats_t){0}, (parts.slope * parts.f + 1) * parts.power);
}

// Computes tanh(x) from exp(-2|x|) - 1, which is found without cancellation, so that a small result
// is as precise as a large one. NaN stays NaN.
INLINE floats_t hyperbolic_tangent(floats_t x) {
  const uint32_t sign = 1u << 31;
  // tanh(10) rounds to 1.
  floats_t exponent = maximum((floats_t)((bits_t)(x + x) | sign), floats_of(-20));
  exp_parts_t parts = split_exponential(exponent);
  floats_t lack = (1 - parts.power) - parts.power * parts.f * parts.slope;
  return (floats_t)((bits_t)(lack / (2 - lack)) | ((bits_t)x & sign));
}

// exp(x) for any x. Squaring that of x / 2 overflows and underflows where exp does.
INLINE floats_t whole_exponential(floats_t x) {
  x = select(x > 170, floats_of(170), select(x < -170, floats_of(-170), x));
  exp_parts_t parts = split_exponential(x * 0.5f);
  floats_t root = (parts.slope * parts.f + 1) * parts.power;
  return root * root;
}

// Minimax fits: of erf(x) / x in x^2 up to 1, and beyond that of log(1 - erf(x)) in x - 1.
INLINE floats_t error_function(floats_t x) {
  const float near[] = {7.853724712e-5f, -8.010157364e-4f, 5.188324131e-3f, -2.685381036e-2f,
                        1.128358512e-1f, -3.761262582e-1f, 1.128379166f};
  const float far[] = {-1.150475171e-3f, 9.026181344e-3f, -4.102610655e-2f,
                       -8.432268835e-1f, -2.638958545f,   -1.849605608f};
  const floats_t size = __builtin_elementwise_abs(x);
  const floats_t beyond = select(size < 4, size, floats_of(4)) - 1;
  floats_t ratio = floats_of(*near), logarithm = floats_of(*far);
  UNROLL for (size_t i = 1; i < 7; ++i) ratio = ratio * (x * x) + near[i];
  UNROLL for (size_t i = 1; i < 6; ++i) logarithm = logarithm * beyond + far[i];
  const floats_t large = __builtin_elementwise_copysign(1 - exponential(logarithm), x);
  return select(size >= 1, large, ratio * x);
}

// To nearest, ties to even. A baseline CPU has no instruction for it, and a kernel no library.
INLINE floats_t round_to_even(floats_t x) {
  const floats_t size = __builtin_elementwise_abs(x);
  return select(size < 0x1p23f, __builtin_elementwise_copysign(size + 0x1p23f - 0x1p23f, x), x);
}

// Arithmetic in a 16-bit type is done in f32, and rounded after each step.
INLINE floats_t round_to_f32(floats_t value) { return value; }
INLINE floats_t round_to_bf16(floats_t value) { return (floats_t)(rounded_for_bf16(value) >> 16 << 16); }
INLINE floats_t round_to_f16(floats_t value) { return widen_f16(narrow_f16(value)); }
