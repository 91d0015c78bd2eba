// The entry point of the quantised kernels. A is passed as bytes, since it may hold codes too.
#pragma once

void KERNEL_NAME(const uint8_t *a, size_t a_offset, output_t *out, size_t out_offset,
                 const lane_t *initial, size_t initial_offset, OPERAND_PARAMETERS
                 const uint8_t *a_scales, size_t a_scales_offset, const uint8_t *codes,
                 size_t codes_offset, const uint8_t *scales, size_t scales_offset,
                 const uint8_t *zeros, size_t zeros_offset, SIZE_PARAMETERS size_t workgroup,
                 size_t workgroups) {
  const cursor_t c = {.result = out + out_offset,
                      .initial = initial + initial_offset,
                      .operands = {OPERAND_POINTERS},
                      .sizes = {SIZE_VALUES}};
  if (CALL_M < FEWEST_ROWS || CALL_M > MOST_ROWS) return;
  a_scales += a_scales_offset * A_SCALES_ELEMENT;
  EACH_BLOCK(block, 1, CALL_M, SIZE_N)
    multiply_in_scratch((const input_t *)(a + (a_offset + block.m * A_STRIDE_M) * A_ELEMENT),
                        (quantised_t){STORED_WEIGHTS, a_scales, block.m, block.n}, c, block);
}
