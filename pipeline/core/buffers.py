"""The memory that every variant runs on, so that none gains from its allocator."""

import contextlib
import math
import mmap

import numpy as np
from numpy.typing import DTypeLike

from .dtypes import element_of
from .tensors import Array, TensorType

# NumPy asks for huge pages from this size on; every variant gets the same.
_HUGE_PAGES_FROM = 4 << 20


def fresh_buffer(shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    """New pages at each call. malloc would hand every load the same ones."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    # An empty tensor still needs an address.
    pages = mmap.mmap(-1, size or 1, flags=mmap.MAP_PRIVATE)
    if size >= _HUGE_PAGES_FROM:
        # Kernels built without huge pages refuse the advice.
        with contextlib.suppress(OSError):
            pages.madvise(mmap.MADV_HUGEPAGE)
    return np.frombuffer(pages, np.uint8, size).view(dtype).reshape(shape)


def as_bytes(array: Array) -> Array:
    """A view that the buffer protocol accepts, which it does not for bf16."""
    return array.reshape(-1).view(np.uint8)


def to_buffer(array: Array) -> Array:
    """The bytes as IREE stores them: types narrower than a byte are packed, low bits first."""
    raw, bits = as_bytes(np.ascontiguousarray(array)), element_of(array.dtype).storage_bits
    if bits >= 8:
        return raw
    packed = np.zeros(-(-raw.size * bits // 8), np.uint8)
    for place in range(8 // bits):
        codes = raw[place :: 8 // bits]
        packed[: codes.size] |= (codes & (1 << bits) - 1) << place * bits
    return packed


def from_buffer(raw: Array, tensor: TensorType) -> Array:
    """The inverse of `to_buffer`. It copies only what is packed."""
    if tensor.element.is_packed:
        bits = tensor.element.bits
        codes = raw[:, None] >> np.arange(0, 8, bits, dtype=np.uint8)
        codes &= (1 << bits) - 1
        raw = codes.reshape(-1)[: tensor.size]
    return raw.view(tensor.numpy).reshape(tensor.shape)


def widened(array: Array) -> Array:
    """In a type that NumPy itself has, so that it can be saved and computed with."""
    element = element_of(array.dtype)
    if not element.from_ml_dtypes:
        return array
    return array.astype(np.int8 if element.is_integer else np.float32)
