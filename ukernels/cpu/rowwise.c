// Elementwise work and reductions along the rows of a batch of matrices, such as a softmax or a norm.
//
// A row stays in the cache for all its passes. The generated source defines matmul.h's macros for C
// and for the operands, and ROW_PROGRAM: statements, in terms of REDUCED and EACH_VECTOR, that compute
// the row at the cursor `row`.
#define TILE_M 1
#define TILE_N BLOCK_N
#define SUMS_IN_SCRATCH 0
#include "blocks.h"
#include "cursor.h"

// So many totals hide the latency of an add.
#define TOTALS 4

INLINE floats_t added(floats_t x, floats_t y) { return x + y; }

INLINE ints_t is_among_first(size_t count) {
  ints_t lanes = {0};
  UNROLL for (int i = 0; i < LANES; ++i) lanes[i] = i;
  return lanes < (int32_t)count;
}

// `statement` is given `c` and `count`, for the columns from `n` on.
#define AT_COLUMNS(n, columns, ...)            \
  {                                            \
    const cursor_t c = advance(row, 0, n);     \
    const size_t count = columns;              \
    (void)c, (void)count;                      \
    __VA_ARGS__;                               \
  }

#define EACH_VECTOR(...)                                                                   \
  {                                                                                        \
    size_t n = 0;                                                                          \
    NO_UNROLL for (; n + LANES <= length; n += LANES) AT_COLUMNS(n, LANES, __VA_ARGS__)    \
    if (length % LANES) AT_COLUMNS(n, length % LANES, __VA_ARGS__)                         \
  }

// Every lane of the result holds the row's total.
#define REDUCED(combine, neutral, ...)                                                         \
  ({                                                                                           \
    floats_t totals[TOTALS];                                                                   \
    UNROLL for (size_t i = 0; i < TOTALS; ++i) totals[i] = floats_of(neutral);                 \
    size_t n = 0;                                                                              \
    NO_UNROLL while (n + TOTALS * LANES <= length)                                             \
      UNROLL for (size_t i = 0; i < TOTALS; ++i, n += LANES)                                   \
        AT_COLUMNS(n, LANES, totals[i] = combine(totals[i], (__VA_ARGS__)))                    \
    floats_t total = combine(combine(totals[0], totals[1]), combine(totals[2], totals[3]));    \
    NO_UNROLL for (; n + LANES <= length; n += LANES)                                          \
      AT_COLUMNS(n, LANES, total = combine(total, (__VA_ARGS__)))                              \
    if (length % LANES)                                                                        \
      AT_COLUMNS(n, length % LANES,                                                            \
                 total = select(is_among_first(count), combine(total, (__VA_ARGS__)), total))  \
    UNROLL for (size_t stage = 1; stage < LANES; stage *= 2)                                   \
      total = combine(__builtin_shufflevector(total, total, ZIP_LOW),                          \
                      __builtin_shufflevector(total, total, ZIP_HIGH));                        \
    total;                                                                                     \
  })

INLINE void compute_row(const cursor_t row, size_t length) { ROW_PROGRAM }

void KERNEL_NAME(OPERAND_PARAMETERS output_t *out, size_t out_offset, SIZE_PARAMETERS size_t workgroup,
                 size_t workgroups) {
  const cursor_t c = {
      .result = out + out_offset, .operands = {OPERAND_POINTERS}, .sizes = {SIZE_VALUES}};
  // A row is never cut, so it counts as one column.
  EACH_BLOCK(block, CALL_BATCH, CALL_M, CALL_N ? 1 : 0)
    NO_UNROLL for (size_t m = block.m; m < block.m + block.rows; ++m)
      compute_row(advance(in_batch(c, block.batch), m, 0), CALL_N);
}
