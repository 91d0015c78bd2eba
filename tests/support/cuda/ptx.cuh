// Stands in for ukernels/cuda/ptx.cuh, so that a kernel runs on the CPU, by the PTX manual's rules.
//
// A thread is a fiber. A warp runs on until __syncthreads before the next one starts, and a copy
// lands as late as it may, so a missing barrier or wait gives a wrong result.
#pragma once
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

#define DEVICE inline
#define __global__
#define __launch_bounds__(threads)

static struct { unsigned x; } blockIdx, threadIdx;

struct Copy { void *to; const void *from; unsigned bytes, group; };
struct Thread {
  ucontext_t context;
  char stack[1 << 16];
  // What it shows its warp. It may be one instruction ahead of another lane, so there are two.
  struct { const void *row; unsigned a[4], b[2]; } shown[2];
  unsigned turn, groups, copy_count;
  Copy copies[256];
};
static Thread *threads;
static unsigned thread_count, shared_bytes;
static unsigned char *shared;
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

template <bool TAKES_BF16>
double element(unsigned pair, unsigned k) {
  unsigned bits = k % 2 ? pair >> 16 : pair & 0xFFFF;
  int width = TAKES_BF16 ? 7 : 10, top = TAKES_BF16 ? 255 : 31;
  int exponent = (bits & 0x7FFF) >> width, fraction = bits & ((1 << width) - 1);
  if (exponent == top) return NAN;
  double size = ldexp(fraction | !!exponent << width, exponent + !exponent - top / 2 - width);
  return bits >> 15 ? -size : size;
}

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
    // Tensor cores round toward zero.
    sums[i] = fabs((float)sum) > fabs(sum) ? nextafterf(sum, 0) : sum;
  }
}

typedef void Kernel(void *, void *, void *, void *);
static Kernel *launched;
static void **arguments;

static void run_thread() {
  launched(arguments[0], arguments[1], arguments[2], arguments[3]);
  setcontext(++threadIdx.x < thread_count ? &threads[threadIdx.x].context : &launcher);
}

extern "C" void emulate(Kernel *function, unsigned blocks, unsigned count, unsigned bytes,
                        void **pointers) {
  launched = function, arguments = pointers, thread_count = count, shared_bytes = bytes;
  threads = (Thread *)malloc(count * sizeof(Thread));
  shared = (unsigned char *)aligned_alloc(16, bytes + 16);
  for (blockIdx.x = 0; blockIdx.x < blocks; ++blockIdx.x) {
    memset(shared, 0xFF, bytes);
    for (Thread *thread = threads; thread < threads + count; ++thread) {
      thread->turn = thread->groups = thread->copy_count = 0;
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
