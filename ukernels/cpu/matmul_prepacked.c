// The matmul kernel for a B that is already packed: weights, at the module's load, or else for all
// of many workers, by an earlier dispatch.
//
// B is [N / TILE_N][K / DEPTH_GROUP][TILE_N][DEPTH_GROUP] in its own type, padded with zeros.
// BLOCK_M x BLOCK_K of A is packed to stay in L2. Each panel of B is multiplied by all of that
// block while the next panel is prefetched, which spreads the reads of the weights evenly over the
// call.
#include "pack.h"

_Static_assert(BATCH == 1 && SIZE_N > 0 && SIZE_K > 0, "the plan chose the wrong kernel");
_Static_assert(BLOCK_K % VECTOR_DEPTH == 0, "packing writes whole vectors");
_Static_assert(BLOCK_M % TILE_M == 0 && BLOCK_N % TILE_N == 0 && TILE_N % LANES == 0,
               "only the last tile of C may be partial");

typedef struct {
  lane_t slivers[BLOCK_M / TILE_M * SLIVER_LANES];
} workspace_t;

typedef input_t panel_t;

INLINE vector_t load_panel(const panel_t *panel, size_t lane) {
  return offset_b(load_along_depth(panel + lane * DEPTH_GROUP, VECTOR_DEPTH));
}

// The address of the part of the next panel that this tile prefetches.
typedef uintptr_t ahead_t;
#define AHEAD_BYTES CEIL_DIV(TILE_N * DEPTH_GROUP * sizeof(input_t), BLOCK_M / TILE_M)
// A single tile of rows reads each panel only once, and so prefetches just ahead of itself.
#define IS_ONE_TILE (BLOCK_M == TILE_M)
#define NEAR_BYTES 8192

#include "matmul.h"
#include "matmul_tile.h"

INLINE void prefetch_in_part(ahead_t ahead, size_t part) { (void)ahead, (void)part; }

INLINE void prefetch_in_step(ahead_t ahead, size_t step) {
  UNROLL for (size_t i = 0; i < AHEAD_BYTES; i += CACHE_LINE)
    if (IS_ONE_TILE)
      prefetch((const void *)ahead, step * AHEAD_BYTES + i);
    else
      prefetch_to_l2((const void *)ahead, step * AHEAD_BYTES + i);
}

INLINE void sweep(const lane_t *restrict sliver, const panel_t *restrict panel, ahead_t ahead,
                  cursor_t c, size_t rows, size_t columns, size_t k) {
  size_t m = 0;
  NO_UNROLL for (; m + TILE_M <= rows; m += TILE_M) {
    cursor_t next = m + TILE_M < rows ? advance(c, m + TILE_M, 0) : advance(c, 0, TILE_N);
    multiply_tile(sliver, panel, ahead, advance(c, m, 0), next, TILE_M, columns, k);
    sliver += SLIVER_LANES;
    ahead += STEPS_FROM(k) * AHEAD_BYTES;
  }
  WITH_LAST_HEIGHT(rows - m, multiply_tile(sliver, panel, ahead, advance(c, m, 0),
                                           advance(c, 0, TILE_N), height, columns, k))
}

INLINE void multiply_block(const input_t *restrict a, const input_t *restrict b, cursor_t c,
                           size_t rows, size_t columns, workspace_t *restrict scratch) {
  EACH_BLOCK_OF_K(k) {
    size_t depth = MIN(BLOCK_K, CALL_K - k);
    NO_UNROLL for (size_t m = 0; m < rows; m += SLIVERS * TILE_M)
      prepare_a(scratch->slivers + m / TILE_M * SLIVER_LANES, a + m * A_STRIDE_M + k * A_STRIDE_K,
                advance(c, m, 0), rows - m, depth);
    NO_UNROLL for (size_t n = 0; n < columns; n += TILE_N) {
      size_t here = n * B_STRIDE_N + k * TILE_N;
      size_t next = n + TILE_N < columns ? here + TILE_N * B_STRIDE_N : (k + BLOCK_K) * TILE_N;
      uintptr_t ahead = (uintptr_t)b + (IS_ONE_TILE ? here * sizeof *b + NEAR_BYTES : next * sizeof *b);
      if (SIZE_N % TILE_N == 0 || n + TILE_N <= columns)
        sweep(scratch->slivers, b + here, ahead, advance(c, 0, n), rows, TILE_N, k);
      else
        sweep(scratch->slivers, b + here, ahead, advance(c, 0, n), rows, SIZE_N % TILE_N, k);
    }
  }
}
