// What a kernel for `ukbench run --kernel` includes. It defines one of the two functions below.
//
// The kernel is built for each problem, with these macros:
//   UK_M, UK_N, UK_K                 the sizes: C is M x N, and the sums run along K
//   UK_A_F32, UK_A_BF16, UK_A_I8...  one for the type of A, and likewise UK_B_ and UK_C_
//   UK_TRANSPOSE_A, UK_TRANSPOSE_B   1 if the case stores A as K x M, or B as N x K, and else 0
#pragma once

#include <stddef.h>
#include <stdint.h>

// These are arithmetic types: bf16 is __bf16, and f16 is _Float16. C holds the sums.
typedef UK_A_TYPE uk_a_t;
typedef UK_B_TYPE uk_b_t;
typedef UK_C_TYPE uk_c_t;

// The whole product, row-major, overwriting c. It is called once for each part in [0, parts), on
// IREE's threads. A transposed operand is first copied into row-major order, unless the file
// defines UK_TAKES_TRANSPOSES.
void uk_matmul(const uk_a_t *a, const uk_b_t *b, uk_c_t *c, int part, int parts);

// One tile, on panels in mmt4d's layout: lhs is [k1][M0][K0], rhs is [k1][N0][K0], and out is
// [M0][N0]. It adds to out if `accumulate` is set, and else overwrites it. The file defines UK_M0,
// UK_N0 and UK_K0. All three pointers are aligned to 64 bytes, and the edges are padded with zeros.
void uk_tile(uk_c_t *out, const uk_a_t *lhs, const uk_b_t *rhs, int k1, int accumulate);

void *memset(void *target, int value, size_t size);
void *memcpy(void *restrict target, const void *restrict source, size_t size);
void *memmove(void *target, const void *source, size_t size);
int memcmp(const void *one, const void *other, size_t size);
