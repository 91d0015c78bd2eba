// One operand of a matmul, and its tile in shared memory. A and B share this code: each has K and
// one outer dimension, M or N.
#pragma once
#include "tiles.cuh"

template <int TILE, size_t OUTER, size_t OUTER_STRIDE, size_t K_STRIDE, size_t BATCH_STRIDE>
struct Operand {
  // A tile in shared memory has the same contiguous dimension as the matrix in global memory.
  static constexpr bool RUNS_ALONG_K = K_STRIDE == 1;
  static constexpr int ROWS = RUNS_ALONG_K ? TILE : TILE_K, COLUMNS = RUNS_ALONG_K ? TILE_K : TILE;
  static constexpr size_t ROW_END = RUNS_ALONG_K ? OUTER : K, COLUMN_END = RUNS_ALONG_K ? K : OUTER;
  static constexpr size_t ROW_STRIDE = RUNS_ALONG_K ? OUTER_STRIDE : K_STRIDE;
  static constexpr size_t COLUMN_STRIDE = RUNS_ALONG_K ? K_STRIDE : OUTER_STRIDE;
  static constexpr bool HAS_ALIGNED_ROWS = ROW_END == 1 || ROW_STRIDE % CHUNK == 0;
  static constexpr int PITCH = COLUMNS + (USES_WGMMA ? 0 : CHUNK), ELEMENTS = ROWS * PITCH;

  const Bits16 *matrix;
  size_t first_outer;

  DEVICE Operand(const Bits16 *all, size_t batch, size_t first_outer)
      : matrix(all + batch * BATCH_STRIDE), first_outer(first_outer) {}

  // wgmma reads strips of 64 columns, in which a chunk's place is swizzled by its row.
  static DEVICE unsigned place(unsigned row, unsigned column) {
    if (!USES_WGMMA) return row * PITCH + column;
    return (column / 64 * ROWS + row) * 64 + (column % 64 ^ row % 8 * CHUNK);
  }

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
      copy_chunk<COLUMN_STRIDE>(tile + place(offset / COLUMNS, offset % COLUMNS), source, count,
                                HAS_ALIGNED_ROWS && is_aligned(matrix, 16));
    }
  }
};

using A = Operand<TILE_M, M, A_ROW, A_COLUMN, A_BATCH>;
using B = Operand<TILE_N, N, B_COLUMN, B_ROW, B_BATCH>;

constexpr int STAGE_ELEMENTS = A::ELEMENTS + B::ELEMENTS;

// A block's steps along K, each in one of the stages.
struct Pipeline {
  A a;
  B b;
  Bits16 *stages;
  size_t first_step;
  int steps;

  DEVICE Bits16 *stage(int step) const { return stages + step % STAGES * STAGE_ELEMENTS; }

  DEVICE void fetch(int step) const {
    if (step < steps) {
      a.fetch(stage(step), (first_step + step) * TILE_K);
      b.fetch(stage(step) + A::ELEMENTS, (first_step + step) * TILE_K);
    }
    // An empty group is committed too, so that the number of pending groups stays the same.
    commit_copies();
  }
};
