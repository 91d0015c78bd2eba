// Loads and stores a matmul's sums: their initial values, the partial sums between blocks of K, and
// the final results.
//
// The last block of K applies the epilogue while its sums are still in registers. matmul.h lists the
// macros.
#pragma once

#include "epilogue.h"

#define NARROWS (sizeof(output_t) < sizeof(lane_t))
// Partial sums are kept in C if its type is wide enough, and otherwise in a scratch buffer.
#define SUMS_IN_SCRATCH (NARROWS && SIZE_K > BLOCK_K)
#define PARTIAL_STRIDE_M (SUMS_IN_SCRATCH ? BLOCK_N + CACHE_LINE / 4 : C_STRIDE_M)
#define PARTIAL_STRIDE_N (SUMS_IN_SCRATCH ? 1 : C_STRIDE_N)

// Of the epilogue's operands, along the batch, M and N, in bytes.
static const size_t operand_strides[][3] = {OPERAND_STRIDES{0}};

// A cursor points at the same element in each of the matrices that have C's shape.
typedef struct {
  output_t *result;
  lane_t *partial;
  const lane_t *initial;
  const uint8_t *operands[OPERANDS];
  // The compensation term of this row: what OFFSETS_B adds to each of its sums.
  lane_t *compensation;
} cursor_t;

INLINE cursor_t advance(cursor_t c, size_t m, size_t n) {
  const size_t offset = m * C_STRIDE_M + COLUMN_AT(C, n);
  c.result += offset, c.initial += offset, c.compensation += m;
  c.partial += SUMS_IN_SCRATCH ? m * PARTIAL_STRIDE_M + n : offset;
  UNROLL for (int i = 0; i < OPERANDS; ++i)
    c.operands[i] += m * operand_strides[i][1] + n * operand_strides[i][2];
  return c;
}

INLINE int is_last_block(size_t k) { return k + BLOCK_K >= SIZE_K; }

// Computes the compensation terms of `rows` rows, as A times an offset column of zeros. Call it
// before load_sums.
INLINE void compute_compensation(cursor_t c, const input_t *a, size_t rows, size_t depth) {
  if (!OFFSETS_B) return;
  const vector_t zeros = offset_b((vector_t){0});
  NO_UNROLL for (size_t m = 0; m < rows; m += A_STRIDE_K == 1 ? 1 : LANES) {
    const input_t *row = a + m * A_STRIDE_M;
    vector_t sums = {0};
    if (A_STRIDE_K == 1) {
      for (size_t k = 0; k < depth; k += VECTOR_DEPTH)
        sums = multiply_add(sums, load_along_depth(row + k, depth - k), zeros);
      c.compensation[m] = sum_lanes(sums);
    } else {
      for (size_t k = 0; k < depth; k += DEPTH_GROUP)
        sums = multiply_add(
            sums, load_across_depth(row + k * A_STRIDE_K, rows - m, A_STRIDE_K, depth - k), zeros);
      store_first(c.compensation + m, sums, rows - m);
    }
  }
}

// Loads up to LANES sums along N, to which the products from `k` on will be added.
INLINE vector_t load_sums(cursor_t c, size_t count, size_t k) {
  vector_t sums = k            ? load_strided(c.partial, PARTIAL_STRIDE_N, count)
                  : ACCUMULATE ? load_strided(c.initial, C_STRIDE_N, count)
                               : (vector_t){0};
  return OFFSETS_B ? sums - *c.compensation : sums;
}

// A long epilogue would be repeated for each vector of each tile.
#if IS_LONG_EPILOGUE
static __attribute__((noinline))
#else
INLINE
#endif
void finish_sums(cursor_t c, vector_t sums, size_t count) { EPILOGUE }

// Stores the sums after the block of K that begins at `k`.
INLINE void store_sums(cursor_t c, vector_t sums, size_t count, size_t k) {
  if (HAS_EPILOGUE && is_last_block(k))
    finish_sums(c, sums, count);
  else
    store_strided(c.partial, PARTIAL_STRIDE_N, sums, count);
}
