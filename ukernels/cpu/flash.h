// Attention with an online softmax for one block of query rows: a block of keys at a time, so
// that no more than BLOCK_KEYS scores of a row exist at once.
#pragma once

#include "attention_tiles.h"
#include "heads.h"

typedef struct {
  column_t queries[KEY_STEPS], totals[VALUE_DEPTH], maxima, sums;
  band_t band;
} tile_t;

// With a single tile, the keys are finished before the values are needed, so both are staged in the
// same memory, which stays in L1.
#define KEYS_LANES (BLOCK_KEYS * STAGED_WIDTH(KEY_STEPS))
#define VALUES_START (TILES == 1 ? 0 : KEYS_LANES)

typedef struct {
  column_t scores[BLOCK_KEYS];
  float staged[MAX(KEYS_LANES, VALUES_START + VALUE_STEPS * STAGED_WIDTH(VALUE_DEPTH))];
  tile_t tiles[TILES];
  lookahead_t next_keys, next_values;
} scratch_t;

#include "scratch.h"

INLINE void start_tile(tile_t *restrict tile, const head_t *head, size_t row, size_t rows,
                       float scale) {
  clear_band(&tile->band);
  NO_UNROLL for (size_t v = 0; v < TILE_VECTORS; ++v) {
    const input_t *queries[LANES];
    for (size_t lane = 0; lane < LANES; ++lane) {
      // Spare lanes repeat the last row, and are never written out.
      size_t query = row + MIN(v * LANES + lane, rows - 1);
      queries[lane] = query_row(head, query);
      set_row(&tile->band, v, lane, key_start(head, query), key_limit(head, query));
    }
    pack_queries(tile->queries, v, queries, Q_STRIDE, scale);
    tile->maxima[v] = broadcast(LOWEST), tile->sums[v] = (vector_t){0};
    for (size_t d = 0; d < VALUE_DEPTH; ++d) tile->totals[d][v] = (vector_t){0};
  }
}

INLINE void finish_tile(const tile_t *restrict tile, const head_t *head, size_t row, size_t rows) {
  NO_UNROLL for (size_t v = 0; v * LANES < rows; ++v) {
    output_t *outputs[LANES];
    for (size_t lane = 0; lane < LANES; ++lane)
      outputs[lane] = output_row(head, row + MIN(v * LANES + lane, rows - 1));
    write_rows(outputs, rows - v * LANES, OUT_STRIDE, tile->totals, v, VALUE_DEPTH,
               ROW_FACTOR(tile->sums[v]));
  }
}

// stage_keys and stage_values stage the block that was prefetched, and list the rows of the next
// block: those from `key` on that are below `limit`.
INLINE void stage_keys(scratch_t *restrict scratch, const head_t *head, size_t key, size_t limit) {
  lookahead_t *ahead = &scratch->next_keys;
  stage_key_rows(scratch->staged, ahead, K_STRIDE);
  start_block(ahead, key, limit);
  for (size_t i = 0; i < ahead->count; ++i) ahead->rows[i] = key_row(head, key + i);
}

INLINE void stage_values(scratch_t *restrict scratch, const head_t *head, size_t key,
                         size_t limit) {
  lookahead_t *ahead = &scratch->next_values;
  stage_value_rows(scratch->staged + VALUES_START, ahead, V_STRIDE, VALUE_DEPTH);
  start_block(ahead, key, limit);
  for (size_t i = 0; i < ahead->count; ++i) ahead->rows[i] = value_row(head, key + i);
}

INLINE void attend_to_block(scratch_t *scratch, tile_t *tile, const head_t *head, size_t row,
                            size_t rows, size_t key, float scale) {
  const size_t limit = tile->band.greatest_limit, unit = TILE_SCALARS * DEPTH_GROUP;
  // Whole tiles of keys before the window are left out.
  const size_t skipped = (MAX(band_start(&tile->band), key) - key) / unit * unit;
  const size_t first = key + skipped, count = MIN(BLOCK_KEYS, limit - key) - skipped;
  const float *keys = scratch->staged + skipped * STAGED_WIDTH(KEY_STEPS);
  const float *values =
      scratch->staged + VALUES_START + skipped / DEPTH_GROUP * STAGED_WIDTH(VALUE_DEPTH);
  column_t *scores = scratch->scores, rescale;
  score_keys(scores, tile->queries, keys, count, scale, &scratch->next_keys);
  cap_scores(scores, count);
  add_mask(scores, head, row, rows, first, count);
  mask_band(scores, &tile->band, first, count);
  online_softmax(scores, count, tile->maxima, tile->sums, rescale);
  if (TILES == 1) stage_values(scratch, head, key + BLOCK_KEYS, limit);
  add_values(tile->totals, VALUE_DEPTH, rescale, values, scores, count, &scratch->next_values);
}

INLINE int sees_block(const band_t *band, size_t key) {
  return key < band->greatest_limit &&
         (!HAS_WINDOW || band->least_start < MIN(key + BLOCK_KEYS, band->greatest_limit));
}

// A tile skips the keys that none of its rows sees. Those before and after what the tiles see are
// never read.
INLINE void attend(const head_t *head, size_t row, size_t rows, float scale) {
  size_t slot = take_scratch_slot(), tiles = CEIL_DIV(rows, TILE_ROWS), limit = 0;
  size_t start = HAS_WINDOW ? SIZE_MAX : 0;
  scratch_t *scratch = scratch_in(slot);
  NO_UNROLL for (size_t i = 0; i < tiles; ++i) {
    start_tile(&scratch->tiles[i], head, row + i * TILE_ROWS, rows - i * TILE_ROWS, scale);
    start = MIN(start, band_start(&scratch->tiles[i].band));
    limit = MAX(limit, scratch->tiles[i].band.greatest_limit);
  }
  scratch->next_keys.count = scratch->next_values.count = 0;
  stage_keys(scratch, head, start, limit);
  stage_values(scratch, head, start, limit);
  NO_UNROLL for (size_t key = start; key < limit; key += BLOCK_KEYS) {
    stage_keys(scratch, head, key + BLOCK_KEYS, limit);
    if (TILES > 1) stage_values(scratch, head, key + BLOCK_KEYS, limit);
    NO_UNROLL for (size_t i = 0; i < tiles; ++i)
      if (sees_block(&scratch->tiles[i].band, key))
        attend_to_block(scratch, &scratch->tiles[i], head, row + i * TILE_ROWS,
                        rows - i * TILE_ROWS, key, scale);
  }
  NO_UNROLL for (size_t i = 0; i < tiles; ++i)
    finish_tile(&scratch->tiles[i], head, row + i * TILE_ROWS,
                MIN(TILE_ROWS, rows - i * TILE_ROWS));
  release_scratch_slot(slot);
}
