"""A contraction of quantised weights, and the format that each of its operands is stored in."""

from dataclasses import dataclass
from typing import NamedTuple

from ...core.tensors import TensorType
from .contraction import Contraction


class Digit(NamedTuple):
    """An index i moves a tensor's element by (i // weight) % size * stride."""

    weight: int
    size: int
    stride: int


@dataclass(frozen=True)
class Stored:
    """Values in a tensor. A line is a row of A or a column of B, and depth runs along K."""

    tensor: TensorType
    # The values' own type. One that is narrower than the tensor's is packed, low bits first.
    kind: str
    lines: tuple[Digit, ...]
    depth: tuple[Digit, ...]
    # Like the strides, it counts values.
    start: int = 0

    def group(self, k: int) -> int:
        """How many neighbours along K share a value."""
        return min((digit.weight for digit in self.depth), default=k)


@dataclass(frozen=True)
class Format:
    """A value is (code - zero point) * scale, plus any offset."""

    codes: Stored
    scales: Stored | float
    zeros: Stored | float = 0
    # The types in which the program rounds the difference, and the value.
    steps_type: str = "f32"
    value_type: str = "f32"
    # Only with a constant zero point. The product is rounded to `scaled_type` before it is added.
    offsets: Stored | None = None
    scaled_type: str = "f32"

    @property
    def bits(self) -> int:
        return 4 if self.codes.kind.endswith("4") else 8

    @property
    def is_signed(self) -> bool:
        return self.codes.kind.startswith("i")

    @property
    def is_exact(self) -> bool:
        """Whether the scale may be applied to a sum of products, and not to each."""
        return self.steps_type == self.value_type == "f32" and not self.offsets

    @property
    def shifts(self) -> Stored | float:
        """The offsets or else the zero points, which a kernel keeps in the same place."""
        return self.offsets or self.zeros

    @property
    def parts(self) -> dict[str, Stored]:
        named = {"codes": self.codes, "scales": self.scales, "zeros": self.shifts}
        return {name: part for name, part in named.items() if isinstance(part, Stored)}


@dataclass(frozen=True)
class QuantisedContraction:
    # Its B stands for the dequantised weights. With `activations`, its A holds their codes.
    product: Contraction
    weights: Format
    activations: Format | None = None
