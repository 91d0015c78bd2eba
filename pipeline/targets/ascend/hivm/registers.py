"""The instructions of A5's vector functions.

A register has 256 bytes, and a mask has a bit for each byte. A lane is active if its first bit is
set. The numbers of modes and patterns are those of HIVMAVEAttrs.td.
"""

import functools
import re
from collections.abc import Callable
from typing import Any

import numpy as np

from ....core.tensors import Array
from .arithmetic import BINARY, COMPARISONS, REDUCTIONS, UNARY, converter
from .cores import Core
from .errors import FaultError, UnmodelledError
from .memory import BLOCK_BYTES, POISON, VECTOR_BYTES, Memref, dtype_of
from .parsing import Op
from .registry import Action, Handler, handles, require_mode

# The memref that it came from, and an address.
Pointer = tuple[Memref, int]

_LEADING_LANES = {0: VECTOR_BYTES, 1: 1, 2: 2, 3: 3, 4: 4, 5: 8, 6: 16, 7: 32, 8: 64, 9: 128, 15: 0}
_BROADCAST_LOADS = (1, 2, 3)
# The bytes of an element in memory, and of its lane.
_UNPACKING_LOADS = {13: (1, 2), 14: (2, 4), 20: (1, 4)}
_STORES = {0: (1, 1), 1: (2, 2), 2: (4, 4), 6: (1, 2), 7: (2, 4), 12: (1, 4)}
_ONE_POINT_STORES = (3, 4, 5)


def instruction(pattern: str) -> Callable[[Handler], Handler]:
    return handles(rf"hivm_regbaseintrins\.intr\.hivm\.{pattern}")


def _element(types: str) -> np.dtype[Any]:
    """Of the first register among them."""
    if not (found := re.search(r"vector<\d+x(\w+)>", types)):
        raise UnmodelledError(f"an instruction on {types}")
    return dtype_of(found[1])


@functools.cache
def _leading(lanes: int, width: int) -> Array:
    bits = np.arange(VECTOR_BYTES)
    mask: Array = (bits % width == 0) & (bits < lanes * width)
    return mask


def _bytes_at(core: Core, pointer: Pointer, count: int, is_written: bool) -> Array:
    origin, address = pointer
    memory = origin.memory
    if memory.data is None or not 0 <= address < memory.size:
        raise FaultError(f"it reaches {memory.name} at {address}, of {memory.size} bytes")
    core.touched[is_written].add((memory, origin.base))
    return memory.data[address : address + count]


def _require_aligned(pointer: Pointer) -> None:
    if pointer[1] % BLOCK_BYTES:
        raise FaultError(f"its address, {pointer[1]}, is not a multiple of {BLOCK_BYTES}")


@instruction(r"(pge|plt|pltm)\.b(\d+)(?:\.v300)?")
def _make_mask(op: Op, kind: str, bits: str) -> Action:
    width = int(bits) // 8
    lanes = VECTOR_BYTES // width

    def from_pattern(_: Core, pattern: int, _mode: int) -> Array:
        require_mode(op, pattern in _LEADING_LANES)
        return _leading(_LEADING_LANES[pattern], width)

    actions: dict[str, Action] = {
        "pge": from_pattern,
        "plt": lambda _, count: (_leading(min(count, lanes), width), max(count - lanes, 0)),
        "pltm": lambda _, step, count: _leading(min(count - step * lanes, lanes), width),
    }
    return actions[kind]


@instruction(r"p(and|or|xor)\.z")
def _on_masks(_op: Op, name: str) -> Action:
    return lambda _, a, b, mask: BINARY[name](a, b) & mask


@instruction(r"vldsx1\.\w+")
def _load(op: Op) -> Action:
    dtype = _element(op.result_type)

    def load(core: Core, pointer: Pointer, offset: int, mode: int, advances: int) -> Array:
        require_mode(op, not offset and not advances)
        raw = _bytes_at(core, pointer, VECTOR_BYTES, False)
        if mode in _BROADCAST_LOADS:
            return raw.view(dtype)[:1].repeat(VECTOR_BYTES // dtype.itemsize)
        _require_aligned(pointer)
        if not mode:
            return raw.view(dtype).copy()
        require_mode(op, mode in _UNPACKING_LOADS)
        size, width = _UNPACKING_LOADS[mode]
        return raw.view(f"u{size}")[: VECTOR_BYTES // width].astype(f"u{width}").view(dtype)

    return load


@instruction(r"vstsx1\.\w+")
def _store(op: Op) -> Action:
    def store(
        core: Core,
        value: Array,
        pointer: Pointer,
        offset: int,
        mode: int,
        advances: int,
        mask: Array,
    ) -> None:
        require_mode(op, not offset and not advances and mode in (*_STORES, *_ONE_POINT_STORES))
        raw = _bytes_at(core, pointer, VECTOR_BYTES, True)
        if mode in _ONE_POINT_STORES:
            raw.view(value.dtype)[0] = value[0]
            return
        _require_aligned(pointer)
        size, width = _STORES[mode]
        lanes = value.view(f"u{size}")[:: width // size]
        np.copyto(raw.view(lanes.dtype)[: len(lanes)], lanes, where=mask[::width])

    return store


@instruction(r"vsstb\.\w+")
def _store_blocks(op: Op) -> Action:
    def store(
        core: Core, value: Array, pointer: Pointer, strides: int, advances: int, mask: Array
    ) -> None:
        """The upper half of `strides` counts the blocks from each of its own to the next."""
        require_mode(op, not strides & 0xFFFF and not advances)
        _require_aligned(pointer)
        step, blocks = (strides >> 16) * BLOCK_BYTES, value.reshape(VECTOR_BYTES // BLOCK_BYTES, -1)
        for index, active in enumerate(mask[:: value.itemsize].reshape(blocks.shape)):
            if active.any():
                raw = _bytes_at(core, (pointer[0], pointer[1] + index * step), BLOCK_BYTES, True)
                np.copyto(raw.view(value.dtype), blocks[index], where=active)

    return store


@instruction(r"(?:init\.vector\.align\.data|vldas)")
def _prime(_op: Op) -> Action:
    """The register that unaligned accesses go through. Our loads go straight."""
    return lambda *_: np.empty(0, np.uint8)


@instruction(r"vldus\.post\.\w+")
def _load_unaligned(op: Op) -> Action:
    dtype = _element(op.result_type)

    def load(core: Core, pointer: Pointer, held: Array, step: int) -> tuple[Array, Array, Pointer]:
        value = _bytes_at(core, pointer, VECTOR_BYTES, False).copy().view(dtype)
        return value, held, (pointer[0], pointer[1] + step)

    return load


@instruction(r"vstus\.post\.\w+")
def _store_unaligned(_op: Op) -> Action:
    def store(
        core: Core, value: Array, pointer: Pointer, count: int, held: Array
    ) -> tuple[Array, Pointer]:
        """What lies past the last whole block is held back, for the next store or for vstas."""
        data, end = np.concatenate([held, value.view(np.uint8)[:count]]), pointer[1] + count
        due = max(len(data) - end % BLOCK_BYTES, 0)
        _bytes_at(core, (pointer[0], end - len(data)), due, True)[:] = data[:due]
        return data[due:], (pointer[0], end)

    return store


@instruction("vstas")
def _flush(op: Op) -> Action:
    def flush(core: Core, held: Array, pointer: Pointer, offset: int, _: int) -> None:
        require_mode(op, not offset)
        if held.size:
            _bytes_at(core, (pointer[0], pointer[1] - held.size), held.size, True)[:] = held

    return flush


@instruction(r"vgather2_v300\.\w+")
def _gather(op: Op) -> Action:
    dtype = _element(op.result_type)
    require_mode(op, dtype.itemsize == 4)

    def gather(core: Core, pointer: Pointer, indices: Array, mask: Array) -> Array:
        indices = np.where(mask[::4], indices, 0)
        _bytes_at(core, (pointer[0], pointer[1] + 4 * int(indices.max())), 4, False)
        return _bytes_at(core, pointer, 4 * int(indices.max()) + 4, False).view(dtype)[indices]

    return gather


@instruction(r"(?:vdups\.z|vbr)")
def _repeat(op: Op) -> Action:
    dtype = _element(op.result_type)

    def repeat(_: Core, value: Any, mask: Array | None = None, *_rest: int) -> Array:
        lanes = np.full(VECTOR_BYTES // dtype.itemsize, value, dtype)
        return lanes if mask is None else np.where(mask[:: dtype.itemsize], lanes, dtype.type(0))

    return repeat


@instruction("vci")
def _count(op: Op) -> Action:
    dtype = _element(op.result_type)
    lanes = np.arange(VECTOR_BYTES // dtype.itemsize)
    return lambda _, first, falls: (first - lanes if falls else first + lanes).astype(dtype)


def _where_active(lanes: Array, mask: Array, width: int = 0) -> Array:
    """With .x, inactive lanes may hold anything. Those with no bit in the mask are poisoned."""
    active = mask.view(f"u{width or lanes.itemsize}")
    if np.count_nonzero(active) < len(active):
        lanes.view(np.uint8).reshape(len(active), -1)[active == 0] = POISON
    return lanes


@instruction(rf"v({'|'.join(BINARY)})s?(?:\.s)?\.x")
def _binary(_op: Op, name: str) -> Action:
    function = BINARY[name]
    return lambda _, a, b, mask: _where_active(function(a, b), mask)


@instruction(rf"v({'|'.join(UNARY)})(?:\.s)?\.x")
def _unary(_op: Op, name: str) -> Action:
    function = UNARY[name]
    return lambda _, a, mask: _where_active(function(a), mask)


@instruction("vexpdif")
def _exp_of_difference(op: Op) -> Action:
    require_mode(op, _element(op.operand_types) == np.float32)
    return lambda _, a, b, mask, _part: _where_active(np.exp(a - b), mask)


@instruction(rf"vcmps?\.({'|'.join(COMPARISONS)})\.s\.z")
def _compare(_op: Op, name: str) -> Action:
    def compare(_: Core, a: Array, b: Any, mask: Array) -> Array:
        bits = np.zeros(VECTOR_BYTES, bool)
        bits[:: a.itemsize] = COMPARISONS[name](a, b) & mask[:: a.itemsize]
        return bits

    return compare


@instruction("vsel")
def _select(_op: Op) -> Action:
    return lambda _, a, b, mask: np.where(mask[:: a.itemsize], a, b)


@instruction(rf"vc({'|'.join(REDUCTIONS)})\.s\.x")
def _reduce(_op: Op, name: str) -> Action:
    def reduce(_: Core, a: Array, mask: Array) -> Array:
        lanes, active = np.zeros_like(a), a[mask[:: a.itemsize]]
        if active.size:
            lanes[0] = REDUCTIONS[name].reduce(active, dtype=a.dtype)
        return lanes

    return reduce


@instruction("vintlv")
def _interleave(_op: Op) -> Action:
    return lambda _, a, b: [*np.stack([a, b], 1).reshape(2, -1)]


@instruction("vdintlv")
def _deinterleave(_op: Op) -> Action:
    return lambda _, a, b: [np.concatenate([a[first::2], b[first::2]]) for first in (0, 1)]


@instruction(r"vcvt(ff|fi|if|ii)\.\w+\.x")
def _convert(op: Op, kinds: str) -> Action:
    """The narrower type takes one part of each of the wider type's lanes."""
    source, target = _element(op.operand_types), _element(op.result_type)
    ratio = max(source.itemsize, target.itemsize) // min(source.itemsize, target.itemsize)
    widens = target.itemsize > source.itemsize
    # The operands after the mask.
    rounds, can_saturate = kinds != "ii" and not widens, kinds != "if" and not widens
    names = ["mode"] * rounds + ["saturates"] * can_saturate + ["part"] * (ratio > 1)
    require_mode(op, len(op.operands) == 2 + len(names))

    def convert(_: Core, value: Array, mask: Array, *rest: int) -> Array:
        given = dict(zip(names, rest, strict=True))
        require_mode(op, not (kinds == "ff" and given.get("saturates")))
        function = converter(source, target, given.get("mode", 0), bool(given.get("saturates")))
        part = given.get("part", 0)
        if widens:
            return _where_active(np.array(function(value[part::ratio])), mask)
        lanes = np.zeros(VECTOR_BYTES // target.itemsize, target)
        lanes[part::ratio] = function(value)
        return _where_active(lanes, mask, source.itemsize)

    return convert
