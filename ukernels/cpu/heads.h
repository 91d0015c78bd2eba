// What an attention kernel tells flash.h or few_rows.h about a head: where its rows are, and which
// keys they see.
//
// The kernel defines head_t before it includes either, and these functions after.
// Q_STRIDE, K_STRIDE, V_STRIDE and OUT_STRIDE are the strides within a row.
#pragma once

#include "softmax.h"

INLINE const input_t *query_row(const head_t *head, size_t row);
INLINE const input_t *key_row(const head_t *head, size_t key);
INLINE const input_t *value_row(const head_t *head, size_t key);
INLINE output_t *output_row(const head_t *head, size_t row);
INLINE size_t key_start(const head_t *head, size_t row);
INLINE size_t key_limit(const head_t *head, size_t row);
#ifdef MASK_STRIDE
INLINE void add_mask(column_t *restrict scores, const head_t *head, size_t row, size_t rows,
                     size_t key, size_t count);
#else
#define add_mask(scores, head, row, rows, key, count) ((void)(head), (void)(row), (void)(rows))
#endif
