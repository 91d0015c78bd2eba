// Scratch memory for one workgroup at a time. The including file defines scratch_t.
//
// IREE offers nothing that fits. A worker's stack is 128 KiB, its local memory depends on
// the cache size that the runtime detects, and a scratch tensor would need a cold slice for
// every workgroup. So the binary holds a pool, which all its kernels share. Only the slots in use
// are ever paged in, and a worker usually gets back the slot that is still in its cache.
#pragma once

#include "vector.h"

// When all slots are taken, a worker spins until a workgroup ends.
#ifndef SHARED_SLOTS
#define SHARED_SLOTS 128ul
#endif
#define SHARED_SLOT_BYTES (2ul << 20)
// A kernel that needs more has a pool of its own. A module's code can address only 2 GiB.
#define IS_SHARED (sizeof(scratch_t) <= SHARED_SLOT_BYTES)
#define OWN_SLOTS (IS_SHARED ? 0 : MAX((64ul << 20) / sizeof(scratch_t), 1))
#define SCRATCH_SLOTS (IS_SHARED ? SHARED_SLOTS : OWN_SLOTS)

typedef struct {
  _Alignas(2 * CACHE_LINE) int taken;
} scratch_lock_t;

// The linker merges common symbols.
__attribute__((common)) scratch_lock_t ukbench_scratch_locks[SHARED_SLOTS];
__attribute__((common, aligned(4096))) char ukbench_scratch[SHARED_SLOTS][SHARED_SLOT_BYTES];

static scratch_lock_t own_locks[OWN_SLOTS];
static struct {
  _Alignas(4096) scratch_t memory;
} own_slots[OWN_SLOTS];

INLINE int *scratch_lock(size_t slot) {
  return &(IS_SHARED ? ukbench_scratch_locks : own_locks)[slot].taken;
}

INLINE scratch_t *scratch_in(size_t slot) {
  return IS_SHARED ? __builtin_assume_aligned(ukbench_scratch[slot], 4096) : &own_slots[slot].memory;
}

// The search starts at a hash of the worker's stack, so that each worker has a slot of its own.
INLINE size_t take_scratch_slot(void) {
  const uint32_t stack = (uintptr_t)__builtin_frame_address(0) >> 17;
  for (size_t turn = stack * 0x9e3779b1u >> 16;; ++turn) {
    const size_t slot = turn % SCRATCH_SLOTS;
    if (!__atomic_load_n(scratch_lock(slot), __ATOMIC_RELAXED) &&
        !__atomic_exchange_n(scratch_lock(slot), 1, __ATOMIC_ACQUIRE))
      return slot;
  }
}

INLINE void release_scratch_slot(size_t slot) {
  __atomic_store_n(scratch_lock(slot), 0, __ATOMIC_RELEASE);
}
