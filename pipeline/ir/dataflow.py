"""Dataflow in a user's function: how its results were rounded, and which inputs are tables."""

from collections.abc import Iterable
from typing import Any

from iree.compiler import ir

from ..core.dtypes import ELEMENT_TYPES
from .values import find_ops

_PRECISIONS = {name: each.precision for name, each in ELEMENT_TYPES.items() if each.precision}
_LOOKUPS = (
    "tensor.dim",
    "tensor.extract",
    "tensor.extract_slice",
    "tensor.gather",
    "iree_linalg_ext.gather",
)
_VIEWS = ("tensor.cast", "tensor.collapse_shape", "tensor.expand_shape")


def narrowest_floats(module: Any, function: Any) -> tuple[str | None, ...]:
    """The least precise float that each result depends on a rounding to.

    Where calls or branches hide the dataflow, every rounding in the module counts.
    """
    blocks = function.regions[0].blocks
    if len(blocks) > 1 or find_ops(function, lambda op: op.name.endswith(".call")):
        count = len(function.attributes["function_type"].value.results)
        return (_narrowest(find_ops(module, _rounds)),) * count
    *body, terminator = blocks[0].operations
    narrowest: dict[Any, str | None] = {}
    for op in body:
        inner = find_ops(op, lambda _: True)
        found = {narrowest.get(value) for each in inner for value in each.operands}
        narrowest |= dict.fromkeys(op.results, _narrowest(filter(_rounds, inner), found))
    return tuple(narrowest.get(value) for value in terminator.operands)


def _rounds(op: Any) -> bool:
    is_exact = op.name in ("arith.constant", "arith.select", "arith.bitcast", "arith.negf")
    is_arithmetic = op.name.startswith(("arith.", "math.", "iree_linalg_ext.", "linalg.softmax"))
    return bool(is_arithmetic and not is_exact)


def _rounded(op: Any) -> list[Any]:
    """The values whose types an op rounds to. IREE's attention rounds its weights to V's type."""
    return [*op.results, *(op.operands[:3] if op.name == "iree_linalg_ext.attention" else ())]


def _narrowest(ops: Iterable[Any], others: Iterable[str | None] = ()) -> str | None:
    types = {str(getattr(x.type, "element_type", x.type)) for op in ops for x in _rounded(op)}
    types.update(filter(None, others))
    return min((x for x in _PRECISIONS if x in types), key=_PRECISIONS.__getitem__, default=None)


def lookup_tables(function: Any) -> frozenset[int]:
    arguments = function.regions[0].blocks[0].arguments
    tensors = [each for each in arguments if isinstance(each.type, ir.RankedTensorType)]
    return frozenset(index for index, each in enumerate(tensors) if _is_only_indexed(each))


def _is_only_indexed(value: Any) -> bool:
    return all(
        _is_only_indexed(use.owner.results[0])
        if use.owner.name in _VIEWS
        else use.owner.name in _LOOKUPS and use.operand_number == 0
        for use in value.uses
    )
