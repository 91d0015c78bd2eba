// Scratch memory for one workgroup at a time. The including file defines scratch_t and
// WORKGROUPS.
//
// IREE offers nothing that fits. A worker's stack is 128 KiB, its local memory depends on
// the cache size that the runtime detects, and a scratch tensor would need a cold slice for
// every workgroup. So the binary holds a pool. Only the slots in use are ever paged in, and
// a worker usually gets back the slot that is still in its cache.
#pragma once

#include "vector.h"

// When all slots are taken, a worker spins until a workgroup ends. The pools of all of a module's
// kernels must fit in the 2 GiB that its code can address.
#define SCRATCH_SLOTS MIN(WORKGROUPS, MIN(256, MAX((64ul << 20) / sizeof(scratch_t), 1)))

static struct {
  _Alignas(2 * CACHE_LINE) int taken;
} scratch_locks[SCRATCH_SLOTS];

static struct {
  _Alignas(4096) scratch_t memory;
} scratch_slots[SCRATCH_SLOTS];

INLINE size_t take_scratch_slot(void) {
  for (size_t slot = 0;; slot = (slot + 1) % SCRATCH_SLOTS) {
    int *taken = &scratch_locks[slot].taken;
    if (!__atomic_load_n(taken, __ATOMIC_RELAXED) &&
        !__atomic_exchange_n(taken, 1, __ATOMIC_ACQUIRE))
      return slot;
  }
}

INLINE void release_scratch_slot(size_t slot) {
  __atomic_store_n(&scratch_locks[slot].taken, 0, __ATOMIC_RELEASE);
}
