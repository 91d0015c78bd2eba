// Many rows of floats times quantised weights.
//
// BLOCK_M x BLOCK_K of A is packed to stay in L2. BLOCK_K x TILE_N of the weights at a time is
// expanded to f32 in the cache, and multiplied by all of that block as in matmul_prepacked.c.
#include "pack.h"
#include "quantised_operands.h"

_Static_assert(BLOCK_K % CHUNK == 0 && BLOCK_K % LANES == 0, "a block is whole chunks and vectors");

typedef struct {
  vector_t expanded[BLOCK_K][TILE_PANELS];
  lane_t slivers[CEIL_DIV(BLOCK_M / TILE_M, SLIVERS) * SLIVERS * SLIVER_LANES];
  quantised_panel_t spare[IS_PACKED ? 0 : TILE_PANELS];
} workspace_t;

typedef lane_t panel_t;

INLINE vector_t load_panel(const panel_t *panel, size_t lane) { return load(panel + lane); }

// The tiles of rows share the prefetching of the codes that are expanded next.
typedef struct {
  const quantised_panel_t *panels;
  size_t chunk, tile;
} ahead_t;

#include "matmul.h"
#include "matmul_tile.h"

INLINE void prefetch_in_part(ahead_t ahead, size_t part) {
  const size_t lines = CEIL_DIV(BLOCK_K / WORD_CODES * sizeof(bits_t), CACHE_LINE);
  const size_t shares = BLOCK_M / TILE_M * PARTS, count = CEIL_DIV(lines, shares);
  const size_t first = (ahead.tile * PARTS + part) * count;
  if (!IS_PACKED || first >= lines) return;
  UNROLL for (size_t v = 0; v < TILE_PANELS; ++v) {
    const panel_contents_t *panel = &ahead.panels[v].is;
    UNROLL for (size_t i = 0; i < count; ++i)
      prefetch_to_l2(panel->words + ahead.chunk * CHUNK_WORDS, (first + i) * CACHE_LINE);
    prefetch_to_l2(panel->scales[ahead.chunk + first * (BLOCK_K / CHUNK) / lines], 0);
  }
}

INLINE void prefetch_in_step(ahead_t ahead, size_t step) { (void)ahead, (void)step; }

INLINE void expand(vector_t (*restrict target)[TILE_PANELS], const quantised_panel_t *restrict panels,
                   size_t vectors, size_t first, size_t end) {
  NO_UNROLL for (size_t chunk = first; chunk < end; ++chunk, target += CHUNK)
    NO_UNROLL for (size_t v = 0; v < vectors; ++v) {
      const vector_t scales = scales_of(&panels[v], chunk);
      const vector_t zeros = HAS_ZEROS ? zeros_of(&panels[v], chunk) : (vector_t){0};
      NO_UNROLL for (size_t word = 0; word < CHUNK_WORDS; ++word) {
        const bits_t words = panels[v].is.words[chunk * CHUNK_WORDS + word];
        UNROLL for (size_t i = 0; i < WORD_CODES; ++i)
          target[word * WORD_CODES + i][v] = weights_of(words, i, zeros, scales);
      }
    }
}

INLINE void sweep(workspace_t *restrict scratch, quantised_t b, cursor_t c, size_t n,
                  size_t rows, size_t columns, size_t k, int is_last) {
  const size_t first = k / CHUNK, end = MIN(first + BLOCK_K / CHUNK, CHUNKS);
  const quantised_panel_t *panels = panels_at(b, scratch->spare, n, columns, first, end);
  expand(scratch->expanded, panels, CEIL_DIV(columns, LANES), first, end);
  ahead_t ahead = {is_last ? panels - n / LANES : panels + TILE_PANELS, is_last ? end : first, 0};
  const lane_t *panel = (const lane_t *)scratch->expanded;
  c = advance(c, 0, n);
  NO_UNROLL for (size_t m = 0; m < rows; m += TILE_M, ++ahead.tile) {
    const lane_t *sliver = scratch->slivers + ahead.tile * SLIVER_LANES;
    cursor_t next = m + TILE_M < rows ? advance(c, m + TILE_M, 0) : advance(c, 0, TILE_N);
    if (m + TILE_M <= rows)
      multiply_tile(sliver, panel, ahead, advance(c, m, 0), next, TILE_M, columns, k);
    else
      WITH_LAST_HEIGHT(rows - m,
                       multiply_tile(sliver, panel, ahead, advance(c, m, 0), next, height, columns, k))
  }
}

INLINE void multiply_block(const input_t *restrict a, quantised_t b, cursor_t c, size_t rows,
                           size_t columns, workspace_t *restrict scratch) {
  NO_UNROLL for (size_t k = 0; k < SIZE_K; k += BLOCK_K) {
    NO_UNROLL for (size_t m = 0; m < rows; m += SLIVERS * TILE_M)
      prepare_a(scratch->slivers + m / TILE_M * SLIVER_LANES, a + m * A_STRIDE_M + k * A_STRIDE_K,
                advance(c, m, 0), rows - m, MIN(BLOCK_K, SIZE_K - k));
    size_t n = 0;
    NO_UNROLL for (; n + TILE_N <= columns; n += TILE_N)
      sweep(scratch, b, c, n, rows, TILE_N, k, n + TILE_N == columns);
    if (SIZE_N % TILE_N && n < columns) sweep(scratch, b, c, n, rows, SIZE_N % TILE_N, k, 1);
  }
}
