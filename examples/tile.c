// The register tile of ukbench's own f32 kernel. Its sums stay in registers along all of K, and
// each step multiplies a column of A, value by value, with a row of B.
#include "ukbench.h"

#if defined(__AVX512F__)
#define LANES 16
#define VECTORS 4
#elif defined(__AVX__)
#define LANES 8
#define VECTORS 2
#else
#define LANES 4
#define VECTORS 4
#endif

#define UK_M0 6
#define UK_N0 (VECTORS * LANES)
#define UK_K0 1

typedef float vector_t __attribute__((vector_size(4 * LANES)));

void uk_tile(float *out, const float *lhs, const float *rhs, int k1, int accumulate) {
  vector_t sums[UK_M0][VECTORS], *tile = (vector_t *)out;
  for (int m = 0; m < UK_M0; ++m)
    for (int v = 0; v < VECTORS; ++v) sums[m][v] = accumulate ? tile[m * VECTORS + v] : (vector_t){0};
#pragma clang loop unroll_count(4)
  for (int k = 0; k < k1; ++k, lhs += UK_M0, rhs += UK_N0)
    for (int m = 0; m < UK_M0; ++m)
      for (int v = 0; v < VECTORS; ++v) sums[m][v] += lhs[m] * ((const vector_t *)rhs)[v];
  for (int m = 0; m < UK_M0; ++m)
    for (int v = 0; v < VECTORS; ++v) tile[m * VECTORS + v] = sums[m][v];
}
