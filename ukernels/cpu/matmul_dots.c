// The matmul kernel for a small M, with A and B both contiguous along K, as in a linear layer's
// decode step.
//
// Every output is a dot product of two rows, read in place. TILE_M x TILE_N of them run at
// once, a vector of partial sums each. BLOCK_K of A is copied once and stays in cache.
#include "vector.h"

_Static_assert(A_ALONG_K && B_STRIDE_K == 1 && BLOCK_M == SIZE_M,
               "the plan chose the wrong kernel");
_Static_assert(BLOCK_K % VECTOR_DEPTH == 0 && BLOCK_N % TILE_N == 0,
               "only the last vector and the last tile may be partial");

#define ROW_UNIT BLOCK_M
#define BLOCK_VECTORS (BLOCK_K / VECTOR_DEPTH)
#define LINE_DEPTH (CACHE_LINE / sizeof(input_t))
#define TILES_M CEIL_DIV(SIZE_M, TILE_M)

// When there is almost no arithmetic between the loads, the hardware prefetcher does better without
// help.
#define PREFETCHES \
  (PREFETCHES_NEAR || SIZE_M <= (sizeof(input_t) == 4 ? TILE_M : 1) ? 0 : CEIL_DIV(TILE_N, TILES_M))
// A single tile of several rows does best prefetching along its own rows of B, where measured.
#define PREFETCHES_NEAR (NEAR_PREFETCH_BYTES && SIZE_M > 1 && TILES_M == 1)

typedef struct {
  vector_t a[TILES_M][BLOCK_VECTORS][TILE_M];
} workspace_t;

#include "matmul.h"

INLINE void add_products(vector_t sums[TILE_M][TILE_N], const vector_t a[TILE_M], const input_t *b,
                         size_t lead, size_t rows, size_t columns, size_t depth) {
  vector_t weights[TILE_N];
  UNROLL for (size_t n = 0; n < columns; ++n)
    weights[n] = offset_b(load_along_depth(b + n * lead, depth));
  UNROLL for (size_t m = 0; m < rows; ++m)
    UNROLL for (size_t n = 0; n < columns; ++n)
      sums[m][n] = multiply_add(sums[m][n], a[m], weights[n]);
}

INLINE void multiply_tile(const vector_t a[restrict BLOCK_VECTORS][TILE_M],
                          const input_t *restrict b, cursor_t c, size_t tile_m, size_t rows,
                          size_t columns, size_t first) {
  const size_t depth = MIN(BLOCK_K, CALL_K - first);
  vector_t sums[TILE_M][TILE_N];
  UNROLL for (size_t m = 0; m < rows; ++m)
    UNROLL for (size_t n = 0; n < columns; ++n) sums[m][n] = (vector_t){0};
  size_t k = 0;
  NO_UNROLL for (; k + LINE_DEPTH <= depth; k += LINE_DEPTH) {
    // Only the first tile of rows reads B from memory. All tiles share the prefetching of the next
    // columns, so that memory is busy throughout.
    UNROLL for (size_t i = 0; i < PREFETCHES; ++i)
      prefetch(b + k, (TILE_N + (tile_m + i * TILES_M) % TILE_N) * B_STRIDE_N * sizeof *b);
    const int wraps = k + NEAR_PREFETCH_BYTES / sizeof *b >= depth;
    UNROLL for (size_t n = 0; PREFETCHES_NEAR && n < columns; ++n)
      prefetch(b + k + n * B_STRIDE_N,
               NEAR_PREFETCH_BYTES + wraps * (TILE_N * B_STRIDE_N - depth) * sizeof *b);
    UNROLL for (size_t i = 0; i < LINE_DEPTH; i += VECTOR_DEPTH) {
      add_products(sums, a[(k + i) / VECTOR_DEPTH], b + k + i, B_STRIDE_N, rows, columns, VECTOR_DEPTH);
      // Otherwise clang loads ahead, and spills the tile.
      __asm__ volatile("" ::: "memory");
    }
  }
  NO_UNROLL for (; k + VECTOR_DEPTH <= depth; k += VECTOR_DEPTH)
    add_products(sums, a[k / VECTOR_DEPTH], b + k, B_STRIDE_N, rows, columns, VECTOR_DEPTH);
  if (MAY_HAVE_REST(SIZE_K, VECTOR_DEPTH) && k < depth)
    add_products(sums, a[k / VECTOR_DEPTH], b + k, B_STRIDE_N, rows, columns,
                 REST(SIZE_K, VECTOR_DEPTH, depth - k));
  UNROLL for (size_t m = 0; m < rows; ++m)
    UNROLL for (size_t n = 0; n < columns; n += LANES) {
      vector_t totals = {0};
      UNROLL for (size_t i = n; i < MIN(n + LANES, columns); ++i) totals[i - n] = sum_lanes(sums[m][i]);
      totals += load_sums(advance(c, m, n), columns - n, first);
      store_sums(advance(c, m, n), totals, columns - n, first);
    }
}

INLINE void multiply_columns(const workspace_t *restrict scratch, const input_t *restrict b,
                             cursor_t c, size_t rows, size_t columns, size_t k) {
  size_t tile = 0;
  NO_UNROLL for (; tile < rows / TILE_M; ++tile, c = advance(c, TILE_M, 0))
    multiply_tile(scratch->a[tile], b, c, tile, TILE_M, columns, k);
  WITH_LAST_HEIGHT(rows % TILE_M, multiply_tile(scratch->a[tile], b, c, tile, height, columns, k))
}

INLINE void multiply_block(const input_t *restrict a, const input_t *restrict b, cursor_t c,
                           size_t rows, size_t columns, workspace_t *restrict scratch) {
  EACH_BLOCK_OF_K(k) {
    size_t depth = MIN(BLOCK_K, CALL_K - k);
    for (size_t m = 0; m < rows; ++m)
      for (size_t i = 0; i < depth; i += VECTOR_DEPTH)
        scratch->a[m / TILE_M][i / VECTOR_DEPTH][m % TILE_M] =
            load_along_depth(a + m * A_STRIDE_M + k + i, depth - i);
    compute_compensation(c, a + k, rows, depth);
    size_t n = 0;
    NO_UNROLL for (; n + TILE_N <= columns; n += TILE_N)
      multiply_columns(scratch, b + n * B_STRIDE_N + k, advance(c, 0, n), rows, TILE_N, k);
    WITH_LAST_WIDTH(n, columns, 1,
                    multiply_columns(scratch, b + n * B_STRIDE_N + k, advance(c, 0, n), rows, width, k))
  }
}
