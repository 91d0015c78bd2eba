"""The matmul, mma_tile (lib/Cube/LocalMmad.cpp), and the fixpipe that takes its sums away."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ....core.sizes import ceil_div, round_up
from ....core.tensors import Array
from ..chips import FRACTAL, STAGING_BYTES
from .cores import Core
from .errors import FaultError
from .memory import BLOCK_BYTES, Memory, Memref
from .parsing import Op
from .registry import Action, handles, require_mode
from .trace import CUBE, FIXPIPE, LOAD, STAGE, Flag
from .transfers import cycles_over

_NO_EVENT = -1
# A unit flag of 2 only waits for its blocks of L0C, and one of 3 also hands them over.
_HANDS_OVER = 3
_ROW_SPLIT = 1
# The fixpipe's modes that only convert: none, to f16, and to bf16.
_PLAIN_QUANTISING = (0, 1, 16)
_TYPE_NAMES = {"float16": "f16", "bfloat16": "bf16", "float32": "f32", "int8": "i8"}
_TYPES = "half|bfloat16_t|float|int8_t|int32_t"


def _sides(fractals: Memref) -> tuple[int, int]:
    blocks, groups, rows, cols = fractals.sizes
    return groups * rows, blocks * cols


def _matrix(fractals: Memref) -> Array:
    return fractals.read().transpose(1, 2, 0, 3).reshape(_sides(fractals))


def _columns(fractals: Memref, count: int) -> Memref:
    return fractals._replace(sizes=(ceil_div(count, fractals.sizes[3]), *fractals.sizes[1:]))


def _unit_flag(core: Core, sums: Memref) -> Flag:
    return Flag(f"the unit flag of L0C at {sums.start}", core.name, is_unit=True)


def _slices(k: int, side: int, itemsize: int) -> Iterator[tuple[int, int]]:
    """The depth of each slice of K that is staged, and into how many parts L0A and L0B are cut."""
    grain = max(BLOCK_BYTES // itemsize, FRACTAL)
    for parts in (2, 1):
        if depth := STAGING_BYTES // parts // itemsize // round_up(side, grain) // grain * grain:
            return ((min(depth, k - first), parts) for first in range(0, k, depth))
    raise FaultError(f"a side of {side} does not fit in L0A or L0B")


def _trace_mma(
    core: Core,
    op: Op,
    operands: list[Memref],
    sides: list[int],
    k: int,
    sums: Memref,
    rest: tuple[int, ...],
) -> None:
    *loaded_and_freed, turn, first_event, second_event, unit = rest
    loaded, freed = loaded_and_freed[:2], loaded_and_freed[2:]
    block, dtype = core.block, operands[0].dtype
    events = [i if x == _NO_EVENT else x for i, x in enumerate((first_event, second_event))]
    # On A5 the caller sets and awaits these.
    own = [i for i, x in enumerate((first_event, second_event)) if x == _NO_EVENT]
    own = [] if block.chip.has_registers else own
    slices = [*_slices(k, max(sides), dtype.itemsize)]
    macs = block.chip.macs.get(_TYPE_NAMES[dtype.name])

    def staged(memory: Memory, half: int, side: int, depth: int) -> Memref:
        return Memref.dense(memory, half * STAGING_BYTES // 2, (side * depth,), dtype)

    for event in own:
        core.set(CUBE, op, core.flag(CUBE, STAGE, event))
    for index, (depth, parts) in enumerate(slices):
        count = core.slices if block.chip.has_registers else max(turn, 0) * len(slices) + index
        half, is_last, core.slices = count % parts, index == len(slices) - 1, core.slices + 1
        core.wait(STAGE, op, core.flag(CUBE, STAGE, events[half]))
        copies = [
            staged(x, half, y, depth) for x, y in zip((block.l0a, block.l0b), sides, strict=True)
        ]
        for operand, copy, before, after in zip(operands, copies, loaded, freed, strict=True):
            if not index and before != _NO_EVENT:
                core.wait(STAGE, op, core.flag(LOAD, STAGE, before))
            cycles = cycles_over(core, f"L1 to {copy.memory.name}", copy)
            core.work(STAGE, op, [operand], [copy], cycles)
            if is_last and after != _NO_EVENT:
                core.set(STAGE, op, core.flag(STAGE, LOAD, after))
        core.set(STAGE, op, core.flag(STAGE, CUBE, events[half]))
        core.wait(CUBE, op, core.flag(STAGE, CUBE, events[half]))
        for region, flag in [*core.released] if unit else ():
            if region.overlaps(sums):
                core.released.remove((region, flag))
                core.wait(CUBE, op, flag)
        work = np.prod(_sides(sums)) * round_up(depth, BLOCK_BYTES // dtype.itemsize)
        core.work(CUBE, op, copies, [sums], macs and float(work) / macs)
        core.set(CUBE, op, core.flag(CUBE, STAGE, events[half]))
    if unit == _HANDS_OVER:
        core.set(CUBE, op, _unit_flag(core, sums))
    for event in own:
        core.wait(STAGE, op, core.flag(CUBE, STAGE, event))


@handles(rf"@mma_tile_(?:{_TYPES})_to_(?:float|int32_t)(_ta)?(_tb)?")
def _mma(op: Op, ta: str | None, tb: str | None) -> Action:
    def mma(
        core: Core, a: Memref, b: Memref, init: int, m: int, k: int, n: int, c: Memref, *rest: int
    ) -> None:
        """It computes all the rows that L0C has, and whole fractals of columns."""
        require_mode(op, len(rest) == 8 and m and k and n)
        if k > (depth := min(_sides(a)[not ta], _sides(b)[bool(tb)])):
            raise FaultError(f"K is {k}, and an operand is only {depth} deep")
        sums = _columns(c, n)
        if core.block.trace is not None:
            sides = [_sides(a)[bool(ta)], _sides(b)[not tb]]
            return _trace_mma(core, op, [a, b], sides, k, sums, rest)
        core.work(CUBE, op, [a, b], [sums], None)
        (rows, cols), wide = _sides(sums), np.float64 if c.dtype.kind == "i" else np.float32
        left, right = _matrix(a).astype(wide), _matrix(b).astype(wide)
        left, right = (left.T if ta else left)[:rows, :k], (right.T if tb else right)[:k, :cols]
        product = np.zeros((rows, cols), c.dtype)
        product[: len(left), : right.shape[1]] = np.matmul(left, right)
        fractals = product.reshape(-1, FRACTAL, sums.sizes[0], FRACTAL).transpose(2, 0, 1, 3)
        return sums.write(fractals if init else sums.read() + fractals)

    return mma


@handles(rf"@fixpipe_nz2nd_(dual_)?(?:{_TYPES})_to_(?:{_TYPES})_4d_to_2d(_gm|_ubuf)?")
def _fixpipe(op: Op, is_dual: str | None, place: str | None) -> Action:
    def fixpipe(core: Core, c: Memref, target: Memref, quantising: int, *rest: Any) -> None:
        """A dual one gives each vector core half of the rows or of the columns."""
        scale, relu, splits_channels, unit = rest[:4] if place else (1, *rest)
        require_mode(op, quantising in _PLAIN_QUANTISING and scale == 1)
        require_mode(op, not relu and not splits_channels)
        (rows, cols), split = target.sizes, rest[4] if is_dual else 0
        target = target._replace(strides=(target.strides[0], 1))
        targets = [target._replace(memory=x) for x in core.block.ubs] if split else [target]
        axis = int(split != _ROW_SPLIT)
        sums = _columns(c, cols * len(targets) if axis else cols)
        if unit:
            core.wait(FIXPIPE, op, _unit_flag(core, c))
        path = "L0C to UB" if place == "_ubuf" else "L0C to GM"
        cycles = cycles_over(core, path, target) * len(targets)
        if core.work(FIXPIPE, op, [sums], targets, cycles) and target.nbytes:
            matrix = _matrix(sums)
            for index, each in enumerate(targets):
                down, across = (0, index * cols) if axis else (index * rows, 0)
                each.write(matrix[down : down + rows, across : across + cols])
        if unit and unit != _HANDS_OVER:
            core.set(FIXPIPE, op, _unit_flag(core, c))
        elif unit and core.block.trace is not None:
            flag = Flag("a release of L0C", len(core.block.trace), is_unit=True)
            core.released.append((c, flag))
            core.set(FIXPIPE, op, flag)

    return fixpipe
