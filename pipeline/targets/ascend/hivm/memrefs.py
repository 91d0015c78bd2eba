"""Ops that place buffers and take views of them, and the scalar unit's loads and stores."""

import json
import math
from collections.abc import Callable, Sequence
from typing import Any

from .cores import Core
from .errors import FaultError
from .memory import BLOCK_BYTES, Memory, Memref, MemrefType, dense_strides
from .parsing import Op
from .registry import Action, handles, require_mode
from .trace import SCALAR

_DYNAMIC = -(2**63)
_Lists = list[tuple[int, ...]]


def _filler(op: Op) -> Callable[[Sequence[int]], _Lists]:
    """Gives the offsets, the sizes and the strides, from those that are operands."""
    static = [op.integers(f"static_{name}") for name in ("offsets", "sizes", "strides")]

    def fill(dynamic: Sequence[int]) -> _Lists:
        given = iter(dynamic)
        return [tuple([next(given) if x == _DYNAMIC else x for x in each]) for each in static]

    return fill


def _dot(a: Sequence[int], b: Sequence[int]) -> int:
    return sum(x * y for x, y in zip(a, b, strict=True))


@handles(r"hivm\.hir\.pointer_cast")
def _place(op: Op) -> Action:
    shape, dtype, space = MemrefType.parse(op.result_type)
    require_mode(op, len(op.operands) == 1 and -1 not in shape and space in ("cbuf", "cc", "ub"))

    def place(core: Core, address: int) -> Memref:
        if address % BLOCK_BYTES:
            raise FaultError(f"its address, {address}, is not a multiple of {BLOCK_BYTES}")
        return Memref.dense(core.memory(space), address, shape, dtype)

    return place


@handles(r"memref\.alloca")
def _on_the_stack(op: Op) -> Action:
    shape, dtype, _ = MemrefType.parse(op.result_type)
    size = math.prod(shape) * dtype.itemsize
    return lambda _: Memref.dense(Memory.poisoned("the stack", size), 0, shape, dtype)


@handles(r"memref\.view")
def _view(op: Op) -> Action:
    shape, dtype, _ = MemrefType.parse(op.result_type)
    require_mode(op, -1 not in shape)
    return lambda _, source, shift: Memref.dense(source.memory, source.start + shift, shape, dtype)


@handles(r"memref\.reinterpret_cast")
def _reinterpret(op: Op) -> Action:
    fill = _filler(op)

    def reinterpret(_: Core, source: Memref, *dynamic: int) -> Memref:
        (offset,), sizes, strides = fill(dynamic)
        return Memref(source.memory, source.base, offset, sizes, strides, source.dtype)

    return reinterpret


@handles(r"memref\.subview")
def _subview(op: Op) -> Action:
    fill, shape = _filler(op), [*MemrefType.parse(op.result_type).shape]
    kept: list[int] = []
    # It may drop axes of size 1.
    for axis, size in reversed([*enumerate(op.integers("static_sizes"))]):
        if shape and (size != 1 or shape[-1] == 1):
            kept.insert(0, axis)
            shape.pop()

    def subview(_: Core, source: Memref, *dynamic: int) -> Memref:
        offsets, sizes, steps = fill(dynamic)
        return source._replace(
            offset=source.offset + _dot(offsets, source.strides),
            sizes=tuple(sizes[x] for x in kept),
            strides=tuple(steps[x] * source.strides[x] for x in kept),
        )

    return subview


@handles(r"memref\.(collapse|expand)_shape")
def _reshape(op: Op, kind: str) -> Action:
    groups: list[list[int]] = json.loads(op.attribute("reassociation", r"(\[[][\d, ]*\])"))

    def collapse(_: Core, source: Memref) -> Memref:
        sizes, strides = source.sizes, source.strides
        inner = ([x for x in group if sizes[x] != 1] or group for group in groups)
        return source._replace(
            sizes=tuple(math.prod(sizes[x] for x in group) for group in groups),
            strides=tuple(strides[axes[-1]] for axes in inner),
        )

    def expand(_: Core, source: Memref, *dynamic: int) -> Memref:
        given = iter(dynamic)
        sizes = tuple(
            next(given) if x == _DYNAMIC else x for x in op.integers("static_output_shape")
        )
        strides = tuple(
            stride * each
            for group, stride in zip(groups, source.strides, strict=True)
            for each in dense_strides(sizes[group[0] : group[-1] + 1])
        )
        return source._replace(sizes=sizes, strides=strides or (1,) * len(sizes))

    return collapse if kind == "collapse" else expand


@handles(r"memref\.extract_strided_metadata")
def _metadata(_op: Op) -> Action:
    return lambda _, source: (source, source.offset, *source.sizes, *source.strides)


def _element(source: Memref, indices: Sequence[int]) -> Memref:
    offset = source.offset + _dot(indices, source.strides)
    return source._replace(offset=offset, sizes=(), strides=())


@handles(r"memref\.load")
def _load(op: Op) -> Action:
    def load(core: Core, source: Memref, *indices: int) -> Any:
        element = _element(source, indices)
        core.work(SCALAR, op, [element], [], 1)
        value = element.dtype.type(0) if element.memory.data is None else element.read()[()]
        return int(value) if element.dtype.kind == "i" else value

    return load


@handles(r"memref\.store")
def _store(op: Op) -> Action:
    def store(core: Core, value: Any, target: Memref, *indices: int) -> None:
        element = _element(target, indices)
        core.work(SCALAR, op, [], [element], 1)
        if element.memory.data is not None:
            element.write(value)

    return store
