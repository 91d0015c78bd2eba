// The QK task: scaled scores, and -inf where a row sees no token. A workgroup takes SPAN tokens.
#include "paged_stage.h"

#define SPANS CEIL_DIV(TOKENS, SPAN)

typedef struct {
  column_t queries[TILES][KEY_STEPS], scores[BLOCK_KEYS];
  float keys[BLOCK_KEYS][STAGED_WIDTH(KEY_STEPS)];
  band_t bands[TILES];
  lookahead_t next_keys;
} scratch_t;

#include "scratch.h"

INLINE void pack_block(scratch_t *restrict scratch, const input_t *q, size_t rows) {
  NO_UNROLL for (size_t row = 0; row < ROUND_UP(rows, TILE_ROWS); row += LANES) {
    const input_t *queries[LANES];
    for (size_t lane = 0; lane < LANES; ++lane)
      queries[lane] = q + MIN(row + lane, rows - 1) * DEPTH;
    pack_queries(scratch->queries[row / TILE_ROWS], row / LANES % TILE_VECTORS, queries, 1, SCALE);
  }
}

// Otherwise every row sees all of a sequence's tokens.
#define HAS_BANDS (HAS_WINDOW || QUERIES > 1)

INLINE void set_bands(scratch_t *scratch, const sequence_t *sequence, size_t row) {
  for (size_t tile = 0; tile < TILES; ++tile) {
    clear_band(&scratch->bands[tile]);
    for (size_t i = 0; i < TILE_ROWS; ++i, ++row)
      set_row(&scratch->bands[tile], i / LANES, i % LANES, token_start(sequence, row),
              token_limit(sequence, row));
  }
}

// `scores` points at `token`, the first of the staged block.
INLINE void score_block(scratch_t *scratch, float *restrict scores, size_t row, size_t rows,
                        size_t token, size_t count) {
  NO_UNROLL for (size_t tile = 0; tile * TILE_ROWS < rows; ++tile, row += TILE_ROWS) {
    score_keys(scratch->scores, scratch->queries[tile], scratch->keys[0], count, SCALE,
               &scratch->next_keys);
    cap_scores(scratch->scores, count);
    if (HAS_BANDS) mask_band(scratch->scores, &scratch->bands[tile], token, count);
    for (size_t i = 0; i < count; ++i)
      EACH_VECTOR(v)
        store_first(scores + i * GROUP + row + v * LANES, scratch->scores[i][v],
                    rows_from(row + v * LANES));
  }
}

void KERNEL_NAME(const input_t *q, size_t q_offset, const input_t *keys, size_t keys_offset,
                 const int32_t *table, size_t table_offset, const int32_t *lengths,
                 size_t lengths_offset, size_t first_sequence, size_t first_page, float *scores,
                 size_t scores_offset, size_t workgroup) {
  size_t task_head = workgroup / (SPANS * BLOCKS), index = first_sequence * KV_HEADS + task_head;
  size_t row = workgroup % BLOCKS * BLOCK_ROWS, rows = MIN(BLOCK_ROWS, GROUP - row);
  size_t base = first_page * PAGE_TOKENS, start = base + workgroup / BLOCKS % SPANS * SPAN;
  size_t end = MIN(start + SPAN, base + TOKENS);
  sequence_t sequence = find_sequence(table + table_offset, lengths + lengths_offset, index);
  size_t limit = MIN(MAX(sequence.length, start), end);
  scores += scores_offset + task_head * TOKENS * GROUP;
  keys += keys_offset;

  size_t slot = take_scratch_slot();
  scratch_t *scratch = scratch_in(slot);
  list_tokens(&scratch->next_keys, keys, &sequence, start, limit);
  if (start < limit) pack_block(scratch, q + q_offset + (index * GROUP + row) * DEPTH, rows);
  if (HAS_BANDS) set_bands(scratch, &sequence, row);
  NO_UNROLL for (size_t token = start; token < limit; token += BLOCK_KEYS) {
    stage_key_rows(scratch->keys[0], &scratch->next_keys, 1);
    list_tokens(&scratch->next_keys, keys, &sequence, token + BLOCK_KEYS, limit);
    score_block(scratch, scores + (token - base) * GROUP, row, rows, token,
                MIN(BLOCK_KEYS, limit - token));
  }
  release_scratch_slot(slot);
  for (size_t token = limit; token < end; ++token)
    for (size_t i = 0; i < rows; ++i) scores[(token - base) * GROUP + row + i] = MASKED;
}
