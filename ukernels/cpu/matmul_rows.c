// The matmul kernel for a small M, with B contiguous along N.
//
// Each value of B is used only M times, so a pass that packs it would cost as much as the
// arithmetic. Instead BLOCK_K rows of B stream past, TILE_N columns at a time, while the next rows
// are fetched, and the sums for the whole block of C stay in cache.
#include "vector.h"

_Static_assert(B_STRIDE_N == 1 && BLOCK_M == SIZE_M, "the plan chose the wrong kernel");
_Static_assert(BLOCK_K % DEPTH_GROUP == 0 && BLOCK_N % TILE_N == 0 && TILE_N % LANES == 0,
               "only the last tile of B may be partial");

#define STEPS (BLOCK_K / DEPTH_GROUP)
#define TILE_VECTORS (TILE_N / LANES)
#define TILES_M CEIL_DIV(SIZE_M, TILE_M)
// The rows are split evenly among the tiles, since a short last tile would have too few sums to
// hide an FMA's latency.
#define SHORT_TILE (SIZE_M / TILES_M)
#define TALL_TILE CEIL_DIV(SIZE_M, TILES_M)

typedef vector_t row_t[TILE_VECTORS];

typedef struct {
  row_t sums[BLOCK_N / TILE_N][SIZE_M], panel[STEPS];
  lane_t a[SIZE_M][ROUND_UP(STEPS, LANES)];
} workspace_t;

#include "matmul.h"

INLINE void stage_a(workspace_t *restrict scratch, const input_t *a, size_t rows, size_t depth) {
  NO_UNROLL for (size_t m = 0; m < rows; ++m, a += A_STRIDE_M)
    if (A_STRIDE_K == 1)
      UNROLL for (size_t k = 0; k < depth; k += VECTOR_DEPTH)
        store(&scratch->a[m][k / DEPTH_GROUP], load_along_depth(a + k, depth - k));
    else
      for (size_t k = 0; k < depth; k += DEPTH_GROUP)
        scratch->a[m][k / DEPTH_GROUP] =
            load_across_depth(a + k * A_STRIDE_K, 1, A_STRIDE_K, depth - k)[0];
}

// The hardware prefetcher follows only so many rows at once, so a deeper block is prefetched as a
// few sequential streams. Each step of each tile prefetches one share, and all shares together
// cover the BLOCK_K rows that follow `block`.
INLINE void prefetch_share(const input_t *block, size_t share) {
  const size_t streams = 4, length = TILE_N * DEPTH_GROUP, done = share / streams * length;
  const size_t row = BLOCK_K + share % streams * (BLOCK_K / streams) + done / BLOCK_N;
  UNROLL for (size_t i = 0; i < length * sizeof *block; i += CACHE_LINE)
    prefetch_to_l2(block, (row * B_STRIDE_K + done % BLOCK_N) * sizeof *block + i);
}

// In a block of few enough rows, each row is instead prefetched a little ahead of its use.
#define PREFETCH_ALONG_ROWS (ANY_ROWS || TILES_M == 1 || BLOCK_K <= (MANY_STREAMS ? 32 : 16))

// Returns the prefetch distance from column `n`. Past the block's edge, the distance leads into the
// next block's rows.
INLINE size_t bytes_ahead(size_t n) {
  const size_t lines = MANY_STREAMS && BLOCK_K <= 8 ? 16 : 6;
  const size_t columns = MIN(lines * CACHE_LINE / sizeof(input_t), BLOCK_N);
  return (columns + (n + columns < BLOCK_N ? 0 : BLOCK_K * B_STRIDE_K - BLOCK_N)) * sizeof(input_t);
}

INLINE void prefetch_step(const input_t *b, size_t ahead) {
  UNROLL for (size_t k = 0; k < DEPTH_GROUP; ++k)
    UNROLL for (size_t i = 0; i < TILE_N * sizeof *b; i += CACHE_LINE)
      prefetch_to_l2(b + k * B_STRIDE_K, ahead + i);
}

// The first tile of rows reads B, and leaves it packed in L1 for the others. The second tile has
// the time to prefetch the next rows.
typedef enum { READS, PREFETCHES, ONLY_ADDS } role_t;

INLINE void add_step(row_t sums[TILE_M], workspace_t *restrict scratch, const input_t *restrict b,
                     size_t first_row, size_t rows, size_t columns, size_t step, size_t depth,
                     role_t role) {
  const size_t vectors = CEIL_DIV(columns, LANES);
  row_t values;
  UNROLL for (size_t v = 0; v < vectors; ++v) {
    const input_t *source = b + step * DEPTH_GROUP * B_STRIDE_K + v * LANES;
    values[v] = role == READS
                    ? offset_b(load_across_depth(source, columns - v * LANES, B_STRIDE_K, depth))
                    : scratch->panel[step][v];
    if (role == READS && TILES_M > 1) scratch->panel[step][v] = values[v];
  }
  UNROLL for (size_t m = 0; m < rows; ++m) {
    vector_t a = broadcast(scratch->a[first_row + m][step]);
    UNROLL for (size_t v = 0; v < vectors; ++v)
      sums[m][v] = multiply_add_in_order(sums[m][v], a, values[v]);
  }
}

INLINE void add_tile(workspace_t *restrict scratch, const input_t *restrict b, size_t n,
                     size_t first_row, size_t rows, size_t columns, size_t depth, role_t role) {
  const size_t vectors = CEIL_DIV(columns, LANES), steps = depth / DEPTH_GROUP;
  row_t sums[TILE_M], *kept = &scratch->sums[n / TILE_N][first_row];
  UNROLL for (size_t m = 0; m < rows; ++m)
    UNROLL for (size_t v = 0; v < vectors; ++v) sums[m][v] = kept[m][v];
  UNROLL_STEPS for (size_t step = 0; step < steps; ++step) {
    if (PREFETCH_ALONG_ROWS && (role == PREFETCHES || ((ANY_ROWS || TILES_M == 1) && role == READS)))
      prefetch_step(b + n + step * DEPTH_GROUP * B_STRIDE_K, bytes_ahead(n));
    else if (role == PREFETCHES)
      prefetch_share(b, n / TILE_N * STEPS + step);
    add_step(sums, scratch, b + n, first_row, rows, columns, step, DEPTH_GROUP, role);
  }
  if (depth % DEPTH_GROUP)
    add_step(sums, scratch, b + n, first_row, rows, columns, steps, depth % DEPTH_GROUP, role);
  UNROLL for (size_t m = 0; m < rows; ++m)
    UNROLL for (size_t v = 0; v < vectors; ++v) kept[m][v] = sums[m][v];
}

INLINE void add_columns(workspace_t *restrict scratch, const input_t *restrict b, size_t n,
                        size_t rows, size_t columns, size_t depth) {
  if (ANY_ROWS) {
    WITH_HEIGHT(MIN(TILE_M, rows), add_tile(scratch, b, n, 0, height, columns, depth, READS))
    NO_UNROLL for (size_t m = TILE_M; TILES_M > 1 && m < rows; m += TILE_M) {
      WITH_HEIGHT(MIN(TILE_M, rows - m),
                  add_tile(scratch, b, n, m, height, columns, depth, ONLY_ADDS))
    }
    return;
  }
  add_tile(scratch, b, n, 0, SHORT_TILE, columns, depth, READS);
  if (TILES_M == 1) return;
  add_tile(scratch, b, n, SHORT_TILE, TALL_TILE, columns, depth, PREFETCHES);
  size_t m = SHORT_TILE + TALL_TILE;
  NO_UNROLL for (; m < SHORT_TILE + SIZE_M % TILES_M * TALL_TILE; m += TALL_TILE)
    add_tile(scratch, b, n, m, TALL_TILE, columns, depth, ONLY_ADDS);
  NO_UNROLL for (; m < SIZE_M; m += SHORT_TILE)
    add_tile(scratch, b, n, m, SHORT_TILE, columns, depth, ONLY_ADDS);
}

INLINE void add_rows(workspace_t *restrict scratch, const input_t *restrict a,
                     const input_t *restrict b, size_t rows, size_t columns, size_t depth) {
  stage_a(scratch, a, rows, depth);
  size_t n = 0;
  NO_UNROLL for (; n + TILE_N <= columns; n += TILE_N) {
    // Otherwise clang keeps all of A's values, broadcast, on the stack.
    __asm__ volatile("" ::: "memory");
    add_columns(scratch, b, n, rows, TILE_N, depth);
  }
  if (SIZE_N % TILE_N && n < columns) add_columns(scratch, b, n, rows, SIZE_N % TILE_N, depth);
}

INLINE vector_t *sums_at(workspace_t *scratch, size_t m, size_t n) {
  return &scratch->sums[n / TILE_N][m][n % TILE_N / LANES];
}

INLINE void multiply_block(const input_t *restrict a, const input_t *restrict b, cursor_t c,
                           size_t rows, size_t columns, workspace_t *restrict scratch) {
  compute_compensation(c, a, rows, SIZE_K);
  for (size_t m = 0; m < rows; ++m)
    for (size_t n = 0; n < columns; n += LANES)
      *sums_at(scratch, m, n) = load_sums(advance(c, m, n), columns - n, 0);
  size_t k = 0;
  NO_UNROLL for (; k + BLOCK_K <= SIZE_K; k += BLOCK_K)
    add_rows(scratch, a + k * A_STRIDE_K, b + k * B_STRIDE_K, rows, columns, BLOCK_K);
  if (SIZE_K % BLOCK_K)
    add_rows(scratch, a + k * A_STRIDE_K, b + k * B_STRIDE_K, rows, columns, SIZE_K % BLOCK_K);
  for (size_t m = 0; m < rows; ++m)
    for (size_t n = 0; n < columns; n += LANES)
      finish_sums(advance(c, m, n), *sums_at(scratch, m, n), columns - n);
}
