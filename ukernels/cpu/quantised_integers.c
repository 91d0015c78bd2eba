// Quantised activations times quantised weights. The codes of a run are multiplied as integers,
// and so exactly, and their sum is then multiplied by both scales.
//
// The generated source also defines A_SCALE_KIND, A_SCALE_AT(m, k) and A_SCALE.
#include "quantised_operands.h"

// Without a dot product, x86 sums a run in 16 bits, which hold 32 products of a nibble and a byte.
#if defined(__AVX2__) && !defined(__AVX512VNNI__) && !defined(__AVXVNNI__) && \
    (LANES == 8 || defined(__AVX512BW__))
#define MULTIPLIES_PAIRS 1
#else
#define MULTIPLIES_PAIRS 0
#endif
#define SUMS_PAIRS (MULTIPLIES_PAIRS && CODE_BITS == 4)
#define RUN (SUMS_PAIRS ? 32 : CHUNK)
// Arm multiplies signed bytes, so 8-bit codes are taken as 128 less.
#if defined(__ARM_FEATURE_DOTPROD) && CODE_BITS == 8
#define CODE_BIAS 128
#else
#define CODE_BIAS 0
#endif

_Static_assert(CHUNK % 32 == 0, "the plan chose the wrong kernel");

typedef struct {
  // With nibbles, a word's even codes come before its odd ones, as the two halves of each byte do.
  _Alignas(CACHE_LINE) uint32_t codes[CHUNKS * CHUNK / 4];
  // `start` is what the constant ZERO takes from a run's sums.
  struct {
    int32_t start;
    float scale, sum[HAS_ZEROS];
  } runs[CHUNKS * CHUNK / RUN];
  uint8_t padding[CACHE_LINE];
} staged_row_t;

#include "quantised_direct.h"

#define EVEN_THEN_ODD(i) i, i + 2, i + 4, i + 6, i + 1, i + 3, i + 5, i + 7

INLINE float a_scale_at(quantised_t b, size_t m, size_t k) {
  (void)m, (void)k;
  if (!HAS_A_SCALES) return A_SCALE;
  JOIN(factor_, A_SCALE_KIND) own[LANES] = {JOIN(fetch_, A_SCALE_KIND)(b.a_scales, A_SCALE_AT(m, k))};
  return JOIN(load_, A_SCALE_KIND)(own)[0];
}

INLINE void stage_row(staged_row_t *restrict staged, const input_t *restrict block, quantised_t b,
                      size_t m) {
  typedef VECTOR_OF(int8_t, 32) codes_t;
  const int8_t *a = (const int8_t *)block + m * A_STRIDE_M;
  NO_UNROLL for (size_t run = 0; run < RUNS; ++run) {
    VECTOR_OF(int16_t, 32) sums = {0};
    UNROLL for (size_t i = 0; i < RUN; i += 32) {
      const size_t k = run * RUN + i;
      codes_t codes = {0};
      if (A_STRIDE_K == 1 && (SIZE_K == RUNS * RUN || k + 32 <= SIZE_K))
        codes = LOAD_FIRST(codes_t, a + k, 32);
      else
        NO_UNROLL for (size_t j = k; j < MIN(k + 32, SIZE_K); ++j) codes[j - k] = a[j * A_STRIDE_K];
      sums += __builtin_convertvector(codes, VECTOR_OF(int16_t, 32));
      if (CODE_BITS == 4)
        codes = __builtin_shufflevector(codes, codes, EVEN_THEN_ODD(0), EVEN_THEN_ODD(8),
                                        EVEN_THEN_ODD(16), EVEN_THEN_ODD(24));
      __builtin_memcpy_inline(staged->codes + k / 4, &codes, sizeof codes);
    }
    _Static_assert(RUN <= 256, "the sum of a run fits 16 bits");
    const int32_t sum = __builtin_reduce_add(sums);
    staged->runs[run].start = (CODE_BIAS - (int32_t)ZERO) * sum;
    staged->runs[run].scale = a_scale_at(b, b.m + m, MIN(run * RUN, SIZE_K - 1));
    if (HAS_ZEROS) *staged->runs[run].sum = sum;
  }
}

#if MULTIPLIES_PAIRS
INLINE bits_t pair_products(bits_t codes, bits_t a) {
  bits_t pairs;
  __asm__("vpmaddubsw %2, %1, %0" : "=v"(pairs) : "v"(codes), "v"(a));
  return pairs;
}

INLINE bits_t add_pairs(bits_t pairs) {
  __asm__("vpmaddwd %1, %0, %0" : "+v"(pairs) : "vm"((bits_t){0} + 0x10001));
  return pairs;
}
#endif

// Adds the products of each lane's four unsigned `codes` and four signed bytes of `a`.
INLINE bits_t add_bytes(bits_t sum, bits_t codes, bits_t a) {
#if SUMS_PAIRS
  bits_t pairs;
  __asm__ volatile("vpmaddubsw %3, %2, %1; vpaddw %1, %0, %0"
                   : "+v"(sum), "=&v"(pairs)
                   : "v"(codes), "v"(a));
#elif MULTIPLIES_PAIRS
  // Two products of whole bytes could saturate.
  sum += add_pairs(pair_products(codes & 0x7f7f7f7f, a));
  sum += add_pairs(pair_products(codes & 0x80808080, a));
  KEEP_IN_ORDER(sum);
#elif defined(__AVX512VNNI__)
  __asm__ volatile("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(codes), "v"(a));
#elif defined(__AVXVNNI__) && LANES == 8
  __asm__ volatile("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum) : "x"(codes), "x"(a));
#elif defined(__ARM_FEATURE_DOTPROD) && LANES == 4
  __asm__("sdot %0.4s, %1.16b, %2.16b" : "+w"(sum) : "w"(codes ^ CODE_BIAS * 0x1010101u), "w"(a));
#else
  UNROLL for (size_t i = 0; i < 32; i += 8)
    sum += (bits_t)((ints_t)(a << (24 - i)) >> 24) * ((codes >> i & 0xff) - CODE_BIAS);
#endif
  return sum;
}

INLINE void add_run(totals_t totals, const staged_row_t *restrict a,
                    const quantised_panel_t *panels, size_t run, size_t rows,
                    size_t vectors) {
  const size_t halves = 8 / CODE_BITS, chunk = run * RUN / CHUNK;
  bits_t sums[TILE_M][TILE_PANELS];
  UNROLL for (size_t m = 0; m < rows; ++m)
    UNROLL for (size_t v = 0; v < vectors; ++v)
      sums[m][v] = (bits_t){0} + (SUMS_PAIRS ? 0 : (uint32_t)a[m].runs[run].start);
  NO_UNROLL for (size_t first = run * RUN_WORDS; first < (run + 1) * RUN_WORDS; first += 4)
    UNROLL for (size_t step = 0; step < 4 * halves; ++step) {
      bits_t b[TILE_PANELS];
      UNROLL for (size_t v = 0; v < vectors; ++v) {
        b[v] = panels[v].is.words[first + step / halves];
        if (CODE_BITS == 4) b[v] = b[v] >> 4 * (step % 2) & 0x0f0f0f0f;
      }
      UNROLL for (size_t m = 0; m < rows; ++m) {
        bits_t codes = (bits_t){0} + a[m].codes[first * halves + step];
        UNROLL for (size_t v = 0; v < vectors; ++v) sums[m][v] = add_bytes(sums[m][v], b[v], codes);
      }
      // A tall tile has no registers to keep the words in.
      if (rows > 2) FORGET(panels);
    }
  UNROLL for (size_t v = 0; v < vectors; ++v) {
    const vector_t scales = scales_of(&panels[v], chunk);
    const vector_t zeros = HAS_ZEROS ? zeros_of(&panels[v], chunk) : (vector_t){0};
    UNROLL for (size_t m = 0; m < rows; ++m) {
#if SUMS_PAIRS
      sums[m][v] = add_pairs(sums[m][v]) + (uint32_t)a[m].runs[run].start;
#endif
      vector_t exact = AS_FLOATS((ints_t)sums[m][v]);
      if (HAS_ZEROS) exact -= zeros * *a[m].runs[run].sum;
      totals[m][v] += exact * (scales * a[m].runs[run].scale);
    }
  }
}
