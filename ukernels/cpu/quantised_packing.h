// Copies quantised weights into panels. Codes are only moved, never converted.
#pragma once

#include "quantised_format.h"

#define CODE_BYTE(n, k) (CODE_AT(n, k) * CODE_BITS / 8)

// The slow and general way. It pads with the code 0, which the kernels multiply by nothing or 0.
INLINE bits_t gather_words(const uint8_t *codes, size_t n, size_t word) {
  uint32_t words[LANES] = {0};
  NO_UNROLL for (size_t lane = 0; lane < MIN(LANES, SIZE_N - n); ++lane)
    NO_UNROLL for (size_t i = 0, k = word * WORD_CODES; i < WORD_CODES && k < SIZE_K; ++i, ++k) {
      const size_t bit = CODE_AT(n + lane, k) * CODE_BITS;
      words[lane] |= (codes[bit / 8] >> bit % 8 & CODE_MASK) << i * CODE_BITS;
    }
  return LOAD_FIRST(bits_t, words, LANES);
}

INLINE bits_t load_words(const uint8_t *source) {
  bits_t words;
  __builtin_memcpy_inline(&words, source, sizeof words);
  return words;
}

// One code for each of LANES neighbouring columns.
INLINE bits_t load_codes(const uint8_t *source) {
  typedef VECTOR_OF(uint8_t, LANES) bytes_t;
  bytes_t bytes = {0};
  __builtin_memcpy_inline(&bytes, source, LANES * CODE_BITS / 8);
  if (CODE_BITS == 4) bytes = __builtin_shufflevector(bytes & 15, bytes >> 4, ZIP_LOW);
  return __builtin_convertvector(bytes, bits_t);
}

// Packs the words from `word` on that the layout has a fast way for, and returns the next.
INLINE size_t pack_quickly(bits_t *restrict words, const uint8_t *restrict codes, size_t n,
                           size_t word, size_t end) {
#if defined(CODES_ALONG_K)
  NO_UNROLL for (; word + LANES <= end; word += LANES) {
    vector_t square[LANES];
    UNROLL for (size_t i = 0; i < LANES; ++i) {
      const uint8_t *source = codes + CODE_BYTE(n + i, word * WORD_CODES);
      prefetch_to_l2(source, CODE_BYTE(LANES, 0) - CODE_BYTE(0, 0));
      square[i] = (vector_t)load_words(source);
    }
    transpose(square);
    UNROLL for (size_t i = 0; i < LANES; ++i) words[word + i] = (bits_t)square[i] ^ CODE_FLIP;
  }
  NO_UNROLL for (; word < end; ++word)
    UNROLL for (size_t i = 0; i < LANES; ++i) {
      uint32_t own;
      __builtin_memcpy_inline(&own, codes + CODE_BYTE(n + i, word * WORD_CODES), sizeof own);
      words[word][i] = own ^ CODE_FLIP;
    }
#elif defined(CODES_ALONG_N)
  NO_UNROLL for (; word < end; ++word) {
    bits_t merged = {0};
    UNROLL for (size_t i = 0; i < WORD_CODES; ++i) {
      const uint8_t *source = codes + CODE_BYTE(n, word * WORD_CODES + i);
      prefetch_to_l2(source, CACHE_LINE);
      merged |= load_codes(source) << i * CODE_BITS;
    }
    words[word] = merged ^ CODE_FLIP;
  }
#elif defined(WORDS_ALONG_N)
  NO_UNROLL for (; word < end; ++word) {
    const uint8_t *source = codes + CODE_BYTE(n, word * WORD_CODES);
    prefetch_to_l2(source, CACHE_LINE);
    words[word] = load_words(source) ^ CODE_FLIP;
  }
#else
  (void)words, (void)codes, (void)n, (void)end;
#endif
  return word;
}

// Packs the chunks from `first` up to `end` of the columns from `n` on. Past the last column, the
// lanes hold anything.
INLINE void pack_panel(quantised_panel_t *restrict panel, weights_t source, size_t n, size_t first,
                       size_t end) {
  size_t word = first * CHUNK_WORDS;
  if (n + LANES <= SIZE_N)
    word = pack_quickly(panel->is.words, source.codes, n, word,
                        MIN(end * CHUNK_WORDS, SIZE_K / WORD_CODES));
  NO_UNROLL for (; word < end * CHUNK_WORDS; ++word)
    panel->is.words[word] = gather_words(source.codes, n, word) ^ CODE_FLIP;
  NO_UNROLL for (size_t lane = 0; lane < LANES; ++lane) {
    const size_t column = MIN(n + lane, SIZE_N - 1);
    (void)column;
    _Pragma("clang loop vectorize(disable) unroll_count(8)")
    for (size_t chunk = first; chunk < end; ++chunk) {
      panel->is.scales[chunk][lane] =
          JOIN(fetch_, SCALE_KIND)(source.scales, SCALE_AT(column, chunk * CHUNK));
      if (HAS_ZEROS)
        panel->is.zeros[chunk][lane] =
            JOIN(fetch_, ZERO_KIND)(source.zeros, ZERO_AT(column, chunk * CHUNK));
    }
  }
}

// IREE gives an offset in elements of the tensor that it passes.
#define STORED_WEIGHTS                                                                          \
  ((weights_t){codes + codes_offset * CODES_ELEMENT, scales + scales_offset * SCALES_ELEMENT, \
               zeros + zeros_offset * ZEROS_ELEMENT})
