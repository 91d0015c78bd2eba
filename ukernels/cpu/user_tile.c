// Runs a user's uk_tile over a whole product. matmul.h lists most of the macros.
//
// A workgroup computes BLOCK_M x BLOCK_N of C. For each BLOCK_K of depth, it packs PACKED_N columns
// of B at a time to stay in L2, and sweeps them with each panel of A, which stays in L1. A panel of
// A is packed just before its first sweep, and kept for the later ones.
#include "user_pack.h"
#include "user_strings.h"

#define BLOCKS_M CEIL_DIV(SIZE_M, BLOCK_M)
#define BLOCKS_N CEIL_DIV(SIZE_N, BLOCK_N)
#define KEEPS_A (BLOCK_N > PACKED_N)

typedef struct {
  _Alignas(CACHE_LINE) uk_c_t tile[TILE_M * TILE_N];
  _Alignas(CACHE_LINE) value_t a[(KEEPS_A ? BLOCK_M / TILE_M : 1) * PANEL_VALUES(TILE_M)];
  _Alignas(CACHE_LINE) value_t b[PACKED_N / TILE_N * PANEL_VALUES(TILE_N)];
} scratch_t;

#include "scratch.h"

INLINE void copy_tile(uk_c_t *restrict target, size_t target_m, size_t target_n,
                      const uk_c_t *restrict source, size_t source_m, size_t source_n, size_t rows,
                      size_t columns) {
  if (target_n == 1 && source_n == 1 && columns == TILE_N)
    for (size_t m = 0; m < rows; ++m)
      __builtin_memcpy_inline(target + m * target_m, source + m * source_m, TILE_N * sizeof *source);
  else
    for (size_t m = 0; m < rows; ++m)
      for (size_t n = 0; n < columns; ++n)
        target[m * target_m + n * target_n] = source[m * source_m + n * source_n];
}

INLINE void prefetch_tile(const uk_c_t *c) {
  for (size_t m = 0; C_STRIDE_N == 1 && m < TILE_M; ++m)
    for (size_t i = 0; i < TILE_N * sizeof *c + CACHE_LINE - 1; i += CACHE_LINE)
      prefetch(c, m * C_STRIDE_M * sizeof *c + i);
}

// Adds to `sums` if there are any, which may be C itself.
INLINE void sweep(scratch_t *scratch, const value_t *a, uk_c_t *c, const uk_c_t *sums, size_t rows,
                  size_t columns, size_t depth) {
  const value_t *b = scratch->b;
  NO_UNROLL for (size_t n = 0; n < columns; n += TILE_N, b += PANEL_VALUES(TILE_N)) {
    const size_t width = MIN(TILE_N, columns - n), place = n * C_STRIDE_N;
    prefetch_tile(n + TILE_N < columns ? c + place + TILE_N : c + TILE_M * C_STRIDE_M);
    if (sums) copy_tile(scratch->tile, TILE_N, 1, sums + place, C_STRIDE_M, C_STRIDE_N, rows, width);
    uk_tile(scratch->tile, (const uk_a_t *)a, (const uk_b_t *)b, CEIL_DIV(depth, TILE_K), !!sums);
    copy_tile(c + place, C_STRIDE_M, C_STRIDE_N, scratch->tile, TILE_N, 1, rows, width);
  }
}

INLINE void multiply_block(scratch_t *scratch, const value_t *a, const value_t *b, uk_c_t *c,
                           const uk_c_t *initial, size_t rows, size_t columns) {
  NO_UNROLL for (size_t k = 0; k < SIZE_K; k += BLOCK_K) {
    const size_t depth = MIN(BLOCK_K, SIZE_K - k);
    const uk_c_t *sums = k ? c : ACCUMULATE ? initial : NULL;
    NO_UNROLL for (size_t n = 0; n < columns; n += PACKED_N) {
      const size_t width = MIN(PACKED_N, columns - n);
      pack(scratch->b, b + k * B_STRIDE_K + n * B_STRIDE_N, TILE_N, B_STRIDE_N, B_STRIDE_K, width,
           depth);
      NO_UNROLL for (size_t m = 0; m < rows; m += TILE_M) {
        const size_t height = MIN(TILE_M, rows - m), place = m * C_STRIDE_M + n * C_STRIDE_N;
        value_t *panel = scratch->a + KEEPS_A * (m / TILE_M) * PANEL_VALUES(TILE_M);
        if (!n)
          pack(panel, a + m * A_STRIDE_M + k * A_STRIDE_K, TILE_M, A_STRIDE_M, A_STRIDE_K, height,
               depth);
        sweep(scratch, panel, c + place, sums ? sums + place : NULL, height, width, depth);
      }
    }
  }
}

void KERNEL_NAME(const value_t *a, size_t a_offset, const value_t *b, size_t b_offset, uk_c_t *c,
                 size_t c_offset, const uk_c_t *initial, size_t initial_offset, size_t workgroup) {
  size_t n = workgroup % BLOCKS_N * BLOCK_N;
  size_t m = workgroup / BLOCKS_N % BLOCKS_M * BLOCK_M;
  size_t batch = workgroup / (BLOCKS_N * BLOCKS_M);
  size_t block = batch * C_STRIDE_BATCH + m * C_STRIDE_M + n * C_STRIDE_N;
  size_t slot = take_scratch_slot();
  multiply_block(scratch_in(slot), a + a_offset + batch * A_STRIDE_BATCH + m * A_STRIDE_M,
                 b + b_offset + batch * B_STRIDE_BATCH + n * B_STRIDE_N, c + c_offset + block,
                 initial + initial_offset + block, MIN(BLOCK_M, SIZE_M - m),
                 MIN(BLOCK_N, SIZE_N - n));
  release_scratch_slot(slot);
}
