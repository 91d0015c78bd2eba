"""Runs a program's ops in order, each through the handler that is registered for its name."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, Literal, TypeVar

import numpy as np

from ...core.errors import RowError
from ...core.tensors import Array
from .calls import CheckOutcome
from .program import Block, Element, LackingError, Op, Program
from .rounding import Rounding
from .sums import TooWideError
from .tensors import TERMS, UNDEFINED, Marks, Tensor

# It is given the run, the op and the operands' values, and returns a result, a list, or None.
Handler = Callable[..., Any]
H = TypeVar("H", bound=Handler)
HANDLERS: dict[str, Handler] = {}
# Its handler serves every op of linalg that has indexing maps.
STRUCTURED = "linalg.generic"
# The terminators that hand their operands to the op around them.
YIELDS = frozenset(
    {
        "func.return",
        "util.return",
        "flow.return",
        "linalg.yield",
        "tensor.yield",
        "scf.yield",
        "scf.condition",
        "scf.reduce.return",
        "iree_linalg_ext.yield",
    }
)
# An element that nothing wrote is marked with 1 more than the line that made it. A result may hold
# such elements, as padding. Marks from this one on number the faults that a run has met.
FIRST_FAULT = 1 << 30


def handles(*names: str) -> Callable[[H], H]:
    def register(handler: H) -> H:
        HANDLERS.update(dict.fromkeys(names, handler))
        return handler

    return register


def elementwise(*names: str) -> Callable[[H], H]:
    """For a handler whose result takes over the marks of its operands."""

    def register(handler: H) -> H:
        def marking(run: Run, op: Op, *operands: Tensor) -> Any:
            result = handler(run, op, *operands)
            marks = [{k: x for k, x in each.marks.items() if k != TERMS} for each in operands]
            if isinstance(result, Tensor):
                return result.marked(*marks)
            return [each.marked(*marks) for each in result]

        handles(*names)(marking)
        return handler

    return register


@dataclass(frozen=True)
class Use:
    """An operand that only certain values suit."""

    op: Op
    kind: Literal["below", "divisor", "distinct", "bits", "positive", "unit", "above one"]
    operand: Tensor
    # For "below": it must be at least 0, and less than this.
    limit: int = 0


@dataclass(frozen=True)
class Jump:
    successor: int
    arguments: Sequence[Any]


class PlacedError(LackingError):
    """It names the op that could not be run."""


@dataclass
class Run:
    program: Program
    rounding: Rounding
    # Gives a parameter's bytes or values, by its scope and key.
    parameter: Callable[[str, str], Array]
    values: dict[int, Any] = field(default_factory=dict)
    globals: dict[str, Any] = field(default_factory=dict)
    checks: list[CheckOutcome] = field(default_factory=list)
    # Within a body that is run for many iterations at once, the index along each loop.
    indices: Sequence[Array] = ()
    # Why elements are undefined, with the number that marks each reason.
    reasons: dict[str, int] = field(default_factory=dict)
    # Collected only while inputs are being fitted to their uses.
    uses: list[Use] | None = None
    # The largest unit roundoff among the floats that were computed.
    roundoff: float = 0.0

    def symbol(self, name: str) -> Op:
        return next(op for op in self.program.ops if op.attributes.get("sym_name") == name)

    def call(self, function: Op, arguments: Sequence[Any]) -> list[Any]:
        if not function.regions[0]:
            raise LackingError(f"the body of @{function.attributes['sym_name']}")
        outer, self.values = self.values, {}
        results = self.region(function.regions[0], arguments)
        self.values = outer
        return results

    def region(self, blocks: Sequence[Block], arguments: Sequence[Any] = ()) -> list[Any]:
        block = blocks[0]
        while True:
            self.values.update(zip(block.arguments, arguments, strict=False))
            *body, last = block.ops
            for op in body:
                self.execute(op)
                for value in op.frees:
                    self.values.pop(value, None)
            if last.name in YIELDS:
                return [self.values[each] for each in last.operands]
            jump = self.apply(last, *(self.values[each] for each in last.operands))
            if not isinstance(jump, Jump):
                return list(jump)
            block, arguments = blocks[jump.successor], jump.arguments

    def execute(self, op: Op) -> None:
        found = self.apply(op, *(self.values[each] for each in op.operands))
        results = found if isinstance(found, list | tuple) else [found] * len(op.results)
        self.values.update(zip(op.results, results, strict=True))
        if op.types and (element := op.types[0].element) and element.kind != "integer":
            self.roundoff = max(self.roundoff, element.roundoff)

    def apply(self, op: Op, *operands: Any) -> Any:
        is_structured = op.name.startswith("linalg.") and "indexing_maps" in op.attributes
        if (handler := HANDLERS.get(STRUCTURED if is_structured else op.name)) is None:
            raise PlacedError(op.place)
        try:
            return handler(self, op, *operands)
        except (PlacedError, RowError, TooWideError):
            raise
        except Exception as error:
            # A form of the op that its handler does not know costs the independence, not the row.
            raise PlacedError(f"this form of {op.place} ({error})") from error

    def note(self, use: Use) -> None:
        if self.uses is not None and any(isinstance(key, int) for key in use.operand.marks):
            self.uses.append(use)

    def undefined_where(self, condition: Array, reason: str) -> Marks:
        if not condition.any():
            return {}
        number = self.reasons.setdefault(reason, FIRST_FAULT + len(self.reasons))
        return {UNDEFINED: condition * np.int32(number)}


def never_written(shape: Sequence[int], element: Element, line: int | None = None) -> Tensor:
    zeros = np.broadcast_to(np.zeros((), element.numpy), shape)
    return Tensor(zeros, element, None, {UNDEFINED: np.array(1 + (line or 0), np.int32)})


def maker_of(mark: int) -> str:
    """Name what made an element that nothing wrote."""
    return f"the empty tensor of line {mark - 1}" if mark > 1 else "an empty tensor"


def segments(op: Op, operands: Sequence[Any]) -> list[Sequence[Any]]:
    """The operands in the groups that the op declares."""
    ends = np.cumsum([0, *op.attributes["operandSegmentSizes"]]).tolist()
    return [operands[start:end] for start, end in pairwise(ends)]


def mixed(static: Sequence[int | None], dynamic: Sequence[Tensor]) -> list[int]:
    """Fill in the dynamic entries of a list of sizes or offsets."""
    given = iter(dynamic)
    return [int(next(given)) if x is None or x == -(2**63) else x for x in static]


def misfit(op: Op, detail: str) -> RowError:
    """At run time nothing would stop the reads past a buffer's end."""
    return RowError("unsupported", f"the sizes do not fit each other in {op.place}: {detail}")
