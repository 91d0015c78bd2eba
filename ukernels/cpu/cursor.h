// Steps through C, and through whatever else has C's shape. The including file defines
// SUMS_IN_SCRATCH, and matmul.h lists the other macros.
#pragma once

#include "epilogue.h"

#define SCRATCH_STRIDE (BLOCK_N + CACHE_LINE / 4)
#define PARTIAL_STRIDE_M (SUMS_IN_SCRATCH ? SCRATCH_STRIDE : C_STRIDE_M)
#define PARTIAL_STRIDE_N (SUMS_IN_SCRATCH ? 1 : C_STRIDE_N)

// Of one of the epilogue's operands, along the batch, M or N, in bytes.
#define OPERAND_STRIDE(i, side) ((const size_t[][3]){OPERAND_STRIDES{0}})[i][side]

// A cursor points at the same element in each of the matrices that have C's shape.
typedef struct {
  output_t *result;
  lane_t *partial;
  const lane_t *initial;
  const uint8_t *operands[OPERANDS];
  // The compensation term of this row: what OFFSETS_B adds to each of its sums.
  lane_t *compensation;
  size_t sizes[SIZES];
} cursor_t;

INLINE cursor_t in_batch(cursor_t c, size_t batch) {
  c.result += batch * C_STRIDE_BATCH, c.initial += batch * C_STRIDE_BATCH;
  UNROLL for (int i = 0; i < OPERANDS; ++i) c.operands[i] += batch * OPERAND_STRIDE(i, 0);
  return c;
}

INLINE cursor_t advance(cursor_t c, size_t m, size_t n) {
  const size_t offset = m * C_STRIDE_M + COLUMN_AT(C, n);
  c.result += offset, c.initial += offset, c.compensation += m;
  c.partial += SUMS_IN_SCRATCH ? m * PARTIAL_STRIDE_M + n : offset;
  UNROLL for (int i = 0; i < OPERANDS; ++i)
    c.operands[i] += m * OPERAND_STRIDE(i, 1) + n * OPERAND_STRIDE(i, 2);
  return c;
}
