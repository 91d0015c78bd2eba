// STREAM's kernels: C = [B +] [SCALAR] A, with 16 bytes of each buffer to a thread.
//
// The generated source defines:
//   KERNEL_NAME, ELEMENT, COUNT, THREADS
//   SCALAR   if A is scaled
//   ADDS     1 if B is added
#include "wide.cuh"

constexpr int WIDTH = 16 / sizeof(ELEMENT);
using Vector = Wide<ELEMENT, WIDTH>;

DEVICE ELEMENT result(ELEMENT a, ELEMENT b) {
#ifdef SCALAR
  a *= (ELEMENT)SCALAR;
#endif
  return ADDS ? b + a : a;
}

extern "C" __global__ void __launch_bounds__(THREADS) KERNEL_NAME(const ELEMENT *a,
#if ADDS
                                                                  const ELEMENT *b,
#endif
                                                                  ELEMENT *c) {
#if !ADDS
  const ELEMENT *b = a;
#endif
  size_t first = ((size_t)blockIdx.x * THREADS + threadIdx.x) * WIDTH;
  if (first + WIDTH <= COUNT && is_aligned(a, 16) && is_aligned(b, 16) && is_aligned(c, 16)) {
    Vector x = *(const Vector *)(a + first), y = *(const Vector *)(b + first);
#pragma unroll
    for (int i = 0; i < WIDTH; ++i) x.at[i] = result(x.at[i], y.at[i]);
    *(Vector *)(c + first) = x;
    return;
  }
  for (size_t i = first; i < first + WIDTH && i < COUNT; ++i) c[i] = result(a[i], b[i]);
}
