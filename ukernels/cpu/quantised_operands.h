// What the quantised kernels take in place of B.
#pragma once

#include "quantised_packing.h"

typedef struct {
  // With IS_PACKED, `codes` holds the panels.
  weights_t weights;
  // The scales of A, if that is quantised too, and the block's first row and column.
  const uint8_t *a_scales;
  size_t m, n;
} quantised_t;

#define B_TYPE quantised_t
#define ENTRY_POINT "quantised_entry.h"
#define TILE_PANELS (TILE_N / LANES)

// The panels of `columns` columns from the block's column `n` on, with the chunks from `first` up
// to `end`. Unless they were packed at load, they are now packed into `spare`.
INLINE const quantised_panel_t *panels_at(quantised_t b, quantised_panel_t *spare, size_t n,
                                          size_t columns, size_t first, size_t end) {
  if (IS_PACKED) return (const quantised_panel_t *)b.weights.codes + (b.n + n) / LANES;
  NO_UNROLL for (size_t i = 0; i < columns; i += LANES)
    pack_panel(&spare[i / LANES], b.weights, b.n + n + i, first, end);
  return spare;
}
