// The entry point of the quantised kernels. A is passed as bytes, since it may hold codes too.
#pragma once

void KERNEL_NAME(const uint8_t *a, size_t a_offset, output_t *c, size_t c_offset,
                 const lane_t *initial, size_t initial_offset, OPERAND_PARAMETERS
                 const uint8_t *a_scales, size_t a_scales_offset, const uint8_t *codes,
                 size_t codes_offset, const uint8_t *scales, size_t scales_offset,
                 const uint8_t *zeros, size_t zeros_offset, size_t workgroup) {
  const size_t n = workgroup % BLOCKS_N * BLOCK_N, m = workgroup / BLOCKS_N * BLOCK_M;
  const quantised_t b = {STORED_WEIGHTS, a_scales + a_scales_offset * A_SCALES_ELEMENT, m, n};
  const cursor_t first = {
      .result = c + c_offset, .initial = initial + initial_offset, .operands = {OPERAND_POINTERS}};
  multiply_in_scratch((const input_t *)(a + (a_offset + m * A_STRIDE_M) * A_ELEMENT), b, first, m,
                      n, MIN(BLOCK_M, SIZE_M - m));
}
