// Moves one operand of a matmul from global memory, through a tile in shared memory, to a warp's
// registers. A and B share this code: each has K and one outer dimension, M or N.
#pragma once
#include "wide.cuh"

using Bits16 = unsigned short;

template <int TILE, size_t OUTER, size_t OUTER_STRIDE, size_t K_STRIDE, size_t BATCH_STRIDE>
struct Operand {
  // A tile in shared memory has the same contiguous dimension as the matrix in global memory.
  static constexpr bool RUNS_ALONG_K = K_STRIDE == 1;
  static constexpr int ROWS = RUNS_ALONG_K ? TILE : TILE_K, COLUMNS = RUNS_ALONG_K ? TILE_K : TILE;
  static constexpr size_t ROW_END = RUNS_ALONG_K ? OUTER : K, COLUMN_END = RUNS_ALONG_K ? K : OUTER;
  static constexpr size_t ROW_STRIDE = RUNS_ALONG_K ? OUTER_STRIDE : K_STRIDE;
  static constexpr size_t COLUMN_STRIDE = RUNS_ALONG_K ? K_STRIDE : OUTER_STRIDE;
  // CHUNK is the number of elements in one cp.async. Padding each row by a CHUNK puts 8 rows on 8
  // different groups of banks.
  static constexpr int CHUNK = 8, PITCH = COLUMNS + CHUNK, ELEMENTS = ROWS * PITCH;
  static constexpr bool HAS_ALIGNED_ROWS =
      COLUMN_STRIDE == 1 && (ROW_END == 1 || ROW_STRIDE % CHUNK == 0);

  const Bits16 *matrix;
  size_t first_outer;

  DEVICE Operand(const Bits16 *all, size_t batch, size_t first_outer)
      : matrix(all + batch * BATCH_STRIDE), first_outer(first_outer) {}

  // Copies one tile to shared memory. Elements past the matrix's edge become zeros.
  DEVICE void fetch(Bits16 *tile, size_t first_k) const {
    size_t first_row = RUNS_ALONG_K ? first_outer : first_k;
    size_t first_column = RUNS_ALONG_K ? first_k : first_outer;
    static_assert(ROWS * COLUMNS % (CHUNK * THREADS) == 0, "every thread copies as many chunks");
#pragma unroll
    for (int round = 0; round < ROWS * COLUMNS / (CHUNK * THREADS); ++round) {
      unsigned offset = (round * THREADS + threadIdx.x) * CHUNK;
      size_t row = first_row + offset / COLUMNS, column = first_column + offset % COLUMNS;
      size_t left = row < ROW_END && column < COLUMN_END ? COLUMN_END - column : 0;
      unsigned count = left < CHUNK ? left : CHUNK;
      const Bits16 *source = count ? matrix + row * ROW_STRIDE + column * COLUMN_STRIDE : matrix;
      Bits16 *target = tile + offset / COLUMNS * PITCH + offset % COLUMNS;
      if (HAS_ALIGNED_ROWS && is_aligned(matrix, 16))
        copy_async(target, source, count * sizeof(Bits16));
      else
        for (unsigned i = 0; i < CHUNK; ++i) target[i] = i < count ? source[i * COLUMN_STRIDE] : 0;
    }
  }

  // Loads 16 x 16 elements as four 8 x 8 matrices, with the outer dimension changing faster than K.
  static DEVICE void load(unsigned (&pairs)[4], const Bits16 *tile, int outer, int k) {
    unsigned lane = threadIdx.x % 32, row = lane % 8;
    outer += lane / 8 % 2 * 8, k += lane / 16 * 8;
    int offset = RUNS_ALONG_K ? (outer + row) * PITCH + k : (k + row) * PITCH + outer;
    load_matrices<!RUNS_ALONG_K>(pairs, tile + offset);
  }
};
