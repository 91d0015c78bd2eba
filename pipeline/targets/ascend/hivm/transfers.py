"""The routines that move data between global memory, UB and L1 (lib/DMA)."""

from typing import Any

import numpy as np

from ....core.sizes import ceil_div, round_up
from .cores import Core
from .memory import BLOCK_BYTES, Memref
from .parsing import Op
from .registry import Action, handles, require_mode
from .trace import LOAD, STORE, VECTOR

_FIRST_ELEMENT, _VALUE = 1, 2


def cycles_over(core: Core, path: str, moved: Memref) -> float:
    return moved.nbytes / core.block.chip.bytes_per_cycle[path]


def _in_whole_blocks(target: Memref) -> Memref:
    """A load fills each row's last block. Rows that are not aligned go one element at a time."""
    count = BLOCK_BYTES // target.dtype.itemsize
    *outer, last = target.strides
    if target.start % BLOCK_BYTES or last != 1 or any(stride % count for stride in outer):
        return target
    return target._replace(sizes=(*target.sizes[:-1], round_up(target.sizes[-1], count)))


@handles(r"@load_gm_to_ubuf_\dd_\w+")
def _load(op: Op) -> Action:
    def load(
        core: Core, source: Memref, target: Memref, mode: int, padding: Any, left: int, *_: int
    ) -> None:
        require_mode(op, mode != _FIRST_ELEMENT and not left)
        target = target._replace(sizes=source.sizes)
        padded = _in_whole_blocks(target)
        is_due = core.work(LOAD, op, [source], [padded], cycles_over(core, "GM to UB", source))
        # Integers that steer the kernel have values even in a trace.
        if (is_due or source.memory.data is not None) and source.nbytes:
            if padded.sizes != target.sizes:
                padded.write(padding if mode == _VALUE else 0)
            target.write(source.read())

    return load


@handles(r"@(store_ubuf_to_gm|copy_ubuf_to_ubuf|copy_ubuf_to_cbuf)_\dd_\w+")
def _from_ub(op: Op, name: str) -> Action:
    place = {"gm": "GM", "ubuf": "UB", "cbuf": "L1"}[name.rpartition("_")[2]]

    def copy(core: Core, source: Memref, target: Memref, mode: int = 0, *_: Any) -> None:
        """The mode would add to the target, or pad it."""
        require_mode(op, not mode)
        target, cycles = (
            target._replace(sizes=source.sizes),
            cycles_over(core, f"UB to {place}", source),
        )
        pipe = VECTOR if place == "UB" else STORE
        if core.work(pipe, op, [source], [target], cycles) and source.nbytes:
            target.write(source.read())

    return copy


@handles(r"@set_l1_2d_\w+")
def _fill_l1(op: Op) -> Action:
    def fill(core: Core, value: Any, target: Memref) -> None:
        target = _in_whole_blocks(target)
        if core.work(LOAD, op, [], [target], cycles_over(core, "filling L1", target)):
            target.write(value)

    return fill


@handles(r"@nd2nz_(?!forbias)\w+")
def _to_fractals(op: Op) -> Action:
    def load(core: Core, source: Memref, target: Memref) -> None:
        """Each block of columns goes to L1 with all its rows. The last block ends in zeros."""
        (rows, cols), width = source.sizes, BLOCK_BYTES // source.dtype.itemsize
        source = source._replace(strides=(source.strides[0], 1))
        pitch, blocks = target.strides[0] // target.strides[2] * width, ceil_div(cols, width)
        target = target._replace(sizes=(rows, blocks, width), strides=(width, pitch, 1))
        cycles = cycles_over(core, "GM to L1", source)
        if core.work(LOAD, op, [source], [target], cycles) and source.nbytes:
            values = source.read()
            padded = np.pad(values, [(0, 0), (0, -cols % width)]) if cols % width else values
            target.write(padded.reshape(target.sizes))

    return load
