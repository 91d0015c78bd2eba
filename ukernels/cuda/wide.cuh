// Loads and stores of several elements at once.
#pragma once
#include "ptx.cuh"

template <typename Element, int LENGTH>
struct alignas(LENGTH * sizeof(Element)) Wide {
  Element at[LENGTH];
};

// IREE may bind a slice of a buffer, which is aligned only to its elements.
DEVICE bool is_aligned(const void *pointer, size_t bytes) { return (size_t)pointer % bytes == 0; }
