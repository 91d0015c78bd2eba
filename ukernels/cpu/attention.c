// Attention on dense tensors of any layout.
//
// Besides the macros of the headers that it includes, the generated source defines:
//   HEADS, ROWS, KEYS    the problem; a head's ROWS are all the queries that share its keys
//   Q_HEAD(i), K_HEAD(i), V_HEAD(i), OUT_HEAD(i), Q_ROW(i), OUT_ROW(i), K_ROW(i), V_ROW(i)
//                        where each starts, in elements
//   KEY_START(i), KEY_LIMIT(i)
//                        a row sees the keys between these, which may be below 0 or above KEYS
// and for a mask, one of MASK_I1, MASK_F32 and MASK_INPUT, with MASK_HEAD(i), MASK_ROW(i) and
// MASK_STRIDE.
#include "floats.h"

#if defined(MASK_F32)
typedef float mask_t;
#elif defined(MASK_INPUT)
typedef input_t mask_t;
#else
typedef uint8_t mask_t;
#endif

typedef struct {
  const input_t *q, *k, *v;
  const mask_t *mask;
  output_t *out;
} head_t;

#define BLOCKS CEIL_DIV(ROWS, BLOCK_ROWS)
#define WORKGROUPS (HEADS * BLOCKS)

#ifdef FEW_ROWS
#include "few_rows.h"
#else
#include "flash.h"
#endif

INLINE const input_t *query_row(const head_t *head, size_t row) { return head->q + Q_ROW(row); }
INLINE const input_t *key_row(const head_t *head, size_t key) { return head->k + K_ROW(key); }
INLINE const input_t *value_row(const head_t *head, size_t key) { return head->v + V_ROW(key); }
INLINE output_t *output_row(const head_t *head, size_t row) { return head->out + OUT_ROW(row); }

INLINE size_t key_start(const head_t *head, size_t row) {
  (void)head;
  return MIN(MAX(KEY_START(row), 0), (int64_t)KEYS);
}

INLINE size_t key_limit(const head_t *head, size_t row) {
  (void)head;
  return MIN(MAX(KEY_LIMIT(row), 0), (int64_t)KEYS);
}

#ifdef MASK_STRIDE
// Returns what the mask adds to the scores of up to LANES keys.
INLINE vector_t load_bias(const mask_t *source, size_t count) {
  typedef VECTOR_OF(mask_t, LANES) masks_t;
  masks_t values = LOAD_STRIDED(masks_t, source, MASK_STRIDE, count);
#if defined(MASK_F32)
  return values;
#elif defined(MASK_INPUT)
  return widen(values);
#else
  ints_t is_masked = (__builtin_convertvector(values, ints_t) & 1) == 0;
  return select(is_masked, broadcast(MASKED), (vector_t){0});
#endif
}

INLINE void add_mask(column_t *restrict scores, const head_t *head, size_t row, size_t rows,
                     size_t key, size_t count) {
  NO_UNROLL for (size_t v = 0; v < TILE_VECTORS; ++v) {
    const mask_t *masks[LANES];
    for (size_t lane = 0; lane < LANES; ++lane)
      masks[lane] = head->mask + MASK_ROW(row + MIN(v * LANES + lane, rows - 1));
    NO_UNROLL for (size_t i = 0; i < count; i += LANES) {
      vector_t square[LANES];
      UNROLL for (size_t lane = 0; lane < LANES; ++lane) {
        const mask_t *source = masks[lane] + (key + i) * MASK_STRIDE;
        prefetch(source, BLOCK_KEYS * MASK_STRIDE * sizeof *source);
        square[lane] = load_bias(source, KEYS % LANES || HAS_WINDOW ? KEYS - key - i : LANES);
      }
      transpose(square);
      UNROLL for (size_t j = 0; j < LANES; ++j) scores[i + j][v] += square[j];
    }
  }
}
#define MASK_PARAMETERS const mask_t *mask, size_t mask_offset,
#else
#define MASK_PARAMETERS
#endif

void KERNEL_NAME(const input_t *q, size_t q_offset, const input_t *k, size_t k_offset,
                 const input_t *v, size_t v_offset, float scale, MASK_PARAMETERS output_t *out,
                 size_t out_offset, size_t workgroup) {
  size_t index = workgroup / BLOCKS;
  head_t head = {
      .q = q + q_offset + Q_HEAD(index),
      .k = k + k_offset + K_HEAD(index),
      .v = v + v_offset + V_HEAD(index),
      .out = out + out_offset + OUT_HEAD(index),
#ifdef MASK_STRIDE
      .mask = mask + mask_offset + MASK_HEAD(index),
#endif
  };
#ifdef FEW_ROWS
  _Static_assert(BLOCK_KEYS % LANES == 0, "a mask is read in whole vectors");
  attend(&head, scale);
#else
  // Later causal rows take longer, so they go first: the threads finish most evenly when the short
  // workgroups come last.
  size_t row = (BLOCKS - 1 - workgroup % BLOCKS) * BLOCK_ROWS;
  attend(&head, row, MIN(BLOCK_ROWS, ROWS - row), scale);
#endif
}
