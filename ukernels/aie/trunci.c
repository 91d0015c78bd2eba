// Shifts a core tile of sums right and keeps the low 8 bits, without rounding or saturation.
// The including file defines SYMBOL, TILE_M and TILE_N.
#include <stddef.h>
#include <stdint.h>

void SYMBOL(const int32_t *sums, int32_t shift, int8_t *narrow) {
  for (size_t i = 0; i < TILE_M * TILE_N; ++i) narrow[i] = (int8_t)(sums[i] >> shift);
}
