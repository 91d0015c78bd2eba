"""A contraction as a kernel sees it: four sizes, and each operand's strides along them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from math import prod
from typing import NamedTuple, Self

from ..tensors import TensorType
from .kernel import LeftToCompilerError


class Strides(NamedTuple):
    """In elements. A stride along a side of length 1 is 1, so that it counts as contiguous."""

    batch: int
    row: int
    column: int

    def transposed(self) -> "Strides":
        return Strides(self.batch, self.column, self.row)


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
    # Whether each is the same at every call.
    a_is_weight: bool = False
    b_is_weight: bool = False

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
        )


def from_loops(
    tensors: Sequence[TensorType], loops: Sequence[Sequence[int]], accumulate: bool
) -> Contraction:
    """Describe A, B and C, given the loop that indexes each of their dimensions."""
    sizes: dict[int, int] = {}
    strides: list[dict[int, int]] = []
    for tensor, indices in zip(tensors, loops, strict=True):
        long_sides = [(i, loop) for i, loop in enumerate(indices) if tensor.shape[i] != 1]
        sizes |= {loop: tensor.shape[i] for i, loop in long_sides}
        strides.append({loop: prod(tensor.shape[i + 1 :]) for i, loop in long_sides})
    a, b, c = strides
    batch = [loop for loop in c if loop in a and loop in b]
    m = [loop for loop in c if loop in a and loop not in b]
    n = [loop for loop in c if loop in b and loop not in a]
    k = [loop for loop in a if loop in b and loop not in c]
    if len(batch + m + n + k) != len(sizes):
        raise LeftToCompilerError("a loop runs over one operand only")

    def stride(operand: dict[int, int], group: list[int]) -> int:
        if any(operand[outer] != operand[inner] * sizes[inner] for outer, inner in pairwise(group)):
            raise LeftToCompilerError("its dimensions do not merge into batch, M, N and K")
        return operand[group[-1]] if group else 1

    def size(group: list[int]) -> int:
        return prod(sizes[loop] for loop in group)

    a_strides, b_strides, c_strides = (
        Strides(stride(operand, batch), stride(operand, rows), stride(operand, columns))
        for operand, rows, columns in ((a, m, k), (b, k, n), (c, m, n))
    )
    return Contraction(
        *(size(batch), size(m), size(n), size(k)),
        *(tensors[0], tensors[1], tensors[2]),
        *(a_strides, b_strides, c_strides),
        accumulate,
    )
