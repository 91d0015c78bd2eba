// Narrows sums to the type of a result. The including file defines one of OUTPUT_F32, OUTPUT_BF16,
// OUTPUT_F16, OUTPUT_I32 and OUTPUT_I8. A matmul's epilogue may also have OUTPUT_I16 or OUTPUT_I1.
#pragma once

#include "vector.h"

typedef VECTOR_OF(int32_t, LANES) ints_t;

// `condition` is a comparison's result: all ones or all zeros in each lane.
INLINE bits_t select_bits(ints_t condition, bits_t if_true, bits_t if_false) {
  return ((bits_t)condition & if_true) | (~(bits_t)condition & if_false);
}

#if defined(OUTPUT_F32) || defined(OUTPUT_I32)
typedef lane_t output_t;
#elif defined(OUTPUT_I8) || defined(OUTPUT_I1)
typedef uint8_t output_t;
#else
typedef uint16_t output_t;
#endif
typedef VECTOR_OF(output_t, LANES) outputs_t;

// The upper half of each lane is the bf16.
INLINE bits_t rounded_for_bf16(floats_t value) {
  bits_t bits = (bits_t)value;
  return select_bits(value == value, bits + 0x7fff + (bits >> 16 & 1), bits | 1 << 22);
}

INLINE halves_t narrow_f16(floats_t value) {
#if defined(__F16C__) || defined(__aarch64__)
  return (halves_t)__builtin_convertvector(value, VECTOR_OF(_Float16, LANES));
#else
  bits_t magnitude = (bits_t)value & 0x7fffffff;
  floats_t absolute = (floats_t)magnitude;
  bits_t half = (magnitude - ((127 - 15) << 23) + 0xfff + (magnitude >> 13 & 1)) >> 13;
  // Between 0.5 and 1, the last bit of an f32 is worth the smallest f16, so adding 0.5 rounds a
  // subnormal f16.
  half = select_bits(absolute < 0x1p-14f, (bits_t)(absolute + 0.5f) & 0xffff, half);
  half = select_bits(absolute < 65520, half, 0x7c00 | ((bits_t)(value != value) & 0x200));
  return __builtin_convertvector(half | ((bits_t)value >> 16 & 0x8000), halves_t);
#endif
}

// A float rounds to nearest, ties to even. An integer wraps.
INLINE outputs_t narrow(vector_t value) {
#if defined(OUTPUT_BF16)
  return __builtin_convertvector(rounded_for_bf16(value) >> 16, outputs_t);
#elif defined(OUTPUT_F16)
  return narrow_f16(value);
#else
  return __builtin_convertvector(value, outputs_t);
#endif
}

// Narrows up to LANES values, and stores them `stride` apart.
INLINE void store_outputs(output_t *target, size_t stride, vector_t value, size_t count) {
  outputs_t values = narrow(value);
  if (stride == 1 && count >= LANES)
    __builtin_memcpy_inline(target, &values, sizeof values);
  else
    for (size_t i = 0; i < MIN(count, LANES); ++i) target[i * stride] = values[i];
}
