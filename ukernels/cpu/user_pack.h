// Packs a block of A or of B into mmt4d's panels, [step][width][TILE_K], for a user's uk_tile.
//
// A "line" is a row of A or a column of B, and a step is TILE_K values along K. Values are only
// moved, so they are taken as INPUT_BITS. All but `lines` and `depth` is constant at each call.
#pragma once

#include "vector.h"

typedef INPUT_BITS value_t;

#define STEP_BYTES (TILE_K * sizeof(value_t))
#define PANEL_VALUES(width) \
  (ROUND_UP(BLOCK_K * (width) * sizeof(value_t), CACHE_LINE) / sizeof(value_t) + CACHE_LINE)
// How far along K to prefetch when K is strided, which the hardware prefetcher cannot follow.
#define PREFETCH_DEPTH 8

// The slow and general way, from the step `first` on. It pads with zeros.
INLINE void pack_edge(value_t *restrict panel, const value_t *restrict source, size_t width,
                      size_t stride, size_t stride_k, size_t lines, size_t depth, size_t first) {
  // clang's masked vectors would be slower still.
  _Pragma("clang loop vectorize(disable)")
  for (size_t step = first; step < CEIL_DIV(depth, TILE_K); ++step)
    for (size_t line = 0; line < width; ++line)
      for (size_t i = 0, k = step * TILE_K; i < TILE_K; ++i, ++k)
        panel[(step * width + line) * TILE_K + i] =
            line < lines && k < depth ? source[line * stride + k * stride_k] : 0;
}

// For neighbouring lines that lie side by side. It goes across all panels, to keep each read long.
INLINE void pack_across(value_t *restrict panels, const value_t *restrict source, size_t width,
                        size_t stride_k, size_t count, size_t steps) {
  NO_UNROLL for (size_t step = 0; step < steps; ++step, source += TILE_K * stride_k)
    NO_UNROLL for (size_t panel = 0; panel < count; ++panel) {
      value_t *target = panels + panel * PANEL_VALUES(width) + step * width * TILE_K;
      for (size_t i = 0; i < TILE_K; ++i)
        for (size_t line = 0; line < width; line += CACHE_LINE / sizeof(value_t))
          prefetch(source + panel * width + line, (PREFETCH_DEPTH + i) * stride_k * sizeof *source);
      for (size_t line = 0; line < width; ++line)
        UNROLL for (size_t i = 0; i < TILE_K; ++i)
          target[line * TILE_K + i] = source[i * stride_k + panel * width + line];
    }
}

// Transposes 8 steps of up to 8 lines, where one step of a line fits in `type`.
#define PACK_SQUARE(type)                                                                       \
  {                                                                                             \
    VECTOR_OF(type, 8) square[8] = {0}, zipped[8];                                              \
    UNROLL for (size_t i = 0; i < 8; ++i)                                                       \
      if (i < lines) __builtin_memcpy_inline(&square[i], source + i * stride, sizeof *square);  \
    UNROLL for (size_t stage = 0; stage < 3; ++stage) {                                         \
      UNROLL for (size_t i = 0; i < 4; ++i) {                                                   \
        zipped[2 * i] = __builtin_shufflevector(square[i], square[i + 4], 0, 8, 1, 9, 2, 10, 3, \
                                                11);                                            \
        zipped[2 * i + 1] = __builtin_shufflevector(square[i], square[i + 4], 4, 12, 5, 13, 6,  \
                                                    14, 7, 15);                                 \
      }                                                                                         \
      UNROLL for (size_t i = 0; i < 8; ++i) square[i] = zipped[i];                              \
    }                                                                                           \
    UNROLL for (size_t i = 0; i < 8; ++i)                                                       \
      __builtin_memcpy_inline(target + i * width * TILE_K, &square[i], sizeof *square);         \
  }

// It always writes 8 lines, and so may overrun into the next step or the panel's padding.
INLINE void pack_square(value_t *restrict target, const value_t *restrict source, size_t width,
                        size_t stride, size_t lines) {
  if (STEP_BYTES == 1) PACK_SQUARE(uint8_t)
  if (STEP_BYTES == 2) PACK_SQUARE(uint16_t)
  if (STEP_BYTES == 4) PACK_SQUARE(uint32_t)
  if (STEP_BYTES == 8) PACK_SQUARE(uint64_t)
}

// For lines whose values follow each other. Returns the number of steps that it has packed.
INLINE size_t pack_along(value_t *restrict panel, const value_t *restrict source, size_t width,
                         size_t stride, size_t steps) {
  if (STEP_BYTES > 8 || STEP_BYTES & (STEP_BYTES - 1)) {
    NO_UNROLL for (size_t step = 0; step < steps; ++step)
      for (size_t line = 0; line < width; ++line)
        __builtin_memcpy_inline(panel + (step * width + line) * TILE_K,
                                source + line * stride + step * TILE_K, STEP_BYTES);
    return steps;
  }
  NO_UNROLL for (size_t step = 0; step + 8 <= steps; step += 8) {
    value_t *target = panel + step * width * TILE_K;
    const value_t *first = source + step * TILE_K;
    // The partial square comes first, so that the whole ones repair what it overruns.
    if (width % 8)
      pack_square(target + width / 8 * 8 * TILE_K, first + width / 8 * 8 * stride, width, stride,
                  width % 8);
    for (size_t line = 0; line + 8 <= width; line += 8)
      pack_square(target + line * TILE_K, first + line * stride, width, stride, 8);
    for (size_t line = 0; line < width; ++line)
      prefetch(first + line * stride, width * stride * sizeof *source);
  }
  return steps / 8 * 8;
}

INLINE void pack(value_t *restrict panels, const value_t *restrict source, size_t width,
                 size_t stride, size_t stride_k, size_t lines, size_t depth) {
  const int is_across = stride == 1 && stride_k != 1;
  const size_t steps = depth / TILE_K;
  if (is_across) pack_across(panels, source, width, stride_k, lines / width, steps);
  NO_UNROLL for (size_t line = 0; line < lines; line += width, panels += PANEL_VALUES(width)) {
    size_t packed = 0;
    if (line + width <= lines && is_across) packed = steps;
    if (line + width <= lines && stride_k == 1)
      packed = pack_along(panels, source + line * stride, width, stride, steps);
    pack_edge(panels, source + line * stride, width, stride, stride_k, lines - line, depth, packed);
  }
}
