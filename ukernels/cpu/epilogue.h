// What a matmul's generated EPILOGUE is written in. It computes with floats_t for any float type,
// and with ints_t for any integer type, in which true is -1.
#pragma once

#include "functions.h"

#define TYPED_ACCESS(name, wide_t, element_t, widened, narrowed)                                \
  static inline __attribute__((always_inline, unused)) wide_t read_##name(                      \
      const void *source, size_t stride, size_t count) {                                        \
    typedef VECTOR_OF(element_t, LANES) elements_t;                                             \
    const element_t *elements = source;                                                         \
    elements_t value = stride ? LOAD_STRIDED(elements_t, elements, stride, count)               \
                              : *elements - (elements_t){0};                                    \
    return widened;                                                                             \
  }                                                                                             \
  static inline __attribute__((always_inline, unused)) void write_##name(                       \
      void *target, size_t stride, wide_t value, size_t count) {                                \
    typedef VECTOR_OF(element_t, LANES) elements_t;                                             \
    typedef element_t __attribute__((may_alias)) stored_t;                                      \
    elements_t elements = narrowed;                                                             \
    if (stride == 1 && count >= LANES)                                                          \
      __builtin_memcpy_inline(target, &elements, sizeof elements);                              \
    else                                                                                        \
      for (size_t i = 0; i < MIN(count, LANES); ++i) ((stored_t *)target)[i * stride] = elements[i]; \
  }
#define CONVERTED(type) __builtin_convertvector(value, type)
TYPED_ACCESS(f32, floats_t, float, value, value)
TYPED_ACCESS(f16, floats_t, uint16_t, widen_f16(value), narrow_f16(value))
TYPED_ACCESS(bf16, floats_t, uint16_t, widen_bf16(value),
             __builtin_convertvector(rounded_for_bf16(value) >> 16, elements_t))
TYPED_ACCESS(i32, ints_t, int32_t, value, value)
TYPED_ACCESS(i16, ints_t, int16_t, CONVERTED(ints_t), CONVERTED(elements_t))
TYPED_ACCESS(i1, ints_t, int8_t, -(CONVERTED(ints_t) & 1), CONVERTED(elements_t) & 1)
TYPED_ACCESS(i8, ints_t, int8_t, CONVERTED(ints_t), CONVERTED(elements_t))

// Keeps the low `bits`, with their sign.
INLINE ints_t wrapped(bits_t value, int bits) { return (ints_t)(value << (32 - bits)) >> (32 - bits); }

// arith.maximumf: a NaN wins, and +0 is above -0.
INLINE floats_t larger(floats_t x, floats_t y) {
  return select(x == y, (floats_t)((bits_t)x & (bits_t)y), select((x > y) | (x != x), x, y));
}

// arith.maxnumf: a NaN loses.
INLINE floats_t larger_number(floats_t x, floats_t y) { return select((x > y) | (y != y), x, y); }
