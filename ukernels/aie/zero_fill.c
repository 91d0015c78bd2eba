// Clears a core tile of f32 or i32 sums. The including file defines SYMBOL, TILE_M and TILE_N.
#include <stddef.h>
#include <stdint.h>

void SYMBOL(uint32_t *sums) {
  for (size_t i = 0; i < TILE_M * TILE_N; ++i) sums[i] = 0;
}
