// Few rows of floats times quantised weights, which are converted in registers.
#include "quantised_operands.h"

#define RUN CHUNK

typedef struct {
  _Alignas(CACHE_LINE) float values[ROUND_UP(CHUNKS * CHUNK, LANES)], padding[CACHE_LINE / 4];
} staged_row_t;

#include "quantised_direct.h"

INLINE void stage_row(staged_row_t *restrict staged, const input_t *restrict a, quantised_t b,
                      size_t m) {
  (void)b;
  a += m * A_STRIDE_M;
  size_t k = 0;
  if (A_STRIDE_K == 1)
    for (; k + LANES <= SIZE_K; k += LANES) store(staged->values + k, load_along_depth(a + k, LANES));
  for (; k < CHUNKS * CHUNK; ++k)
    staged->values[k] = k < SIZE_K ? load_along_depth(a + k * A_STRIDE_K, 1)[0] : 0;
}

// Unless each weight is rounded, the scale is applied once, to the run's sums.
INLINE void add_run(totals_t totals, const staged_row_t *restrict a,
                    const quantised_panel_t *panels, size_t run, size_t rows,
                    size_t vectors) {
  vector_t sums[TILE_M][TILE_PANELS] = {0}, zeros[TILE_PANELS] = {0}, scales[TILE_PANELS];
  UNROLL for (size_t v = 0; v < vectors; ++v) {
    if (HAS_ZEROS) zeros[v] = zeros_of(&panels[v], run);
    if (ROUNDS_WEIGHTS) scales[v] = scales_of(&panels[v], run);
  }
  NO_UNROLL for (size_t word = run * RUN_WORDS; word < (run + 1) * RUN_WORDS; ++word)
    UNROLL for (size_t i = 0; i < WORD_CODES; ++i) {
      vector_t b[TILE_PANELS];
      UNROLL for (size_t v = 0; v < vectors; ++v)
        b[v] = ROUNDS_WEIGHTS ? weights_of(panels[v].is.words[word], i, zeros[v], scales[v])
                              : steps_of(panels[v].is.words[word], i, zeros[v]);
      UNROLL for (size_t m = 0; m < rows; ++m) {
        vector_t value = broadcast(a[m].values[word * WORD_CODES + i]);
        UNROLL for (size_t v = 0; v < vectors; ++v) {
          sums[m][v] += value * b[v];
          KEEP_IN_ORDER(sums[m][v]);
        }
      }
      // A tall tile has no registers to keep the words in.
      if (rows > 2) FORGET(panels);
    }
  UNROLL for (size_t v = 0; v < vectors; ++v) {
    vector_t scale = ROUNDS_WEIGHTS ? broadcast(1) : scales_of(&panels[v], run);
    UNROLL for (size_t m = 0; m < rows; ++m) totals[m][v] += sums[m][v] * scale;
  }
}
