// Finds a sequence's tokens in pools of [page, token, KV head, depth], through its block table.
//
// The generated source defines PAGE_TOKENS, TABLE_WIDTH, KV_HEADS, GROUP (the query heads of a
// KV head), DEPTH, and what one task covers: SEQUENCES, and TOKENS of each.
#pragma once

#include "vector.h"

#define KEY_DEPTH DEPTH
#define VALUE_DEPTH DEPTH

// One KV head of one sequence.
typedef struct {
  const int32_t *pages;
  size_t kv_head, length;
} sequence_t;

// `index` counts the KV heads of all sequences.
INLINE sequence_t find_sequence(const int32_t *table, const int32_t *lengths, size_t index) {
  size_t sequence = index / KV_HEADS, length = MAX(lengths[sequence], 0);
  return (sequence_t){table + sequence * TABLE_WIDTH, index % KV_HEADS,
                      MIN(length, TABLE_WIDTH * PAGE_TOKENS)};
}

INLINE size_t token_offset(const sequence_t *sequence, size_t token) {
  size_t slot = sequence->pages[token / PAGE_TOKENS] * PAGE_TOKENS + token % PAGE_TOKENS;
  return (slot * KV_HEADS + sequence->kv_head) * DEPTH;
}
