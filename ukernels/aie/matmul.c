// C += A B on one core tile, with the arithmetic of an NPU core. It runs on the host.
//
// The including file defines SYMBOL, the tile (TILE_M, TILE_N, TILE_K), the instruction (STEP_N,
// STEP_K), and one of OPERANDS_I8, OPERANDS_BF16 and OPERANDS_BFP16. A tile is a row of panels,
// each as wide as the instruction's operand.
#include "operands.h"

void SYMBOL(const operand_t a[TILE_K / STEP_K][TILE_M][STEP_K],
            const operand_t b[TILE_N / STEP_N][TILE_K][STEP_N],
            sum_t c[TILE_N / STEP_N][TILE_M][STEP_N]) {
  for (size_t step = 0; step < TILE_K / STEP_K; ++step) {
    sum_t left[TILE_M][STEP_K];
    for (size_t m = 0; m < TILE_M; ++m) load_block(left[m], a[step][m], 1);

    for (size_t panel = 0; panel < TILE_N / STEP_N; ++panel) {
      // B's blocks of shared exponents also run along K.
      sum_t right[STEP_K][STEP_N];
      for (size_t n = 0; n < STEP_N; ++n)
        load_block(&right[0][n], &b[panel][step * STEP_K][n], STEP_N);

      // An instruction sums its own products before it adds them to the accumulator.
      for (size_t m = 0; m < TILE_M; ++m) {
        sum_t products[STEP_N] = {0};
        for (size_t k = 0; k < STEP_K; ++k)
          for (size_t n = 0; n < STEP_N; ++n) products[n] += left[m][k] * right[k][n];
        for (size_t n = 0; n < STEP_N; ++n) c[panel][m][n] += products[n];
      }
    }
  }
}
