// Packs a convolution's weights into [group][panel][tap][step][TILE_N], padded with zeros. A
// workgroup packs one panel.
//
// The generated source defines FILTERS, CHANNELS, TAPS_Y, TAPS_X and TILE_N, and the weights' strides
// as STRIDE_GROUP, STRIDE_FILTER, STRIDE_CHANNEL, STRIDE_ROW and STRIDE_COLUMN.
#include "vector.h"

#define STEPS CEIL_DIV(CHANNELS, DEPTH_GROUP)
#define PANELS CEIL_DIV(FILTERS, TILE_N)

INLINE vector_t gather(const input_t *source, size_t filters, size_t channels) {
  input_t values[LANES][DEPTH_GROUP] = {0};
  UNROLL for (size_t lane = 0; lane < LANES; ++lane)
    UNROLL for (size_t i = 0; i < DEPTH_GROUP; ++i)
      if (lane < filters && i < channels)
        values[lane][i] = source[lane * STRIDE_FILTER + i * STRIDE_CHANNEL];
  return offset_b(load_along_depth(*values, VECTOR_DEPTH));
}

void KERNEL_NAME(const input_t *weights, size_t weights_offset, lane_t *packed, size_t packed_offset,
                 size_t workgroup) {
  weights += weights_offset + workgroup / PANELS * STRIDE_GROUP;
  packed += packed_offset + workgroup * TAPS_Y * TAPS_X * STEPS * TILE_N;
  NO_UNROLL for (size_t n = 0; n < TILE_N; n += LANES) {
    const size_t filter = MIN(workgroup % PANELS * TILE_N + n, FILTERS);
    NO_UNROLL for (size_t step = 0; step < STEPS; ++step)
      NO_UNROLL for (size_t tap = 0; tap < TAPS_Y * TAPS_X; ++tap) {
        const size_t channel = step * DEPTH_GROUP;
        const size_t window = tap / TAPS_X * STRIDE_ROW + tap % TAPS_X * STRIDE_COLUMN;
        const input_t *source = weights + filter * STRIDE_FILTER + channel * STRIDE_CHANNEL + window;
        store(packed + (tap * STEPS + step) * TILE_N + n,
              gather(source, FILTERS % TILE_N ? FILTERS - filter : LANES,
                     CHANNELS % DEPTH_GROUP ? CHANNELS - channel : DEPTH_GROUP));
      }
  }
}
