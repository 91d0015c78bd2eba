"""The routines that compute on UB (lib/Vector). An axis of size 1 in an operand is broadcast."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ....core.sizes import round_up
from ....core.tensors import Array
from .arithmetic import BINARY, COMPARISONS, REDUCTIONS, UNARY, converter
from .cores import Core
from .errors import FaultError
from .memory import BLOCK_BYTES, POISON, VECTOR_BYTES, Memref
from .parsing import Op
from .registry import Action, handles
from .trace import VECTOR

_OVERFLOWING = "overflow"


def _compute(
    core: Core,
    op: Op,
    function: Callable[..., Array],
    operands: Sequence[Any],
    target: Memref,
    temporaries: Sequence[Memref] = (),
) -> None:
    sources = [each for each in operands if isinstance(each, Memref)]
    temporaries = [each for each in temporaries if each.nbytes]
    cycles = np.ceil(max(each.nbytes for each in (*sources, target)) / VECTOR_BYTES)
    if not core.work(VECTOR, op, sources, [target, *temporaries], float(cycles)):
        _require_apart(sources, target, temporaries)
    elif target.nbytes:
        values = function(*(x.read() if isinstance(x, Memref) else x for x in operands))
        target.write(values)
        for each in temporaries:
            each.memory.data[each.start : each.end] = POISON  # type: ignore[index]


def _require_apart(
    sources: Sequence[Memref], target: Memref, temporaries: Sequence[Memref]
) -> None:
    """The device streams through a buffer, so a result may replace only what was already read."""
    for source in (each for each in sources if each.nbytes):
        is_in_place = source.start == target.start and source.nbytes >= target.nbytes
        for written in (*[target] * (not is_in_place), *temporaries):
            if written.nbytes and source.overlaps(written):
                raise FaultError(f"it writes {written} while it reads {source}")


@handles(rf"@v({'|'.join(BINARY)})s?_(?:vs_|sv_)?\dd_\w+")
def _binary(op: Op, name: str) -> Action:
    def run(core: Core, a: Any, b: Any, target: Memref, *temporaries: Memref) -> None:
        _compute(core, op, BINARY[name], (a, b), target, temporaries)

    return run


@handles(rf"@v({'|'.join(UNARY)})_\dd_\w+")
def _unary(op: Op, name: str) -> Action:
    return lambda core, x, target, *rest: _compute(core, op, UNARY[name], [x], target, rest)


@handles(rf"@vcmps?_({'|'.join(COMPARISONS)})_1d_\w+")
def _compare(op: Op, name: str) -> Action:
    return lambda core, a, b, mask: _compute(core, op, COMPARISONS[name], (a, b), mask)


@handles(r"@vsel_(?:[vs]{2}_)?1d_\w+")
def _select(op: Op) -> Action:
    return lambda core, mask, a, b, out, *rest: _compute(
        core, op, np.where, (mask, a, b), out, rest
    )


@handles(r"@vcast_\w+_\dd_with_(mode|overflow|temp)")
def _cast(op: Op, kind: str) -> Action:
    def cast(core: Core, source: Memref, target: Memref, *rest: Any) -> None:
        convert = converter(source.dtype, target.dtype, rest[-1], kind != _OVERFLOWING)
        _compute(core, op, convert, [source], target, rest[:-1])

    return cast


@handles(r"@broadcast_(?:scalar_\w+_to_\dd|(?:first|last|middle)_axis_\w+|1d_\w+)")
def _broadcast(op: Op) -> Action:
    return lambda core, x, target, *rest: _compute(core, op, np.asarray, [x], target, rest)


@handles(r"@transpose_2d_with_last_axis_\w+")
def _transpose(op: Op) -> Action:
    return lambda core, x, target, *rest: _compute(core, op, np.transpose, [x], target, rest)


@handles(r"@arange_1d_\w+")
def _arange(op: Op) -> Action:
    def arange(core: Core, target: Memref, first: int, step: int) -> None:
        _compute(core, op, lambda: first + step * np.arange(target.sizes[0]), [], target)

    return arange


def _folded_into(temporary: Memref, source: Memref, axes: str) -> Memref:
    """An outer axis is folded in half into the temporary, whatever its size (ReduceARA.cpp)."""
    *outer, last = source.sizes
    if axes.endswith("r") or (length := outer.pop(axes.index("r"))) < 4:
        return temporary
    row = round_up(last, BLOCK_BYTES // source.dtype.itemsize)
    size = 2 ** (length.bit_length() - 2) * math.prod(outer) * row
    return temporary._replace(sizes=(max(size, *temporary.sizes),))


@handles(rf"@(?:enablevcg?_)?reduce_({'|'.join(REDUCTIONS)})_([ar]+)_(?!with)\w+")
def _reduce(op: Op, name: str, axes: str) -> Action:
    def reduced(values: Array) -> Array:
        result: Array = REDUCTIONS[name].reduce(
            values, axes.index("r"), values.dtype, keepdims=True
        )
        return result

    # The last operand is the reduction's identity, which the library pads with.
    return lambda core, x, target, temporary, _: _compute(
        core, op, reduced, [x], target, [_folded_into(temporary, x, axes)]
    )
