// Stands in for ukernels/cuda/ptx.cuh, so that a kernel runs on the CPU, by the PTX manual's rules.
//
// A thread is a fiber. A warp runs on until __syncthreads before the next one starts, and a copy
// lands as late as it may, so a missing barrier or wait gives a wrong result. So does a wgmma whose
// operands change while it is under way.
#pragma once
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

#define DEVICE inline
#define __global__
#define __launch_bounds__(...)

static struct { unsigned x; } blockIdx, threadIdx;

struct Copy { void *to; const void *from; unsigned bytes, group; };
// What it read as it started, to be compared with what it reads as it ends.
struct Product { void (*read)(const Product &, const unsigned char *, double *); unsigned long long a, b; unsigned group; double early[64]; };
struct Thread {
  ucontext_t context;
  char stack[1 << 16];
  // What it shows its warp. It may be one instruction ahead of another lane, so there are two.
  struct { const void *row; unsigned a[4], b[2]; } shown[2];
  unsigned turn, groups, copy_count;
  Copy copies[256];
  unsigned product_groups, product_count;
  bool has_begun;
  Product products[12];
};
static Thread *threads;
static unsigned thread_count, shared_bytes;
// The second is what wgmma sees: the first, as it was at the last fence.
static unsigned char *shared, *fenced;
// Shared memory is not aligned for more than the PTX asks.
constexpr unsigned SHARED_START = 1040;
static ucontext_t launcher;

static void switch_to(unsigned next) {
  unsigned own = threadIdx.x;
  threadIdx.x = next;
  swapcontext(&threads[own].context, &threads[next].context);
}
static Thread &lane(unsigned index) { return threads[threadIdx.x / 32 * 32 + index]; }
static void meet_warp() { switch_to(threadIdx.x / 32 * 32 + (threadIdx.x + 1) % 32); }
inline void __syncthreads() { switch_to((threadIdx.x + 1) % thread_count); }
inline unsigned char *shared_memory() { return shared; }

inline unsigned shared_address(const void *place) { return (const unsigned char *)place - shared + SHARED_START; }
inline float __int_as_float(int bits) { return __builtin_bit_cast(float, bits); }
inline float power_of_two(float x) { return x < -126 ? 0 : exp2f(x); }

template <typename T>
T __shfl_xor_sync(unsigned, T value, unsigned lanes) {
  unsigned turn = threads[threadIdx.x].turn++ % 2, own = threadIdx.x % 32;
  lane(own).shown[turn].a[0] = __builtin_bit_cast(unsigned, value);
  meet_warp();
  return __builtin_bit_cast(T, lane(own ^ lanes).shown[turn].a[0]);
}

static void require_shared(const void *place) {
  size_t offset = (const unsigned char *)place - shared;
  if (offset % 16 || offset >= shared_bytes) abort();
}

inline void copy_async(void *to, const void *from, unsigned bytes) {
  Thread &own = threads[threadIdx.x];
  require_shared(to);
  if ((size_t)from % 16 || bytes > 16 || own.copy_count == 256) abort();
  memset(to, 0xFF, 16);
  own.copies[own.copy_count++] = {to, from, bytes, own.groups};
}

inline void commit_copies() { ++threads[threadIdx.x].groups; }

template <int PENDING>
void await_copies() {
  Thread &own = threads[threadIdx.x];
  unsigned kept = 0;
  for (unsigned i = 0; i < own.copy_count; ++i) {
    Copy copy = own.copies[i];
    if (copy.group + PENDING >= own.groups)
      own.copies[kept++] = copy;
    else
      memset(copy.to, 0, 16), memcpy(copy.to, copy.from, copy.bytes);
  }
  own.copy_count = kept;
}

template <bool TRANSPOSES>
void load_matrices(unsigned (&pairs)[4], const void *row) {
  unsigned turn = threads[threadIdx.x].turn++ % 2, own = threadIdx.x % 32;
  require_shared(row);
  lane(own).shown[turn].row = row;
  meet_warp();
  for (unsigned matrix = 0; matrix < 4; ++matrix) {
    auto at = [&](unsigned r, unsigned c) -> unsigned {
      auto *line = (const unsigned short *)lane(8 * matrix + (TRANSPOSES ? c : r)).shown[turn].row;
      return line[TRANSPOSES ? r : c];
    };
    pairs[matrix] = at(own / 4, own % 4 * 2) | at(own / 4, own % 4 * 2 + 1) << 16;
  }
}

template <bool FROM_BF16>
float widen(unsigned short bits) {
  static float known[1 << 16];
  if (FROM_BF16) return __int_as_float(bits << 16);
  return known[bits] ?: known[bits] = __builtin_bit_cast(_Float16, bits);
}

template <bool TO_BF16>
unsigned pack(float low, float high) {
  auto narrow = [](float x) -> unsigned {
    unsigned bits = __builtin_bit_cast(unsigned, x);
    if (!TO_BF16) return __builtin_bit_cast(unsigned short, (_Float16)x);
    return x != x ? 0x7FFF : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
  };
  return narrow(low) | narrow(high) << 16;
}

template <bool TAKES_BF16>
double element(unsigned pair, unsigned k) { return widen<TAKES_BF16>(pair >> k % 2 * 16); }

// As tensor cores round their sums.
static float toward_zero(double sum) { return fabs((float)sum) > fabs(sum) ? nextafterf(sum, 0) : sum; }

template <bool TAKES_BF16>
void multiply_add(float (&sums)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
  unsigned turn = threads[threadIdx.x].turn++ % 2, own = threadIdx.x % 32;
  lane(own).shown[turn] = {nullptr, {a[0], a[1], a[2], a[3]}, {b0, b1}};
  meet_warp();
  for (unsigned i = 0; i < 4; ++i) {
    unsigned row = own / 4 + i / 2 * 8, column = own % 4 * 2 + i % 2;
    double sum = sums[i];
    for (unsigned k = 0; k < 16; ++k)
      sum += element<TAKES_BF16>(lane(row % 8 * 4 + k % 8 / 2).shown[turn].a[row / 8 + k / 8 * 2], k) *
             element<TAKES_BF16>(lane(column * 4 + k % 8 / 2).shown[turn].b[k / 8], k);
    sums[i] = toward_zero(sum);
  }
}

inline void show_writes_to_wgmma() {
  if (threadIdx.x == thread_count - 1) memcpy(fenced, shared, shared_bytes);
}

// The canonical layouts under a 128-byte swizzle, as in CUTLASS's cute/atom/mma_traits_sm90_gmma.hpp.
template <bool TAKES_BF16, bool TRANSPOSES>
double described(unsigned long long descriptor, const unsigned char *memory, unsigned outer, unsigned k) {
  auto field = [&](int bit) -> unsigned { return (descriptor >> bit & 0x3FFF) * 16; };
  if (descriptor >> 46 != 1 << 16) abort();
  unsigned address = field(0) + (TRANSPOSES ? outer / 64 * field(16) + outer % 64 * 2 + k / 8 * field(32) + k % 8 * 128
                                            : outer / 8 * field(32) + outer % 8 * 128 + k * 2);
  unsigned offset = (address ^ address >> 3 & 0x70) - SHARED_START;
  if (offset >= shared_bytes) abort();
  return widen<TAKES_BF16>(*(const unsigned short *)(memory + offset));
}

inline void begin_products(float (&)[16][4]) { threads[threadIdx.x].has_begun = true; }
inline void commit_products() { ++threads[threadIdx.x].product_groups; }

template <bool TAKES_BF16, bool TRANSPOSES_A, bool TRANSPOSES_B>
void start_product(float (&)[16][4], unsigned long long a, unsigned long long b) {
  auto read = [](const Product &product, const unsigned char *memory, double *terms) {
    for (unsigned i = 0, own = threadIdx.x % 128; i < 64; ++i) {
      unsigned row = own / 32 * 16 + own % 32 / 4 + i % 4 / 2 * 8, column = i / 4 * 8 + own % 4 * 2 + i % 2;
      terms[i] = 0;
      for (unsigned k = 0; k < 16; ++k)
        terms[i] += described<TAKES_BF16, TRANSPOSES_A>(product.a, memory, row, k) *
                    described<TAKES_BF16, TRANSPOSES_B>(product.b, memory, column, k);
    }
  };
  Thread &own = threads[threadIdx.x];
  if (!own.has_begun || own.product_count == 12) abort();
  Product &product = own.products[own.product_count++] = {read, a, b, own.product_groups};
  read(product, fenced, product.early);
}

template <int PENDING>
void await_products(float (&sums)[16][4]) {
  Thread &own = threads[threadIdx.x];
  unsigned kept = 0;
  for (Product *product = own.products; product < own.products + own.product_count; ++product) {
    if (product->group + PENDING >= own.product_groups) {
      own.products[kept++] = *product;
      continue;
    }
    double late[64];
    product->read(*product, shared, late);
    for (unsigned i = 0; i < 64; ++i)
      sums[i / 4][i % 4] = late[i] == product->early[i] ? toward_zero(sums[i / 4][i % 4] + late[i]) : NAN;
  }
  own.product_count = kept;
}

typedef void Kernel(void *, void *, void *, void *, void *, void *);
static Kernel *launched;
static void **arguments;

static void run_thread() {
  launched(arguments[0], arguments[1], arguments[2], arguments[3], arguments[4], arguments[5]);
  setcontext(++threadIdx.x < thread_count ? &threads[threadIdx.x].context : &launcher);
}

extern "C" void emulate(Kernel *function, unsigned blocks, unsigned count, unsigned bytes,
                        void **pointers) {
  launched = function, arguments = pointers, thread_count = count, shared_bytes = bytes;
  threads = (Thread *)malloc(count * sizeof(Thread));
  shared = (unsigned char *)aligned_alloc(16, 2 * bytes + 16), fenced = shared + bytes;
  for (blockIdx.x = 0; blockIdx.x < blocks; ++blockIdx.x) {
    memset(shared, 0xFF, 2 * bytes);
    for (Thread *thread = threads; thread < threads + count; ++thread) {
      thread->turn = thread->groups = thread->copy_count = 0;
      thread->product_groups = thread->product_count = thread->has_begun = 0;
      getcontext(&thread->context);
      thread->context.uc_stack.ss_sp = thread->stack;
      thread->context.uc_stack.ss_size = sizeof(thread->stack);
      makecontext(&thread->context, run_thread, 0);
    }
    threadIdx.x = 0;
    swapcontext(&launcher, &threads[0].context);
  }
  free(threads), free(shared);
}
