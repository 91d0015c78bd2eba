// Calls a user's uk_matmul, once for each of the PARTS of each matrix in the batch.
#include "user_strings.h"

void KERNEL_NAME(const uk_a_t *a, size_t a_offset, const uk_b_t *b, size_t b_offset, uk_c_t *c,
                 size_t c_offset, size_t workgroup) {
  size_t batch = workgroup / PARTS;
  uk_matmul(a + a_offset + batch * A_STRIDE_BATCH, b + b_offset + batch * B_STRIDE_BATCH,
            c + c_offset + batch * C_STRIDE_BATCH, workgroup % PARTS, PARTS);
}
