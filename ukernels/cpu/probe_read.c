// Measures the CPU's read bandwidth. Each workgroup sums its BLOCK values, PASSES times.
//
// The generated source defines KERNEL_NAME, BLOCK, PASSES and what vector.h needs.
#include "vector.h"

// Several distant streams keep more lines in flight than one does.
#define STREAMS 4
#define LINE (CACHE_LINE / 4)
_Static_assert(BLOCK % (STREAMS * LINE) == 0, "every stream is whole lines");

void KERNEL_NAME(const uint32_t *values, size_t values_offset, uint32_t *totals,
                 size_t totals_offset, size_t workgroup) {
  values += values_offset + workgroup * BLOCK;
  vector_t sums[STREAMS] = {0};
  NO_UNROLL for (size_t pass = 0; pass < PASSES; ++pass) {
    for (size_t i = 0; i < BLOCK / STREAMS; i += LINE)
      UNROLL for (size_t s = 0; s < STREAMS; ++s)
        UNROLL for (size_t lane = 0; lane < LINE; lane += LANES)
          sums[s] += load(values + s * (BLOCK / STREAMS) + i + lane);
    __asm__ volatile("" ::: "memory");
  }
  UNROLL for (size_t s = 1; s < STREAMS; ++s) sums[0] += sums[s];
  totals[totals_offset + workgroup] = sum_lanes(sums[0]);
}
