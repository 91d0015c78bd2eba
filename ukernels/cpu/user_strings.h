// The functions of <string.h> that clang may call for any C code. IREE links no C library.
#pragma once

#include "ukbench.h"

// Each kernel of a module brings its own copy. They must not be compiled into calls of themselves.
#define STRING_FUNCTION __attribute__((weak, no_builtin))

STRING_FUNCTION void *memset(void *target, int value, size_t size) {
  for (size_t i = 0; i < size; ++i) ((char *)target)[i] = (char)value;
  return target;
}

STRING_FUNCTION void *memcpy(void *restrict target, const void *restrict source, size_t size) {
  for (size_t i = 0; i < size; ++i) ((char *)target)[i] = ((const char *)source)[i];
  return target;
}

STRING_FUNCTION void *memmove(void *target, const void *source, size_t size) {
  if ((uintptr_t)target < (uintptr_t)source)
    for (size_t i = 0; i < size; ++i) ((char *)target)[i] = ((const char *)source)[i];
  else
    while (size--) ((char *)target)[size] = ((const char *)source)[size];
  return target;
}

STRING_FUNCTION int memcmp(const void *one, const void *other, size_t size) {
  for (const unsigned char *x = one, *y = other; size--; ++x, ++y)
    if (*x != *y) return *x - *y;
  return 0;
}
