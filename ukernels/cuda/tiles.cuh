// Moves 16-bit elements from global memory to a tile in shared memory, and on to a warp's registers.
#pragma once
#include "wide.cuh"

using Bits16 = unsigned short;

// The elements in one cp.async. Padding a tile's rows by one puts 8 rows on 8 groups of banks.
constexpr int CHUNK = 8;

// Elements from `count` on become zeros. A chunk that is not aligned goes one element at a time.
template <size_t STRIDE>
DEVICE void copy_chunk(Bits16 *target, const Bits16 *source, unsigned count, bool is_whole_aligned) {
  if (STRIDE == 1 && is_whole_aligned) return copy_async(target, source, count * sizeof(Bits16));
#pragma unroll 1
  for (unsigned i = 0; i < CHUNK; ++i) target[i] = i < count ? source[i * STRIDE] : 0;
}

// Loads 16 x 16 elements as four 8 x 8 matrices, with the outer dimension changing faster than K.
template <bool RUNS_ALONG_K, int PITCH>
DEVICE void load_fragment(unsigned (&pairs)[4], const Bits16 *tile, int outer, int k) {
  unsigned lane = threadIdx.x % 32, row = lane % 8;
  outer += lane / 8 % 2 * 8, k += lane / 16 * 8;
  int offset = RUNS_ALONG_K ? (outer + row) * PITCH + k : (k + row) * PITCH + outer;
  load_matrices<!RUNS_ALONG_K>(pairs, tile + offset);
}

// Two tiles of 16 x 8 sums += one fragment times the other.
DEVICE void multiply_fragments(float (*sums)[4], const unsigned (&a)[4], const unsigned (&b)[4]) {
  multiply_add<IS_BF16>(sums[0], a, b[0], b[2]);
  multiply_add<IS_BF16>(sums[1], a, b[1], b[3]);
}
