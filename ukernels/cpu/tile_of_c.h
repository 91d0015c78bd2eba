// Prefetches and stores a tile of C.
//
// The prefetches are spread over the PARTS parts of the loop before. A burst would take all of L1's
// fill buffers, and stall until the first line had arrived.
#pragma once

#include "matmul_sums.h"

#define TILE_VECTORS (TILE_N / LANES)

// Prefetches part `share` out of `shares` of a block of TILE_M rows by `length` elements.
INLINE void prefetch_share(const void *first, size_t element_bytes, size_t stride, size_t length,
                           size_t share, size_t shares) {
  const size_t width = CEIL_DIV(length * element_bytes, CACHE_LINE);
  const size_t count = CEIL_DIV(TILE_M * width, shares);
  if (share * count >= TILE_M * width) return;
  for (size_t i = 0, line = share * count; i < count; ++i, ++line)
    prefetch(first, line / width * stride * element_bytes + line % width * CACHE_LINE);
}

INLINE void prefetch_tile(cursor_t c, size_t k, size_t part) {
  if (SUMS_IN_SCRATCH)
    prefetch_share(c.partial, sizeof *c.partial, PARTIAL_STRIDE_M, TILE_N, part, PARTS);
#ifdef PANEL_WIDTH
  UNROLL for (size_t n = 0; n < TILE_N; n += PANEL_WIDTH)
    prefetch_share(c.result + COLUMN_AT(C, n), sizeof *c.result, C_STRIDE_M, MIN(PANEL_WIDTH, TILE_N),
                   part, PARTS);
#else
  if (C_STRIDE_N == 1 && (!SUMS_IN_SCRATCH || IS_LAST_BLOCK(k)))
    prefetch_share(c.result, sizeof *c.result, C_STRIDE_M, TILE_N, part, PARTS);
#endif
  UNROLL for (int i = 0; i < OPERANDS; ++i) {
    const size_t row = OPERAND_STRIDE(i, 1), column = OPERAND_STRIDE(i, 2);
    if (row && column && column <= 4 && IS_LAST_BLOCK(k))
      prefetch_share(c.operands[i], 1, row, TILE_N * column, part, PARTS);
  }
}

// One call for a whole tile lets the long chains of several vectors overlap.
static __attribute__((noinline, unused)) void finish_tile(cursor_t c, vector_t (*sums)[TILE_VECTORS],
                                                          size_t rows) {
  NO_UNROLL for (size_t m = 0; m < rows; ++m)
    UNROLL for (size_t v = 0; v < TILE_VECTORS; ++v)
      apply_epilogue(advance(c, m, v * LANES), sums[m][v], LANES);
}

INLINE void store_tile(cursor_t c, vector_t sums[TILE_M][TILE_VECTORS], size_t rows, size_t columns,
                       size_t k) {
  if (IS_LONG_EPILOGUE && columns == TILE_N && IS_LAST_BLOCK(k)) {
    vector_t kept[TILE_M][TILE_VECTORS];
    UNROLL for (size_t m = 0; m < rows; ++m)
      UNROLL for (size_t v = 0; v < TILE_VECTORS; ++v) kept[m][v] = sums[m][v];
    return finish_tile(c, kept, rows);
  }
  UNROLL for (size_t m = 0; m < rows; ++m)
    UNROLL for (size_t n = 0; n < columns; n += LANES)
      store_sums(advance(c, m, n), sums[m][n / LANES], columns - n, k);
}
