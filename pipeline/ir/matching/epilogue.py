"""Recognises the bias, the shift and the narrowing that follow a contraction."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from iree.compiler import ir
from iree.compiler.dialects import linalg

from ..values import UKERNEL_DTYPES, constant, loops_of, yielded
from .operands import RESHAPES, Operand, sources_of

_ADDS, _SHIFT = ("arith.addf", "arith.addi"), "arith.shrsi"
_NARROWINGS = ("arith.truncf", "arith.trunci")
# A kernel does these stages in this order, each at most once.
_STAGES = {**dict.fromkeys(_ADDS, 0), _SHIFT: 1, **dict.fromkeys(_NARROWINGS, 2)}


class EpilogueOps(NamedTuple):
    # Each op is the only user of the one before it.
    ops: list[Any]
    bias: Operand | None
    shift: int


class _Step(NamedTuple):
    name: str
    # An addition has an addend, and a shift has a number of bits.
    addend: Operand | None = None
    number: float | None = None


def find_epilogue(op: Any, loops: list[int]) -> EpilogueOps | None:
    """Match the ops that follow a contraction whose result is indexed by `loops`.

    Returns None if IREE needs a pass over the sums anyway, since fusing would then gain nothing.
    """
    ops, steps = [], list[_Step]()
    last = op
    while (user := _only_user(last)) and (more := _steps_of(user, last.result, loops)):
        ops.append(last := user)
        steps += more
    stages = [_STAGES[step.name] for step in steps]
    if not ops or stages != sorted(set(stages)) or _is_fused_onward(last):
        return None
    shift = next((step.number for step in steps if step.name == _SHIFT), 0)
    if (
        shift is None
        or not 0 <= shift < 32
        or str(last.result.type.element_type) not in UKERNEL_DTYPES
    ):
        return None
    return EpilogueOps(
        ops, next((step.addend for step in steps if step.name in _ADDS), None), int(shift)
    )


def _only_user(op: Any) -> Any:
    users = {use.owner.operation for use in op.result.uses}
    user = users.pop() if len(users) == 1 else None
    return user if user and user.block == op.block and len(user.results) == 1 else None


def _is_fused_onward(op: Any) -> bool:
    while (user := _only_user(op)) and user.name in RESHAPES:
        op = user
    return bool(user and _maps_of_elementwise(user) and len(sources_of(user.result, [])) == 1)


def _maps_of_elementwise(op: Any) -> list[list[int]] | None:
    maps = linalg.get_indexing_maps(op) if op.name.startswith("linalg.") and op.regions else None
    if not maps or not all(x.value.is_projected_permutation for x in maps):
        return None
    return [loops_of(x.value) for x in maps] if maps[len(maps) - 1].value.is_permutation else None


def _steps_of(op: Any, sums: Any, loops: list[int]) -> Sequence[_Step]:
    """The epilogue steps in an op. There are none if it does anything else, or moves elements."""
    if op.name in _STAGES:
        return [*_walk([op], sums, {x: (x, loops) for x in op.operands})]
    maps = _maps_of_elementwise(op)
    if not maps or maps[position := list(op.operands).index(sums)] != maps[-1]:
        return []
    ours, body = dict(zip(maps[-1], loops, strict=True)), op.regions[0].blocks[0]
    if len(body.arguments) != len(maps) or op.result.type.shape != sums.type.shape:
        return []
    operands = {
        argument: (value, [ours[x] for x in own])
        for argument, value, own in zip(body.arguments, op.operands, maps, strict=True)
        if value != sums
    }
    work = [x.operation for x in body.operations if x.operation.name != "arith.constant"][:-1]
    steps = [*_walk(work, body.arguments[position], operands)]
    return steps if work and len(steps) == len(work) and yielded(body) == work[-1].result else []


def _walk(ops: Sequence[Any], value: Any, operands: dict[Any, Operand]) -> Iterator[_Step]:
    """Yield steps for as long as each op is one, applied to the result of the op before it."""
    for op in ops:
        others = [x for x in op.operands if x != value]
        if op.name not in _STAGES or len(others) != len(op.operands) - 1:
            return
        other = operands.get(others[0]) if others else None
        if op.name in _ADDS and other and isinstance(other[0].type, ir.RankedTensorType):
            yield _Step(op.name, addend=other)
        elif op.name == _SHIFT and op.operands[0] == value:
            yield _Step(op.name, number=constant(other[0] if other else others[0]))
        elif op.name in _NARROWINGS and "roundingmode" not in op.attributes:
            yield _Step(op.name)
        else:
            return
        value = op.result
