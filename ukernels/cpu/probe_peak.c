// Measures the CPU's peak rate of multiply-adds. Each workgroup does PRODUCTS of them, all in
// registers.
//
// The generated source defines KERNEL_NAME, PRODUCTS, SUMS and what vector.h needs. It also defines
// PEAK_F64 or PEAK_BF16 to measure an instruction that the family's kernels may not use.
#include "vector.h"

#if defined(PEAK_F64)
typedef double factor_t;
typedef double sum_t;
#elif DEPTH_GROUP == 4
typedef int8_t factor_t;
typedef uint32_t sum_t;
#elif defined(PEAK_BF16)
typedef uint16_t factor_t;
typedef float sum_t;
#elif DEPTH_GROUP == 2
typedef int16_t factor_t;
typedef uint32_t sum_t;
#else
typedef lane_t factor_t;
typedef lane_t sum_t;
#endif

#define FACTORS (VECTOR_BYTES / sizeof(factor_t))
_Static_assert(PRODUCTS % (SUMS * FACTORS) == 0, "every step is whole");

typedef VECTOR_OF(factor_t, FACTORS) factors_t;
typedef VECTOR_OF(sum_t, VECTOR_BYTES / sizeof(sum_t)) sums_t;

#ifdef __x86_64__
#define IN_REGISTER "+v"
#else
#define IN_REGISTER "+w"
#endif

INLINE sums_t splat(int32_t value) {
#ifdef PEAK_BF16
  factor_t factor = __builtin_bit_cast(uint32_t, (float)value) >> 16;
#else
  factor_t factor = value;
#endif
  return (sums_t)(factor + (factors_t){0});
}

INLINE sums_t step(sums_t sum, sums_t a, sums_t b) {
#if defined(PEAK_BF16)
  __asm__("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
#elif defined(PEAK_F64)
  sum += a * b;
#else
  sum = multiply_add(sum, a, b);
#endif
  return sum;
}

void KERNEL_NAME(const int32_t *factors, size_t factors_offset, int32_t *totals,
                 size_t totals_offset, size_t workgroup) {
  factors += factors_offset + 2 * workgroup;
  sums_t a = splat(factors[0]), b = splat(factors[1]), sums[SUMS] = {0};
  NO_UNROLL for (size_t i = 0; i < PRODUCTS / (SUMS * FACTORS); ++i)
    UNROLL for (size_t n = 0; n < SUMS; ++n) {
      // Otherwise clang would hoist the multiplication out of the loop.
      __asm__ volatile("" : IN_REGISTER(a));
      sums[n] = step(sums[n], a, b);
      __asm__ volatile("" : IN_REGISTER(sums[n]));
    }
  int32_t total = 0;
  UNROLL for (size_t n = 0; n < SUMS; ++n)
    for (size_t lane = 0; lane < VECTOR_BYTES / sizeof(sum_t); ++lane)
      total += (int32_t)sums[n][lane];
  totals[totals_offset + workgroup] = total;
}
