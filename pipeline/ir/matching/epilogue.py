"""Recognises the elementwise ops that follow a contraction, such as a bias and an activation."""

import contextlib
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from iree.compiler.dialects import linalg

from ...core.tensors import TensorType
from ..values import tensor_type
from ..work.contraction import Epilogue, Step, Strides
from ..work.epilogues import STORED_TYPES, require_known
from ..work.interface import LeftToCompilerError
from .elements import RESHAPES, Access, Element, element_at, reshaped
from .sides import Side

_POWERS = ("math.fpowi", "math.powf")
_MAX_OPS, _MAX_OPERANDS, _MAX_VISITS = 32, 6, 2000


class FoundEpilogue(NamedTuple):
    epilogue: Epilogue
    operands: list[Any]
    # Only the last one's result is used by any other op.
    ops: list[Any]


def find_epilogue(op: Any, c: Access, sides: Sequence[Side]) -> FoundEpilogue | None:
    """The longest that a kernel can do. `sides` are the batch, M and N of the result, `c`."""
    ops, sums = _followers(op), c._replace(value=op.result)
    for count in range(len(ops), 0, -1):
        *inner, last = own = ops[:count]
        users = {use.owner.operation for each in (op, *inner) for use in each.result.uses}
        is_closed = users <= {*own} and all([*each.result.uses] for each in inner)
        if is_closed and last.name not in RESHAPES:
            with contextlib.suppress(LeftToCompilerError):
                reader = _Reader(sums, sides, {each.result for each in (op, *own)})
                return FoundEpilogue(reader.read(last.result), [*reader.operands], own)
    return None


def _is_elementwise(op: Any) -> bool:
    if op.name.startswith("linalg.") and op.regions and (maps := linalg.get_indexing_maps(op)):
        return bool(maps[len(maps) - 1].value.is_permutation)
    return op.name in RESHAPES or op.name.startswith(("arith.", "math."))


def _followers(op: Any) -> list[Any]:
    """The elementwise ops that depend on its result, in their order."""
    found, pending = set[Any](), [op]
    while pending and len(found) < _MAX_OPS:
        for user in (use.owner.operation for use in pending.pop(0).result.uses):
            is_new = user not in found and user.block == op.block and len(user.results) == 1
            if is_new and _is_elementwise(user):
                found.add(user)
                pending.append(user)
    return sorted(found, key=lambda x: sum(y != x and y.is_before_in_block(x) for y in found))


class _Reader:
    def __init__(self, sums: Access, sides: Sequence[Side], inside: Collection[Any]) -> None:
        self._sums, self._sides, self._inside = sums, sides, inside
        self._steps: dict[Step, int] = {}
        self._layouts: dict[tuple[Any, Strides], TensorType] = {}
        self._visits = 0

    @property
    def operands(self) -> list[Any]:
        return [value for value, _ in self._layouts]

    def read(self, result: Any) -> Epilogue:
        tensor = tensor_type(result.type, STORED_TYPES)
        place = reshaped(self._sums, result)
        if place is None or tensor.size != tensor_type(self._sums.value.type).size:
            raise LeftToCompilerError("it changes the number of elements")
        self._step(element_at(result, place.dimensions))
        if len(self._layouts) > _MAX_OPERANDS or len(self._steps) < 2:
            raise LeftToCompilerError("it has too many operands, or nothing to do")
        operands = tuple((tensor, strides) for (_, strides), tensor in self._layouts.items())
        return Epilogue(tensor, (*self._steps,), operands)

    def _step(self, element: Element) -> int:
        self._visits += 1
        if self._visits > _MAX_VISITS:
            raise LeftToCompilerError("it is too long")
        values = [place.value for place in element.places]
        outside = [place for place in element.places if place.value not in self._inside]
        if self._sums.value in values:
            if self._strides(element.places[values.index(self._sums.value)]) != self._strides(
                self._sums
            ):
                raise LeftToCompilerError("it moves elements")
            step = Step("sums", element.dtype)
        elif element.number is not None:
            step = Step("constant", element.dtype, number=element.number)
        elif outside:
            step = Step("operand", element.dtype, number=self._operand(outside))
        elif element.name in _POWERS and element.operands[1].number in (2, 3):
            base = self._step(element.operands[0])
            step = Step("arith.mulf", element.dtype, (base, base))
            if element.operands[1].number == 3:
                step = step._replace(inputs=(self._steps.setdefault(step, len(self._steps)), base))
        else:
            inputs = tuple(map(self._step, element.operands))
            step = Step(element.name, element.dtype, inputs, element.predicate)
        require_known(step, [*self._steps])
        return self._steps.setdefault(step, len(self._steps))

    def _strides(self, place: Access) -> Strides:
        own = place.strides
        return Strides(*(x.stride(own) if x.digits(own) or x.size == 1 else 0 for x in self._sides))

    def _operand(self, places: Sequence[Access]) -> int:
        """It is read from the earliest tensor that holds it, such as the source of a broadcast."""
        for place in places[::-1]:
            with contextlib.suppress(LeftToCompilerError):
                key = (place.value, self._strides(place))
                self._layouts.setdefault(key, tensor_type(place.value.type, STORED_TYPES))
                return [*self._layouts].index(key)
        raise LeftToCompilerError("an operand's dimensions do not merge")
