"""Unrolls the loops around kernels.

IREE submits each turn of a loop by itself, which takes longer than a small kernel does. The
dispatches of one turn share a command buffer.
"""

from collections.abc import Iterable
from typing import Any

from iree.compiler import ir

from ..ir.snippets import inline
from ..ir.values import constant, find_ops

# IREE's compile time grows with the dispatches.
_MAX_DISPATCHES = 256


def unroll_around(dispatches: Iterable[Any]) -> None:
    for loop in dict.fromkeys(each.parent for each in dispatches if each.parent.name == "scf.for"):
        bounds = [int(x) for x in map(constant, loop.operands[:3]) if x is not None]
        inner = find_ops(loop, lambda op, loop=loop: op.parent == loop and bool(op.regions))  # type: ignore[misc]
        is_plain = all(op.name.startswith(("linalg.", "tensor.")) for op in inner)
        if len(bounds) == 3 and bounds[2] > 0 and is_plain:
            turns = len(range(*bounds))
            most = _MAX_DISPATCHES // len([*inner, *find_ops(loop, _is_dispatch)])
            _unroll(loop, range(*bounds), min(turns, most))


def _is_dispatch(op: Any) -> bool:
    return bool(op.name == "flow.dispatch")


def _unroll(loop: Any, turns: range, factor: int) -> None:
    """A new loop takes `factor` turns at a time. Straight code does the rest, or all of them."""
    if factor < 2:
        return
    kind, values = loop.operands[0].type, [*loop.operands[3:]]

    def number(value: int, before: Any) -> Any:
        attributes, place = {"value": ir.IntegerAttr.get(kind, value)}, ir.InsertionPoint(before)
        return ir.Operation.create("arith.constant", [kind], [], attributes, ip=place).result

    looped = len(turns) // factor * factor if len(turns) >= 2 * factor else 0
    if looped:
        bounds = (turns.start, turns.start + looped * turns.step, factor * turns.step)
        operands = [*(number(x, loop) for x in bounds), *values]
        types = [each.type for each in values]
        outer = ir.Operation.create(
            "scf.for", types, operands, regions=1, ip=ir.InsertionPoint(loop)
        )
        block = outer.regions[0].blocks.append(kind, *types)
        first, *values = block.arguments
        end = ir.Operation.create("scf.yield", [], values, ip=ir.InsertionPoint(block))
        for turn in range(factor):
            terms = [first, number(turn * turns.step, end)]
            index = ir.Operation.create(
                "arith.addi", [kind], terms, ip=ir.InsertionPoint(end)
            ).result
            values = inline(loop, [index, *values], end)
        for place, value in enumerate(values):
            end.operands[place] = value
        values = [*outer.results]
    for turn in turns[looped:]:
        values = inline(loop, [number(turn, loop), *values], loop)
    for old, new in zip(loop.results, values, strict=True):
        old.replace_all_uses_with(new)
    loop.erase()
