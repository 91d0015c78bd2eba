"""The launch of an elementwise op, whose operands may broadcast."""

import itertools
import math
from collections.abc import Sequence

from ...core.errors import RowError
from ...core.sizes import ceil_div
from ...workloads.elementwise import Elementwise
from .graph import Buffer, Kernel, Launch
from .tiling import Tiler

# A maximum or a comparison takes several steps, on values that were widened first.
_LIVE_RUNS = 12


def plan_elementwise(
    op: Elementwise, tiler: Tiler, a: Buffer, b: Buffer, out: Buffer
) -> list[Launch]:
    if op.dtype == "f64":
        raise RowError("unsupported", "the vector cores have no f64")
    sides, *operands = _merged(op)
    tile = tiler.run(sides[-1], _LIVE_RUNS)
    places = {
        name: (_row_start(own, sides), own[-1] < sides[-1])
        for name, own in zip("ab", operands, strict=True)
    }
    values = {"op": op, "width": sides[-1], "places": places}
    buffers = {"a": a, "b": b, "out": out}
    kernel = Kernel("elementwise", tile, buffers, ("out",), values, has_matmul=False)
    return [Launch(kernel, (*sides[:-1], ceil_div(sides[-1], tile.n)))]


def _merged(op: Elementwise) -> list[tuple[int, ...]]:
    """The shapes of the result and the operands. Neighbouring axes that broadcast alike are one."""
    padded = (itertools.chain(x[::-1], itertools.repeat(1)) for x in (op.a, op.b))
    axes = [x for x in zip(op.result.shape[::-1], *padded, strict=False) if x[0] > 1][::-1]
    alike = itertools.groupby(axes or [(1, 1, 1)], lambda x: (x[1] > 1, x[2] > 1))
    return [*zip(*(map(math.prod, zip(*group, strict=True)) for _, group in alike), strict=True)]


def _row_start(own: Sequence[int], sides: Sequence[int]) -> str:
    terms = (
        f"row floordiv {math.prod(sides[axis + 1 : -1])} mod {side} * {math.prod(own[axis + 1 :])}"
        for axis, side in enumerate(own[:-1])
        if side > 1
    )
    return " + ".join(terms) or "0"
