// Attention where a KV head has few rows of Q, as in a decode step, so that memory is the limit.
//
// A workgroup takes SPAN KV heads that lie side by side in each token, with GROUP rows for each.
// K and V are read in place, vectorised along the head dimension, BLOCK_KEYS tokens at a time while
// the next block is prefetched. Only the softmax gives each row of Q a lane.
//
// With BF16_PAIRS, Q and K are paired along their depth, and V and the weights along the keys.
#pragma once

#define BLOCK_ROWS (SPAN * GROUP)
#define TILE_ROWS ROUND_UP(BLOCK_ROWS, LANES)

#include "depth_vectors.h"
#include "heads.h"

// A tile of scores is up to 4 rows by SCORE_KEYS keys. A tile of totals is VALUE_ROWS rows by
// VALUE_VECTORS vectors.
#define SCORE_KEYS (GROUP < 3 || LANES == 16 ? 4 : 3)
#define SCORE_TILES CEIL_DIV(GROUP, 4)
#define VALUE_ROWS 6
#define VALUE_VECTORS ((GROUP < 3 || LANES == 16) && DEPTH_VECTORS % 4 == 0 ? 4 : 2)
#define VALUE_TILES CEIL_DIV(GROUP, VALUE_ROWS)
#define DEPTH_VECTORS (KEY_DEPTH / LANES)
#define KEY_VECTORS (DEPTH_VECTORS / DEPTH_GROUP)
// Both inner loops prefetch once in this many steps. Rarer and longer bursts of prefetches stall.
#define PART 4

_Static_assert(DEPTH_VECTORS % 2 == 0 && VALUE_DEPTH == KEY_DEPTH && Q_STRIDE * K_STRIDE * V_STRIDE == 1,
               "the plan chose the wrong kernel");
_Static_assert(BLOCK_KEYS % SCORE_KEYS == 0 && BLOCK_KEYS % PART == 0, "blocks hold whole tiles");

typedef vector_t rows_t[GROUP];

typedef struct {
  rows_t queries[SPAN][KEY_VECTORS], totals[SPAN][DEPTH_VECTORS];
  column_t scores[BLOCK_KEYS];
  const input_t *keys[2][BLOCK_KEYS], *values[2][BLOCK_KEYS];
} scratch_t;

#include "scratch.h"

// The rows of K or V of this block and of the next.
typedef struct {
  const input_t *const *tokens, *const *next_tokens;
} block_t;

// Several streams keep more lines in flight than one does, which helps unless arithmetic is the limit.
#define STREAMS (GROUP <= 4 || LANES == 16 ? 4 : 1)
#define TOKEN_LINES CEIL_DIV(SPAN * KEY_DEPTH * sizeof(input_t), CACHE_LINE)

// Each stream is a run of tokens, and each share takes a few neighbouring lines of every stream.
INLINE void prefetch_share(block_t block, size_t share, size_t shares) {
  const size_t tokens = BLOCK_KEYS / STREAMS, count = CEIL_DIV(TOKEN_LINES, MAX(shares / tokens, 1));
  const size_t pieces = CEIL_DIV(TOKEN_LINES, count), turns = CEIL_DIV(tokens * pieces, shares);
  UNROLL for (size_t turn = 0; turn < turns; ++turn) {
    const size_t piece = share * turns + turn;
    if (piece >= tokens * pieces) return;
    UNROLL for (size_t i = 0; i < count; ++i)
      UNROLL for (size_t stream = 0; stream < STREAMS; ++stream)
        prefetch_to_l2(block.next_tokens[stream * tokens + piece / pieces],
                       (piece % pieces * count + i) * CACHE_LINE);
  }
}

INLINE vector_t load_key(const input_t *row, size_t v) {
  return BF16_PAIRS ? load_along_depth(row + v * VECTOR_DEPTH, VECTOR_DEPTH) : load_vector(row, v);
}

INLINE void score_tile(scratch_t *restrict scratch, block_t keys, size_t key, size_t head,
                       size_t row, size_t rows) {
  const size_t tile = (key / SCORE_KEYS * SPAN + head) * SCORE_TILES + row / 4;
  const size_t tiles = BLOCK_KEYS / SCORE_KEYS * SPAN * SCORE_TILES;
  const size_t parts = CEIL_DIV(KEY_VECTORS, PART);
  const input_t *key_rows[SCORE_KEYS];
  vector_t sums[SCORE_KEYS][4];
  UNROLL for (size_t i = 0; i < SCORE_KEYS; ++i) {
    key_rows[i] = keys.tokens[key + i] + head * KEY_DEPTH;
    UNROLL for (size_t r = 0; r < 4; ++r) sums[i][r] = (vector_t){0};
  }
  _Pragma("clang loop unroll_count(16)") for (size_t v = 0; v < KEY_VECTORS; ++v) {
    if (v % PART == 0) prefetch_share(keys, tile * parts + v / PART, tiles * parts);
    const vector_t *queries = scratch->queries[head][v] + row;
    vector_t values[SCORE_KEYS];
    UNROLL for (size_t i = 0; i < SCORE_KEYS; ++i) values[i] = load_key(key_rows[i], v);
    UNROLL for (size_t r = 0; r < rows; ++r)
      UNROLL for (size_t i = 0; i < SCORE_KEYS; ++i)
        sums[i][r] = multiply_add_in_order(sums[i][r], queries[r], values[i]);
    // Otherwise clang loads ahead, and spills the tile.
    __asm__ volatile("" ::: "memory");
  }
  UNROLL for (size_t i = 0; i < SCORE_KEYS; ++i)
    store_sums_of_lanes((float *)scratch->scores[key + i] + head * GROUP + row, sums[i], rows);
}

INLINE void score_block(scratch_t *restrict scratch, block_t keys, size_t count) {
  NO_UNROLL for (size_t key = 0; key < count; key += SCORE_KEYS)
    NO_UNROLL for (size_t head = 0; head < SPAN; ++head) {
      size_t row = 0;
      NO_UNROLL for (; row + 4 <= GROUP; row += 4) score_tile(scratch, keys, key, head, row, 4);
      if (GROUP % 4) score_tile(scratch, keys, key, head, row, GROUP % 4);
    }
}

// Adds `count` tokens: one, or with BF16_PAIRS up to two.
INLINE void add_tokens(vector_t sums[VALUE_VECTORS][VALUE_ROWS], const input_t *const *tokens,
                       size_t count, size_t column, const float *restrict weights, size_t rows) {
  vector_t values[VALUE_VECTORS];
  UNROLL for (size_t v = 0; v < VALUE_VECTORS; ++v) {
    values[v] = load_vector(tokens[0] + column, v);
    const vector_t next = count > 1 ? load_vector(tokens[1] + column, v) : (vector_t){0};
    if (BF16_PAIRS) values[v] = pack_bf16_pairs((bits_t)values[v], (bits_t)next);
  }
  UNROLL for (size_t r = 0; r < rows; ++r)
    UNROLL for (size_t v = 0; v < VALUE_VECTORS; ++v)
      sums[v][r] = multiply_add_in_order(sums[v][r], broadcast(weights[r]), values[v]);
}

// A strip is VALUE_VECTORS vectors of the head dimension, and `strip` counts them through all
// heads. The rows are split evenly among the tiles.
INLINE void add_tile(scratch_t *restrict scratch, block_t values, size_t count,
                     const float *rescale, size_t strip, size_t tile) {
  const size_t strips = DEPTH_VECTORS / VALUE_VECTORS, parts = BLOCK_KEYS / PART;
  const size_t row = tile * GROUP / VALUE_TILES, rows = (tile + 1) * GROUP / VALUE_TILES - row;
  const size_t head = strip / strips, lane = head * GROUP + row;
  const size_t column = strip * VALUE_VECTORS * LANES;
  rows_t *totals = scratch->totals[head] + strip % strips * VALUE_VECTORS;
  vector_t sums[VALUE_VECTORS][VALUE_ROWS];
  UNROLL for (size_t v = 0; v < VALUE_VECTORS; ++v)
    UNROLL for (size_t r = 0; r < rows; ++r) sums[v][r] = totals[v][row + r] * rescale[lane + r];
  const float *weights = (const float *)scratch->scores + lane;
  size_t key = 0;
  NO_UNROLL for (size_t part = 0; part < count / PART; ++part) {
    prefetch_share(values, (strip * VALUE_TILES + tile) * parts + part,
                   SPAN * strips * VALUE_TILES * parts);
    UNROLL for (size_t i = 0; i < PART; i += DEPTH_GROUP, key += DEPTH_GROUP, weights += TILE_ROWS)
      add_tokens(sums, values.tokens + key, DEPTH_GROUP, column, weights, rows);
  }
  NO_UNROLL for (; key < count; key += DEPTH_GROUP, weights += TILE_ROWS)
    add_tokens(sums, values.tokens + key, MIN(DEPTH_GROUP, count - key), column, weights, rows);
  UNROLL for (size_t v = 0; v < VALUE_VECTORS; ++v)
    UNROLL for (size_t r = 0; r < rows; ++r) totals[v][row + r] = sums[v][r];
}

// Past `limit` the last token repeats, so that a whole tile can be scored.
INLINE void list_tokens(scratch_t *restrict scratch, size_t turn, const head_t *head, size_t first,
                        size_t limit) {
  NO_UNROLL for (size_t i = 0; i < BLOCK_KEYS; ++i) {
    const size_t key = MIN(first + i, limit - 1);
    const input_t *keys = key_row(head, key), *values = value_row(head, key);
    scratch->keys[turn][i] = keys, scratch->values[turn][i] = values;
  }
}

INLINE void add_blocks(scratch_t *restrict scratch, const head_t *head, float scale, column_t sums) {
  band_t band;
  clear_band(&band);
  NO_UNROLL for (size_t lane = 0; lane < TILE_ROWS; ++lane) {
    const size_t row = MIN(lane, BLOCK_ROWS - 1);
    set_row(&band, lane / LANES, lane % LANES, key_start(head, row), key_limit(head, row));
  }
  const size_t start = band_start(&band), limit = band.greatest_limit;
  column_t maxima, rescale;
  EACH_VECTOR(v) maxima[v] = broadcast(LOWEST), sums[v] = (vector_t){0};
  if (start < limit) list_tokens(scratch, 0, head, start, limit);
  NO_UNROLL for (size_t key = start, turn = 0; key < limit; key += BLOCK_KEYS, turn ^= 1) {
    const size_t count = MIN(BLOCK_KEYS, limit - key);
    list_tokens(scratch, !turn, head, key + BLOCK_KEYS, limit);
    score_block(scratch, (block_t){scratch->keys[turn], scratch->keys[!turn]}, count);
    for (size_t i = 0; BF16_PAIRS && i < count; ++i) EACH_VECTOR(v) scratch->scores[i][v] *= scale;
    cap_scores(scratch->scores, count);
    add_mask(scratch->scores, head, 0, BLOCK_ROWS, key, count);
    mask_band(scratch->scores, &band, key, count);
    online_softmax(scratch->scores, count, maxima, sums, rescale);
    if (BF16_PAIRS) pair_weights(scratch->scores, count);
    const block_t values = {scratch->values[turn], scratch->values[!turn]};
    NO_UNROLL for (size_t strip = 0; strip < SPAN * DEPTH_VECTORS / VALUE_VECTORS; ++strip)
      UNROLL for (size_t tile = 0; tile < VALUE_TILES; ++tile)
        add_tile(scratch, values, count, (float *)rescale, strip, tile);
  }
}

INLINE void attend(const head_t *head, float scale) {
  const size_t slot = take_scratch_slot();
  scratch_t *scratch = scratch_in(slot);
  NO_UNROLL for (size_t row = 0; row < BLOCK_ROWS; ++row) {
    for (size_t v = 0; v < KEY_VECTORS; ++v) {
      const vector_t query = load_key(query_row(head, row), v);
      scratch->queries[row / GROUP][v][row % GROUP] = BF16_PAIRS ? query : query * scale;
    }
    for (size_t v = 0; v < DEPTH_VECTORS; ++v)
      scratch->totals[row / GROUP][v][row % GROUP] = (vector_t){0};
  }
  column_t sums;
  add_blocks(scratch, head, scale, sums);
  NO_UNROLL for (size_t row = 0; row < BLOCK_ROWS; ++row) {
    const rows_t *totals = scratch->totals[row / GROUP];
    vector_t factor = ROW_FACTOR(broadcast(sums[row / LANES][row % LANES]));
    for (size_t v = 0; v < DEPTH_VECTORS; v += 2)
      store_pair(output_row(head, row) + v * LANES * OUT_STRIDE, OUT_STRIDE,
                 normalised(totals[v][row % GROUP], factor),
                 normalised(totals[v + 1][row % GROUP], factor));
  }
  release_scratch_slot(slot);
}
