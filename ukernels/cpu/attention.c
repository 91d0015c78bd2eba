// Attention on dense tensors of any layout.
//
// Besides the macros of the headers that it includes, the generated source defines:
//   HEADS, ROWS, KEYS    the problem; a head's ROWS are all the queries that share its keys
//   Q_HEAD(i), K_HEAD(i), V_HEAD(i), OUT_HEAD(i), Q_ROW(i), OUT_ROW(i), K_ROW(i), V_ROW(i)
//                        where each starts, in elements
//   SIZES, SIZE_PARAMETERS, SIZE_VALUES
//                        dynamic sizes, which all those macros may read from `head`
//   FEWEST_ROWS, MOST_ROWS, WORKGROUPS, WORKGROUPS_PER_WORKER
//                        as in matmul.h and blocks.h
//   KEY_START(i), KEY_LIMIT(i)
//                        a row sees the keys between these, which may be below 0 or above KEYS
// and for a mask, one of MASK_I1, MASK_F32 and MASK_INPUT, with MASK_HEAD(i), MASK_ROW(i) and
// MASK_STRIDE. With MASK_FILL, that number replaces a score where an i1 mask is MASK_FILLS_AT.
// With ROUNDS_MASKED, a score plus its mask is rounded to the inputs' type.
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
  size_t sizes[SIZES];
} head_t;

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
INLINE vector_t load_bias(const mask_t *source, size_t stride, size_t count) {
  typedef VECTOR_OF(mask_t, LANES) masks_t;
  masks_t values = LOAD_STRIDED(masks_t, source, stride, count);
#if defined(MASK_F32)
  return values;
#elif defined(MASK_INPUT)
  return widen(values);
#else
  ints_t is_masked = (__builtin_convertvector(values, ints_t) & 1) == MASK_FILLS_AT;
  return select(is_masked, broadcast(MASKED), (vector_t){0});
#endif
}

// Unlike a sum, a fill hides a score that is NaN.
INLINE vector_t masked(vector_t score, vector_t bias) {
#ifdef MASK_FILL
  return select(bias == 0, score, broadcast(MASK_FILL));
#elif defined(ROUNDS_MASKED) && defined(INPUT_F16)
  return round_to_f16(score + bias);
#elif defined(ROUNDS_MASKED)
  return round_to_bf16(score + bias);
#else
  return score + bias;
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
        const size_t available = KEYS % LANES || HAS_WINDOW ? KEYS - key - i : LANES;
        square[lane] = load_bias(source, MASK_STRIDE, available);
      }
      transpose(square);
      UNROLL for (size_t j = 0; j < LANES; ++j)
        scores[i + j][v] = masked(scores[i + j][v], square[j]);
    }
  }
}
#define MASK_PARAMETERS const mask_t *mask, size_t mask_offset,
#else
#define MASK_PARAMETERS
#endif

void KERNEL_NAME(const input_t *q, size_t q_offset, const input_t *k, size_t k_offset,
                 const input_t *v, size_t v_offset, float scale, MASK_PARAMETERS output_t *out,
                 size_t out_offset, SIZE_PARAMETERS size_t workgroup, size_t workgroups) {
  head_t own = {.sizes = {SIZE_VALUES}}, *head = &own;
  if (ROWS < FEWEST_ROWS || ROWS > MOST_ROWS || !HEADS) return;
#ifdef FEW_ROWS
  _Static_assert(BLOCK_KEYS % LANES == 0, "a mask is read in whole vectors");
  const size_t blocks = 1;
#else
  // Half of the workgroups that the module launches for each worker get a block.
  const size_t wanted = MAX(CEIL_DIV(ROWS, BLOCK_ROWS), CEIL_DIV(workgroups, 2 * HEADS));
  const size_t rows =
      workgroups == WORKGROUPS ? BLOCK_ROWS : ROUND_UP(CEIL_DIV(ROWS, wanted), TILE_ROWS);
  const size_t blocks = CEIL_DIV(ROWS, rows);
#endif
  NO_UNROLL for (size_t block = workgroup; block < HEADS * blocks; block += workgroups) {
    const size_t index = block / blocks;
    own.q = q + q_offset + Q_HEAD(index), own.out = out + out_offset + OUT_HEAD(index);
    own.k = k + k_offset + K_HEAD(index), own.v = v + v_offset + V_HEAD(index);
#ifdef MASK_STRIDE
    own.mask = mask + mask_offset + MASK_HEAD(index);
#endif
#ifdef FEW_ROWS
    attend(head, scale);
#else
    // Later causal rows take longer, so they go first: the threads finish most evenly when the short
    // workgroups come last.
    const size_t row = (blocks - 1 - block % blocks) * rows;
    attend(head, row, MIN(rows, ROWS - row), scale);
#endif
  }
}
