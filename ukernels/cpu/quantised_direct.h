// The loops of the kernels that multiply codes straight from their panels.
//
// BLOCK_M rows of A are staged along all of K. Each TILE_N columns then pass by every tile of rows,
// a run of RUN codes at a time. A run's sums are scaled and added to the tile's totals.
//
// The including file defines RUN and staged_row_t before, and stage_row and add_run after.
#pragma once

#define RUNS (CHUNKS * CHUNK / RUN)
#define RUN_WORDS (RUN / WORD_CODES)
#define TILES_M CEIL_DIV(BLOCK_M, TILE_M)

// clang then loads again what it has already loaded through the pointer.
#define FORGET(pointer) __asm__ volatile("" : "+r"(pointer))

typedef vector_t totals_t[TILE_M][TILE_PANELS];

typedef struct {
  totals_t totals;
  staged_row_t rows[BLOCK_M];
  quantised_panel_t spare[IS_PACKED ? 0 : TILE_PANELS];
} workspace_t;

#include "matmul.h"

INLINE void stage_row(staged_row_t *restrict staged, const input_t *restrict a, quantised_t b,
                      size_t m);
INLINE void add_run(totals_t totals, const staged_row_t *restrict a,
                    const quantised_panel_t *panels, size_t run, size_t rows,
                    size_t vectors);

#define RUN_BYTES (RUN_WORDS * sizeof(bits_t))
#define RUNS_AHEAD MIN(CEIL_DIV(8192 / TILE_PANELS, RUN_BYTES), RUNS)

INLINE void prefetch_bytes(const quantised_panel_t *panel, size_t bytes) {
  if (TILES_M == 1)
    prefetch(panel, bytes);
  else
    prefetch_to_l2(panel, bytes);
}

INLINE void prefetch_run(const quantised_panel_t *panel, size_t run) {
  const size_t chunk = run * RUN / CHUNK;
  UNROLL for (size_t i = 0; i < RUN_BYTES; i += CACHE_LINE) prefetch_bytes(panel, run * RUN_BYTES + i);
  prefetch_bytes(panel, offsetof(panel_contents_t, scales) + chunk * sizeof(scale_t[LANES]));
  if (HAS_ZEROS)
    prefetch_bytes(panel, offsetof(panel_contents_t, zeros) + chunk * sizeof(zero_t[LANES]));
}

// A single tile of rows prefetches just ahead of itself. Several share the next columns' panels.
INLINE void prefetch_panels(const quantised_panel_t *panels, size_t run, size_t tile) {
  if (TILES_M == 1) {
    const int wraps = run + RUNS_AHEAD >= RUNS;
    UNROLL for (size_t v = 0; v < TILE_PANELS; ++v)
      prefetch_run(panels + wraps * TILE_PANELS + v, run + RUNS_AHEAD - wraps * RUNS);
  } else if (tile < TILE_PANELS) {
    UNROLL for (size_t v = 0; v < TILE_PANELS; v += TILES_M)
      prefetch_run(panels + TILE_PANELS + (tile + v) % TILE_PANELS, run);
  }
}

INLINE void multiply_tile(workspace_t *scratch, const quantised_panel_t *panels,
                          cursor_t c, size_t m, size_t rows, size_t columns) {
  UNROLL for (size_t i = 0; i < rows; ++i)
    UNROLL for (size_t n = 0; n < columns; n += LANES)
      scratch->totals[i][n / LANES] = load_sums(advance(c, m + i, n), columns - n, 0);
  NO_UNROLL for (size_t run = 0; run < RUNS; ++run) {
    if (IS_PACKED) prefetch_panels(panels, run, m / TILE_M);
    // The totals stay in memory, since a run's sums need the registers.
    totals_t *totals = &scratch->totals;
    FORGET(totals);
    add_run(*totals, &scratch->rows[m], panels, run, rows, CEIL_DIV(columns, LANES));
  }
  UNROLL for (size_t i = 0; i < rows; ++i)
    UNROLL for (size_t n = 0; n < columns; n += LANES)
      finish_sums(advance(c, m + i, n), scratch->totals[i][n / LANES], columns - n);
}

INLINE void multiply_columns(workspace_t *scratch, quantised_t b, cursor_t c, size_t n,
                             size_t rows, size_t columns) {
  const quantised_panel_t *panels = panels_at(b, scratch->spare, n, columns, 0, CHUNKS);
  size_t m = 0;
  NO_UNROLL for (; m + TILE_M <= rows; m += TILE_M)
    multiply_tile(scratch, panels, advance(c, 0, n), m, TILE_M, columns);
  WITH_LAST_HEIGHT(rows - m, multiply_tile(scratch, panels, advance(c, 0, n), m, height, columns))
}

INLINE void multiply_block(const input_t *restrict a, quantised_t b, cursor_t c, size_t rows,
                           size_t columns, workspace_t *scratch) {
  NO_UNROLL for (size_t m = 0; m < rows; ++m) stage_row(&scratch->rows[m], a, b, m);
  size_t n = 0;
  NO_UNROLL for (; n + TILE_N <= columns; n += TILE_N)
    multiply_columns(scratch, b, c, n, rows, TILE_N);
  if (SIZE_N % TILE_N && n < columns) multiply_columns(scratch, b, c, n, rows, SIZE_N % TILE_N);
}
