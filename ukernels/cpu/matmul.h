// The entry point that the matmul kernels share: it finds a workgroup's block of C.
//
// A kernel is built for one problem. Its generated source defines:
//   KERNEL_NAME                          the exported symbol
//   BATCH, SIZE_M, SIZE_N, SIZE_K        the problem; N and K are 0 if they show only at the call
//   CALL_BATCH, CALL_M, CALL_N, CALL_K   the same, by a cursor c's sizes where they are dynamic
//   SIZES, SIZE_PARAMETERS, SIZE_VALUES  those sizes
//   FEWEST_ROWS, MOST_ROWS               any other CALL_M is left to another kernel
//   A_ALONG_K, B_ALONG_N                 1 if that stride is 1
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
//   BLOCK_M, BLOCK_N, WORKGROUPS         for blocks.h
//   ANY_ROWS                             1 if a block's rows show only at the call, up to SIZE_M
//   BLOCK_K, TILE_M, TILE_N              described in each kernel
// The kernel defines workspace_t before it includes this file, and multiply_block after. One whose
// B is not a plain matrix also defines B_TYPE, and the ENTRY_POINT that passes it.
#pragma once

#include "blocks.h"
#include "matmul_sums.h"

typedef struct {
  workspace_t workspace;
  _Alignas(CACHE_LINE) lane_t partial[SUMS_IN_SCRATCH ? BLOCK_M * SCRATCH_STRIDE : 0];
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

// The same for a block's last `count` rows, which fill no tile.
#if ANY_ROWS
#define WITH_LAST_HEIGHT(count, statement) \
  if ((count) < TILE_M) { WITH_HEIGHT(count, statement) }
#else
#define WITH_LAST_HEIGHT(count, statement) \
  if (SIZE_M % TILE_M && (count)) {        \
    const size_t height = SIZE_M % TILE_M; \
    statement;                             \
  }
#endif

// Runs `statement` for the columns from `n` on, which fill no tile, `width` at a time. If N is
// dynamic, the width has a bound of `unit` that the compiler can see, so its sums stay in
// registers.
#define WITH_LAST_WIDTH(n, columns, unit, statement)                                    \
  NO_UNROLL for (; MAY_HAVE_REST(SIZE_N, TILE_N) && n < columns; n += SIZE_N ? TILE_N : unit) { \
    const size_t width = REST(SIZE_N, TILE_N, 1 + (MIN(columns - n, unit) - 1) % unit); \
    statement;                                                                          \
  }

// Computes the compensation terms of `rows` rows, as A times an offset column of zeros. Call it
// before load_sums.
INLINE void compute_compensation(cursor_t c, const input_t *a, size_t rows, size_t depth) {
  if (!OFFSETS_B) return;
  const vector_t zeros = offset_b((vector_t){0});
  NO_UNROLL for (size_t m = 0; m < rows; m += A_ALONG_K ? 1 : LANES) {
    const input_t *row = a + m * A_STRIDE_M;
    vector_t sums = {0};
    if (A_ALONG_K) {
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

#ifndef B_TYPE
#define B_TYPE const input_t *
#endif

INLINE void multiply_block(const input_t *restrict a, B_TYPE b, cursor_t c, size_t rows,
                           size_t columns, workspace_t *restrict scratch);

// `c` points at the first element of all, and lacks what is in the scratch memory.
INLINE void multiply_in_scratch(const input_t *a, B_TYPE b, cursor_t c, block_t block) {
  size_t slot = take_scratch_slot();
  scratch_t *scratch = scratch_in(slot);
  c = advance(in_batch(c, block.batch), block.m, block.n);
  c.partial = SUMS_IN_SCRATCH ? scratch->partial : (lane_t *)c.result;
  c.compensation = scratch->compensation;
  const size_t rows = !ANY_ROWS && ROW_UNIT >= SIZE_M ? SIZE_M : block.rows;
  multiply_block(a, b, c, rows, block.columns, &scratch->workspace);
  release_scratch_slot(slot);
}

#ifdef ENTRY_POINT
#include ENTRY_POINT
#else
// IREE passes each buffer as a base and an offset in elements. `initial` is laid out as C is.
// It is an input of its own because it may be A or B, which C must not overwrite.
void KERNEL_NAME(const input_t *a, size_t a_offset, const input_t *b, size_t b_offset,
                 output_t *out, size_t out_offset, const lane_t *initial, size_t initial_offset,
                 OPERAND_PARAMETERS SIZE_PARAMETERS size_t workgroup, size_t workgroups) {
  const cursor_t c = {.result = out + out_offset,
                      .initial = initial + initial_offset,
                      .operands = {OPERAND_POINTERS},
                      .sizes = {SIZE_VALUES}};
  if (CALL_M < FEWEST_ROWS || CALL_M > MOST_ROWS) return;
  EACH_BLOCK(block, CALL_BATCH, CALL_M, CALL_N)
    multiply_in_scratch(a + a_offset + block.batch * A_STRIDE_BATCH + block.m * A_STRIDE_M,
                        b + b_offset + block.batch * B_STRIDE_BATCH + COLUMN_AT(B, block.n), c, block);
}
#endif
