// A tile's steps with Arm's smmla and bfmmla, which each add two steps to a 2 x 2 square of sums.
#pragma once

INLINE vector_t low_pairs(vector_t x, vector_t y) { return __builtin_shufflevector(x, y, 0, 1, 4, 5); }
INLINE vector_t high_pairs(vector_t x, vector_t y) { return __builtin_shufflevector(x, y, 2, 3, 6, 7); }

// Turns each two rows of the tile into two squares for each vector. It is its own inverse.
INLINE void swap_squares(vector_t sums[TILE_M][TILE_VECTORS], size_t rows, size_t vectors) {
  UNROLL for (size_t m = 0; m + 2 <= rows; m += 2)
    UNROLL for (size_t v = 0; v < vectors; ++v) {
      const vector_t upper = sums[m][v], lower = sums[m + 1][v];
      sums[m][v] = low_pairs(upper, lower), sums[m + 1][v] = high_pairs(upper, lower);
    }
}

INLINE vector_t add_square(vector_t sums, vector_t a, vector_t b) {
#if BF16_PAIRS
  __asm__ volatile("bfmmla %0.4s, %1.8h, %2.8h" : "+w"(sums) : "w"(a), "w"(b));
#else
  __asm__ volatile("smmla %0.4s, %1.16b, %2.16b" : "+w"(sums) : "w"(a), "w"(b));
#endif
  return sums;
}

INLINE lane_t sliver_at(const lane_t *sliver, size_t m, size_t step) {
  return sliver[m * SLIVER_ROW_STRIDE + step * SLIVER_STEP_STRIDE];
}

// Adds step `first`, and the next if `is_pair`. A last odd row takes dot products.
INLINE void add_pair(vector_t sums[TILE_M][TILE_VECTORS], const lane_t *restrict sliver,
                     const panel_t *restrict panel, size_t rows, size_t vectors, size_t first,
                     int is_pair) {
  vector_t a[CEIL_DIV(TILE_M, 2)] = {0};
  UNROLL for (size_t m = 0; m < rows; ++m) {
    a[m / 2][m % 2 * 2] = sliver_at(sliver, m, first);
    if (is_pair) a[m / 2][m % 2 * 2 + 1] = sliver_at(sliver, m, first + 1);
  }
  UNROLL for (size_t v = 0; v < vectors; ++v) {
    const vector_t one = load_panel(panel, first * TILE_N + v * LANES);
    const vector_t next = is_pair ? load_panel(panel, (first + 1) * TILE_N + v * LANES) : (vector_t){0};
    const vector_t left = __builtin_shufflevector(one, next, ZIP_LOW);
    const vector_t right = __builtin_shufflevector(one, next, ZIP_HIGH);
    UNROLL for (size_t m = 0; m + 2 <= rows; m += 2) {
      sums[m][v] = add_square(sums[m][v], a[m / 2], left);
      sums[m + 1][v] = add_square(sums[m + 1][v], a[m / 2], right);
    }
    if (rows % 2) {
      vector_t *last = &sums[rows - 1][v];
      *last = multiply_add(*last, broadcast(a[rows / 2][0]), one);
      *last = multiply_add(*last, broadcast(a[rows / 2][1]), next);
    }
  }
}

INLINE void add_steps(vector_t sums[TILE_M][TILE_VECTORS], const lane_t *restrict sliver,
                      const panel_t *restrict panel, ahead_t ahead, size_t rows, size_t vectors,
                      size_t first, size_t steps) {
  NO_UNROLL for (size_t step = first; step + 2 <= first + steps; step += 2) {
    prefetch_in_step(ahead, step), prefetch_in_step(ahead, step + 1);
    add_pair(sums, sliver, panel, rows, vectors, step, 1);
  }
  if (steps % 2) add_pair(sums, sliver, panel, rows, vectors, first + steps - 1, 0);
}
