// The entry point of a grouped matmul, in which each of EXPERTS has its own B and a run of A's rows.
//
// Each run is cut into even blocks of up to BLOCK_M rows. How many blocks that makes shows only at
// the call, so BATCH is the most that TOTAL_ROWS can make, and the spare workgroups do nothing.
#pragma once

#define BLOCKS_N CEIL_DIV(SIZE_N, BLOCK_N)

void KERNEL_NAME(const input_t *a, size_t a_offset, const input_t *b, size_t b_offset,
                 const int32_t *ends, size_t ends_offset, output_t *c, size_t c_offset,
                 size_t workgroup) {
  const size_t n = workgroup % BLOCKS_N * BLOCK_N;
  size_t block = workgroup / BLOCKS_N, start = 0;
  for (size_t expert = 0; expert < EXPERTS; ++expert) {
    const size_t end = MIN((size_t)MAX(ends[ends_offset + expert], (int64_t)start), TOTAL_ROWS);
    const size_t blocks = CEIL_DIV(end - start, BLOCK_M);
    if (block < blocks) {
      const size_t rows = MIN(ROUND_UP(CEIL_DIV(end - start, blocks), TILE_M), BLOCK_M);
      const size_t m = start + block * rows;
      multiply_in_scratch(a + a_offset + m * A_STRIDE_M,
                          b + b_offset + expert * B_STRIDE_BATCH + n * B_STRIDE_N,
                          (cursor_t){.result = c + c_offset},
                          (block_t){0, m, n, MIN(rows, end - m), MIN(BLOCK_N, SIZE_N - n)});
      return;
    }
    block -= blocks, start = end;
  }
}
