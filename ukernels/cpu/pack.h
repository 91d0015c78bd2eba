// Copies blocks of A and B into the order in which matmul_packed.c reads them. Widening and
// transposes happen here, so its inner loop is the same for every type and layout.
//
// As in GotoBLAS, a sliver is TILE_M rows of a block of A, and a panel is TILE_N columns of a block
// of B.
#pragma once

#include "vector.h"

// The number of lanes along K in a packed block.
#define BLOCK_STEPS (BLOCK_K / DEPTH_GROUP)

// The stride of each operand that is not 1.
#define A_LEAD (A_ALONG_K ? A_STRIDE_M : A_STRIDE_K)
#define B_LEAD (B_ALONG_N ? B_STRIDE_K : B_STRIDE_N)

// B is packed into panels of [step][TILE_N]. A cache line of padding maps each panel to different
// cache sets.
#define PANEL_LANES (BLOCK_STEPS * TILE_N + CACHE_LINE / 4)

// A is packed into slivers, which keep A's order in memory: the inner loop broadcasts single lanes,
// so neither order is faster. With A_IN_PLACE nothing is packed, and a sliver is A's own rows.
#if A_IN_PLACE
#define SLIVER_ROW_STRIDE (A_STRIDE_M / DEPTH_GROUP)
#define SLIVER_STEP_STRIDE 1
#define SLIVER_LANES 1
#define SLIVERS 1
#elif A_ALONG_K
#define SLIVER_ROW_STRIDE (BLOCK_STEPS + CACHE_LINE / 4)
#define SLIVER_STEP_STRIDE 1
#define SLIVER_LANES (TILE_M * SLIVER_ROW_STRIDE)
#define SLIVERS 1
#else
#define SLIVER_ROW_STRIDE 1
#define SLIVER_STEP_STRIDE TILE_M
#define SLIVER_LANES (BLOCK_STEPS * TILE_M + CACHE_LINE / 4)
// One sliver of a transposed A would use a fraction of each cache line that it loads.
#define SLIVERS 8
#endif

// How far along K to prefetch when K is strided, which the hardware prefetcher cannot follow.
#define PREFETCH_DEPTH 8

INLINE void prefetch_line(const input_t *line, size_t stride, size_t length) {
  for (size_t i = 0; i < length * sizeof *line; i += CACHE_LINE)
    prefetch(line, stride * sizeof *line + i);
}

#if A_ALONG_K
INLINE void pack_a(lane_t *restrict sliver, const input_t *restrict a, size_t lead, size_t rows,
                   size_t depth) {
  for (size_t row = 0; row < rows; ++row, a += lead, sliver += SLIVER_ROW_STRIDE) {
    size_t k = 0;
    for (; k + VECTOR_DEPTH <= depth; k += VECTOR_DEPTH)
      store(sliver + k / DEPTH_GROUP, load_along_depth(a + k, VECTOR_DEPTH));
    if (k < depth) store(sliver + k / DEPTH_GROUP, load_along_depth(a + k, depth - k));
  }
}
#else
INLINE void pack_a(lane_t *restrict slivers, const input_t *restrict a, size_t lead, size_t rows,
                   size_t depth) {
  for (size_t k = 0; k < depth; k += DEPTH_GROUP) {
    const input_t *line = a + k * lead;
    for (size_t i = 0; i < DEPTH_GROUP; ++i)
      prefetch_line(line, (PREFETCH_DEPTH + i) * lead, rows);
    lane_t *step = slivers + k / DEPTH_GROUP * TILE_M;
    // A whole vector overruns into the next step, which is written later, or into the padding.
    for (size_t m = 0; m < rows; m += TILE_M, step += SLIVER_LANES)
      UNROLL for (size_t row = 0; row < TILE_M; row += LANES)
        if (m + row < rows)
          store(step + row,
                load_across_depth(line + m + row, rows - m - row, lead, depth - k));
  }
}
#endif

INLINE lane_t *panel_column(lane_t *panels, size_t column) {
  return panels + column / TILE_N * PANEL_LANES + column % TILE_N;
}

#if B_ALONG_N
INLINE void pack_b_step(lane_t *restrict step, const input_t *restrict line, size_t lead,
                        size_t columns, size_t depth) {
  size_t n = 0;
  for (; n + TILE_N <= columns; n += TILE_N)
    UNROLL for (size_t i = 0; i < TILE_N; i += LANES)
      store(panel_column(step, n) + i,
            offset_b(load_across_depth(line + COLUMN_AT(B, n) + COLUMN_AT(B, i), LANES, lead, depth)));
  if (MAY_HAVE_REST(SIZE_N, TILE_N))
    for (; n < columns; n += LANES)
      store(panel_column(step, n),
            offset_b(load_across_depth(line + COLUMN_AT(B, n), columns - n, lead, depth)));
}

INLINE void pack_b(lane_t *restrict panels, const input_t *restrict b, size_t lead,
                   size_t columns, size_t depth) {
  size_t k = 0;
  for (; k + DEPTH_GROUP <= depth; k += DEPTH_GROUP, b += DEPTH_GROUP * lead) {
#ifdef PANEL_WIDTH
    for (size_t n = 0; n < columns; n += PANEL_WIDTH)
      prefetch_line(b + COLUMN_AT(B, n), 4 * PREFETCH_DEPTH * lead, DEPTH_GROUP * PANEL_WIDTH);
#else
    for (size_t i = 0; i < DEPTH_GROUP; ++i)
      prefetch_line(b, (PREFETCH_DEPTH + i) * lead, columns);
#endif
    pack_b_step(panels + k / DEPTH_GROUP * TILE_N, b, lead, columns, DEPTH_GROUP);
  }
  if (k < depth)
    pack_b_step(panels + k / DEPTH_GROUP * TILE_N, b, lead, columns,
                REST(SIZE_K, DEPTH_GROUP, depth - k));
}
#else
INLINE void pack_b_square(lane_t *restrict step, const input_t *restrict b, size_t lead,
                          size_t columns, size_t depth) {
  vector_t square[LANES];
  UNROLL for (size_t n = 0; n < LANES; ++n) {
    prefetch(b, (LANES + n) * lead * sizeof *b);
    square[n] = n < columns ? load_along_depth(b + n * lead, depth) : (vector_t){0};
  }
  transpose(square);
  UNROLL for (size_t i = 0; i < LANES; ++i) store(step + i * TILE_N, offset_b(square[i]));
}

INLINE void pack_b_strip(lane_t *restrict strip, const input_t *restrict b, size_t lead,
                         size_t columns, size_t depth) {
  size_t k = 0;
  for (; k + VECTOR_DEPTH <= depth; k += VECTOR_DEPTH)
    pack_b_square(strip + k / DEPTH_GROUP * TILE_N, b + k, lead, columns, VECTOR_DEPTH);
  if (MAY_HAVE_REST(SIZE_K, VECTOR_DEPTH) && k < depth)
    pack_b_square(strip + k / DEPTH_GROUP * TILE_N, b + k, lead, columns,
                  REST(SIZE_K, VECTOR_DEPTH, depth - k));
}

INLINE void pack_b(lane_t *restrict panels, const input_t *restrict b, size_t lead,
                   size_t columns, size_t depth) {
  size_t n = 0;
  for (; n + LANES <= columns; n += LANES)
    pack_b_strip(panel_column(panels, n), b + n * lead, lead, LANES, depth);
  if (MAY_HAVE_REST(SIZE_N, LANES) && n < columns)
    pack_b_strip(panel_column(panels, n), b + n * lead, lead, REST(SIZE_N, LANES, columns - n), depth);
}
#endif
