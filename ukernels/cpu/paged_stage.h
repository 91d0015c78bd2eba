// What the tasks of a paged attention graph share. Between them, scores and weights are f32
// tensors of [sequence, KV head, token, head in the group].
#pragma once

#include "paging.h"
// This comes after paging.h, which defines the KEY_DEPTH and VALUE_DEPTH that it needs.
#include "attention_tiles.h"

#define BLOCKS CEIL_DIV(GROUP, BLOCK_ROWS)

// Returns how many rows exist from `row` on. Any result of LANES or more means a full vector.
INLINE size_t rows_from(size_t row) {
  return GROUP % TILE_ROWS == 0 ? LANES : row < GROUP ? GROUP - row : 0;
}

// Lists the next block of tokens to stage: those from `token` on that lie below `limit`.
INLINE void list_tokens(lookahead_t *ahead, const input_t *pool, const sequence_t *sequence,
                        size_t token, size_t limit) {
  start_block(ahead, token, limit);
  for (size_t i = 0; i < ahead->count; ++i)
    ahead->rows[i] = pool + token_offset(sequence, token + i);
}
