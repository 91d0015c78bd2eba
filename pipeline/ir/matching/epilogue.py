"""Recognises the elementwise ops that follow a contraction, such as a bias and an activation."""

import contextlib
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from iree.compiler import ir

from ..work.contraction import Epilogue, Step
from ..work.epilogues import STORED_TYPES
from ..work.interface import LeftToCompilerError
from .elements import RESHAPES, Access, Element, element_at, reshaped
from .products import is_convolution
from .sides import Side
from .steps import StepReader, followers_of, is_closed, is_elementwise

_MAX_DEPTH = 12


class FoundEpilogue(NamedTuple):
    epilogue: Epilogue
    operands: list[Any]
    # Only the last one's result is used by any other op.
    ops: list[Any]


def find_epilogue(
    op: Any, c: Access, sides: Sequence[Side], joined_by: str = ""
) -> FoundEpilogue | None:
    """The longest that a kernel can do. `c` is the initial value, and `sides` its batch, M and N.

    With `joined_by`, the kernel starts from nothing, and that op first joins `c` to its sums.
    """
    ops = [op, *followers_of(op)]
    for own in (ops[:count] for count in range(len(ops), 0 if joined_by else 1, -1)):
        if is_closed(own) and own[-1].name not in RESHAPES:
            with contextlib.suppress(LeftToCompilerError):
                reader = _Reader(own, c, sides, joined_by)
                epilogue = reader.epilogue()
                if not any(_awaits_convolution(x, op) for x in reader.operands):
                    return FoundEpilogue(epilogue, reader.operands, own[1:])
    return None


def _awaits_convolution(value: Any, op: Any, depth: int = _MAX_DEPTH) -> bool:
    """A later convolution will change the operand's layout, so that one should take the op."""
    maker = value.owner.operation if isinstance(value, ir.OpResult) else None
    if not depth or maker is None or maker.block != op.block or maker.is_before_in_block(op):
        return False
    sources = maker.operands if is_elementwise(maker) else ()
    return is_convolution(maker) or any(_awaits_convolution(x, op, depth - 1) for x in sources)


class _Reader(StepReader):
    def __init__(
        self, ops: Sequence[Any], c: Access, sides: Sequence[Side], joined_by: str
    ) -> None:
        inside: Collection[Any] = {op.result for op in ops}
        super().__init__(sides, lambda value: value not in inside)
        self._initial, self._sums = c, c._replace(value=ops[0].result)
        self._result, self._joined_by = ops[-1].result, joined_by

    def epilogue(self) -> Epilogue:
        sums, result = self._sums, self._result
        is_alike = result.type.shape == sums.value.type.shape
        place = sums._replace(value=result) if is_alike else reshaped(sums, result)
        # A broadcast might fill a dynamic size.
        if place is None or any(
            x < 0 and not y for x, y in zip(result.type.shape, place.dimensions, strict=True)
        ):
            raise LeftToCompilerError("it changes the number of elements")
        return self.program(place.tensor_type(STORED_TYPES), element_at(*place))

    def read(self, element: Element) -> int:
        place = next((x for x in element.places if x.value == self._sums.value), None)
        if place is None:
            return super().read(element)
        if self.strides_of(place) != self.strides_of(self._sums):
            raise LeftToCompilerError("it moves elements")
        sums = self.add(Step("sums", element.dtype))
        if not self._joined_by:
            return sums
        initial = self.read(element_at(*self._initial))
        return self.add(Step(self._joined_by, element.dtype, (sums, initial)))
