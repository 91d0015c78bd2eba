// What the tasks of a paged attention graph share. Between them, scores and weights are f32
// tensors of [sequence, KV head, token, head in the group].
#pragma once

#include "paging.h"
// After paging.h, which defines its depths.
#include "attention_tiles.h"

#define BLOCKS CEIL_DIV(GROUP, BLOCK_ROWS)

// How many of the rows from `row` on exist, as far as a vector cares.
INLINE size_t rows_from(size_t row) {
  return GROUP % TILE_ROWS == 0 ? LANES : row < GROUP ? GROUP - row : 0;
}

// The next block of tokens to stage: those from `token` on that lie below `limit`.
INLINE void list_tokens(lookahead_t *ahead, const input_t *pool, const sequence_t *sequence,
                        size_t token, size_t limit) {
  start_block(ahead, token, limit);
  for (size_t i = 0; i < ahead->count; ++i)
    ahead->rows[i] = pool + token_offset(sequence, token + i);
}
