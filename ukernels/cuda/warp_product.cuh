// A tile of a matmul by mma.sync. Its four warps stand 2 x 2, or in one row if the tile has 16 rows.
#pragma once
#include "operand.cuh"

constexpr int WARPS_M = TILE_M > 16 ? 2 : 1, WARPS_N = THREADS / 32 / WARPS_M;
constexpr int WARP_M = TILE_M / WARPS_M, WARP_N = TILE_N / WARPS_N;
constexpr int STAGE_ALIGNMENT = 16;

using Sums = float[WARP_M / 16][WARP_N / 8][4];

DEVICE void multiply_stage(Sums &sums, const Bits16 *stage, int warp_row, int warp_column) {
#pragma unroll
  for (int k = 0; k < TILE_K; k += 16) {
    unsigned a[WARP_M / 16][4], b[WARP_N / 16][4];
#pragma unroll
    for (int i = 0; i < WARP_M / 16; ++i)
      load_fragment<A::RUNS_ALONG_K, A::PITCH>(a[i], stage, warp_row + 16 * i, k);
#pragma unroll
    for (int j = 0; j < WARP_N / 16; ++j)
      load_fragment<B::RUNS_ALONG_K, B::PITCH>(b[j], stage + A::ELEMENTS, warp_column + 16 * j, k);
#pragma unroll
    for (int i = 0; i < WARP_M / 16; ++i)
#pragma unroll
      for (int j = 0; j < WARP_N / 16; ++j) multiply_fragments(sums[i] + 2 * j, a[i], b[j]);
  }
}

DEVICE void multiply(Sums &sums, const Pipeline &pipeline, int warp_row, int warp_column) {
  for (int step = 0; step < STAGES - 1; ++step) pipeline.fetch(step);
  for (int step = 0; step < pipeline.steps; ++step) {
    await_copies<STAGES - 2>();
    // Now every thread's copies have landed, and none still reads the stage that is fetched next.
    __syncthreads();
    pipeline.fetch(step + STAGES - 1);
    multiply_stage(sums, pipeline.stage(step), warp_row, warp_column);
  }
}
