"""A core's buffers and the global memory as bytes, and memrefs as views of them."""

import math
import re
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import ml_dtypes
import numpy as np

from ....core.tensors import Array
from .errors import FaultError, UnmodelledError

# What the transfers align to, and what a vector instruction takes at once.
BLOCK_BYTES, VECTOR_BYTES = 32, 256
# NaN in every float type.
POISON = 0xFF

_TYPES: dict[str, Any] = {"i1": np.bool_, "bf16": ml_dtypes.bfloat16, "index": np.int64}
_TYPES |= {f"i{bits}": f"int{bits}" for bits in (8, 16, 32, 64)}
_TYPES |= {f"f{bits}": f"float{bits}" for bits in (16, 32)}
_MEMREF = re.compile(r"memref<((?:[\d?]+x)*)(\w+)(?:.*address_space<(\w+)>)?")


def dtype_of(name: str) -> np.dtype[Any]:
    if name not in _TYPES:
        raise UnmodelledError(f"the type {name}")
    dtype: np.dtype[Any] = np.dtype(_TYPES[name])
    return dtype


class MemrefType(NamedTuple):
    # -1 where it is dynamic.
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    space: str

    @classmethod
    def parse(cls, text: str) -> Self:
        if not (parts := _MEMREF.match(text)):
            raise UnmodelledError(f"the type {text}")
        shape = (-1 if x == "?" else int(x) for x in parts[1].split("x")[:-1])
        return cls((*shape,), dtype_of(parts[2]), parts[3] or "")


@dataclass(eq=False)
class Memory:
    name: str
    size: int
    # None where only its addresses matter.
    data: Array | None = None
    is_global: bool = False

    @classmethod
    def poisoned(cls, name: str, size: int) -> Self:
        """A register is loaded whole, even from the end of a buffer."""
        return cls(name, size, np.full(size + VECTOR_BYTES, POISON, np.uint8))


def dense_strides(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


class Memref(NamedTuple):
    memory: Memory
    # In bytes. The rest count elements, and i1's are bits.
    base: int
    offset: int
    sizes: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: np.dtype[Any]

    @classmethod
    def dense(cls, memory: Memory, base: int, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Self:
        return cls(memory, base, 0, shape, dense_strides(shape), dtype)

    @property
    def bits(self) -> int:
        return 1 if self.dtype == np.bool_ else 8 * self.dtype.itemsize

    @property
    def start(self) -> int:
        return self.base + self.offset * self.bits // 8

    @property
    def end(self) -> int:
        last = sum((x - 1) * y for x, y in zip(self.sizes, self.strides, strict=True))
        return self.start - (-(last + 1) * self.bits // 8)

    @property
    def nbytes(self) -> int:
        return -(-math.prod(self.sizes) * self.bits // 8)

    def require_inside(self) -> None:
        if min(self.sizes, default=1) < 0 or min(self.strides, default=0) < 0:
            raise FaultError(f"it takes {self.memory.name} with the sizes {list(self.sizes)}")
        if self.nbytes and (self.start < 0 or self.end > self.memory.size):
            raise FaultError(f"it reaches {self}, of {self.memory.size} bytes")

    def _view(self) -> Array:
        if self.bits == 1:
            if self.strides != (1,) or self.offset % 8:
                raise UnmodelledError("a mask that is not one run of bits")
            return Memref.dense(self.memory, self.start, (self.nbytes,), np.dtype("u1"))._view()
        strides = [each * self.dtype.itemsize for each in self.strides]
        return np.ndarray(self.sizes, self.dtype, self.memory.data, self.start, strides)

    def read(self) -> Array:
        """It may be a view."""
        if self.bits == 1:
            return np.unpackbits(self._view(), count=self.sizes[0], bitorder="little").view(bool)
        return self._view()

    def write(self, values: Any) -> None:
        if self.bits == 1:
            values = np.packbits(np.broadcast_to(values, self.sizes), bitorder="little")
        self._view()[...] = values

    def runs(self) -> tuple[Array, int]:
        """Where each of its contiguous runs starts, in order, and their length in bytes."""
        axes = sorted((y, x) for x, y in zip(self.sizes, self.strides, strict=True) if x > 1)
        length, starts = 1, np.zeros(1, np.int64)
        for stride, size in axes:
            if stride == length:
                length *= size
            else:
                starts = np.add.outer(np.arange(size) * stride, starts).ravel()
        return self.start + np.sort(starts) * self.bits // 8, -(-length * self.bits // 8)

    def overlaps(self, other: "Memref") -> bool:
        if self.memory is not other.memory or self.end <= other.start or other.end <= self.start:
            return False
        (ours, length), (theirs, their_length) = self.runs(), other.runs()
        before = np.searchsorted(theirs, ours + length) - 1
        return bool(((before >= 0) & (theirs[before] + their_length > ours)).any())

    def __str__(self) -> str:
        return f"{self.memory.name}[{self.start}:{self.end}]"
