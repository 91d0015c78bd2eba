// The two products of attention on one tile of query rows.
//
// Each query row has a lane of its own. So both products broadcast single values of K and V, which
// never have to be transposed. With BF16_PAIRS a step of either product takes two values: Q and K
// are paired along their depth, and V and the weights, which are rounded to bf16, along the keys.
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

#define KEY_STEPS CEIL_DIV(KEY_DEPTH, DEPTH_GROUP)
#define VALUE_STEPS (BLOCK_KEYS / DEPTH_GROUP)

// A block of K or V is "staged": copied to scratch memory in the form that multiply_add takes. This
// is the length of a staged row in lanes. A cache line of padding maps the values of a column to
// different cache sets.
#define STAGED_WIDTH(depth) (ROUND_UP(depth, CACHE_LINE / 4) + CACHE_LINE / 4)

// The rows of the next block of K or V, which the including kernel lists. They are prefetched one
// at a time inside the products, so that memory is busy while the arithmetic is. A burst of
// prefetches would stall.
typedef struct {
  const input_t *rows[BLOCK_KEYS];
  size_t next, count;
} lookahead_t;

INLINE void start_block(lookahead_t *ahead, size_t first, size_t limit) {
  ahead->next = 0, ahead->count = first < limit ? MIN(BLOCK_KEYS, limit - first) : 0;
}

// A schedule prefetches one row of `depth` elements in every `period` steps.
typedef struct {
  lookahead_t *ahead;
  size_t depth, period;
} schedule_t;

// Spreads a block's prefetches over a product that takes `steps` steps in each of the workgroup's
// tiles.
INLINE schedule_t schedule_prefetches(lookahead_t *ahead, size_t depth, size_t steps) {
  return (schedule_t){ahead, depth, MAX(steps * TILES / BLOCK_KEYS / 4, 1) * 4};
}

INLINE void prefetch_row(schedule_t schedule) {
  if (schedule.ahead->next == schedule.ahead->count) return;
  const input_t *row = schedule.ahead->rows[schedule.ahead->next++];
  UNROLL for (size_t i = 0; i < schedule.depth * sizeof *row; i += CACHE_LINE)
    prefetch_to_l2(row, i);
}

// The stage_ functions copy the prefetched rows into the form that their product takes.
INLINE void stage_key_rows(float *restrict staged, const lookahead_t *ahead, size_t stride) {
  NO_UNROLL for (size_t i = 0; i < ahead->count; ++i, staged += STAGED_WIDTH(KEY_STEPS)) {
    const input_t *restrict row = ahead->rows[i];
    _Pragma("clang loop unroll_count(16)") for (size_t d = 0; d < KEY_DEPTH; d += VECTOR_DEPTH)
      store(staged + d / DEPTH_GROUP, load_steps(row + d * stride, stride, KEY_DEPTH - d));
  }
}

INLINE void stage_value_step(float *restrict staged, const input_t *const *rows, size_t count,
                             size_t stride, size_t depth) {
  const input_t *restrict first = rows[0], *restrict last = rows[count - 1];
  _Pragma("clang loop unroll_count(16)") for (size_t d = 0; d < depth; d += LANES) {
    vector_t values = load_inputs(first + d * stride, stride, depth - d), next = {0};
    if (count > 1) next = load_inputs(last + d * stride, stride, depth - d);
    store(staged + d, BF16_PAIRS ? pack_bf16_pairs((bits_t)values, (bits_t)next) : values);
  }
}

INLINE void stage_value_rows(float *restrict staged, const lookahead_t *ahead, size_t stride,
                             size_t depth) {
  size_t i = 0;
  NO_UNROLL for (; i + DEPTH_GROUP <= ahead->count; i += DEPTH_GROUP, staged += STAGED_WIDTH(depth))
    stage_value_step(staged, ahead->rows + i, DEPTH_GROUP, stride, depth);
  if (BF16_PAIRS && i < ahead->count) stage_value_step(staged, ahead->rows + i, 1, stride, depth);
}

// Transposes LANES rows of Q into vector `v` of a tile, and scales them. With BF16_PAIRS,
// score_keys scales the f32 scores instead.
INLINE void pack_queries(column_t *restrict packed, size_t v, const input_t *const rows[LANES],
                         size_t stride, float scale) {
  NO_UNROLL for (size_t d = 0; d < KEY_DEPTH; d += VECTOR_DEPTH) {
    size_t depth = KEY_DEPTH % VECTOR_DEPTH ? KEY_DEPTH - d : VECTOR_DEPTH;
    vector_t square[LANES];
    UNROLL for (size_t i = 0; i < LANES; ++i)
      square[i] = load_steps(rows[i] + d * stride, stride, depth);
    transpose(square);
    UNROLL for (size_t i = 0; i < LANES; ++i)
      if (i * DEPTH_GROUP < depth)
        packed[d / DEPTH_GROUP + i][v] = BF16_PAIRS ? square[i] : square[i] * scale;
  }
}

// Transposes vector `v` of a tile back, times `factor`, into the first `count` of `rows`.
INLINE void write_rows(output_t *const rows[LANES], size_t count, size_t stride,
                       const column_t *restrict totals, size_t v, size_t columns,
                       vector_t factor) {
  NO_UNROLL for (size_t d = 0; d < columns; d += LANES) {
    size_t depth = columns % LANES ? columns - d : LANES;
    vector_t square[LANES];
    UNROLL for (size_t i = 0; i < LANES; ++i)
      square[i] = i < depth ? normalised(totals[d + i][v], factor) : (vector_t){0};
    transpose(square);
    UNROLL for (size_t i = 0; i < LANES; ++i)
      if (i < count) store_outputs(rows[i] + d * stride, stride, square[i], depth);
  }
}

INLINE void add_step(column_t sums[TILE_SCALARS], size_t count, const float *restrict scalars,
                     size_t across, const column_t source) {
  // Without this copy, clang would load the column again after each asm statement.
  column_t column;
  EACH_VECTOR(v) column[v] = source[v];
  UNROLL for (size_t i = 0; i < count; ++i, scalars += across) {
    const vector_t scalar = broadcast(*scalars);
    EACH_VECTOR(v)
      sums[i][v] = TILE_VECTORS == 1 ? multiply_add_once(sums[i][v], scalars, column[v])
                                     : multiply_add(sums[i][v], scalar, column[v]);
  }
}

// sums[i] += scalars[i * across + step * along] * columns[step], over the steps.
INLINE void add_products(column_t sums[TILE_SCALARS], size_t count, const float *restrict scalars,
                         size_t across, size_t along, const column_t *restrict columns,
                         size_t steps, schedule_t schedule) {
  size_t step = 0;
  NO_UNROLL for (size_t part = 0; part < steps / schedule.period; ++part) {
    prefetch_row(schedule);
    UNROLL_STEPS for (size_t i = 0; i < schedule.period; ++i, ++step)
      add_step(sums, count, scalars + step * along, across, columns[step]);
  }
  if (step < steps) prefetch_row(schedule);
  UNROLL_STEPS for (; step < steps; ++step)
    add_step(sums, count, scalars + step * along, across, columns[step]);
}

// Whole tiles of keys are scored, so the `scores` past `count` are garbage.
INLINE void score_keys(column_t *restrict scores, const column_t *restrict queries,
                       const float *restrict keys, size_t count, float scale, lookahead_t *ahead) {
  const schedule_t schedule =
      schedule_prefetches(ahead, KEY_DEPTH, BLOCK_KEYS / TILE_SCALARS * KEY_STEPS);
  NO_UNROLL for (size_t key = 0; key < count; key += TILE_SCALARS) {
    column_t sums[TILE_SCALARS];
    UNROLL for (size_t i = 0; i < TILE_SCALARS; ++i) EACH_VECTOR(v) sums[i][v] = (vector_t){0};
    const size_t width = STAGED_WIDTH(KEY_STEPS);
    add_products(sums, TILE_SCALARS, keys + key * width, width, 1, queries, KEY_STEPS, schedule);
    UNROLL for (size_t i = 0; i < TILE_SCALARS; ++i)
      EACH_VECTOR(v) scores[key + i][v] = BF16_PAIRS ? sums[i][v] * scale : sums[i][v];
  }
}

INLINE void add_value_tile(column_t *restrict totals, size_t columns, const column_t rescale,
                           const float *restrict values, size_t width,
                           const column_t *restrict weights, size_t steps, schedule_t schedule) {
  column_t sums[TILE_SCALARS];
  UNROLL for (size_t i = 0; i < columns; ++i) EACH_VECTOR(v) sums[i][v] = totals[i][v] * rescale[v];
  add_products(sums, columns, values, 1, width, weights, steps, schedule);
  UNROLL for (size_t i = 0; i < columns; ++i) EACH_VECTOR(v) totals[i][v] = sums[i][v];
}

// totals = totals * rescale + weights x staged values. The columns are split evenly among the
// tiles, since a narrow last tile would have too few sums to hide the latency of an FMA.
INLINE void add_values(column_t *restrict totals, size_t columns, const column_t rescale,
                       const float *restrict values, column_t *restrict weights, size_t count,
                       lookahead_t *ahead) {
  if (BF16_PAIRS) pair_weights(weights, count);
  const size_t steps = CEIL_DIV(count, DEPTH_GROUP);
  const size_t tiles = CEIL_DIV(columns, TILE_SCALARS), each = columns / tiles;
  const size_t width = STAGED_WIDTH(columns);
  const schedule_t schedule = schedule_prefetches(ahead, columns, tiles * VALUE_STEPS);
  size_t d = 0;
  if (columns % tiles)
    NO_UNROLL for (; d < columns % tiles * (each + 1); d += each + 1)
      add_value_tile(totals + d, each + 1, rescale, values + d, width, weights, steps, schedule);
  NO_UNROLL for (; d < columns; d += each)
    add_value_tile(totals + d, each, rescale, values + d, width, weights, steps, schedule);
}
