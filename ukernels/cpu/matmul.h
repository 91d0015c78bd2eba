// The entry point that the matmul kernels share: it finds a workgroup's block of C.
//
// A kernel is built for one problem. Its generated source defines:
//   KERNEL_NAME                          the exported symbol
//   BATCH, SIZE_M, SIZE_N, SIZE_K        the problem
//   A_STRIDE_BATCH, A_STRIDE_M, A_STRIDE_K, and the same for B and C
//                                        in elements; one of each matrix's two is 1, and
//                                        only matmul_packed.c takes a C_STRIDE_N that is not
//   ACCUMULATE                           1 for C = initial + A B, 0 for C = A B
//   HAS_BIAS, BIAS_STRIDE_BATCH, BIAS_STRIDE_M, BIAS_STRIDE_N
//                                        1 to add a bias to that; a stride of 0 repeats it
//   SHIFT                                the bits that an integer sum is then shifted right by
//   A_IN_PLACE                           1 if matmul_packed.c is to read A without packing it
//   MANY_STREAMS                         1 if the hardware prefetcher follows 32 rows, not just 16
//   BLOCK_M, BLOCK_N                     the block of C that a workgroup computes
//   ANY_ROWS                             1 if a block's rows are known only at the call
//   BLOCK_K, TILE_M, TILE_N              described in each kernel
// The kernel defines workspace_t before it includes this file, and multiply_block after.
#pragma once

#include "matmul_sums.h"

#define BLOCKS_M CEIL_DIV(SIZE_M, BLOCK_M)
#define BLOCKS_N CEIL_DIV(SIZE_N, BLOCK_N)
#define WORKGROUPS (BATCH * BLOCKS_M * BLOCKS_N)

typedef struct {
  workspace_t workspace;
  _Alignas(CACHE_LINE) lane_t partial[SUMS_IN_SCRATCH ? BLOCK_M * PARTIAL_STRIDE_M : 0];
  lane_t compensation[OFFSETS_B ? BLOCK_M : 0];
} scratch_t;

#include "scratch.h"

// Runs `statement` with `height` as a constant: that of a tile with `count` rows, if it has any.
#define WITH_HEIGHT(count, statement)                                                        \
  AT_HEIGHT(1, count, statement) AT_HEIGHT(2, count, statement) AT_HEIGHT(3, count, statement) \
  AT_HEIGHT(4, count, statement) AT_HEIGHT(5, count, statement) AT_HEIGHT(6, count, statement) \
  AT_HEIGHT(7, count, statement) AT_HEIGHT(8, count, statement)
#define AT_HEIGHT(rows, count, statement) \
  if (rows <= TILE_M && (count) == rows) { \
    const size_t height = rows;           \
    statement;                            \
  }
_Static_assert(!ANY_ROWS || TILE_M <= 8, "WITH_HEIGHT lacks a case");

INLINE void multiply_block(const input_t *restrict a, const input_t *restrict b, cursor_t c,
                           size_t rows, size_t columns, workspace_t *restrict scratch);

INLINE void multiply_in_scratch(const input_t *a, const input_t *b, output_t *c,
                                const lane_t *initial, const lane_t *bias, size_t rows,
                                size_t columns) {
  size_t slot = take_scratch_slot();
  scratch_t *scratch = &scratch_slots[slot].memory;
  cursor_t corner = {c, SUMS_IN_SCRATCH ? scratch->partial : (lane_t *)c, initial, bias,
                     scratch->compensation};
  multiply_block(a, b, corner, rows, columns, &scratch->workspace);
  release_scratch_slot(slot);
}

#if ANY_ROWS
#include "matmul_grouped.h"
#else
// IREE passes each buffer as a base and an offset in elements. `initial` is laid out as C is.
// It is an input of its own because it may be A or B, which C must not overwrite.
void KERNEL_NAME(const input_t *a, size_t a_offset, const input_t *b, size_t b_offset,
                 output_t *c, size_t c_offset, const lane_t *initial, size_t initial_offset,
                 const lane_t *bias, size_t bias_offset, size_t workgroup) {
  size_t n = workgroup % BLOCKS_N * BLOCK_N;
  size_t m = workgroup / BLOCKS_N % BLOCKS_M * BLOCK_M;
  size_t batch = workgroup / (BLOCKS_N * BLOCKS_M);
  size_t block = batch * C_STRIDE_BATCH + m * C_STRIDE_M + n * C_STRIDE_N;
  bias += bias_offset + batch * BIAS_STRIDE_BATCH + m * BIAS_STRIDE_M + n * BIAS_STRIDE_N;
  multiply_in_scratch(a + a_offset + batch * A_STRIDE_BATCH + m * A_STRIDE_M,
                      b + b_offset + batch * B_STRIDE_BATCH + n * B_STRIDE_N, c + c_offset + block,
                      initial + initial_offset + block, bias, MIN(BLOCK_M, SIZE_M - m),
                      MIN(BLOCK_N, SIZE_N - n));
}
#endif
