// The general matmul kernel.
//
// BLOCK_K x BLOCK_N of B is packed to stay in L2. A sliver of TILE_M rows of A stays in L1
// while it sweeps that block, and TILE_M x TILE_N of C stays in registers. Workgroups share
// nothing, so one dispatch does all the work and no thread waits at a barrier.
#include "pack.h"

_Static_assert(BLOCK_K % VECTOR_DEPTH == 0, "packing writes whole vectors");
_Static_assert(BLOCK_M % TILE_M == 0 && BLOCK_N % TILE_N == 0 && TILE_N % LANES == 0,
               "only the last tile of C may be partial");

typedef struct {
  lane_t panels[BLOCK_N / TILE_N * PANEL_LANES];
  lane_t slivers[SLIVERS * SLIVER_LANES];
} workspace_t;

typedef lane_t panel_t;

INLINE vector_t load_panel(const panel_t *panel, size_t lane) { return load(panel + lane); }

// `a` is the first row of this sliver in A, whose rows lie `lead` apart. `tile` counts the tiles of C
// that the sliver has finished.
typedef struct {
  const input_t *a;
  size_t lead, tile;
} ahead_t;

#include "matmul.h"
#include "matmul_tile.h"

// When a block has this few columns, A comes from memory about as fast as the tiles use it.
#define STREAMS_A (A_IN_PLACE && BLOCK_N <= 2 * TILE_N)
// The prefetch distance leads further along a long row, or else into the next sliver.
#define STREAM_AHEAD_BYTES (BLOCK_STEPS < 512 ? TILE_M * ahead.lead * sizeof(input_t) : 512)

INLINE void prefetch_in_part(ahead_t ahead, size_t part) {
  if (STREAMS_A)
    UNROLL for (size_t m = 0; m < TILE_M; ++m)
      prefetch(ahead.a + m * ahead.lead + part * PART_STEPS * DEPTH_GROUP, STREAM_AHEAD_BYTES);
  else if (A_ALONG_K)
    prefetch_share(ahead.a + TILE_M * ahead.lead, sizeof *ahead.a, ahead.lead, BLOCK_K,
                   ahead.tile * PARTS + part, BLOCK_N / TILE_N * PARTS);
}

INLINE void prefetch_in_step(ahead_t ahead, size_t step) { (void)ahead, (void)step; }

INLINE void sweep(const lane_t *restrict sliver, const lane_t *restrict panel, const input_t *a,
                  cursor_t c, size_t rows, size_t columns, size_t k) {
  ahead_t ahead = {a, A_STRIDE_M, 0};
  size_t n = 0;
  NO_UNROLL for (; n + TILE_N <= columns; n += TILE_N, panel += PANEL_LANES, ++ahead.tile) {
    cursor_t next = n + TILE_N < columns ? advance(c, 0, n + TILE_N) : advance(c, TILE_M, 0);
    multiply_tile(sliver, panel, ahead, advance(c, 0, n), next, rows, TILE_N, k);
  }
  WITH_LAST_WIDTH(n, columns, LANES,
                  multiply_tile(sliver, panel + n % TILE_N, ahead, advance(c, 0, n),
                                advance(c, TILE_M, 0), rows, width, k))
}

INLINE void multiply_block(const input_t *restrict a, const input_t *restrict b, cursor_t c,
                           size_t rows, size_t columns, workspace_t *restrict scratch) {
#if USES_TILES
  claim_tiles();
#endif
  EACH_BLOCK_OF_K(k) {
    size_t depth = MIN(BLOCK_K, CALL_K - k);
    pack_b(scratch->panels, b + k * B_STRIDE_K, B_LEAD, columns, depth);
    // AMX takes 16 steps at once. A is padded with zeros, which an old infinity in B would spoil.
    for (size_t step = STEPS_FROM(k); USES_TILES && step % PART_STEPS; ++step)
      for (size_t n = 0; n < columns; n += LANES)
        store(panel_column(scratch->panels, n) + step * TILE_N, (vector_t){0});
    NO_UNROLL for (size_t m = 0; m < rows; m += TILE_M) {
      const input_t *a_rows = a + m * A_STRIDE_M + k * A_STRIDE_K;
      const size_t slot = m / TILE_M % SLIVERS;
      if (slot == 0) prepare_a(scratch->slivers, a_rows, advance(c, m, 0), rows - m, depth);
      const lane_t *sliver =
          A_IN_PLACE ? (const lane_t *)a_rows : scratch->slivers + slot * SLIVER_LANES;
      if (m + TILE_M <= rows)
        sweep(sliver, scratch->panels, a_rows, advance(c, m, 0), TILE_M, columns, k);
      else
        WITH_LAST_HEIGHT(rows - m,
                         sweep(sliver, scratch->panels, a_rows, advance(c, m, 0), height, columns, k))
    }
  }
#if USES_TILES
  release_tiles();
#endif
}
