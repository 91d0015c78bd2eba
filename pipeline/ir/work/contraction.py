"""A contraction as a kernel sees it: four sizes, and each operand's strides along them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from math import prod
from typing import NamedTuple, Self

from ...core.tensors import TensorType
from .interface import LeftToCompilerError


class Strides(NamedTuple):
    """Strides in elements. A dimension of size 1 has stride 1, so that it counts as contiguous."""

    batch: int
    row: int
    column: int

    def transposed(self) -> "Strides":
        return Strides(self.batch, self.column, self.row)


class Panels(NamedTuple):
    """B and C hold N in panels of `width` neighbouring columns, which lie these strides apart."""

    width: int
    stride_b: int
    stride_c: int


class Step(NamedTuple):
    """`sums`, `constant`, `operand`, or an op of arith or math on the results of earlier steps."""

    name: str
    dtype: str
    inputs: tuple[int, ...] = ()
    # A constant's value, an operand's number, or a comparison's predicate.
    number: float = 0


@dataclass(frozen=True)
class Epilogue:
    """Elementwise work on the sums. Its last step is the result, whose elements lie as C's do."""

    result: TensorType
    steps: tuple[Step, ...]
    # A stride is 0 along a side that the operand is broadcast over.
    operands: tuple[tuple[TensorType, Strides], ...] = ()

    def transposed(self) -> Self:
        return replace(self, operands=tuple((x, y.transposed()) for x, y in self.operands))


@dataclass(frozen=True)
class Contraction:
    """C[batch, m, n] (+)= A[batch, m, k] B[batch, k, n]."""

    batch: int
    m: int
    n: int
    k: int
    a: TensorType
    b: TensorType
    c: TensorType
    a_strides: Strides
    b_strides: Strides
    c_strides: Strides
    accumulate: bool
    # Whether A is the op's second operand.
    swapped: bool = False
    # Whether the operand is constant from call to call.
    a_is_weight: bool = False
    b_is_weight: bool = False
    epilogue: Epilogue | None = None
    panels: Panels | None = None

    def transposed(self) -> Self:
        """The same work as C^T = B^T A^T."""
        return replace(
            self,
            m=self.n,
            n=self.m,
            a=self.b,
            b=self.a,
            a_strides=self.b_strides.transposed(),
            b_strides=self.a_strides.transposed(),
            c_strides=self.c_strides.transposed(),
            swapped=not self.swapped,
            a_is_weight=self.b_is_weight,
            b_is_weight=self.a_is_weight,
            epilogue=self.epilogue and self.epilogue.transposed(),
        )


class Groups(NamedTuple):
    """The loops that make up batch, M, N and K, outermost first. Loops of size 1 are left out."""

    batch: list[int]
    m: list[int]
    n: list[int]
    k: list[int]


def _steps(tensor: TensorType, loops: Sequence[int]) -> dict[int, int]:
    """The stride along each loop that is longer than 1."""
    return {x: prod(tensor.shape[i + 1 :]) for i, x in enumerate(loops) if tensor.shape[i] != 1}


def group_loops(tensors: Sequence[TensorType], loops: Sequence[Sequence[int]]) -> Groups:
    """Sort the loops into batch, M, N and K, each in the order of its largest operand."""
    a, b, c = operands = [*map(_steps, tensors, loops)]
    by_size = sorted(range(3), key=lambda index: -tensors[index].nbytes)
    ordered = dict.fromkeys(loop for index in by_size for loop in operands[index])
    patterns = ((True, True, True), (True, False, True), (False, True, True), (True, True, False))
    groups = Groups(*([x for x in ordered if (x in a, x in b, x in c) == y] for y in patterns))
    if sum(map(len, groups)) != len(ordered):
        raise LeftToCompilerError("a loop runs over one operand only")
    return groups


def strides_along(
    tensor: TensorType, loops: Sequence[int], groups: Sequence[Sequence[int]]
) -> Strides:
    steps, sizes = _steps(tensor, loops), dict(zip(loops, tensor.shape, strict=True))

    def stride(group: Sequence[int]) -> int:
        if group and steps.keys().isdisjoint(group):
            return 0
        is_whole = steps.keys() >= set(group)
        if not is_whole or any(steps[x] != steps[y] * sizes[y] for x, y in pairwise(group)):
            raise LeftToCompilerError("its dimensions do not merge into batch, M, N and K")
        return steps[group[-1]] if group else 1

    return Strides(*map(stride, groups))


def operand_groups(groups: Groups) -> list[tuple[list[int], ...]]:
    """The batch, the rows and the columns of A, of B and of C."""
    batch, m, n, k = groups
    return [(batch, m, k), (batch, k, n), (batch, m, n)]


def from_loops(
    tensors: Sequence[TensorType], loops: Sequence[Sequence[int]], accumulate: bool
) -> Contraction:
    """Describe A, B and C, given the loop that indexes each of their dimensions."""
    groups = group_loops(tensors, loops)
    sizes = {
        loop: side
        for tensor, own in zip(tensors, loops, strict=True)
        for loop, side in zip(own, tensor.shape, strict=True)
    }
    batch, m, n, k = (prod(sizes[loop] for loop in group) for group in groups)
    a_strides, b_strides, c_strides = map(strides_along, tensors, loops, operand_groups(groups))
    a, b, c = tensors
    return Contraction(batch, m, n, k, a, b, c, a_strides, b_strides, c_strides, accumulate)


def in_panels(
    tensors: Sequence[TensorType], loops: Sequence[Sequence[int]], accumulate: bool
) -> Contraction:
    """Like `from_loops`, where N is two loops: of panels, and of the columns within one."""
    groups = group_loops(tensors, loops)
    if len(groups.n) != 2 or not loops[1][-1] == loops[2][-1] == groups.n[1]:
        raise LeftToCompilerError("B and C do not hold N in panels")
    sizes = {x: side for i in range(3) for x, side in zip(loops[i], tensors[i].shape, strict=True)}
    batch, m, n, k = (prod(sizes[loop] for loop in group) for group in groups)
    strides = map(strides_along, tensors, loops, operand_groups(groups._replace(n=groups.n[1:])))
    (a, b, c), (a_strides, b_strides, c_strides) = tensors, strides
    panels = Panels(
        sizes[groups.n[1]], *(_steps(tensors[i], loops[i])[groups.n[0]] for i in (1, 2))
    )
    return Contraction(
        batch, m, n, k, a, b, c, a_strides, b_strides, c_strides, accumulate, panels=panels
    )
