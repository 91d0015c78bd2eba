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
