// Where one head of attention finds its rows, and which keys each of them sees.
//
// The generated source defines:
//   HEADS, ROWS, KEYS, KEY_DEPTH, VALUE_DEPTH
//   Q_HEAD(i), Q_ROW(i), Q_STRIDE   offsets in elements, and likewise for K, V and OUT
// For pages, a K_ROW counts the pool's tokens, and it also defines:
//   KV_HEADS, PAGE_TOKENS, PAGES, TABLE_WIDTH, QUERIES, WINDOW, SCALE
// Or else:
//   KEY_START(i), KEY_LIMIT(i)      the keys that a row sees
//   MASK                            the type of a mask's element, with MASK_HEAD(i) and so on
//   MASK_FILL, MASK_FILLS_AT        if a mask of i1 replaces a score, and does not add -inf to it
//   ROUNDS_MASKED                   if a score plus its mask is rounded to the inputs' type
#pragma once
#include "tiles.cuh"

#define MASKED __int_as_float(0xFF800000)

// NVRTC has no <stdint.h>.
typedef long int64_t;

template <typename T, typename U>
DEVICE T least(T a, U b) { return a < b ? a : b; }
template <typename T, typename U>
DEVICE T most(T a, U b) { return a > b ? a : b; }

struct Keys {
  int start, limit;
};

DEVICE Keys clamped(int64_t start, int64_t limit) {
  return {(int)least(most(start, 0), KEYS), (int)least(most(limit, 0), KEYS)};
}

#ifdef PAGES
#define HEAD_PARAMETERS(result) \
  const Bits16 *q, const Bits16 *k, const Bits16 *v, const int *table, const int *lengths, result
#define HEAD_ARGUMENTS q, k, v, table, lengths

struct Head {
  static constexpr float scale = SCALE;
  const Bits16 *q, *k, *v;
  const int *table;
  int64_t length;

  DEVICE Head(size_t i, const Bits16 *q, const Bits16 *k, const Bits16 *v, const int *table, const int *lengths)
      : q(q + Q_HEAD(i)), k(k + K_HEAD(i)), v(v + V_HEAD(i)),
        table(table + i / KV_HEADS * TABLE_WIDTH), length(lengths[i / KV_HEADS]) {}

  DEVICE size_t token(unsigned key) const {
    return table[least(key / PAGE_TOKENS, TABLE_WIDTH - 1)] * PAGE_TOKENS + key % PAGE_TOKENS;
  }
  DEVICE const Bits16 *query(size_t row) const { return q + Q_ROW(row); }
  DEVICE const Bits16 *key(size_t index) const { return k + K_ROW(token(index)); }
  DEVICE const Bits16 *value(size_t index) const { return v + V_ROW(token(index)); }
  DEVICE float masked(float score, size_t, int) const { return score; }

  // The task covers PAGES pages, from the first that any query sees.
  DEVICE Keys seen_by(size_t row) const {
    int64_t limit = length - (int64_t)(QUERIES - 1 - row % QUERIES);
    size_t unseen = WINDOW ? most(length - (int64_t)(WINDOW + QUERIES - 1), 0) : 0;
    int64_t end = (unseen / PAGE_TOKENS + PAGES) * PAGE_TOKENS;
    return row < ROWS ? clamped(WINDOW ? limit - (int64_t)WINDOW : 0, least(limit, end)) : Keys{};
  }
};

#else
#ifdef MASK
#define MASK_ONLY(...) __VA_ARGS__
#else
#define MASK_ONLY(...)
#endif
// IREE passes its 32-bit constants after all the buffers.
#define HEAD_PARAMETERS(result) \
  const Bits16 *q, const Bits16 *k, const Bits16 *v, MASK_ONLY(const MASK *mask, ) result, int scale
#define HEAD_ARGUMENTS q, k, v, __int_as_float(scale) MASK_ONLY(, mask)

struct Head {
  const Bits16 *q, *k, *v;
  float scale;
  MASK_ONLY(const MASK *mask;)

  DEVICE Head(size_t i, const Bits16 *q, const Bits16 *k, const Bits16 *v, float scale MASK_ONLY(, const MASK *mask))
      : q(q + Q_HEAD(i)), k(k + K_HEAD(i)), v(v + V_HEAD(i)), scale(scale) MASK_ONLY(, mask(mask + MASK_HEAD(i))) {}

  DEVICE const Bits16 *query(size_t row) const { return q + Q_ROW(row); }
  DEVICE const Bits16 *key(size_t index) const { return k + K_ROW(index); }
  DEVICE const Bits16 *value(size_t index) const { return v + V_ROW(index); }
  DEVICE Keys seen_by(size_t row) const { return row < ROWS ? clamped(KEY_START(row), KEY_LIMIT(row)) : Keys{}; }

  DEVICE float masked(float score, size_t row, int key) const {
#ifndef MASK
    return score;
#else
    MASK element = mask[MASK_ROW(row) + key * MASK_STRIDE];
#ifdef MASK_FILL
    return ((int)element & 1) == MASK_FILLS_AT ? MASK_FILL : score;
#else
    if (sizeof(MASK) == 1) return (int)element & 1 ? score : score + MASKED;
    score += sizeof(MASK) == 2 ? widen<IS_BF16>(element) : element;
#ifdef ROUNDS_MASKED
    score = widen<IS_BF16>(pack<IS_BF16>(score, 0));
#endif
    return score;
#endif
#endif
  }
};
#endif
