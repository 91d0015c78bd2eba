"""The memory that every variant runs on, so that none gains from its allocator."""

import contextlib
import math
import mmap

import numpy as np
from numpy.typing import DTypeLike

from .tensors import Array

# NumPy asks for huge pages from this size on; every variant gets the same.
_HUGE_PAGES_FROM = 4 << 20


def fresh_buffer(shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    """New pages at each call. malloc would hand every load the same ones."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    pages = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
    if size >= _HUGE_PAGES_FROM:
        # Kernels built without huge pages refuse the advice.
        with contextlib.suppress(OSError):
            pages.madvise(mmap.MADV_HUGEPAGE)
    return np.frombuffer(pages, np.uint8).view(dtype).reshape(shape)


def as_bytes(array: Array) -> Array:
    """A view that the buffer protocol accepts, which it does not for bf16."""
    return array.reshape(-1).view(np.uint8)
