// Quantised weights as a program stores them, and the panels that the kernels read them from.
//
// A weight is (code - ZERO - zero point) * scale. With ADDS_OFFSETS it is (code - ZERO) * scale +
// offset, and the offsets take the zero points' place. The generated source defines:
//   CODE_BITS, CODE_FLIP         4 or 8, and the bits to flip in a word to make its codes unsigned
//   CODE_AT(n, k)                where a code is stored, counted in codes
//   CODES_ALONG_K, CODES_ALONG_N or WORDS_ALONG_N, if they lie so
//   SCALE_KIND, ZERO_KIND        a stored type such as f16 or ui4, or else `none`
//   SCALE_AT(n, k), ZERO_AT(n, k), and SCALE for a scale that is a constant
//   CHUNK                        so many codes along K share their scale and zero point
//   PANEL_BYTES
//
// A panel holds LANES columns, one to a lane. It has a vector of words for each WORD_CODES of K,
// then the scales of each chunk, and then the zero points. K is padded to whole chunks.
#pragma once

#include "functions.h"

#define WORD_CODES (32 / CODE_BITS)
#define CODE_MASK ((1u << CODE_BITS) - 1)
#define CHUNKS CEIL_DIV(SIZE_K, CHUNK)
#define CHUNK_WORDS (CHUNK / WORD_CODES)

typedef struct {
  const uint8_t *codes, *scales, *zeros;
} weights_t;

#define JOIN_(first, second) first##second
#define JOIN(first, second) JOIN_(first, second)

// For each kind of scale or zero point: its type in a panel, how to fetch one, and how to widen.
#define FACTOR_KIND(kind, stored, packed, fetched, widened)                                  \
  typedef packed factor_##kind;                                                              \
  static inline __attribute__((always_inline, unused)) packed fetch_##kind(const void *base, \
                                                                           size_t at) {      \
    const stored *values = base;                                                             \
    return fetched;                                                                          \
  }                                                                                          \
  static inline __attribute__((always_inline, unused)) vector_t load_##kind(const void *at) { \
    typedef VECTOR_OF(packed, LANES) factors_t;                                              \
    factors_t values = LOAD_FIRST(factors_t, (const packed *)at, LANES);                     \
    return widened;                                                                          \
  }
#define NIBBLE(values, at) (values[at / 2] >> at % 2 * 4 & 15)
#define AS_FLOATS(values) __builtin_convertvector(__builtin_convertvector(values, ints_t), vector_t)
FACTOR_KIND(f32, float, float, values[at], values)
FACTOR_KIND(f16, uint16_t, uint16_t, values[at], widen_f16(values))
FACTOR_KIND(bf16, uint16_t, uint16_t, values[at], widen_bf16(values))
FACTOR_KIND(i32, int32_t, float, values[at], values)
FACTOR_KIND(i8, int8_t, int8_t, values[at], AS_FLOATS(values))
FACTOR_KIND(ui8, uint8_t, uint8_t, values[at], AS_FLOATS(values))
FACTOR_KIND(i4, uint8_t, int8_t, (NIBBLE(values, at) ^ 8) - 8, AS_FLOATS(values))
FACTOR_KIND(ui4, uint8_t, uint8_t, NIBBLE(values, at), AS_FLOATS(values))
FACTOR_KIND(none, float, float, ((void)values, (void)at, SCALE), values)

typedef JOIN(factor_, SCALE_KIND) scale_t;
typedef JOIN(factor_, ZERO_KIND) zero_t;

typedef struct {
  bits_t words[CHUNKS * CHUNK_WORDS];
  scale_t scales[CHUNKS][LANES];
  zero_t zeros[HAS_ZEROS ? CHUNKS : 0][LANES];
} panel_contents_t;

// The padding maps neighbouring panels to different cache sets.
typedef union {
  panel_contents_t is;
  uint8_t padded[PANEL_BYTES];
} quantised_panel_t;

_Static_assert(sizeof(quantised_panel_t) == PANEL_BYTES, "the plan sized the panels wrongly");

INLINE vector_t scales_of(const quantised_panel_t *panel, size_t chunk) {
  return JOIN(load_, SCALE_KIND)(panel->is.scales[chunk]);
}

INLINE vector_t zeros_of(const quantised_panel_t *panel, size_t chunk) {
  return JOIN(load_, ZERO_KIND)(panel->is.zeros[chunk]);
}

// Code `i` of each word, less its zero point.
INLINE vector_t steps_of(bits_t words, size_t i, vector_t zeros) {
#if CODE_BITS == 4 && defined(__AVX512F__) && LANES == 16
  // The lookup takes only the low four bits of each lane, so it masks and converts at once.
  const vector_t table = (vector_t){0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15} - ZERO;
  vector_t steps = __builtin_ia32_permvarsf512(table, (ints_t)(words >> 4 * i));
#else
  vector_t steps = AS_FLOATS((ints_t)(words >> CODE_BITS * i & CODE_MASK)) - ZERO;
#endif
  return HAS_ZEROS && !ADDS_OFFSETS ? steps - zeros : steps;
}

// A program that dequantises in a 16-bit type rounds each weight to it.
INLINE vector_t weights_of(bits_t words, size_t i, vector_t zeros, vector_t scales) {
  vector_t steps = JOIN(round_to_, STEPS_TYPE)(steps_of(words, i, zeros));
  vector_t scaled = JOIN(round_to_, SCALED_TYPE)(steps * scales);
  return JOIN(round_to_, WEIGHT_TYPE)(ADDS_OFFSETS ? scaled + zeros : scaled);
}
