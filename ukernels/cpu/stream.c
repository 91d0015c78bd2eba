// STREAM's kernels: C = [B +] [SCALAR] A, a full vector at a time.
//
// The generated source defines:
//   KERNEL_NAME, ELEMENT, VECTOR_BYTES
//   COUNT, BLOCK   the elements of a buffer, and those that a workgroup covers
//   SCALAR         if A is scaled
//   ADDS           1 if B is added
//   BYPASSES       1 for non-temporal stores, which do not first read their cache line
//   PASSES         how often a workgroup does its work; more than once only to measure a cache
#define INPUT_F32
#include "vector.h"

#define WIDTH (VECTOR_BYTES / sizeof(ELEMENT))
#define LINE (CACHE_LINE / sizeof(ELEMENT))

typedef VECTOR_OF(ELEMENT, WIDTH) wide_t;

#ifdef SCALAR
#define SCALED(a) ((ELEMENT)SCALAR * (a))
#else
#define SCALED(a) (a)
#endif
#define RESULT(a, b) (ADDS ? (b) + SCALED(a) : SCALED(a))

INLINE void write_line(const ELEMENT *a, const ELEMENT *b, ELEMENT *c) {
  UNROLL for (size_t i = 0; i < LINE; i += WIDTH) {
    wide_t value = RESULT(LOAD_FIRST(wide_t, a + i, WIDTH), LOAD_FIRST(wide_t, b + i, WIDTH));
    if (BYPASSES)
      __builtin_nontemporal_store(value, (wide_t *)(c + i));
    else
      *(wide_t *)(c + i) = value;
  }
}

void KERNEL_NAME(const ELEMENT *a, size_t a_offset, const ELEMENT *b, size_t b_offset, ELEMENT *c,
                 size_t c_offset, size_t workgroup) {
  a += a_offset, b += b_offset, c += c_offset;
  size_t end = MIN((workgroup + 1) * BLOCK, COUNT);
  NO_UNROLL for (size_t pass = 0; pass < PASSES; ++pass) {
    size_t i = workgroup * BLOCK;
    NO_UNROLL for (; i < end && (uintptr_t)(c + i) % CACHE_LINE; ++i) c[i] = RESULT(a[i], b[i]);
    for (; i + LINE <= end; i += LINE) write_line(a + i, b + i, c + i);
    NO_UNROLL for (; i < end; ++i) c[i] = RESULT(a[i], b[i]);
    __asm__ volatile("" ::: "memory");
  }
#if BYPASSES && defined(__x86_64__)
  // Non-temporal stores are weakly ordered, so IREE's barrier would not cover them.
  __builtin_ia32_sfence();
#endif
}
