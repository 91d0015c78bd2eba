// Wraps the PTX instructions that CUDA C++ has no intrinsic for. The tests replace this one file
// with an emulation.
#pragma once

#define DEVICE __device__ __forceinline__

DEVICE unsigned char *shared_memory() {
  extern __shared__ __align__(16) unsigned char bytes[];
  return bytes;
}

DEVICE unsigned shared_address(const void *pointer) { return __cvta_generic_to_shared(pointer); }

// Starts a copy of 16 bytes, of which those past `bytes` are zeros and are not read.
DEVICE void copy_async(void *shared, const void *global, unsigned bytes) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(shared)),
               "l"(__cvta_generic_to_global(global)), "r"(bytes)
               : "memory");
}

DEVICE void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

// Returns once all but the latest PENDING groups of this thread's copies have landed.
template <int PENDING>
DEVICE void await_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
}

// Lane 8 j + i passes the address of row i of the 8 x 8 matrix j. From each matrix, or its
// transpose, a lane gets the two elements in row lane / 4 that start at column 2 (lane % 4).
template <bool TRANSPOSES>
DEVICE void load_matrices(unsigned (&pairs)[4], const void *row) {
#define LOAD_MATRICES(form)                                                          \
  asm volatile("ldmatrix.sync.aligned.m8n8.x4" form ".shared.b16 {%0,%1,%2,%3}, [%4];" \
               : "=r"(pairs[0]), "=r"(pairs[1]), "=r"(pairs[2]), "=r"(pairs[3])      \
               : "r"(shared_address(row))                                            \
               : "memory")
  if (TRANSPOSES)
    LOAD_MATRICES(".trans");
  else
    LOAD_MATRICES("");
}

// A warp's 16 x 8 sums += its 16 x 16 of A times its 16 x 8 of B.
template <bool TAKES_BF16>
DEVICE void multiply_add(float (&sums)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
#define MULTIPLY_ADD(type)                                                \
  asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type ".f32 "      \
      "{%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"             \
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])        \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))
  if (TAKES_BF16)
    MULTIPLY_ADD("bf16");
  else
    MULTIPLY_ADD("f16");
}

// Rounds two floats to the nearest, into the low and the high half.
template <bool TO_BF16>
DEVICE unsigned pack(float low, float high) {
  unsigned pair;
  if (TO_BF16)
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  else
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}

template <bool FROM_BF16>
DEVICE float widen(unsigned short bits) {
  float wide = __uint_as_float((unsigned)bits << 16);
  if (!FROM_BF16) asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(bits));
  return wide;
}

// Within 2 ulp. A subnormal result is 0.
DEVICE float power_of_two(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

// The rest is for sm_90a alone.
#ifdef __CUDA_ARCH_FEAT_SM90_ALL

// wgmma reads shared memory by another path than this thread's stores and copies took.
DEVICE void show_writes_to_wgmma() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

// The compiler does not know that wgmma uses its registers after the instruction.
DEVICE void pin(float (&sums)[16][4]) {
#pragma unroll
  for (int i = 0; i < 64; ++i) asm volatile("" : "+f"(sums[i / 4][i % 4])::"memory");
}

DEVICE void begin_products(float (&sums)[16][4]) {
  pin(sums);
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

// Starts a warpgroup's 64 x 128 sums += 64 x 16 of A times 16 x 128 of B, each given by a descriptor.
// Each warp has 16 rows, laid out as for multiply_add.
template <bool TAKES_BF16, bool TRANSPOSES_A, bool TRANSPOSES_B>
DEVICE void start_product(float (&sums)[16][4], unsigned long long a, unsigned long long b) {
#define FOUR(i) "+f"(sums[i][0]), "+f"(sums[i][1]), "+f"(sums[i][2]), "+f"(sums[i][3])
#define SIXTEEN(i) FOUR(i), FOUR(i + 1), FOUR(i + 2), FOUR(i + 3)
#define TEN(n) "%" #n "0,%" #n "1,%" #n "2,%" #n "3,%" #n "4,%" #n "5,%" #n "6,%" #n "7,%" #n "8,%" #n "9,"
#define START_PRODUCT(type)                                                          \
  asm volatile("wgmma.mma_async.sync.aligned.m64n128k16.f32." type "." type " {"     \
               TEN() TEN(1) TEN(2) TEN(3) TEN(4) TEN(5) "%60,%61,%62,%63}, "         \
               "%64, %65, 1, 1, 1, %66, %67;"                                        \
               : SIXTEEN(0), SIXTEEN(4), SIXTEEN(8), SIXTEEN(12)                     \
               : "l"(a), "l"(b), "n"((int)TRANSPOSES_A), "n"((int)TRANSPOSES_B)      \
               : "memory")
  if (TAKES_BF16)
    START_PRODUCT("bf16");
  else
    START_PRODUCT("f16");
}

DEVICE void commit_products() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

// Returns once all but the latest PENDING groups of this warpgroup's products are done.
template <int PENDING>
DEVICE void await_products(float (&sums)[16][4]) {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(PENDING) : "memory");
  pin(sums);
}
#endif
