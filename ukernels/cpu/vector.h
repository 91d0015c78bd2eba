// Vectors of 32-bit lanes, and the operations whose code depends on the CPU family.
//
// The including file defines VECTOR_BYTES and one of INPUT_F32, INPUT_BF16, INPUT_F16,
// INPUT_I32 and INPUT_I8. For i8 and bf16 it may define DEPTH_GROUP.
#pragma once

#include <stddef.h>
#include <stdint.h>

#define INLINE static inline __attribute__((always_inline))
#define UNROLL _Pragma("clang loop unroll(full)")
#define NO_UNROLL _Pragma("clang loop unroll(disable)")
// clang would regroup the i32 sums of unrolled steps, and spill the tile.
#ifdef INPUT_I32
#define UNROLL_STEPS NO_UNROLL
#else
#define UNROLL_STEPS _Pragma("clang loop unroll_count(4)")
#endif
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))
#define CEIL_DIV(a, b) (((a) + (b) - 1) / (b))
#define ROUND_UP(a, b) (CEIL_DIV(a, b) * (b))
#define VECTOR_OF(type, count) type __attribute__((vector_size(sizeof(type) * (count))))

// What a multiple of `unit` leaves of a size. For a size of 0, which shows only at the call, that is
// what is `left` when a loop has ended.
#define REST(size, unit, left) ((size) ? (size) % (unit) : (left))
#define MAY_HAVE_REST(size, unit) (!(size) || (size) % (unit))

#define LANES (VECTOR_BYTES / 4)
#define CACHE_LINE 64

// Where column n of B or C starts. If they hold N in panels, n counts from the start of one.
#ifdef PANEL_WIDTH
#define COLUMN_AT(matrix, n) ((n) / PANEL_WIDTH * PANEL_STRIDE_##matrix + (n) % PANEL_WIDTH)
#else
#define COLUMN_AT(matrix, n) ((n) * matrix##_STRIDE_N)
#endif

// Integers accumulate unsigned, so that overflow wraps as it does in MLIR.
#if defined(INPUT_F32)
typedef float input_t;
typedef float lane_t;
#elif defined(INPUT_BF16) || defined(INPUT_F16)
typedef uint16_t input_t;
typedef float lane_t;
#elif defined(INPUT_I32)
typedef uint32_t input_t;
typedef uint32_t lane_t;
#elif defined(INPUT_I8)
typedef int8_t input_t;
typedef uint32_t lane_t;
#endif

// DEPTH_GROUP is how many consecutive values along K share one lane, for the dot-product
// instructions: 2 as bf16 or i16, or 4 as i8. A "step" along K is one such group, and "depth" is a
// length along K.
#ifndef DEPTH_GROUP
#define DEPTH_GROUP 1
#endif

// With BF16_PAIRS, each lane of an operand holds two bf16 values. Such a vector_t is not a vector
// of floats, and only multiply_add can use it.
#if defined(INPUT_BF16) && DEPTH_GROUP == 2
#define BF16_PAIRS 1
#else
#define BF16_PAIRS 0
#endif

// Values along K in one vector.
#define VECTOR_DEPTH (LANES * DEPTH_GROUP)

typedef VECTOR_OF(lane_t, LANES) vector_t;
typedef VECTOR_OF(uint32_t, LANES) bits_t;
typedef VECTOR_OF(input_t, LANES) narrow_t;

// Partial loads and stores touch nothing after their `count` elements. They are loops because
// a kernel is linked without a C library.
#define LOAD_FIRST(type, source, count)                                  \
  ({                                                                     \
    type loaded = {0};                                                   \
    if ((count) >= sizeof(type) / sizeof(loaded[0]))                     \
      __builtin_memcpy_inline(&loaded, (source), sizeof(type));          \
    else                                                                 \
      for (size_t i_ = 0; i_ < (count); ++i_) loaded[i_] = (source)[i_]; \
    loaded;                                                              \
  })

// This is LOAD_FIRST for elements that lie `stride` apart.
#define LOAD_STRIDED(type, source, stride, count)                            \
  ({                                                                         \
    type gathered = {0};                                                     \
    const size_t length_ = sizeof(type) / sizeof(gathered[0]);               \
    if ((stride) == 1)                                                       \
      gathered = LOAD_FIRST(type, source, count);                            \
    else                                                                     \
      for (size_t i_ = 0; i_ < MIN(count, length_); ++i_)                    \
        gathered[i_] = (source)[i_ * (stride)];                              \
    gathered;                                                                \
  })

INLINE void store_first(lane_t *target, vector_t value, size_t count) {
  if (count >= LANES)
    __builtin_memcpy_inline(target, &value, sizeof value);
  else
    for (size_t i = 0; i < count; ++i) target[i] = value[i];
}

INLINE vector_t load_first(const lane_t *source, size_t count) {
  return LOAD_FIRST(vector_t, source, count);
}

INLINE vector_t load(const lane_t *source) { return load_first(source, LANES); }

INLINE void store(lane_t *target, vector_t value) { store_first(target, value, LANES); }

INLINE vector_t load_strided(const lane_t *source, size_t stride, size_t count) {
  if (stride == 1) return load_first(source, count);
  vector_t value = {0};
  UNROLL for (size_t i = 0; i < LANES; ++i)
    if (i < count) value[i] = source[i * stride];
  return value;
}

INLINE void store_strided(lane_t *target, size_t stride, vector_t value, size_t count) {
  if (stride == 1) return store_first(target, value, count);
  UNROLL for (size_t i = 0; i < LANES; ++i)
    if (i < count) target[i * stride] = value[i];
}

// Subtracting zero keeps the sign of -0.0, so the compiler drops the operation.
INLINE vector_t broadcast(lane_t value) { return value - (vector_t){0}; }

typedef VECTOR_OF(uint16_t, LANES) halves_t;
typedef VECTOR_OF(float, LANES) floats_t;

INLINE floats_t widen_bf16(halves_t value) {
  return (floats_t)(__builtin_convertvector(value, bits_t) << 16);
}

INLINE floats_t widen_f16(halves_t value) {
#if defined(__F16C__) || defined(__aarch64__)
  return __builtin_convertvector((VECTOR_OF(_Float16, LANES))value, floats_t);
#else
  // Subnormals are converted as integers: IREE's workers flush subnormal f32 to zero.
  bits_t half = __builtin_convertvector(value, bits_t);
  bits_t magnitude = half & 0x7fff;
  bits_t is_special = (bits_t)(magnitude >= 0x7c00);
  bits_t is_subnormal = (bits_t)(magnitude < 0x0400);
  bits_t normal = ((magnitude << 13) + ((127 - 15) << 23)) | (is_special & 0x7f800000);
  bits_t subnormal = (bits_t)(__builtin_convertvector(magnitude, floats_t) * 0x1p-24f);
  return (floats_t)((half & 0x8000) << 16 | (subnormal & is_subnormal) | (normal & ~is_subnormal));
#endif
}

INLINE vector_t widen(narrow_t value) {
#if defined(INPUT_BF16)
  return widen_bf16(value);
#elif defined(INPUT_F16)
  return widen_f16(value);
#else
  return __builtin_convertvector(value, vector_t);
#endif
}

#if LANES == 4
#define ZIP_LOW 0, 4, 1, 5
#define ZIP_HIGH 2, 6, 3, 7
#elif LANES == 8
#define ZIP_LOW 0, 8, 1, 9, 2, 10, 3, 11
#define ZIP_HIGH 4, 12, 5, 13, 6, 14, 7, 15
#elif LANES == 16
#define ZIP_LOW 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23
#define ZIP_HIGH 8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31
#endif

// Loads `depth` values that follow each other along K, and pads with zeros.
INLINE vector_t load_along_depth(const input_t *source, size_t depth) {
#if DEPTH_GROUP == 1
  return widen(LOAD_FIRST(narrow_t, source, depth));
#else
  typedef VECTOR_OF(input_t, VECTOR_DEPTH) groups_t;
  groups_t groups = LOAD_FIRST(groups_t, source, depth);
#if DEPTH_GROUP == 2
  return (vector_t)__builtin_convertvector(groups, VECTOR_OF(int16_t, VECTOR_DEPTH));
#else
  return (vector_t)groups;
#endif
#endif
}

// Loads `count` neighbouring rows or columns, one to a lane. Each lane takes up to
// DEPTH_GROUP of the `depth` values that lie `stride` apart. Pads with zeros.
INLINE vector_t load_across_depth(const input_t *source, size_t count, size_t stride,
                                  size_t depth) {
#if DEPTH_GROUP == 1
  (void)stride;
  return depth ? widen(LOAD_FIRST(narrow_t, source, count)) : (vector_t){0};
#elif DEPTH_GROUP == 2
  narrow_t first = LOAD_FIRST(narrow_t, source, depth ? count : 0);
  narrow_t second = LOAD_FIRST(narrow_t, source + stride, depth > 1 ? count : 0);
  return (vector_t)__builtin_convertvector(
      __builtin_shufflevector(first, second, ZIP_LOW, ZIP_HIGH), VECTOR_OF(int16_t, VECTOR_DEPTH));
#else
  const unsigned width = 32 / DEPTH_GROUP;
  vector_t group = {0};
  UNROLL for (size_t k = 0; k < DEPTH_GROUP; ++k) {
    vector_t values = widen(LOAD_FIRST(narrow_t, source + k * stride, k < depth ? count : 0));
    group |= (values & ((1u << width) - 1)) << (k * width);
  }
  return group;
#endif
}

// vpdpbusd multiplies unsigned by signed bytes, so 128 is added to every value of B. That adds 128
// times the sum of A's row to each result, which matmul_sums.h subtracts as a compensation term.
#define OFFSETS_B (DEPTH_GROUP == 4 && VECTOR_BYTES > 16)

INLINE vector_t offset_b(vector_t b) { return OFFSETS_B ? (vector_t)((bits_t)b ^ 0x80808080) : b; }

// Returns sum + a * b, where `b` has been through offset_b. Without VNNI, i8 on x86 uses pmaddwd:
// pmaddubsw multiplies twice as many values, but saturates.
INLINE vector_t multiply_add(vector_t sum, vector_t a, vector_t b) {
#if DEPTH_GROUP == 1
  sum += a * b;
#elif BF16_PAIRS && defined(__AVX512BF16__)
  __asm__ volatile("vdpbf16ps %1, %2, %0" : "+v"(sum) : "v"(a), "v"(b));
#elif BF16_PAIRS && defined(__ARM_FEATURE_BF16) && LANES == 4
  __asm__("bfdot %0.4s, %1.8h, %2.8h" : "+w"(sum) : "w"(a), "w"(b));
#elif BF16_PAIRS
  // Emulates vdpbf16ps, for testing on a CPU without it.
  sum += (vector_t)((bits_t)a & 0xffff0000) * (vector_t)((bits_t)b & 0xffff0000);
  sum += (vector_t)((bits_t)a << 16) * (vector_t)((bits_t)b << 16);
#elif OFFSETS_B && defined(__AVX512VNNI__)
  __asm__ volatile("vpdpbusd %1, %2, %0" : "+v"(sum) : "v"(a), "v"(b));
#elif OFFSETS_B && defined(__AVXVNNI__) && LANES == 8
  __asm__ volatile("%{vex%} vpdpbusd %1, %2, %0" : "+x"(sum) : "x"(a), "x"(b));
#elif OFFSETS_B
  // Emulates vpdpbusd, for testing on a CPU without it.
  UNROLL for (size_t i = 0; i < 32; i += 8)
    sum += (((a >> i & 0xff) ^ 0x80) - 0x80) * (b >> i & 0xff);
#elif DEPTH_GROUP == 4 && defined(__aarch64__)
  __asm__("sdot %0.4s, %1.16b, %2.16b" : "+w"(sum) : "w"(a), "w"(b));
#elif DEPTH_GROUP == 4
#error "there is no instruction for groups of four bytes at this vector width"
#elif VECTOR_BYTES == 16
  typedef VECTOR_OF(int16_t, VECTOR_DEPTH) pairs_t;
  sum += (vector_t)__builtin_ia32_pmaddwd128((pairs_t)a, (pairs_t)b);
#else
  // The tile leaves hardly a register free. With intrinsics, clang reorders these two instructions
  // and spills.
  vector_t product;
  __asm__ volatile("vpmaddwd %3, %2, %1; vpaddd %1, %0, %0"
                   : "+v"(sum), "=&v"(product)
                   : "v"(a), "v"(b));
#endif
  return sum;
}

// This multiply_add keeps its place in program order, for a tile that fills the registers.
// Otherwise clang may run the unrolled steps of one sum back to back, and spill what the others
// need.
INLINE vector_t multiply_add_in_order(vector_t sum, vector_t a, vector_t b) {
  sum = multiply_add(sum, a, b);
#if VECTOR_BYTES == 32 && defined(__AVX2__)
  __asm__ volatile("" : "+v"(sum));
#endif
  return sum;
}

// This multiply_add broadcasts `a` from memory, for an `a` that is used only once. clang cannot
// fold a broadcast into inline assembly by itself.
INLINE vector_t multiply_add_once(vector_t sum, const lane_t *a, vector_t b) {
#if BF16_PAIRS && defined(__AVX512BF16__)
  __asm__("vdpbf16ps %1%{1to16%}, %2, %0" : "+v"(sum) : "m"(*a), "v"(b));
  return sum;
#else
  return multiply_add(sum, broadcast(*a), b);
#endif
}

// Keeps a value in a register, and what computes it in program order.
#ifdef __x86_64__
#define KEEP_IN_ORDER(value) __asm__ volatile("" : "+v"(value))
#else
#define KEEP_IN_ORDER(value) __asm__ volatile("" : "+w"(value))
#endif

// log2(LANES) perfect shuffles transpose a square.
INLINE void transpose(vector_t square[LANES]) {
  UNROLL for (size_t stage = 1; stage < LANES; stage *= 2) {
    vector_t zipped[LANES];
    UNROLL for (size_t i = 0; i < LANES / 2; ++i) {
      zipped[2 * i] = __builtin_shufflevector(square[i], square[i + LANES / 2], ZIP_LOW);
      zipped[2 * i + 1] = __builtin_shufflevector(square[i], square[i + LANES / 2], ZIP_HIGH);
    }
    UNROLL for (size_t i = 0; i < LANES; ++i) square[i] = zipped[i];
  }
}

INLINE lane_t sum_lanes(vector_t value) {
  UNROLL for (size_t stage = 1; stage < LANES; stage *= 2)
    value = __builtin_shufflevector(value, value, ZIP_LOW) +
            __builtin_shufflevector(value, value, ZIP_HIGH);
  return value[0];
}

// A prefetch never faults, so the address may lie past the end of its buffer.
INLINE void prefetch(const void *base, size_t bytes_ahead) {
  __builtin_prefetch((const void *)((uintptr_t)base + bytes_ahead));
}

INLINE void prefetch_to_l2(const void *base, size_t bytes_ahead) {
  __builtin_prefetch((const void *)((uintptr_t)base + bytes_ahead), 0, 2);
}
