"""Where an element lies in a tensor, in terms of a contraction's batch, M, N and K."""

from collections.abc import Mapping, Sequence
from math import prod
from typing import NamedTuple

from ..work.interface import LeftToCompilerError
from ..work.quantised import Digit
from .elements import Part


class Side(NamedTuple):
    """The loops that make up the batch, M, N or K, each with its weight in the whole index."""

    weights: dict[int, int]
    size: int

    @classmethod
    def of(cls, loops: Sequence[int], sizes: Mapping[int, int]) -> "Side":
        weights = {loop: prod(sizes[x] for x in loops[i + 1 :]) for i, loop in enumerate(loops)}
        return cls(weights, prod(sizes[loop] for loop in loops))

    def digits(self, strides: Mapping[Part, int]) -> tuple[Digit, ...]:
        """As few as give the same offsets."""
        own = ((x, stride) for x, stride in strides.items() if x.loop in self.weights and stride)
        merged: list[Digit] = []
        for digit in sorted(Digit(self.weights[x.loop] * x.weight, x.size, y) for x, y in own):
            last = merged[-1] if merged else Digit(0, 0, 0)
            if (last.weight * last.size, last.stride * last.size) == (digit.weight, digit.stride):
                merged[-1] = last._replace(size=last.size * digit.size)
            else:
                merged.append(digit)
        return (*merged,)

    def stride(self, strides: Mapping[Part, int]) -> int:
        digits = self.digits(strides)
        if [digit.size for digit in digits] != [self.size] * (self.size > 1):
            raise LeftToCompilerError("its dimensions do not merge into M, N and K")
        return digits[0].stride if digits else 1
