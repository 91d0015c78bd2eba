// A tile of a matmul by Hopper's wgmma. Each group of four warps takes 64 rows, and reads both
// operands straight from shared memory while the next stages are fetched.
#pragma once
#include "operand.cuh"

constexpr int WARPS_N = 1, WARP_M = 16, WARP_N = TILE_N;
// The swizzle is a function of the address, and repeats after 8 rows of 128 bytes.
constexpr int STAGE_ALIGNMENT = 1024;

static_assert(TILE_M == THREADS / 2 && TILE_N == 128 && TILE_K == 64, "the instruction's shape");

using Sums = float[1][WARP_N / 8][4];

// The PTX manual's matrix descriptor, for the 16 steps of K from `k`. Addresses count 16 bytes.
template <typename Matrix>
DEVICE unsigned long long describe(const Bits16 *tile, int outer, int k) {
  constexpr unsigned long long STRIP_BYTES = 128 * TILE_K, SWIZZLE_128 = 1;
  tile += Matrix::RUNS_ALONG_K ? Matrix::place(outer, k) : Matrix::place(k, outer);
  return shared_address(tile) % (1 << 18) / 16 | (Matrix::RUNS_ALONG_K ? 1 : STRIP_BYTES / 16) << 16 |
         STAGE_ALIGNMENT / 16ull << 32 | SWIZZLE_128 << 62;
}

DEVICE void multiply(Sums &sums, const Pipeline &pipeline, int warp_row, int) {
  // The products of two stages are under way at once, so two are not free to be fetched into.
  for (int step = 0; step < STAGES - 2; ++step) pipeline.fetch(step);
  for (int step = 0; step < pipeline.steps; ++step) {
    await_copies<STAGES - 3>();
    show_writes_to_wgmma();
    __syncthreads();
    const Bits16 *stage = pipeline.stage(step);
    begin_products(sums[0]);
#pragma unroll
    for (int k = 0; k < TILE_K; k += 16)
      start_product<IS_BF16, !A::RUNS_ALONG_K, !B::RUNS_ALONG_K>(
          sums[0], describe<A>(stage, warp_row / 64 * 64, k), describe<B>(stage + A::ELEMENTS, 0, k));
    commit_products();
    pipeline.fetch(step + STAGES - 2);
    await_products<1>(sums[0]);
  }
  await_products<0>(sums[0]);
}
