// A depthwise convolution or a pooling, on an image whose channels are innermost.
//
// Each channel has a lane. A tile is one vector of channels for TILE_M neighbouring pixels, whose
// windows overlap, so a value is loaded once for each row of the window. A block is whole tiles of
// the output's rows, and convolution.c lists the macros. One of COMBINES_MULTIPLY, COMBINES_SUM and
// COMBINES_MAX says what is done with a window.
#define ROW_UNIT 1
#include "blocks.h"
#include "matmul_sums.h"

#define ROW_TILES CEIL_DIV(OUTPUTS_X, TILE_M)
#if TAPS_X <= 7
#define UNROLL_TAPS UNROLL
#else
#define UNROLL_TAPS NO_UNROLL
#endif

#ifdef COMBINES_MAX
#define NEUTRAL broadcast(-__builtin_inff())
#else
#define NEUTRAL ((vector_t){0})
#endif

INLINE vector_t combine(vector_t total, vector_t value, const lane_t *weights) {
#if defined(COMBINES_MULTIPLY)
  return multiply_add(total, value, load(weights));
#elif defined(COMBINES_SUM)
  return (void)weights, total + value;
#else
  return (void)weights, larger(total, value);
#endif
}

// `pixels` and `channels` are constants at every call. Negative places wrap around.
INLINE void combine_tile(const input_t *restrict image, const lane_t *restrict weights, cursor_t c,
                         size_t top, size_t left, size_t pixels, size_t channels, int is_at_edge) {
  vector_t totals[TILE_M];
  UNROLL for (size_t i = 0; i < pixels; ++i) totals[i] = NEUTRAL;
  NO_UNROLL for (size_t row = 0; row < TAPS_Y; ++row) {
    const size_t y = top + row * DILATION_Y;
    if (IS_PADDED_Y && y >= PIXELS_Y) continue;
    UNROLL_TAPS for (size_t tap = 0; tap < TAPS_X; ++tap)
      UNROLL for (size_t i = 0; i < pixels; ++i) {
        const size_t x = left + i * STRIDE_X + tap * DILATION_X;
        if (is_at_edge && x >= PIXELS_X) continue;
        const vector_t value =
            widen(LOAD_FIRST(narrow_t, image + (y * PIXELS_X + x) * SIZE_N, channels));
        totals[i] = combine(totals[i], value, weights + (row * TAPS_X + tap) * LANES);
      }
  }
  UNROLL for (size_t i = 0; i < pixels; ++i) finish_sums(advance(c, i, 0), totals[i], channels);
}

INLINE void combine_channels(const input_t *image, const lane_t *weights, cursor_t c, block_t block,
                             size_t y, size_t x, size_t pixels, int is_at_edge) {
  const size_t top = y * STRIDE_Y - PADDING_Y, left = x * STRIDE_X - PADDING_X;
  const size_t end = block.n + block.columns;
  c = advance(c, y * OUTPUTS_X + x, 0);
  size_t n = block.n;
  NO_UNROLL for (; n + LANES <= end; n += LANES)
    combine_tile(image + n, weights + n * TAPS_Y * TAPS_X, advance(c, 0, n), top, left, pixels, LANES,
                 is_at_edge);
  if (SIZE_N % LANES && n < end)
    combine_tile(image + n, weights + n * TAPS_Y * TAPS_X, advance(c, 0, n), top, left, pixels,
                 SIZE_N % LANES, is_at_edge);
}

void KERNEL_NAME(const input_t *images, size_t images_offset, OPERAND_PARAMETERS const lane_t *weights,
                 size_t weights_offset, output_t *out, size_t out_offset, size_t workgroup,
                 size_t workgroups) {
  const cursor_t first = {.result = out + out_offset, .operands = {OPERAND_POINTERS}};
  weights += weights_offset;
  EACH_BLOCK(block, BATCH, OUTPUTS_Y * ROW_TILES, SIZE_N) {
    const input_t *image = images + images_offset + block.batch * PIXELS_Y * PIXELS_X * SIZE_N;
    const cursor_t c = in_batch(first, block.batch);
    NO_UNROLL for (size_t tile = block.m; tile < block.m + block.rows; ++tile) {
      const size_t y = tile / ROW_TILES, x = tile % ROW_TILES * TILE_M, last = (ROW_TILES - 1) * TILE_M;
      const size_t reach = (x + TILE_M - 1) * STRIDE_X + (TAPS_X - 1) * DILATION_X;
      // The first and the last tile of a row have constant places, so their checks fold away.
      if (x == last)
        combine_channels(image, weights, c, block, y, last, OUTPUTS_X - last, 1);
      else if (IS_PADDED_X && x == 0)
        combine_channels(image, weights, c, block, y, 0, TILE_M, 1);
      else if (HAS_WIDE_EDGES && (x * STRIDE_X < PADDING_X || reach >= PADDING_X + PIXELS_X))
        combine_channels(image, weights, c, block, y, x, TILE_M, 1);
      else
        combine_channels(image, weights, c, block, y, x, TILE_M, 0);
    }
  }
}
