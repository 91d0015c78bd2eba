// A whole decode step where a KV head has few query heads, so that memory is the limit.
//
// A workgroup takes SPAN neighbouring KV heads of one sequence, so that it reads a long contiguous
// run of each token. K and V are read in place, vectorised along the head dimension, BLOCK_KEYS
// tokens at a time while the next block is prefetched. Only the softmax gives each row of Q a
// lane.
#include "paging.h"

#define ROWS (SPAN * GROUP)
#define TILE_ROWS ROUND_UP(ROWS, LANES)
#define WORKGROUPS (SEQUENCES * KV_HEADS / SPAN)

#include "depth_vectors.h"
#include "softmax.h"

// A tile of scores is up to 4 rows by SCORE_KEYS keys. A tile of totals is VALUE_ROWS rows by
// VALUE_VECTORS vectors.
#define SCORE_KEYS (GROUP < 3 ? 4 : 3)
#define SCORE_TILES CEIL_DIV(GROUP, 4)
#define VALUE_ROWS 6
#define VALUE_VECTORS (GROUP < 3 && DEPTH_VECTORS % 4 == 0 ? 4 : 2)
#define VALUE_TILES CEIL_DIV(GROUP, VALUE_ROWS)
#define DEPTH_VECTORS (DEPTH / LANES)
// Both inner loops prefetch once in this many steps. Rarer and longer bursts of prefetches stall.
#define PART 4

_Static_assert(DEPTH_VECTORS % 2 == 0 && KV_HEADS % SPAN == 0, "the plan chose the wrong kernel");
_Static_assert(BLOCK_KEYS % SCORE_KEYS == 0 && BLOCK_KEYS % PART == 0, "blocks hold whole tiles");

typedef vector_t rows_t[GROUP];

typedef struct {
  rows_t queries[SPAN][DEPTH_VECTORS], totals[SPAN][DEPTH_VECTORS];
  column_t scores[BLOCK_KEYS];
  size_t offsets[2][BLOCK_KEYS];
} scratch_t;

#include "scratch.h"

// The offsets in K or V of the tokens of this block and of the next.
typedef struct {
  const input_t *pool;
  const size_t *tokens, *next_tokens;
} block_t;

// For up to 4 query heads, prefetching several streams gains more bandwidth than their address
// arithmetic costs.
#define STREAMS (GROUP <= 4 ? 4 : 1)
#define TOKEN_LINES CEIL_DIV(SPAN * DEPTH * sizeof(input_t), CACHE_LINE)
#define BLOCK_LINES (BLOCK_KEYS * TOKEN_LINES)

INLINE void prefetch_share(block_t block, size_t share, size_t shares) {
  const size_t count = CEIL_DIV(BLOCK_LINES, shares);
  if (share * count >= BLOCK_LINES) return;
  for (size_t i = 0; i < count; ++i) {
    size_t turn = MIN(share * count + i, BLOCK_LINES - 1);
    size_t line = turn % STREAMS * (BLOCK_LINES / STREAMS) + turn / STREAMS;
    prefetch_to_l2(block.pool + block.next_tokens[line / TOKEN_LINES],
                   line % TOKEN_LINES * CACHE_LINE);
  }
}

INLINE void score_tile(scratch_t *restrict scratch, block_t keys, size_t key, size_t head,
                       size_t row, size_t rows) {
  const size_t tile = (key / SCORE_KEYS * SPAN + head) * SCORE_TILES + row / 4;
  const size_t tiles = BLOCK_KEYS / SCORE_KEYS * SPAN * SCORE_TILES;
  const size_t parts = CEIL_DIV(DEPTH_VECTORS, PART);
  const input_t *key_rows[SCORE_KEYS];
  vector_t sums[SCORE_KEYS][4];
  UNROLL for (size_t i = 0; i < SCORE_KEYS; ++i) {
    key_rows[i] = keys.pool + keys.tokens[key + i] + head * DEPTH;
    UNROLL for (size_t r = 0; r < 4; ++r) sums[i][r] = (vector_t){0};
  }
  _Pragma("clang loop unroll_count(16)") for (size_t v = 0; v < DEPTH_VECTORS; ++v) {
    if (v % PART == 0) prefetch_share(keys, tile * parts + v / PART, tiles * parts);
    const vector_t *queries = scratch->queries[head][v] + row;
    vector_t values[SCORE_KEYS];
    UNROLL for (size_t i = 0; i < SCORE_KEYS; ++i) values[i] = load_vector(key_rows[i], v);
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

INLINE void add_token(vector_t sums[VALUE_VECTORS][VALUE_ROWS], const input_t *restrict token,
                      const float *restrict weights, size_t rows) {
  vector_t values[VALUE_VECTORS];
  UNROLL for (size_t v = 0; v < VALUE_VECTORS; ++v) values[v] = load_vector(token, v);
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
  const input_t *pool = values.pool + strip * VALUE_VECTORS * LANES;
  rows_t *totals = scratch->totals[head] + strip % strips * VALUE_VECTORS;
  vector_t sums[VALUE_VECTORS][VALUE_ROWS];
  UNROLL for (size_t v = 0; v < VALUE_VECTORS; ++v)
    UNROLL for (size_t r = 0; r < rows; ++r) sums[v][r] = totals[v][row + r] * rescale[lane + r];
  size_t key = 0;
  NO_UNROLL for (size_t part = 0; part < count / PART; ++part) {
    prefetch_share(values, (strip * VALUE_TILES + tile) * parts + part,
                SPAN * strips * VALUE_TILES * parts);
    UNROLL for (size_t i = 0; i < PART; ++i, ++key)
      add_token(sums, pool + values.tokens[key], (float *)scratch->scores[key] + lane, rows);
  }
  NO_UNROLL for (; key < count; ++key)
    add_token(sums, pool + values.tokens[key], (float *)scratch->scores[key] + lane, rows);
  UNROLL for (size_t v = 0; v < VALUE_VECTORS; ++v)
    UNROLL for (size_t r = 0; r < rows; ++r) totals[v][row + r] = sums[v][r];
}

// Past `limit` the last token repeats, so that a whole tile can be scored.
INLINE void list_tokens(size_t *restrict offsets, const sequence_t *sequence, size_t first,
                        size_t limit) {
  NO_UNROLL for (size_t i = 0; i < BLOCK_KEYS; ++i)
    offsets[i] = token_offset(sequence, MIN(first + i, limit - 1));
}

INLINE void attend(scratch_t *restrict scratch, const input_t *keys, const input_t *values,
                   const sequence_t *sequence, column_t sums) {
  const size_t start = token_start(sequence, 0), limit = MIN(sequence->length, TOKENS);
  band_t band;
  clear_band(&band);
  for (size_t row = 0; QUERIES > 1 && row < TILE_ROWS; ++row)
    set_row(&band, row / LANES, row % LANES, token_start(sequence, row), token_limit(sequence, row));
  column_t maxima, rescale;
  EACH_VECTOR(v) maxima[v] = broadcast(LOWEST), sums[v] = (vector_t){0};
  if (limit) list_tokens(scratch->offsets[0], sequence, start, limit);
  NO_UNROLL for (size_t key = start, turn = 0; key < limit; key += BLOCK_KEYS, turn ^= 1) {
    size_t count = MIN(BLOCK_KEYS, limit - key);
    size_t *tokens = scratch->offsets[turn], *next_tokens = scratch->offsets[!turn];
    list_tokens(next_tokens, sequence, key + BLOCK_KEYS, limit);
    score_block(scratch, (block_t){keys, tokens, next_tokens}, count);
    cap_scores(scratch->scores, count);
    if (QUERIES > 1) mask_band(scratch->scores, &band, key, count);
    online_softmax(scratch->scores, count, maxima, sums, rescale);
    block_t block = {values, tokens, next_tokens};
    NO_UNROLL for (size_t strip = 0; strip < SPAN * DEPTH_VECTORS / VALUE_VECTORS; ++strip)
      UNROLL for (size_t tile = 0; tile < VALUE_TILES; ++tile)
        add_tile(scratch, block, count, (float *)rescale, strip, tile);
  }
}

void KERNEL_NAME(const input_t *q, size_t q_offset, const input_t *keys, size_t keys_offset,
                 const input_t *values, size_t values_offset, const int32_t *table,
                 size_t table_offset, const int32_t *lengths, size_t lengths_offset, float *out,
                 size_t out_offset, size_t workgroup) {
  size_t index = workgroup * SPAN, slot = take_scratch_slot();
  sequence_t sequence = find_sequence(table + table_offset, lengths + lengths_offset, index);
  scratch_t *scratch = &scratch_slots[slot].memory;
  q += q_offset + index * GROUP * DEPTH;
  out += out_offset + index * GROUP * DEPTH;
  NO_UNROLL for (size_t row = 0; row < ROWS; ++row)
    for (size_t v = 0; v < DEPTH_VECTORS; ++v) {
      scratch->queries[row / GROUP][v][row % GROUP] = load_vector(q + row * DEPTH, v) * SCALE;
      scratch->totals[row / GROUP][v][row % GROUP] = (vector_t){0};
    }
  column_t sums;
  attend(scratch, keys + keys_offset, values + values_offset, &sequence, sums);
  NO_UNROLL for (size_t row = 0; row < ROWS; ++row) {
    const rows_t *totals = scratch->totals[row / GROUP];
    vector_t factor = reciprocal(broadcast(sums[row / LANES][row % LANES]));
    for (size_t v = 0; v < DEPTH_VECTORS; v += 2)
      store_pair(out + row * DEPTH + v * LANES, totals[v][row % GROUP] * factor,
                 totals[v + 1][row % GROUP] * factor);
  }
  release_scratch_slot(slot);
}
