// The entry point that the matmul kernels share: it finds a workgroup's block of C.
//
// A kernel is built for one problem. Its generated source defines:
//   KERNEL_NAME                          the exported symbol
//   BATCH, SIZE_M, SIZE_N, SIZE_K        the problem
//   A_STRIDE_BATCH, A_STRIDE_M, A_STRIDE_K, and the same for B and C
//                                        in elements; one of each matrix's two is 1, and
//                                        only matmul_packed.c takes a C_STRIDE_N that is not
//   PANEL_WIDTH, PANEL_STRIDE_B, PANEL_STRIDE_C
//                                        only if B and C hold N in panels of so many columns
//   ACCUMULATE                           1 for C = initial + A B, 0 for C = A B
//   EPILOGUE                             statements that turn `sums` into results and store them
//   OPERANDS, OPERAND_STRIDES, OPERAND_PARAMETERS, OPERAND_POINTERS
//                                        the further tensors that it reads
//   A_IN_PLACE                           1 if matmul_packed.c is to read A without packing it
//   MANY_STREAMS                         1 if the hardware prefetcher follows 32 rows, not just 16
//   NEAR_PREFETCH_BYTES                  for matmul_dots.c
//   BLOCK_M, BLOCK_N                     the block of C that a workgroup computes
//   ANY_ROWS                             1 if a block's rows are known only at the call
//   BLOCK_K, TILE_M, TILE_N              described in each kernel
// The kernel defines workspace_t before it includes this file, and multiply_block after. One whose
// B is not a plain matrix also defines B_TYPE, and the ENTRY_POINT that passes it.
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

#ifndef B_TYPE
#define B_TYPE const input_t *
#endif

INLINE void multiply_block(const input_t *restrict a, B_TYPE b, cursor_t c, size_t rows,
                           size_t columns, workspace_t *restrict scratch);

// `c` points at the first element of a batch, and lacks what is in the scratch memory.
INLINE void multiply_in_scratch(const input_t *a, B_TYPE b, cursor_t c, size_t m, size_t n,
                                size_t rows) {
  size_t slot = take_scratch_slot();
  scratch_t *scratch = &scratch_slots[slot].memory;
  c = advance(c, m, n);
  c.partial = SUMS_IN_SCRATCH ? scratch->partial : (lane_t *)c.result;
  c.compensation = scratch->compensation;
  multiply_block(a, b, c, rows, MIN(BLOCK_N, SIZE_N - n), &scratch->workspace);
  release_scratch_slot(slot);
}

#if ANY_ROWS
#include "matmul_grouped.h"
#elif defined(ENTRY_POINT)
#include ENTRY_POINT
#else
// IREE passes each buffer as a base and an offset in elements. `initial` is laid out as C is.
// It is an input of its own because it may be A or B, which C must not overwrite.
void KERNEL_NAME(const input_t *a, size_t a_offset, const input_t *b, size_t b_offset,
                 output_t *c, size_t c_offset, const lane_t *initial, size_t initial_offset,
                 OPERAND_PARAMETERS size_t workgroup) {
  size_t n = workgroup % BLOCKS_N * BLOCK_N;
  size_t m = workgroup / BLOCKS_N % BLOCKS_M * BLOCK_M;
  size_t batch = workgroup / (BLOCKS_N * BLOCKS_M), start = batch * C_STRIDE_BATCH;
  cursor_t first = {.result = c + c_offset + start,
                    .initial = initial + initial_offset + start,
                    .operands = {OPERAND_POINTERS}};
  UNROLL for (int i = 0; i < OPERANDS; ++i) first.operands[i] += batch * operand_strides[i][0];
  multiply_in_scratch(a + a_offset + batch * A_STRIDE_BATCH + m * A_STRIDE_M,
                      b + b_offset + batch * B_STRIDE_BATCH + COLUMN_AT(B, n), first, m, n,
                      MIN(BLOCK_M, SIZE_M - m));
}
#endif
