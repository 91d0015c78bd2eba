// load_block converts STEP_K neighbours along K to the values that the NPU's instruction
// multiplies. They lie `stride` apart in both the source and the target.
#pragma once

#include <stddef.h>
#include <stdint.h>

#if defined(OPERANDS_I8)

typedef int8_t operand_t;
// The sums are unsigned so that they wrap.
typedef uint32_t sum_t;

static inline void load_block(sum_t *values, const operand_t *source, size_t stride) {
  for (size_t k = 0; k < STEP_K; ++k) values[k * stride] = (sum_t)source[k * stride];
}

#else

typedef uint16_t operand_t;
typedef float sum_t;

#define FRACTION_BITS 7
#define EXPONENT(bits) ((bits) >> FRACTION_BITS & 0xff)

static inline float from_bf16(uint32_t bits) {
  union {
    uint32_t bits;
    float value;
  } wide = {bits << 16};
  return wide.value;
}

#if defined(OPERANDS_BF16)

static inline void load_block(sum_t *values, const operand_t *source, size_t stride) {
  for (size_t k = 0; k < STEP_K; ++k) values[k * stride] = from_bf16(source[k * stride]);
}

#elif defined(OPERANDS_BFP16)

_Static_assert(STEP_K == 8, "a block of bfp16ebs8 has 8 values");

// The block shares its largest exponent, and each value keeps a signed mantissa of 8 bits. The core
// rounds down by default, and the plugin does not change that mode.
static inline void load_block(sum_t *values, const operand_t *source, size_t stride) {
  int shared = 0;
  for (size_t k = 0; k < STEP_K; ++k)
    if (EXPONENT(source[k * stride]) > shared) shared = EXPONENT(source[k * stride]);
  // The sign takes one of the 8 bits, so even the largest value loses its last bit.
  const float unit = from_bf16((uint32_t)shared << FRACTION_BITS) / (1 << (FRACTION_BITS - 1));

  for (size_t k = 0; k < STEP_K; ++k) {
    const operand_t bits = source[k * stride];
    const int magnitude = EXPONENT(bits) ? (bits & 0x7f) | 1 << FRACTION_BITS : 0;
    const int shift = shared - EXPONENT(bits) + 1;
    const int mantissa = (bits >> 15 ? -magnitude : magnitude) >> (shift < 31 ? shift : 31);
    values[k * stride] = (float)mantissa * unit;
  }
}

#endif
#endif
