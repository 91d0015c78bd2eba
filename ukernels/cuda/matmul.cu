// C (+)= A B for bf16 or f16 into f32, on the tensor cores of sm_80 and later.
//
// A block has one tile of C and one split of K. With several splits, each writes sums of its own,
// and SUM_NAME adds them in a fixed order, so every call gives the same bits.
//
// The generated source defines:
//   KERNEL_NAME, SUM_NAME, IS_BF16, ACCUMULATES, USES_WGMMA
//   BATCH, M, N, K
//   A_BATCH, A_ROW, A_COLUMN and so on   each matrix's strides, in elements
//   THREADS, TILE_M, TILE_N, TILE_K, STAGES, SHARED_BYTES
//   SPLITS, SPLIT_STEPS                  the splits of K, and the tiles of K in each
#if USES_WGMMA
#include "warpgroup_product.cuh"
#else
#include "warp_product.cuh"
#endif

constexpr size_t TILES_M = (M + TILE_M - 1) / TILE_M, TILES_N = (N + TILE_N - 1) / TILE_N;
constexpr size_t STEPS = (K + TILE_K - 1) / TILE_K, C_SIZE = BATCH * M * N;
// Tiles are numbered in bands of this many rows, so that concurrent blocks cover a patch of C and
// find each other's operands in L2.
constexpr size_t BAND_TILES = 8;
constexpr bool ADDS_INITIAL = ACCUMULATES && SPLITS == 1;

// Shared memory starts at a multiple of 16 bytes.
static_assert(STAGES * STAGE_ELEMENTS * sizeof(Bits16) + STAGE_ALIGNMENT - 16 == SHARED_BYTES,
              "the launch has this much");

DEVICE void store_pair(float *c, const float *initial, size_t row, size_t column, float x, float y) {
  if (row >= M || column >= N) return;
  size_t offset = row * C_ROW + column * C_COLUMN;
  bool has_both = column + 1 < N;
  if (ADDS_INITIAL) x += initial[offset], y += has_both ? initial[offset + C_COLUMN] : 0;
  if (has_both && C_COLUMN == 1 && C_ROW % 2 == 0 && is_aligned(c, 8)) {
    *(Wide<float, 2> *)(c + offset) = {{x, y}};
    return;
  }
  c[offset] = x;
  if (has_both) c[offset + C_COLUMN] = y;
}

DEVICE void store(const Sums &sums, float *c, const float *initial, size_t row, size_t column) {
  row += threadIdx.x % 32 / 4, column += threadIdx.x % 4 * 2;
#pragma unroll
  for (int i = 0; i < WARP_M / 16; ++i)
#pragma unroll
    for (int j = 0; j < WARP_N / 8; ++j) {
      const float *four = sums[i][j];
      store_pair(c, initial, row + 16 * i, column + 8 * j, four[0], four[1]);
      store_pair(c, initial, row + 16 * i + 8, column + 8 * j, four[2], four[3]);
    }
}

extern "C" __global__ void __launch_bounds__(THREADS) KERNEL_NAME(const Bits16 *all_a,
                                                                  const Bits16 *all_b,
#if ACCUMULATES && SPLITS == 1
                                                                  const float *initial,
#endif
                                                                  float *c) {
#if !(ACCUMULATES && SPLITS == 1)
  const float *initial = c;
#endif
  size_t tile = blockIdx.x % (TILES_M * TILES_N), rest = blockIdx.x / (TILES_M * TILES_N);
  size_t batch = rest % BATCH, split = rest / BATCH;
  size_t band = tile / (BAND_TILES * TILES_N) * BAND_TILES, in_band = tile % (BAND_TILES * TILES_N);
  size_t height = TILES_M - band < BAND_TILES ? TILES_M - band : BAND_TILES;
  size_t row = (band + in_band % height) * TILE_M, column = in_band / height * TILE_N;
  size_t first_step = split * SPLIT_STEPS;
  int steps = STEPS - first_step < SPLIT_STEPS ? STEPS - first_step : SPLIT_STEPS;
  int warp_row = threadIdx.x / 32 / WARPS_N * WARP_M, warp_column = threadIdx.x / 32 % WARPS_N * WARP_N;

  unsigned char *shared = shared_memory();
  if (STAGE_ALIGNMENT > 16) shared += -shared_address(shared) % STAGE_ALIGNMENT;
  Pipeline pipeline = {A(all_a, batch, row), B(all_b, batch, column), (Bits16 *)shared, first_step, steps};
  Sums sums = {};
  multiply(sums, pipeline, warp_row, warp_column);
  c += split * C_SIZE + batch * C_BATCH, initial += batch * C_BATCH;
  store(sums, c, initial, row + warp_row, column + warp_column);
}

#if SPLITS > 1
extern "C" __global__ void __launch_bounds__(THREADS) SUM_NAME(const float *parts,
#if ACCUMULATES
                                                               const float *initial,
#endif
                                                               float *c) {
  size_t offset = (size_t)blockIdx.x * THREADS + threadIdx.x;
  if (offset >= C_SIZE) return;
  float sum = parts[offset];
#pragma unroll
  for (int split = 1; split < SPLITS; ++split) sum += parts[split * C_SIZE + offset];
#if ACCUMULATES
  sum += initial[offset];
#endif
  c[offset] = sum;
}
#endif
