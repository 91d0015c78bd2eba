// The plainest kernel: each part takes every parts-th row. It suits all of matmul's types.
#include "ukbench.h"

void uk_matmul(const uk_a_t *a, const uk_b_t *b, uk_c_t *c, int part, int parts) {
  for (size_t m = part; m < UK_M; m += parts)
    for (size_t n = 0; n < UK_N; ++n) {
      uk_c_t sum = 0;
      for (size_t k = 0; k < UK_K; ++k) sum += (uk_c_t)a[m * UK_K + k] * (uk_c_t)b[k * UK_N + n];
      c[m * UK_N + n] = sum;
    }
}
