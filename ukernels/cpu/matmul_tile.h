// The inner loop of the packed kernels: a sliver of A times a panel of B, summed in registers.
//
// The including file defines panel_t, load_panel, and AHEAD_BYTES: how much each step fetches into
// L2, from the address `ahead` on.
#pragma once

#include "pack.h"

#define TILE_VECTORS (TILE_N / LANES)

// clang would regroup the i32 sums of unrolled steps, and spill the tile.
#ifdef INPUT_I32
#define UNROLL_STEPS NO_UNROLL
#else
#define UNROLL_STEPS _Pragma("clang loop unroll_count(4)")
#endif

// `rows` and `columns` are constants at every call, so an edge tile is as tight as a full one.
INLINE void multiply_tile(const lane_t *restrict sliver, const panel_t *restrict panel,
                          uintptr_t ahead, lane_t *c, const lane_t *start, size_t rows,
                          size_t columns, size_t steps, int accumulate) {
  const size_t vectors = CEIL_DIV(columns, LANES);
  vector_t sums[TILE_M][TILE_VECTORS];
  UNROLL for (size_t m = 0; m < rows; ++m)
    UNROLL for (size_t v = 0; v < vectors; ++v)
      sums[m][v] = accumulate ? load_first(start + m * C_STRIDE_M + v * LANES, columns - v * LANES)
                              : (vector_t){0};
  UNROLL_STEPS for (size_t step = 0; step < steps; ++step) {
    vector_t b[TILE_VECTORS];
    if (AHEAD_BYTES) __builtin_prefetch((const void *)(ahead + step * AHEAD_BYTES), 0, 2);
    UNROLL for (size_t v = 0; v < vectors; ++v) b[v] = load_panel(panel, step * TILE_N + v * LANES);
    UNROLL for (size_t m = 0; m < rows; ++m) {
      vector_t a = broadcast(sliver[m * SLIVER_ROW_STRIDE + step * SLIVER_STEP_STRIDE]);
      UNROLL for (size_t v = 0; v < vectors; ++v) sums[m][v] = multiply_add(sums[m][v], a, b[v]);
    }
  }
  UNROLL for (size_t m = 0; m < rows; ++m)
    UNROLL for (size_t v = 0; v < vectors; ++v)
      store_first(c + m * C_STRIDE_M + v * LANES, sums[m][v], columns - v * LANES);
}

INLINE void prefetch_tile(const lane_t *c, size_t offset) {
  UNROLL for (size_t m = 0; m < TILE_M; ++m)
    UNROLL for (size_t n = 0; n < TILE_N; n += CACHE_LINE / 4)
      prefetch(c, (offset + m * C_STRIDE_M + n) * sizeof *c);
}
