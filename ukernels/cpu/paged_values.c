// The PV task: the weighted sum of the values. The sums run along the tokens, so threads share a
// sequence by columns: a workgroup takes SPAN columns of V.
#include "paged_stage.h"

_Static_assert(DEPTH % SPAN == 0, "the columns are shared evenly");

#define SPANS (DEPTH / SPAN)

typedef struct {
  column_t totals[TILES][SPAN], weights[BLOCK_KEYS];
  float values[VALUE_STEPS][STAGED_WIDTH(SPAN)];
  lookahead_t next_values;
} scratch_t;

#include "scratch.h"

// `weights` points at the first token of the staged block.
INLINE void add_block(scratch_t *scratch, const float *restrict weights, size_t row, size_t rows,
                      size_t count) {
  column_t unchanged;
  EACH_VECTOR(v) unchanged[v] = broadcast(1);
  NO_UNROLL for (size_t tile = 0; tile * TILE_ROWS < rows; ++tile, row += TILE_ROWS) {
    for (size_t i = 0; i < count; ++i)
      EACH_VECTOR(v) {
        const float *source = weights + i * GROUP + row + v * LANES;
        prefetch(source, BLOCK_KEYS * GROUP * sizeof *source);
        scratch->weights[i][v] = load_first(source, rows_from(row + v * LANES));
      }
    add_values(scratch->totals[tile], SPAN, unchanged, scratch->values[0], scratch->weights, count,
               &scratch->next_values);
  }
}

INLINE void write_block(float *totals, const scratch_t *restrict scratch, size_t rows) {
  NO_UNROLL for (size_t row = 0; row < rows; row += LANES) {
    float *outputs[LANES];
    for (size_t lane = 0; lane < LANES; ++lane)
      outputs[lane] = totals + MIN(row + lane, rows - 1) * DEPTH;
    write_rows(outputs, rows - row, 1, scratch->totals[row / TILE_ROWS],
               row / LANES % TILE_VECTORS, SPAN, broadcast(1));
  }
}

void KERNEL_NAME(const float *weights, size_t weights_offset, const input_t *values,
                 size_t values_offset, const int32_t *table, size_t table_offset,
                 const int32_t *lengths, size_t lengths_offset, size_t first_sequence,
                 size_t first_page, float *totals, size_t totals_offset, size_t workgroup) {
  size_t task_head = workgroup / (SPANS * BLOCKS), column = workgroup % SPANS * SPAN;
  size_t row = workgroup / SPANS % BLOCKS * BLOCK_ROWS, rows = MIN(BLOCK_ROWS, GROUP - row);
  sequence_t sequence = find_sequence(table + table_offset, lengths + lengths_offset,
                                      first_sequence * KV_HEADS + task_head);
  size_t start = first_page * PAGE_TOKENS, limit = MIN(sequence.length, start + TOKENS);
  weights += weights_offset + task_head * TOKENS * GROUP;
  values += values_offset + column;

  size_t slot = take_scratch_slot();
  scratch_t *scratch = scratch_in(slot);
  for (size_t tile = 0; tile < TILES; ++tile)
    for (size_t d = 0; d < SPAN; ++d) EACH_VECTOR(v) scratch->totals[tile][d][v] = (vector_t){0};
  list_tokens(&scratch->next_values, values, &sequence, start, limit);
  NO_UNROLL for (size_t token = start; token < limit; token += BLOCK_KEYS) {
    stage_value_rows(scratch->values[0], &scratch->next_values, 1, SPAN);
    list_tokens(&scratch->next_values, values, &sequence, token + BLOCK_KEYS, limit);
    add_block(scratch, weights + (token - start) * GROUP, row, rows,
              MIN(BLOCK_KEYS, limit - token));
  }
  write_block(totals + totals_offset + (task_head * GROUP + row) * DEPTH + column, scratch, rows);
  release_scratch_slot(slot);
}
