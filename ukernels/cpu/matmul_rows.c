// The matmul kernel for a small M, with B contiguous along N.
//
// Each value of B is used only M times, so a pass that packs it would cost as much as the
// arithmetic. Instead BLOCK_K rows of B stream past, TILE_N columns at a time, while the next rows
// are fetched, and the sums for the whole block of C stay in cache.
#include "vector.h"

_Static_assert(B_ALONG_N && BLOCK_M == SIZE_M, "the plan chose the wrong kernel");
_Static_assert(BLOCK_K % DEPTH_GROUP == 0 && BLOCK_N % TILE_N == 0 && TILE_N % LANES == 0,
               "only the last tile of B may be partial");

#define ROW_UNIT BLOCK_M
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

// Rows of B, which lie `lead` apart.
typedef struct {
  const input_t *restrict first;
  size_t lead;
} rows_t;

INLINE vector_t *sums_at(workspace_t *scratch, size_t m, size_t n) {
  return &scratch->sums[n / TILE_N][m][n % TILE_N / LANES];
}

INLINE void stage_a(workspace_t *restrict scratch, const input_t *a, cursor_t c, size_t rows,
                    size_t depth) {
  (void)c;
  NO_UNROLL for (size_t m = 0; m < rows; ++m, a += A_STRIDE_M)
    if (A_ALONG_K) {
      UNROLL for (size_t k = 0; k < BLOCK_K; k += VECTOR_DEPTH)
        if (k < depth) store(&scratch->a[m][k / DEPTH_GROUP], load_along_depth(a + k, depth - k));
    } else {
      for (size_t k = 0; k < depth; k += DEPTH_GROUP)
        scratch->a[m][k / DEPTH_GROUP] =
            load_across_depth(a + k * A_STRIDE_K, 1, A_STRIDE_K, depth - k)[0];
    }
}

// The hardware prefetcher follows only so many rows at once, so a deeper block is prefetched as a
// few sequential streams. Each step of each tile prefetches one share, and all shares together
// cover the BLOCK_K rows that follow `block`.
INLINE void prefetch_share(rows_t block, size_t share) {
  const size_t streams = 4, length = TILE_N * DEPTH_GROUP, done = share / streams * length;
  const size_t row = BLOCK_K + share % streams * (BLOCK_K / streams) + done / BLOCK_N;
  UNROLL for (size_t i = 0; i < length * sizeof(input_t); i += CACHE_LINE)
    prefetch_to_l2(block.first, (row * block.lead + done % BLOCK_N) * sizeof(input_t) + i);
}

// In a block of few enough rows, each row is instead prefetched a little ahead of its use.
#define PREFETCH_ALONG_ROWS (ANY_ROWS || TILES_M == 1 || BLOCK_K <= (MANY_STREAMS ? 32 : 16))

// Returns the prefetch distance from column `n`. Past the block's edge, the distance leads into the
// next block's rows.
INLINE size_t bytes_ahead(rows_t b, size_t n) {
  const size_t lines = MANY_STREAMS && BLOCK_K <= 8 ? 16 : 6;
  const size_t columns = MIN(lines * CACHE_LINE / sizeof(input_t), BLOCK_N);
  return (columns + (n + columns < BLOCK_N ? 0 : BLOCK_K * b.lead - BLOCK_N)) * sizeof(input_t);
}

INLINE void prefetch_step(const input_t *b, size_t lead, size_t ahead) {
  UNROLL for (size_t k = 0; k < DEPTH_GROUP; ++k)
    UNROLL for (size_t i = 0; i < TILE_N * sizeof *b; i += CACHE_LINE)
      prefetch_to_l2(b + k * lead, ahead + i);
}

// The first tile of rows reads B, and leaves it packed in L1 for the others. The second tile has
// the time to prefetch the next rows.
typedef enum { READS, PREFETCHES, ONLY_ADDS } role_t;

INLINE void add_step(row_t sums[TILE_M], workspace_t *restrict scratch, rows_t b, size_t n,
                     size_t first_row, size_t rows, size_t columns, size_t step, size_t depth,
                     role_t role) {
  const size_t vectors = CEIL_DIV(columns, LANES);
  row_t values;
  UNROLL for (size_t v = 0; v < vectors; ++v) {
    const input_t *source = b.first + n + step * DEPTH_GROUP * b.lead + v * LANES;
    values[v] = role == READS
                    ? offset_b(load_across_depth(source, columns - v * LANES, b.lead, depth))
                    : scratch->panel[step][v];
    if (role == READS && TILES_M > 1) scratch->panel[step][v] = values[v];
  }
  UNROLL for (size_t m = 0; m < rows; ++m) {
    vector_t a = broadcast(scratch->a[first_row + m][step]);
    UNROLL for (size_t v = 0; v < vectors; ++v)
      sums[m][v] = multiply_add_in_order(sums[m][v], a, values[v]);
  }
}

INLINE void add_tile(workspace_t *restrict scratch, rows_t b, size_t n,
                     size_t first_row, size_t rows, size_t columns, size_t depth, role_t role) {
  const size_t vectors = CEIL_DIV(columns, LANES), steps = depth / DEPTH_GROUP;
  row_t sums[TILE_M], *kept = (row_t *)sums_at(scratch, first_row, n);
  UNROLL for (size_t m = 0; m < rows; ++m)
    UNROLL for (size_t v = 0; v < vectors; ++v) sums[m][v] = kept[m][v];
  UNROLL_STEPS for (size_t step = 0; step < steps; ++step) {
    if (PREFETCH_ALONG_ROWS && (role == PREFETCHES || ((ANY_ROWS || TILES_M == 1) && role == READS)))
      prefetch_step(b.first + n + step * DEPTH_GROUP * b.lead, b.lead, bytes_ahead(b, n));
    else if (role == PREFETCHES)
      prefetch_share(b, n / TILE_N * STEPS + step);
    add_step(sums, scratch, b, n, first_row, rows, columns, step, DEPTH_GROUP, role);
  }
  if (depth % DEPTH_GROUP)
    add_step(sums, scratch, b, n, first_row, rows, columns, steps, depth % DEPTH_GROUP, role);
  UNROLL for (size_t m = 0; m < rows; ++m)
    UNROLL for (size_t v = 0; v < vectors; ++v) kept[m][v] = sums[m][v];
}

INLINE void add_columns(workspace_t *restrict scratch, rows_t b, size_t n,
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

INLINE void add_rows(workspace_t *restrict scratch, const input_t *restrict a, rows_t b,
                     cursor_t c, size_t rows, size_t columns, size_t depth) {
  stage_a(scratch, a, c, rows, depth);
  size_t n = 0;
  NO_UNROLL for (; n + TILE_N <= columns; n += TILE_N) {
    // Otherwise clang keeps all of A's values, broadcast, on the stack.
    __asm__ volatile("" ::: "memory");
    add_columns(scratch, b, n, rows, TILE_N, depth);
  }
  WITH_LAST_WIDTH(n, columns, LANES, add_columns(scratch, b, n, rows, width, depth))
}

INLINE void multiply_block(const input_t *restrict a, const input_t *restrict b, cursor_t c,
                           size_t rows, size_t columns, workspace_t *restrict scratch) {
  compute_compensation(c, a, rows, CALL_K);
  for (size_t m = 0; m < rows; ++m)
    for (size_t n = 0; n < columns; n += LANES)
      *sums_at(scratch, m, n) = load_sums(advance(c, m, n), columns - n, 0);
  rows_t block = {b, B_STRIDE_K};
  size_t k = 0;
  NO_UNROLL for (; k + BLOCK_K <= CALL_K; k += BLOCK_K, block.first += BLOCK_K * block.lead)
    add_rows(scratch, a + k * A_STRIDE_K, block, c, rows, columns, BLOCK_K);
  if (CALL_K % BLOCK_K)
    add_rows(scratch, a + k * A_STRIDE_K, block, c, rows, columns, CALL_K % BLOCK_K);
  for (size_t m = 0; m < rows; ++m)
    for (size_t n = 0; n < columns; n += LANES)
      finish_sums(advance(c, m, n), *sums_at(scratch, m, n), columns - n);
}
