"""Writes an element's expression down as steps, which read their operands from tensors."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

from iree.compiler.dialects import linalg

from ...core.tensors import TensorType
from ..work.contraction import Epilogue, Step, Strides
from ..work.epilogues import STORED_TYPES, require_known
from ..work.interface import LeftToCompilerError
from .elements import RESHAPES, Access, Element
from .sides import Side

_POWERS = ("math.fpowi", "math.powf")
_MAX_OPS, _MAX_OPERANDS, _MAX_VISITS = 32, 8, 2000


def is_elementwise(op: Any) -> bool:
    if op.name.startswith("linalg.") and op.regions and (maps := linalg.get_indexing_maps(op)):
        return len(op.results) == 1 and bool(maps[len(maps) - 1].value.is_permutation)
    return len(op.results) == 1 and (op.name in RESHAPES or op.name.startswith(("arith.", "math.")))


def users_of(op: Any) -> list[Any]:
    return [use.owner.operation for result in op.results for use in result.uses]


def followers_of(op: Any, is_wanted: Callable[[Any], bool] = is_elementwise) -> list[Any]:
    """The wanted ops that depend on its results, in their order."""
    found, pending = set[Any](), [op]
    while pending and len(found) < _MAX_OPS:
        for user in users_of(pending.pop(0)):
            if user not in found and user.block == op.block and is_wanted(user):
                found.add(user)
                pending.append(user)
    return sorted(found, key=lambda x: sum(y != x and y.is_before_in_block(x) for y in found))


def is_closed(ops: Sequence[Any]) -> bool:
    """Whether only the last one's result is used by any other op."""
    return all(users_of(op) and {*users_of(op)} <= {*ops} for op in ops[:-1])


class StepReader:
    """`sides` are the batch, M and N. A tensor that `is_operand` refuses is computed in steps."""

    def __init__(self, sides: Sequence[Side], is_operand: Callable[[Any], bool]) -> None:
        self.sides, self._is_operand = sides, is_operand
        self._steps: dict[Step, int] = {}
        self._layouts: dict[tuple[Any, Strides], TensorType] = {}
        self._visits = 0

    @property
    def operands(self) -> list[Any]:
        return [value for value, _ in self._layouts]

    def program(self, result: TensorType, element: Element) -> Epilogue:
        last = self.read(element)
        if len(self._layouts) > _MAX_OPERANDS or not 0 < last == len(self._steps) - 1:
            raise LeftToCompilerError("it has too many operands, or nothing to do")
        operands = tuple((tensor, strides) for (_, strides), tensor in self._layouts.items())
        return Epilogue(result, (*self._steps,), operands)

    def add(self, step: Step) -> int:
        return self._steps.setdefault(step, len(self._steps))

    def read(self, element: Element) -> int:
        """Returns the number of its step."""
        self._visits += 1
        if self._visits > _MAX_VISITS:
            raise LeftToCompilerError("it is too long")
        if element.number is not None:
            step = Step("constant", element.dtype, number=element.number)
        elif stored := [place for place in element.places if self._is_operand(place.value)]:
            step = Step("operand", element.dtype, number=self._operand(stored))
        elif element.name in _POWERS and element.operands[1].number in (2, 3):
            base = self.read(element.operands[0])
            step = Step("arith.mulf", element.dtype, (base, base))
            if element.operands[1].number == 3:
                step = step._replace(inputs=(self.add(step), base))
        else:
            inputs = tuple(map(self.read, element.operands))
            step = Step(element.name, element.dtype, inputs, element.predicate)
        require_known(step, [*self._steps])
        return self.add(step)

    def strides_of(self, place: Access) -> Strides:
        own = place.strides
        return Strides(*(x.stride(own) if x.digits(own) or x.size == 1 else 0 for x in self.sides))

    def _operand(self, places: Sequence[Access]) -> int:
        """It is read from the earliest tensor that holds it, such as the source of a broadcast.

        One that lies along N comes before any other.
        """
        readable = []
        for place in places[::-1]:
            with contextlib.suppress(LeftToCompilerError):
                readable.append(
                    ((place.value, self.strides_of(place)), place.tensor_type(STORED_TYPES))
                )
        if not readable:
            raise LeftToCompilerError("an operand's dimensions do not merge")
        key, tensor = min(readable, key=lambda each: each[0][1].column > 1)
        self._layouts.setdefault(key, tensor)
        return [*self._layouts].index(key)
