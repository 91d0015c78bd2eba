// The inner loop of the packed kernels: a sliver of A times a panel of B, summed in registers.
//
// The loop runs in parts of PART_STEPS steps, and each part prefetches a few cache lines that later
// tiles need.
//
// The including file defines panel_t, load_panel and ahead_t. An ahead_t holds what
// prefetch_in_part and prefetch_in_step need to find the next operands.
#pragma once

#include "pack.h"

// Only AMX has a tile this tall.
#define USES_TILES (TILE_M == 32)
#define PART_STEPS (CACHE_LINE / 4)
#define PARTS CEIL_DIV(BLOCK_STEPS, PART_STEPS)

#include "tile_of_c.h"

INLINE void prefetch_in_part(ahead_t ahead, size_t part);
INLINE void prefetch_in_step(ahead_t ahead, size_t step);

// Packs up to SLIVERS slivers of A, and computes their compensation terms.
INLINE void prepare_a(lane_t *slivers, const input_t *a, cursor_t c, size_t rows, size_t depth) {
  if (!A_IN_PLACE) pack_a(slivers, a, A_LEAD, MIN(SLIVERS * TILE_M, rows), depth);
  compute_compensation(c, a, MIN(SLIVERS * TILE_M, rows), depth);
}

#define STEPS_FROM(k) CEIL_DIV(MIN(BLOCK_K, CALL_K - (k)), DEPTH_GROUP)

#if defined(__aarch64__) && LANES == 4 && \
    (BF16_PAIRS ? __ARM_FEATURE_BF16 : DEPTH_GROUP == 4 && __ARM_FEATURE_MATMUL_INT8)
#include "matmul_mmla.h"
#else
INLINE void swap_squares(vector_t sums[TILE_M][TILE_VECTORS], size_t rows, size_t vectors) {
  (void)sums, (void)rows, (void)vectors;
}

INLINE void add_steps(vector_t sums[TILE_M][TILE_VECTORS], const lane_t *restrict sliver,
                      const panel_t *restrict panel, ahead_t ahead, size_t rows, size_t vectors,
                      size_t first, size_t steps) {
  UNROLL_STEPS for (size_t step = first; step < first + steps; ++step) {
    vector_t b[TILE_VECTORS];
    prefetch_in_step(ahead, step);
    UNROLL for (size_t v = 0; v < vectors; ++v) b[v] = load_panel(panel, step * TILE_N + v * LANES);
    UNROLL for (size_t m = 0; m < rows; ++m) {
      vector_t a = broadcast(sliver[m * SLIVER_ROW_STRIDE + step * SLIVER_STEP_STRIDE]);
      UNROLL for (size_t v = 0; v < vectors; ++v)
        sums[m][v] = multiply_add_in_order(sums[m][v], a, b[v]);
    }
  }
}
#endif

#if USES_TILES
#include "matmul_amx.h"
#else
// `rows` and `columns` are constants at every call, so an edge tile is as tight as a full one.
INLINE void multiply_tile(const lane_t *restrict sliver, const panel_t *restrict panel,
                          ahead_t ahead, cursor_t c, cursor_t next_c, size_t rows, size_t columns,
                          size_t k) {
  const size_t vectors = CEIL_DIV(columns, LANES), steps = STEPS_FROM(k);
  vector_t sums[TILE_M][TILE_VECTORS];
  UNROLL for (size_t m = 0; m < rows; ++m)
    UNROLL for (size_t n = 0; n < columns; n += LANES)
      sums[m][n / LANES] = load_sums(advance(c, m, n), columns - n, k);
  swap_squares(sums, rows, vectors);
  size_t part = 0;
  NO_UNROLL for (; part < steps / PART_STEPS; ++part) {
    prefetch_in_part(ahead, part);
    prefetch_tile(next_c, k, part);
    add_steps(sums, sliver, panel, ahead, rows, vectors, part * PART_STEPS, PART_STEPS);
  }
  if (steps % PART_STEPS) {
    prefetch_in_part(ahead, part);
    prefetch_tile(next_c, k, part);
    add_steps(sums, sliver, panel, ahead, rows, vectors, part * PART_STEPS, steps % PART_STEPS);
  }
  swap_squares(sums, rows, vectors);
  store_tile(c, sums, rows, columns, k);
}
#endif
