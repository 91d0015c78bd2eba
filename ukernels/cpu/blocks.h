// Cuts a batch of matrices into the blocks that workgroups take.
//
// A kernel is planned for some number of workers, with blocks of BLOCK_M x BLOCK_N and one of
// WORKGROUPS for each. If the machine has more workers, or the sizes show only at the call, the
// module launches WORKGROUPS_PER_WORKER for each worker instead. The blocks are then chosen here.
#pragma once

#include "vector.h"

// Only the last block may have partial tiles.
#ifndef ROW_UNIT
#define ROW_UNIT TILE_M
#endif
#ifdef PANEL_WIDTH
#define COLUMN_UNIT MAX(TILE_N, PANEL_WIDTH)
#else
#define COLUMN_UNIT TILE_N
#endif
// What it costs a block to pack or to fetch one value of A or of B, in multiply-adds.
#define ROW_COST 8
#define COLUMN_COST 12

typedef struct {
  size_t batch, m, n, rows, columns;
} block_t;

typedef struct {
  size_t batch, size_m, size_n, rows, columns;
} cut_t;

INLINE size_t count_blocks(cut_t cut) {
  return cut.batch * CEIL_DIV(cut.size_m, cut.rows) * CEIL_DIV(cut.size_n, cut.columns);
}

// With many workers, one is likely to be slow, and its last block then holds up the call.
INLINE size_t time_of(cut_t cut, size_t workers) {
  const size_t rows = MIN(cut.rows, cut.size_m), columns = MIN(cut.columns, cut.size_n);
  const size_t percent = 100 * CEIL_DIV(count_blocks(cut), workers) + MIN(4 * (workers - 1), 50);
  return percent * (rows * columns + ROW_COST * rows + COLUMN_COST * columns);
}

static __attribute__((noinline)) cut_t fastest_cut(cut_t largest, size_t workers) {
  const size_t fewest_m = CEIL_DIV(largest.size_m, BLOCK_M);
  const size_t fewest_n = CEIL_DIV(largest.size_n, BLOCK_N);
  cut_t best = largest, cut = largest;
  size_t least = SIZE_MAX;
  for (size_t more = 0; more <= 2 * workers; more += 1 + more / 4) {
    cut.columns = ROUND_UP(CEIL_DIV(cut.size_n, fewest_n + more), COLUMN_UNIT);
    const size_t across = cut.batch * CEIL_DIV(cut.size_n, cut.columns);
    const size_t fewest_rounds = CEIL_DIV(across * fewest_m, workers);
    for (size_t rounds = fewest_rounds; rounds < fewest_rounds + 3; ++rounds) {
      cut.rows = ROUND_UP(CEIL_DIV(cut.size_m, rounds * workers / across), ROW_UNIT);
      const size_t time = time_of(cut, workers);
      if (time < least) least = time, best = cut;
    }
  }
  return best;
}

INLINE cut_t choose_cut(size_t batch, size_t size_m, size_t size_n, size_t workgroups) {
  const cut_t planned = {batch, size_m, size_n, BLOCK_M, BLOCK_N};
  if (workgroups == WORKGROUPS || !count_blocks(planned)) return planned;
  return fastest_cut(planned, CEIL_DIV(workgroups, WORKGROUPS_PER_WORKER));
}

INLINE block_t block_at(cut_t cut, size_t index) {
  const size_t blocks_m = CEIL_DIV(cut.size_m, cut.rows), blocks_n = CEIL_DIV(cut.size_n, cut.columns);
  const size_t m = index / blocks_n % blocks_m * cut.rows, n = index % blocks_n * cut.columns;
  return (block_t){index / (blocks_m * blocks_n), m, n, MIN(cut.rows, cut.size_m - m),
                   MIN(cut.columns, cut.size_n - n)};
}

// For a kernel whose last parameters are `workgroup` and `workgroups`.
#define EACH_BLOCK(block, batch, size_m, size_n)                                 \
  const cut_t cut = choose_cut(batch, size_m, size_n, workgroups);               \
  block_t block;                                                                 \
  NO_UNROLL for (size_t index = workgroup;                                       \
                 index < count_blocks(cut) && (block = block_at(cut, index), 1); \
                 index += workgroups)
