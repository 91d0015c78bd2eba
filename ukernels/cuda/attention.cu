// Fused attention for bf16 or f16, on the tensor cores of sm_80 and later.
//
// A warp has 16 rows of one head, and keeps a running maximum and sum for each as it passes over
// tiles of keys. Where that would leave the chip idle, a row's keys are split among several blocks,
// and MERGE_NAME joins their parts in a fixed order.
//
// The generated source defines, beside what head.cuh lists:
//   KERNEL_NAME, MERGE_NAME, IS_BF16, OUTPUT_F32
//   THREADS, TILE_KEYS, SPLITS, SHARED_BYTES
//   WEIGHT_PARTS                  how many 16-bit numbers stand for one weight
//   EMPTY_IS_NAN, NAN_IS_ZERO     what a row gives that sees no key, or has a NaN score
//   CAP, CAP_SCALE                if there is a soft cap
#include "head.cuh"

constexpr int BLOCK_ROWS = THREADS / 2;
constexpr size_t ROW_BLOCKS = (ROWS + BLOCK_ROWS - 1) / BLOCK_ROWS;
constexpr int KEY_COLUMNS = (KEY_DEPTH + 15) / 16 * 16, VALUE_COLUMNS = (VALUE_DEPTH + 15) / 16 * 16;
constexpr int KEY_PITCH = KEY_COLUMNS + CHUNK, VALUE_PITCH = VALUE_COLUMNS + CHUNK;
constexpr int STAGE_ELEMENTS = TILE_KEYS * (KEY_PITCH + VALUE_PITCH);
// A part is a row's totals, then its maximum and its sum.
constexpr size_t PART_SIZE = VALUE_DEPTH + 2;

static_assert((BLOCK_ROWS * KEY_PITCH + 2 * STAGE_ELEMENTS) * sizeof(Bits16) == SHARED_BYTES,
              "the launch has this much");

#if OUTPUT_F32
using Output = float;
DEVICE Output narrowed(float x) { return x; }
#else
using Output = Bits16;
DEVICE Output narrowed(float x) { return pack<IS_BF16>(x, 0); }
#endif

// A lane has two rows, 8 apart. Of each 8 columns it has two: [2 * row + column].
using Scores = float[TILE_KEYS / 8][4];
using Totals = float[VALUE_COLUMNS / 8][4];

struct Row {
  Keys seen;
  float maximum, sum;
};

// A row that has seen no key has a maximum of -inf, and all its weights must be 0.
DEVICE float weight_of(float score, float maximum) {
  return power_of_two((score - (maximum == MASKED ? 0 : maximum)) * 1.44269504f);
}

DEVICE Output mean_of(float total, float sum) {
  bool is_zero = NAN_IS_ZERO ? !(sum > 0) : !EMPTY_IS_NAN && sum == 0;
  return narrowed(is_zero ? 0 : total * (1 / sum));
}

// Copies the rows from `first` on. Those from `end` on become zeros, and are not asked for.
template <int COUNT, int WIDTH, size_t STRIDE, typename Find>
DEVICE void fetch_rows(Bits16 *tile, size_t first, size_t end, Find find) {
  constexpr int CHUNKS = (WIDTH + 15) / 16 * 2;
#pragma unroll 4
  for (unsigned i = threadIdx.x; i < COUNT * CHUNKS; i += THREADS) {
    unsigned row = i / CHUNKS, column = i % CHUNKS * CHUNK;
    unsigned count = first + row < end && column < WIDTH ? least(WIDTH - column, CHUNK) : 0;
    const Bits16 *source = count ? find(first + row) + column * STRIDE : nullptr;
    Bits16 *target = tile + row * (CHUNKS + 1) * CHUNK + column;
    if (count)
      copy_chunk<STRIDE>(target, source, count, is_aligned(source, 16));
    else
      *(Wide<Bits16, CHUNK> *)target = {};
  }
}

// Those that any of a block's rows sees, and that fall to this split.
DEVICE Keys keys_of_block(const Head &head, size_t first_row, int split) {
  int start = KEYS, limit = 0;
  for (unsigned i = threadIdx.x % 32; i < BLOCK_ROWS; i += 32)
    if (Keys own = head.seen_by(first_row + i); own.start < own.limit)
      start = least(start, own.start), limit = most(limit, own.limit);
  for (int lanes = 1; lanes < 32; lanes *= 2) {
    start = least(start, __shfl_xor_sync(~0u, start, lanes));
    limit = most(limit, __shfl_xor_sync(~0u, limit, lanes));
  }
  if (start >= limit) return {0, 0};
  int share = (limit - start + SPLITS * TILE_KEYS - 1) / (SPLITS * TILE_KEYS) * TILE_KEYS;
  return {start + split * share, least(start + (split + 1) * share, limit)};
}

DEVICE void multiply_keys(Scores &scores, const Bits16 *queries, const Bits16 *keys) {
#pragma unroll
  for (int d = 0; d < KEY_COLUMNS; d += 16) {
    unsigned q[4], k[4];
    load_fragment<true, KEY_PITCH>(q, queries, threadIdx.x / 32 * 16, d);
#pragma unroll
    for (int j = 0; j < TILE_KEYS / 16; ++j) {
      load_fragment<true, KEY_PITCH>(k, keys, 16 * j, d);
      multiply_fragments(scores + 2 * j, q, k);
    }
  }
}

// Turns the products of one of the lane's rows into scores, and those into weights.
DEVICE void weigh(Scores &scores, Totals &totals, Row &row, int half, const Head &head, size_t index,
                  int first_key) {
  bool is_at_edge = first_key < row.seen.start || first_key + TILE_KEYS > row.seen.limit;
  float maximum = row.maximum;
#pragma unroll
  for (int i = 0; i < TILE_KEYS / 4; ++i) {
    float &score = scores[i / 2][2 * half + i % 2];
    int key = first_key + i / 2 * 8 + threadIdx.x % 4 * 2 + i % 2;
    score *= head.scale;
#ifdef CAP
    score = CAP * tanhf(CAP_SCALE * score);
#endif
    bool is_hidden = is_at_edge && (key < row.seen.start || key >= row.seen.limit);
    score = is_hidden ? MASKED : head.masked(score, index, key);
    maximum = fmaxf(maximum, score);
  }
  maximum = fmaxf(maximum, __shfl_xor_sync(~0u, maximum, 1));
  maximum = fmaxf(maximum, __shfl_xor_sync(~0u, maximum, 2));
  float fading = weight_of(row.maximum, maximum);
  row.maximum = maximum, row.sum *= fading;
#pragma unroll
  for (int i = 0; i < TILE_KEYS / 4; ++i) {
    float &score = scores[i / 2][2 * half + i % 2];
    row.sum += score = weight_of(score, maximum);
  }
#pragma unroll
  for (int i = 0; i < VALUE_COLUMNS / 4; ++i) totals[i / 2][2 * half + i % 2] *= fading;
}

// Two tiles of sums lie in a warp's registers just as one fragment does, so no weight moves.
DEVICE void add_values(Totals &totals, const Scores &weights, const Bits16 *values) {
#pragma unroll
  for (int j = 0; j < TILE_KEYS / 16; ++j) {
    unsigned parts[WEIGHT_PARTS][4], v[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      float x = weights[2 * j + i / 2][i % 2 * 2], y = weights[2 * j + i / 2][i % 2 * 2 + 1];
#pragma unroll
      for (int part = 0; part < WEIGHT_PARTS; ++part) {
        unsigned pair = parts[part][i] = pack<IS_BF16>(x, y);
        x -= widen<IS_BF16>(pair), y -= widen<IS_BF16>(pair >> 16);
      }
    }
#pragma unroll
    for (int d = 0; d < VALUE_COLUMNS / 16; ++d) {
      load_fragment<false, VALUE_PITCH>(v, values, 16 * d, 16 * j);
#pragma unroll
      for (int part = 0; part < WEIGHT_PARTS; ++part) multiply_fragments(totals + 2 * d, parts[part], v);
    }
  }
}

DEVICE void store(void *result, const Totals &totals, const Row &row, int half, size_t head,
                  size_t index, int split) {
  float sum = row.sum + __shfl_xor_sync(~0u, row.sum, 1);
  sum += __shfl_xor_sync(~0u, sum, 2);
  if (index >= ROWS) return;
  float *part = (float *)result + ((head * ROWS + index) * SPLITS + split) * PART_SIZE;
  Output *out = (Output *)result + OUT_HEAD(head) + OUT_ROW(index);
#pragma unroll
  for (int i = 0; i < VALUE_COLUMNS / 4; ++i) {
    unsigned column = i / 2 * 8 + threadIdx.x % 4 * 2 + i % 2;
    float total = totals[i / 2][2 * half + i % 2];
    if (column < VALUE_DEPTH && SPLITS > 1) part[column] = total;
    if (column < VALUE_DEPTH && SPLITS == 1) out[column * OUT_STRIDE] = mean_of(total, sum);
  }
  if (SPLITS > 1 && threadIdx.x % 4 == 0) part[VALUE_DEPTH] = row.maximum, part[VALUE_DEPTH + 1] = sum;
}

extern "C" __global__ void __launch_bounds__(THREADS, 1) KERNEL_NAME(HEAD_PARAMETERS(void *result)) {
  // A causal head's last rows take longest, so they start first.
  size_t first_row = (ROW_BLOCKS - 1 - blockIdx.x % ROW_BLOCKS) * BLOCK_ROWS;
  size_t head_index = blockIdx.x / ROW_BLOCKS % HEADS;
  int split = blockIdx.x / ROW_BLOCKS / HEADS;
  Head head(head_index, HEAD_ARGUMENTS);
  Keys keys = keys_of_block(head, first_row, split);

  Bits16 *queries = (Bits16 *)shared_memory();
  auto stage = [&](int step) { return queries + BLOCK_ROWS * KEY_PITCH + step % 2 * STAGE_ELEMENTS; };
  auto fetch = [&](int step) {
    int first = keys.start + step * TILE_KEYS;
    if (first < keys.limit) {
      fetch_rows<TILE_KEYS, KEY_DEPTH, K_STRIDE>(stage(step), first, keys.limit,
                                                 [&](size_t key) { return head.key(key); });
      fetch_rows<TILE_KEYS, VALUE_DEPTH, V_STRIDE>(stage(step) + TILE_KEYS * KEY_PITCH, first, keys.limit,
                                                   [&](size_t key) { return head.value(key); });
    }
    commit_copies();
  };
  if (keys.start < keys.limit)
    fetch_rows<BLOCK_ROWS, KEY_DEPTH, Q_STRIDE>(queries, first_row, ROWS,
                                                [&](size_t row) { return head.query(row); });
  fetch(0);

  size_t index = first_row + threadIdx.x / 32 * 16 + threadIdx.x % 32 / 4;
  Row rows[2] = {{head.seen_by(index), MASKED, 0}, {head.seen_by(index + 8), MASKED, 0}};
  Totals totals = {};
  for (int step = 0, key = keys.start; key < keys.limit; ++step, key += TILE_KEYS) {
    await_copies<0>();
    // Now every thread's copies have landed, and none still reads the stage that is fetched next.
    __syncthreads();
    fetch(step + 1);
    Scores scores = {};
    multiply_keys(scores, queries, stage(step));
#pragma unroll
    for (int half = 0; half < 2; ++half) weigh(scores, totals, rows[half], half, head, index + 8 * half, key);
    add_values(totals, scores, stage(step) + TILE_KEYS * KEY_PITCH);
  }
#pragma unroll
  for (int half = 0; half < 2; ++half) store(result, totals, rows[half], half, head_index, index + 8 * half, split);
}

#if SPLITS > 1
extern "C" __global__ void __launch_bounds__(THREADS) MERGE_NAME(const float *parts, Output *out) {
  size_t element = (size_t)blockIdx.x * THREADS + threadIdx.x;
  size_t row = element / VALUE_DEPTH, column = element % VALUE_DEPTH;
  if (row >= HEADS * ROWS) return;
  parts += row * SPLITS * PART_SIZE;
  float maximum = MASKED, total = 0, sum = 0;
  for (int split = 0; split < SPLITS; ++split) maximum = fmaxf(maximum, parts[split * PART_SIZE + VALUE_DEPTH]);
  for (int split = 0; split < SPLITS; ++split, parts += PART_SIZE) {
    float weight = weight_of(parts[VALUE_DEPTH], maximum);
    total += weight * parts[column], sum += weight * parts[VALUE_DEPTH + 1];
  }
  out[OUT_HEAD(row / ROWS) + OUT_ROW(row % ROWS) + column * OUT_STRIDE] = mean_of(total, sum);
}
#endif
