// A convolution as a matmul, whose rows are the output's pixels and whose columns are the filters.
//
// The image has its channels innermost, in whole lanes, and is read in place. Along K, a row is
// SIZE_K "runs" of RUN_STEPS lanes, each of which lies at its own offset from the pixel. A run in the
// padding is read from `zeros`. The loops are those of matmul_prepacked.c, with BLOCK_K in runs.
//
// Besides matmul.h's macros for C, the generated source defines:
//   GROUPS, GROUP_LANES, PIXEL_LANES     the groups, and the lanes of one group and of a pixel
//   TAP_RUNS                             the runs into which a group's channels are cut
//   PIXELS_Y, OUTPUTS_Y, TAPS_Y, STRIDE_Y, DILATION_Y, PADDING_Y, IS_PADDED_Y, and the same for X
//   IMAGE_ELEMENT                        the bytes of a value of the image
#include "blocks.h"

#define PART_STEPS (CACHE_LINE / 4)
#define RUN_PARTS CEIL_DIV(RUN_STEPS, PART_STEPS)
#define PARTS (BLOCK_K * RUN_PARTS)
#define PANEL_LANES (SIZE_K * RUN_STEPS * TILE_N)

#include "tile_of_c.h"

typedef struct {
  _Alignas(CACHE_LINE) lane_t partial[SUMS_IN_SCRATCH ? BLOCK_M * SCRATCH_STRIDE : 0];
  lane_t compensation[BLOCK_M];
} scratch_t;

#include "scratch.h"

static const lane_t zeros[RUN_STEPS] __attribute__((aligned(CACHE_LINE)));

// A window's first pixel, which may lie in the padding. Negative numbers wrap around.
typedef struct {
  size_t y, x;
  uintptr_t address;
} window_t;

INLINE window_t window_of(const lane_t *image, size_t pixel) {
  const size_t y = (OUTPUTS_Y > 1 ? pixel / OUTPUTS_X : 0) * STRIDE_Y - PADDING_Y;
  const size_t x = (OUTPUTS_Y > 1 ? pixel % OUTPUTS_X : pixel) * STRIDE_X - PADDING_X;
  return (window_t){y, x, (uintptr_t)image + (y * PIXELS_X + x) * PIXEL_LANES * sizeof *image};
}

INLINE const lane_t *run_in(window_t window, size_t run) {
  const size_t tap = run / TAP_RUNS, y = tap / TAPS_X * DILATION_Y, x = tap % TAPS_X * DILATION_X;
  const size_t lanes = (y * PIXELS_X + x) * PIXEL_LANES + run % TAP_RUNS * RUN_STEPS;
  const int is_inside =
      (!IS_PADDED_Y | (window.y + y < PIXELS_Y)) & (!IS_PADDED_X | (window.x + x < PIXELS_X));
  return is_inside ? (const lane_t *)(window.address + lanes * sizeof(lane_t)) : zeros;
}

INLINE size_t runs_from(size_t k) { return SIZE_K % BLOCK_K ? MIN(BLOCK_K, SIZE_K - k) : BLOCK_K; }

INLINE void compensate(const lane_t *image, cursor_t c, size_t pixel, size_t rows, size_t k) {
  NO_UNROLL for (size_t m = 0; m < rows; ++m) {
    vector_t sums = {0};
    NO_UNROLL for (size_t run = k; run < k + runs_from(k); ++run) {
      const lane_t *values = run_in(window_of(image, pixel + m), run);
      for (size_t i = 0; i < RUN_STEPS; i += LANES)
        sums = multiply_add(sums, load_first(values + i, RUN_STEPS - i), offset_b((vector_t){0}));
    }
    c.compensation[m] = sum_lanes(sums);
  }
}

// Each tile prefetches so much of the next panel in each step.
#define AHEAD_BYTES CEIL_DIV(TILE_N * sizeof(lane_t), BLOCK_M / TILE_M)

INLINE void add_steps(vector_t sums[TILE_M][TILE_VECTORS], const lane_t *const runs[TILE_M],
                      const lane_t *restrict panel, uintptr_t ahead, size_t rows, size_t vectors,
                      size_t first, size_t steps) {
  UNROLL_STEPS for (size_t step = first; step < first + steps; ++step) {
    vector_t b[TILE_VECTORS];
    UNROLL for (size_t i = 0; AHEAD_BYTES > CACHE_LINE / 4 && i < AHEAD_BYTES; i += CACHE_LINE)
      prefetch_to_l2((const void *)ahead, step * AHEAD_BYTES + i);
    UNROLL for (size_t v = 0; v < vectors; ++v) b[v] = load(panel + step * TILE_N + v * LANES);
    UNROLL for (size_t m = 0; m < rows; ++m) {
      const vector_t a = broadcast(runs[m][step]);
      UNROLL for (size_t v = 0; v < vectors; ++v)
        sums[m][v] = multiply_add_in_order(sums[m][v], a, b[v]);
    }
  }
}

INLINE void prefetch_in_part(const lane_t *const runs[TILE_M], uintptr_t ahead, size_t rows,
                             size_t step) {
  UNROLL for (size_t m = 0; m < rows; ++m)
    prefetch(runs[m] + step, TILE_M * STRIDE_X * PIXEL_LANES * sizeof(lane_t));
  if (AHEAD_BYTES > CACHE_LINE / 4) return;
  UNROLL for (size_t i = 0; i < PART_STEPS * AHEAD_BYTES; i += CACHE_LINE)
    prefetch_to_l2((const void *)ahead, step * AHEAD_BYTES + i);
}

// `rows` and `columns` are constants at every call.
INLINE void multiply_tile(const lane_t *image, const lane_t *restrict panel, uintptr_t ahead,
                          cursor_t c, size_t pixel, size_t rows, size_t columns, size_t k) {
  const size_t vectors = CEIL_DIV(columns, LANES);
  const cursor_t next = advance(c, TILE_M, 0);
  window_t windows[TILE_M];
  vector_t sums[TILE_M][TILE_VECTORS];
  UNROLL for (size_t m = 0; m < rows; ++m) {
    windows[m] = window_of(image, pixel + m);
    UNROLL for (size_t n = 0; n < columns; n += LANES)
      sums[m][n / LANES] = load_sums(advance(c, m, n), columns - n, k);
  }
  NO_UNROLL for (size_t run = 0; run < runs_from(k); ++run) {
    const lane_t *runs[TILE_M], *weights = panel + run * RUN_STEPS * TILE_N;
    const uintptr_t own_ahead = ahead + run * RUN_STEPS * AHEAD_BYTES;
    int is_padding = IS_PADDED_Y;
    UNROLL for (size_t m = 0; m < rows; ++m)
      is_padding &= (runs[m] = run_in(windows[m], k + run)) == zeros;
    if (is_padding) continue;
    size_t part = 0;
    NO_UNROLL for (; part < RUN_STEPS / PART_STEPS; ++part) {
      prefetch_in_part(runs, own_ahead, rows, part * PART_STEPS);
      prefetch_tile(next, k, run * RUN_PARTS + part);
      add_steps(sums, runs, weights, own_ahead, rows, vectors, part * PART_STEPS, PART_STEPS);
    }
    if (RUN_STEPS % PART_STEPS) {
      prefetch_tile(next, k, run * RUN_PARTS + part);
      add_steps(sums, runs, weights, own_ahead, rows, vectors, part * PART_STEPS,
                RUN_STEPS % PART_STEPS);
    }
  }
  store_tile(c, sums, rows, columns, k);
}

INLINE void sweep(const lane_t *image, const lane_t *panel, uintptr_t ahead, cursor_t c, block_t block,
                  size_t columns, size_t k) {
  size_t m = 0;
  NO_UNROLL for (; m + TILE_M <= block.rows; m += TILE_M, ahead += BLOCK_K * RUN_STEPS * AHEAD_BYTES)
    multiply_tile(image, panel, ahead, advance(c, m, 0), block.m + m, TILE_M, columns, k);
  if (SIZE_M % TILE_M && m < block.rows)
    multiply_tile(image, panel, ahead, advance(c, m, 0), block.m + m, SIZE_M % TILE_M, columns, k);
}

INLINE void multiply_block(const lane_t *image, const lane_t *panels, cursor_t c, block_t block) {
  EACH_BLOCK_OF_K(k) {
    if (OFFSETS_B) compensate(image, c, block.m, block.rows, k);
    NO_UNROLL for (size_t n = 0; n < block.columns; n += TILE_N) {
      const size_t here = n / TILE_N * PANEL_LANES + k * RUN_STEPS * TILE_N;
      const size_t next =
          n + TILE_N < block.columns ? here + PANEL_LANES : (k + BLOCK_K) * RUN_STEPS * TILE_N;
      const uintptr_t ahead = (uintptr_t)panels + next * sizeof *panels;
      if (SIZE_N % TILE_N == 0 || n + TILE_N <= block.columns)
        sweep(image, panels + here, ahead, advance(c, 0, n), block, TILE_N, k);
      else
        sweep(image, panels + here, ahead, advance(c, 0, n), block, SIZE_N % TILE_N, k);
    }
  }
}

void KERNEL_NAME(const uint8_t *images, size_t images_offset, OPERAND_PARAMETERS const lane_t *weights,
                 size_t weights_offset, output_t *out, size_t out_offset, size_t workgroup,
                 size_t workgroups) {
  const cursor_t first = {.result = out + out_offset, .operands = {OPERAND_POINTERS}};
  const lane_t *lanes = (const lane_t *)(images + images_offset * IMAGE_ELEMENT);
  EACH_BLOCK(block, BATCH * GROUPS, SIZE_M, SIZE_N) {
    const size_t batch = block.batch / GROUPS, group = block.batch % GROUPS, slot = take_scratch_slot();
    const size_t panel = group * CEIL_DIV(SIZE_N, TILE_N) + block.n / TILE_N;
    cursor_t c = advance(in_batch(first, batch), block.m, group * SIZE_N + block.n);
    c.partial = SUMS_IN_SCRATCH ? scratch_in(slot)->partial : (lane_t *)c.result;
    c.compensation = scratch_in(slot)->compensation;
    multiply_block(lanes + batch * PIXELS_Y * PIXELS_X * PIXEL_LANES + group * GROUP_LANES,
                   weights + weights_offset + panel * PANEL_LANES, c, block);
    release_scratch_slot(slot);
  }
}
