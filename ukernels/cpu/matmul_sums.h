// Loads and stores a matmul's sums: their initial values, the partial sums between blocks of K, and
// the final results.
//
// The last block of K applies the epilogue while its sums are still in registers. matmul.h lists the
// macros.
#pragma once

#define NARROWS (sizeof(output_t) < sizeof(lane_t))
// Partial sums are kept in C if its type is wide enough, and otherwise in a scratch buffer.
#define SUMS_IN_SCRATCH (NARROWS && (!SIZE_K || SIZE_K > BLOCK_K))

#include "cursor.h"

#define IS_LAST_BLOCK(k) ((k) + BLOCK_K >= CALL_K)
// An empty sum still has a block, which stores the result.
#define EACH_BLOCK_OF_K(k) NO_UNROLL for (size_t k = 0; k < MAX(CALL_K, 1); k += BLOCK_K)

// Loads up to LANES sums along N, to which the products from `k` on will be added.
INLINE vector_t load_sums(cursor_t c, size_t count, size_t k) {
  vector_t sums = k            ? load_strided(c.partial, PARTIAL_STRIDE_N, count)
                  : ACCUMULATE ? load_strided(c.initial, C_STRIDE_N, count)
                               : (vector_t){0};
  return OFFSETS_B ? sums - *c.compensation : sums;
}

INLINE void apply_epilogue(cursor_t c, vector_t sums, size_t count) { EPILOGUE }

// A long epilogue would be repeated for each vector of each tile.
#if IS_LONG_EPILOGUE
static __attribute__((noinline, unused))
#else
INLINE
#endif
void finish_sums(cursor_t c, vector_t sums, size_t count) { apply_epilogue(c, sums, count); }

// Stores the sums after the block of K that begins at `k`.
INLINE void store_sums(cursor_t c, vector_t sums, size_t count, size_t k) {
  if (HAS_EPILOGUE && IS_LAST_BLOCK(k))
    finish_sums(c, sums, count);
  else
    store_strided(c.partial, PARTIAL_STRIDE_N, sums, count);
}
