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
} scratch_t;

#include "matmul.h"

#define TILE_VECTORS (TILE_N / LANES)

// clang would regroup the i32 sums of unrolled steps, and spill the tile.
#ifdef INPUT_I32
#define UNROLL_STEPS NO_UNROLL
#else
#define UNROLL_STEPS _Pragma("clang loop unroll_count(4)")
#endif

// `rows` and `columns` are constants at every call, so an edge tile is as tight as a full one.
INLINE void multiply_tile(const lane_t *restrict sliver, const lane_t *restrict panel,
                          lane_t *c, const lane_t *start, size_t rows, size_t columns,
                          size_t steps, int accumulate) {
  const size_t vectors = CEIL_DIV(columns, LANES);
  vector_t sums[TILE_M][TILE_VECTORS];
  UNROLL for (size_t m = 0; m < rows; ++m)
    UNROLL for (size_t v = 0; v < vectors; ++v)
      sums[m][v] = accumulate ? load_first(start + m * C_STRIDE_M + v * LANES, columns - v * LANES)
                              : (vector_t){0};
  UNROLL_STEPS for (size_t step = 0; step < steps; ++step) {
    vector_t b[TILE_VECTORS];
    UNROLL for (size_t v = 0; v < vectors; ++v) b[v] = load(panel + step * TILE_N + v * LANES);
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

// Each tile fetches its share of the rows that the next sliver will be packed from.
INLINE void prefetch_next_sliver(const input_t *a, size_t tile) {
  const size_t row_lines = CEIL_DIV(BLOCK_K * sizeof *a, CACHE_LINE);
  const size_t share = CEIL_DIV(TILE_M * row_lines, BLOCK_N / TILE_N);
  if (A_STRIDE_K != 1) return;
  NO_UNROLL for (size_t line = tile * share; line < (tile + 1) * share; ++line)
    prefetch(a, (TILE_M + line / row_lines) * A_STRIDE_M * sizeof *a +
                    line % row_lines * CACHE_LINE);
}

INLINE void sweep(const lane_t *restrict sliver, const lane_t *restrict panel, const input_t *a,
                  lane_t *c, const lane_t *start, size_t rows, size_t columns, size_t steps,
                  int accumulate) {
  size_t n = 0;
  NO_UNROLL for (; n + TILE_N <= columns; n += TILE_N, panel += PANEL_LANES) {
    prefetch_next_sliver(a, n / TILE_N);
    prefetch_tile(c, n + TILE_N < columns ? n + TILE_N : TILE_M * C_STRIDE_M);
    multiply_tile(sliver, panel, c + n, start + n, rows, TILE_N, steps, accumulate);
  }
  if (SIZE_N % TILE_N && n < columns)
    multiply_tile(sliver, panel, c + n, start + n, rows, SIZE_N % TILE_N, steps, accumulate);
}

INLINE void multiply_block(const input_t *restrict a, const input_t *restrict b,
                           lane_t *c, const lane_t *initial, size_t rows, size_t columns,
                           scratch_t *restrict scratch) {
  NO_UNROLL for (size_t k = 0; k < SIZE_K; k += BLOCK_K) {
    size_t depth = MIN(BLOCK_K, SIZE_K - k);
    size_t steps = CEIL_DIV(depth, DEPTH_GROUP);
    int accumulate = ACCUMULATE || k > 0;
    pack_b(scratch->panels, b + k * B_STRIDE_K, columns, depth);
    NO_UNROLL for (size_t m = 0; m < rows; m += TILE_M) {
      const input_t *a_rows = a + m * A_STRIDE_M + k * A_STRIDE_K;
      lane_t *c_rows = c + m * C_STRIDE_M;
      const lane_t *start = ACCUMULATE && k == 0 ? initial + m * C_STRIDE_M : c_rows;
      lane_t *sliver = scratch->slivers + m / TILE_M % SLIVERS * SLIVER_LANES;
      if (sliver == scratch->slivers)
        pack_a(sliver, a_rows, MIN(SLIVERS * TILE_M, rows - m), depth);
      if (SIZE_M % TILE_M == 0 || m + TILE_M <= rows)
        sweep(sliver, scratch->panels, a_rows, c_rows, start, TILE_M, columns, steps, accumulate);
      else
        sweep(sliver, scratch->panels, a_rows, c_rows, start, SIZE_M % TILE_M, columns, steps,
              accumulate);
    }
  }
}
