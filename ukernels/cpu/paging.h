// Finds a sequence's tokens in pools of [page, token, KV head, depth], through its block table.
//
// The generated source defines PAGE_TOKENS, TABLE_WIDTH, KV_HEADS, DEPTH, and:
//   QUERIES              the queries of a sequence, which are its last tokens
//   GROUP                the rows of Q for a KV head: all queries of one query head, then the next's
//   WINDOW               how many tokens a query sees, or 0 for all up to itself
//   SEQUENCES, TOKENS    what one task covers
#pragma once

#include "vector.h"

#define KEY_DEPTH DEPTH
#define VALUE_DEPTH DEPTH
#define HAS_WINDOW (WINDOW > 0)

// One KV head of one sequence, without the pages that lie before every query's window.
typedef struct {
  const int32_t *pages;
  size_t kv_head, length;
} sequence_t;

// `index` counts the KV heads of all sequences.
INLINE sequence_t find_sequence(const int32_t *table, const int32_t *lengths, size_t index) {
  size_t sequence = index / KV_HEADS, length = MAX(lengths[sequence], 0);
  length = MIN(length, TABLE_WIDTH * PAGE_TOKENS);
  size_t unseen = HAS_WINDOW ? (length - MIN(length, WINDOW + QUERIES - 1)) / PAGE_TOKENS : 0;
  return (sequence_t){table + sequence * TABLE_WIDTH + unseen, index % KV_HEADS,
                      length - unseen * PAGE_TOKENS};
}

// A row of Q sees the tokens from its start up to its limit.
INLINE size_t token_limit(const sequence_t *sequence, size_t row) {
  return sequence->length - MIN(sequence->length, QUERIES - 1 - row % QUERIES);
}

INLINE size_t token_start(const sequence_t *sequence, size_t row) {
  return HAS_WINDOW ? MAX(token_limit(sequence, row), WINDOW) - WINDOW : 0;
}

INLINE size_t token_offset(const sequence_t *sequence, size_t token) {
  size_t slot = sequence->pages[token / PAGE_TOKENS] * PAGE_TOKENS + token % PAGE_TOKENS;
  return (slot * KV_HEADS + sequence->kv_head) * DEPTH;
}
