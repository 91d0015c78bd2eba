// A whole decode step: each workgroup attends to all tokens of SPAN of a sequence's KV heads, which
// it reads from their pages as it goes. The queries of a group of heads are its rows.
#include "floats.h"
#include "paging.h"

typedef struct {
  const input_t *q, *keys, *values;
  output_t *out;
  sequence_t sequence;
} head_t;

#define Q_STRIDE 1
#define K_STRIDE 1
#define V_STRIDE 1
#define OUT_STRIDE 1
#define BLOCKS CEIL_DIV(GROUP, BLOCK_ROWS)

#ifdef FEW_ROWS
#include "few_rows.h"
#else
#include "flash.h"
#endif

INLINE const input_t *query_row(const head_t *head, size_t row) { return head->q + row * DEPTH; }
INLINE output_t *output_row(const head_t *head, size_t row) { return head->out + row * DEPTH; }

INLINE const input_t *key_row(const head_t *head, size_t key) {
  return head->keys + token_offset(&head->sequence, key);
}

INLINE const input_t *value_row(const head_t *head, size_t key) {
  return head->values + token_offset(&head->sequence, key);
}

INLINE size_t key_start(const head_t *head, size_t row) {
  return token_start(&head->sequence, row);
}

INLINE size_t key_limit(const head_t *head, size_t row) {
  return MIN(token_limit(&head->sequence, row), TOKENS);
}

void KERNEL_NAME(const input_t *q, size_t q_offset, const input_t *keys, size_t keys_offset,
                 const input_t *values, size_t values_offset, const int32_t *table,
                 size_t table_offset, const int32_t *lengths, size_t lengths_offset, float *out,
                 size_t out_offset, size_t workgroup) {
  const size_t index = workgroup / BLOCKS * SPAN;
  head_t head = {
      .q = q + q_offset + index * GROUP * DEPTH,
      .keys = keys + keys_offset,
      .values = values + values_offset,
      .out = out + out_offset + index * GROUP * DEPTH,
      .sequence = find_sequence(table + table_offset, lengths + lengths_offset, index),
  };
#ifdef FEW_ROWS
  attend(&head, SCALE);
#else
  const size_t row = workgroup % BLOCKS * BLOCK_ROWS;
  attend(&head, row, MIN(BLOCK_ROWS, GROUP - row), SCALE);
#endif
}
