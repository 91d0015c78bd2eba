// The inner loop of the packed kernels: a sliver of A times a panel of B, summed in registers.
//
// The including file defines panel_t, load_panel, and AHEAD_BYTES: how much each step fetches into
// L2, from the address `ahead` on.
#pragma once

#include "pack.h"

#define TILE_VECTORS (TILE_N / LANES)

// With so few columns, A comes from memory about as fast as the tiles use it.
#define STREAMS_A (A_IN_PLACE && BLOCK_N <= 2 * TILE_N)
#define LINE_STEPS (CACHE_LINE / 4)
// Along a long row, or else in the next sliver.
#define STREAM_AHEAD_BYTES (BLOCK_K < 512 ? TILE_M * A_STRIDE_M * 4 : 512)

// As many of these rows as are packed at once.
INLINE void prepare_a(lane_t *slivers, const input_t *a, place_t c, size_t rows, size_t depth) {
  pack_a(slivers, a, MIN(SLIVERS * TILE_M, rows), depth);
  find_excess(c, a, MIN(SLIVERS * TILE_M, rows), depth);
}

INLINE void add_steps(vector_t sums[TILE_M][TILE_VECTORS], const lane_t *restrict sliver,
                      const panel_t *restrict panel, uintptr_t ahead, size_t rows, size_t vectors,
                      size_t first, size_t steps) {
  UNROLL_STEPS for (size_t step = first; step < first + steps; ++step) {
    vector_t b[TILE_VECTORS];
    if (AHEAD_BYTES) prefetch_to_l2((const void *)ahead, step * AHEAD_BYTES);
    UNROLL for (size_t v = 0; v < vectors; ++v) b[v] = load_panel(panel, step * TILE_N + v * LANES);
    UNROLL for (size_t m = 0; m < rows; ++m) {
      vector_t a = broadcast(sliver[m * SLIVER_ROW_STRIDE + step * SLIVER_STEP_STRIDE]);
      UNROLL for (size_t v = 0; v < vectors; ++v)
        sums[m][v] = multiply_add_in_order(sums[m][v], a, b[v]);
    }
  }
}

INLINE size_t steps_from(size_t k) { return CEIL_DIV(MIN(BLOCK_K, SIZE_K - k), DEPTH_GROUP); }

// `rows` and `columns` are constants at every call, so an edge tile is as tight as a full one.
INLINE void multiply_tile(const lane_t *restrict sliver, const panel_t *restrict panel,
                          uintptr_t ahead, place_t c, size_t rows, size_t columns, size_t k) {
  const size_t vectors = CEIL_DIV(columns, LANES), steps = steps_from(k);
  vector_t sums[TILE_M][TILE_VECTORS];
  UNROLL for (size_t m = 0; m < rows; ++m)
    UNROLL for (size_t n = 0; n < columns; n += LANES)
      sums[m][n / LANES] = load_sums(moved(c, m, n), columns - n, k);
  size_t step = 0;
  NO_UNROLL for (; STREAMS_A && step + LINE_STEPS <= steps; step += LINE_STEPS) {
    UNROLL for (size_t m = 0; m < rows; ++m)
      prefetch(sliver + m * SLIVER_ROW_STRIDE + step, STREAM_AHEAD_BYTES);
    add_steps(sums, sliver, panel, ahead, rows, vectors, step, LINE_STEPS);
  }
  add_steps(sums, sliver, panel, ahead, rows, vectors, step, steps - step);
  UNROLL for (size_t m = 0; m < rows; ++m)
    UNROLL for (size_t n = 0; n < columns; n += LANES)
      store_sums(moved(c, m, n), sums[m][n / LANES], columns - n, k);
}

INLINE void prefetch_rows(const void *first, size_t stride, size_t element_bytes) {
  UNROLL for (size_t m = 0; m < TILE_M; ++m)
    UNROLL for (size_t i = 0; i < TILE_N * element_bytes; i += CACHE_LINE)
      prefetch(first, m * stride * element_bytes + i);
}

INLINE void prefetch_tile(place_t c, size_t k) {
  if (RESTS_APART) prefetch_rows(c.rest, REST_STRIDE_M, sizeof *c.rest);
  if (C_STRIDE_N == 1 && (!RESTS_APART || is_last_block(k)))
    prefetch_rows(c.result, C_STRIDE_M, sizeof *c.result);
  if (BIAS_STRIDE_M && BIAS_STRIDE_N == 1 && is_last_block(k))
    prefetch_rows(c.bias, BIAS_STRIDE_M, sizeof *c.bias);
}
