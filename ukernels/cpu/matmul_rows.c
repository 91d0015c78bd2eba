// Small M, with B contiguous along N.
//
// Each value of B is used only M times, so packing it would cost as much as the arithmetic.
// Instead BLOCK_K rows of B stream through registers, TILE_N columns at a time, and the sums
// for the whole block of C stay in cache.
#include "vector.h"

_Static_assert(B_STRIDE_N == 1 && BLOCK_M == SIZE_M, "the plan chose the wrong kernel");
_Static_assert(BLOCK_K % DEPTH_GROUP == 0 && BLOCK_N % TILE_N == 0 && TILE_N % LANES == 0,
               "only the last tile of B may be partial");

#define STEPS (BLOCK_K / DEPTH_GROUP)
#define TILE_VECTORS (TILE_N / LANES)

typedef struct {
  vector_t sums[BLOCK_N / TILE_N][SIZE_M][TILE_VECTORS];
  lane_t a[SIZE_M][STEPS];
} scratch_t;

#include "matmul.h"

INLINE void widen_a(lane_t widened[SIZE_M][STEPS], const input_t *a, size_t depth) {
  for (size_t m = 0; m < SIZE_M; ++m)
    UNROLL for (size_t k = 0; k < depth; k += DEPTH_GROUP)
      widened[m][k / DEPTH_GROUP] =
          load_across_depth(a + m * A_STRIDE_M + k * A_STRIDE_K, 1, A_STRIDE_K, depth - k)[0];
}

INLINE void add_tile(vector_t sums[restrict SIZE_M][TILE_VECTORS],
                     const lane_t a[restrict SIZE_M][STEPS], const input_t *restrict b,
                     size_t columns, size_t depth) {
  const size_t steps = CEIL_DIV(depth, DEPTH_GROUP), vectors = CEIL_DIV(columns, LANES);
  vector_t tile[STEPS][TILE_VECTORS];
  UNROLL for (size_t step = 0; step < steps; ++step)
    UNROLL for (size_t v = 0; v < vectors; ++v)
      tile[step][v] =
          load_across_depth(b + step * DEPTH_GROUP * B_STRIDE_K + v * LANES, columns - v * LANES,
                            B_STRIDE_K, depth - step * DEPTH_GROUP);
  _Pragma("clang loop unroll_count(4)") for (size_t m = 0; m < SIZE_M; ++m)
    UNROLL for (size_t v = 0; v < vectors; ++v) {
      vector_t sum = sums[m][v];
      UNROLL for (size_t step = 0; step < steps; ++step)
        sum = multiply_add(sum, broadcast(a[m][step]), tile[step][v]);
      sums[m][v] = sum;
    }
}

INLINE void prefetch_next_rows(const input_t *b) {
  UNROLL for (size_t k = BLOCK_K; k < 2 * BLOCK_K; ++k)
    UNROLL for (size_t i = 0; i < TILE_N * sizeof *b; i += CACHE_LINE)
      prefetch(b, k * B_STRIDE_K * sizeof *b + i);
}

INLINE void add_rows(scratch_t *restrict scratch, const input_t *restrict a,
                     const input_t *restrict b, size_t columns, size_t depth) {
  widen_a(scratch->a, a, depth);
  size_t n = 0;
  NO_UNROLL for (; n + TILE_N <= columns; n += TILE_N) {
    if (n * sizeof *b % CACHE_LINE == 0) prefetch_next_rows(b + n);
    add_tile(scratch->sums[n / TILE_N], scratch->a, b + n, TILE_N, depth);
  }
  if (SIZE_N % TILE_N && n < columns)
    add_tile(scratch->sums[n / TILE_N], scratch->a, b + n, SIZE_N % TILE_N, depth);
}

INLINE vector_t *sums_at(scratch_t *scratch, size_t m, size_t n) {
  return &scratch->sums[n / TILE_N][m][n % TILE_N / LANES];
}

INLINE void multiply_block(const input_t *restrict a, const input_t *restrict b,
                           lane_t *c, const lane_t *initial, size_t rows, size_t columns,
                           scratch_t *restrict scratch) {
  for (size_t m = 0; m < rows; ++m)
    for (size_t n = 0; n < columns; n += LANES)
      *sums_at(scratch, m, n) =
          load_first(initial + m * C_STRIDE_M + n, ACCUMULATE ? columns - n : 0);
  size_t k = 0;
  NO_UNROLL for (; k + BLOCK_K <= SIZE_K; k += BLOCK_K)
    add_rows(scratch, a + k * A_STRIDE_K, b + k * B_STRIDE_K, columns, BLOCK_K);
  if (SIZE_K % BLOCK_K)
    add_rows(scratch, a + k * A_STRIDE_K, b + k * B_STRIDE_K, columns, SIZE_K % BLOCK_K);
  for (size_t m = 0; m < rows; ++m)
    for (size_t n = 0; n < columns; n += LANES)
      store_first(c + m * C_STRIDE_M + n, *sums_at(scratch, m, n), columns - n);
}
