// The two products of attention on one tile of query rows.
//
// Each query row has a lane of its own. So both products broadcast single values of K and V, which
// never have to be transposed.
//
// The generated source defines:
//   KEY_DEPTH, VALUE_DEPTH   the length of a row of Q and K, and of one of V and the output
//   TILE_ROWS                query rows in registers at once, a multiple of LANES
//   TILE_SCALARS             keys, or columns of V, in registers at once
//   BLOCK_KEYS               keys in one step of the online softmax
//   BLOCK_ROWS               query rows of a workgroup, which share each staged block of keys
#pragma once

#include "softmax.h"

_Static_assert(TILE_ROWS % LANES == 0 && BLOCK_ROWS % TILE_ROWS == 0 &&
                   BLOCK_KEYS % TILE_SCALARS == 0 && BLOCK_KEYS % LANES == 0,
               "blocks hold whole tiles");

#define TILES (BLOCK_ROWS / TILE_ROWS)

// Rows of K or V in f32. The spare line puts a column's values in different cache sets.
#define STAGED_WIDTH(depth) (ROUND_UP(depth, CACHE_LINE / 4) + CACHE_LINE / 4)

// Rows of a tensor to read ahead of their use, a few beside each tile, so that memory is busy
// while the arithmetic is. The kernel says where each is.
typedef struct {
  const input_t *rows[BLOCK_KEYS];
  size_t next, count;
} lookahead_t;

INLINE void start_block(lookahead_t *ahead, size_t first, size_t limit) {
  ahead->next = 0, ahead->count = first < limit ? MIN(BLOCK_KEYS, limit - first) : 0;
}

INLINE void fetch_ahead(lookahead_t *ahead, size_t rows, size_t depth) {
  for (size_t end = MIN(ahead->next + rows, ahead->count); ahead->next < end; ++ahead->next)
    UNROLL for (size_t i = 0; i < depth * sizeof(input_t); i += CACHE_LINE)
      prefetch(ahead->rows[ahead->next], i);
}

// Widens the rows that were read ahead.
INLINE void stage_rows(float *restrict staged, const lookahead_t *ahead, size_t stride,
                       size_t depth) {
  NO_UNROLL for (size_t i = 0; i < ahead->count; ++i, staged += STAGED_WIDTH(depth)) {
    const input_t *restrict row = ahead->rows[i];
    const size_t rest = depth % LANES, whole = depth - rest;
    _Pragma("clang loop unroll_count(16)") for (size_t d = 0; d < whole; d += LANES)
      store(staged + d, load_inputs(row + d * stride, stride, LANES));
    if (rest) store(staged + whole, load_inputs(row + whole * stride, stride, rest));
  }
}

// Transposes and scales LANES rows of Q into vector `v` of a tile.
INLINE void pack_queries(column_t *restrict packed, size_t v, const input_t *const rows[LANES],
                         size_t stride, float scale) {
  NO_UNROLL for (size_t d = 0; d < KEY_DEPTH; d += LANES) {
    size_t depth = KEY_DEPTH % LANES ? KEY_DEPTH - d : LANES;
    vector_t square[LANES];
    UNROLL for (size_t i = 0; i < LANES; ++i)
      square[i] = load_inputs(rows[i] + d * stride, stride, depth);
    transpose(square);
    UNROLL for (size_t i = 0; i < LANES; ++i)
      if (i < depth) packed[d + i][v] = square[i] * scale;
  }
}

// The reverse, into the first `count` of the rows.
INLINE void write_rows(output_t *const rows[LANES], size_t count, size_t stride,
                       const column_t *restrict totals, size_t v, size_t columns,
                       vector_t factor) {
  NO_UNROLL for (size_t d = 0; d < columns; d += LANES) {
    size_t depth = columns % LANES ? columns - d : LANES;
    vector_t square[LANES];
    UNROLL for (size_t i = 0; i < LANES; ++i)
      square[i] = i < depth ? totals[d + i][v] * factor : (vector_t){0};
    transpose(square);
    UNROLL for (size_t i = 0; i < LANES; ++i)
      if (i < count) store_outputs(rows[i] + d * stride, stride, square[i], depth);
  }
}

// sums[i] += scalars[i * across + step * along] * columns[step], over the steps.
INLINE void add_products(column_t sums[TILE_SCALARS], size_t count, const float *restrict scalars,
                         size_t across, size_t along, const column_t *restrict columns,
                         size_t steps) {
  _Pragma("clang loop unroll_count(4)") for (size_t step = 0; step < steps; ++step)
    UNROLL for (size_t i = 0; i < count; ++i) {
      vector_t scalar = broadcast(scalars[i * across + step * along]);
      EACH_VECTOR(v) sums[i][v] += scalar * columns[step][v];
    }
}

// Whole tiles of keys are scored, so `scores` past `count` hold nothing of use.
INLINE void score_keys(column_t *restrict scores, const column_t *restrict queries,
                       const float *restrict keys, size_t count, lookahead_t *ahead) {
  NO_UNROLL for (size_t key = 0; key < count; key += TILE_SCALARS) {
    fetch_ahead(ahead, CEIL_DIV(TILE_SCALARS, TILES), KEY_DEPTH);
    column_t sums[TILE_SCALARS];
    UNROLL for (size_t i = 0; i < TILE_SCALARS; ++i) EACH_VECTOR(v) sums[i][v] = (vector_t){0};
    const size_t width = STAGED_WIDTH(KEY_DEPTH);
    add_products(sums, TILE_SCALARS, keys + key * width, width, 1, queries, KEY_DEPTH);
    UNROLL for (size_t i = 0; i < TILE_SCALARS; ++i) EACH_VECTOR(v) scores[key + i][v] = sums[i][v];
  }
}

INLINE void add_value_tile(column_t *restrict totals, size_t columns, const column_t rescale,
                           const float *restrict values, size_t width,
                           const column_t *restrict weights, size_t count) {
  column_t sums[TILE_SCALARS];
  UNROLL for (size_t i = 0; i < columns; ++i) EACH_VECTOR(v) sums[i][v] = totals[i][v] * rescale[v];
  add_products(sums, columns, values, 1, width, weights, count);
  UNROLL for (size_t i = 0; i < columns; ++i) EACH_VECTOR(v) totals[i][v] = sums[i][v];
}

// totals = totals * rescale + the staged values under their weights. The tiles are of even
// width, since a narrow last one would have too few sums to hide the latency of an FMA.
INLINE void add_values(column_t *restrict totals, size_t columns, const column_t rescale,
                       const float *restrict values, const column_t *restrict weights,
                       size_t count, lookahead_t *ahead) {
  const size_t tiles = CEIL_DIV(columns, TILE_SCALARS), each = columns / tiles;
  const size_t width = STAGED_WIDTH(columns), share = CEIL_DIV(BLOCK_KEYS, tiles * TILES);
  size_t d = 0;
  if (columns % tiles)
    NO_UNROLL for (; d < columns % tiles * (each + 1); d += each + 1) {
      fetch_ahead(ahead, share, columns);
      add_value_tile(totals + d, each + 1, rescale, values + d, width, weights, count);
    }
  NO_UNROLL for (; d < columns; d += each) {
    fetch_ahead(ahead, share, columns);
    add_value_tile(totals + d, each, rescale, values + d, width, weights, count);
  }
}
