"""A convolution's parameters and tensors, which the op and its baselines share."""

from dataclasses import dataclass

from ...core.dtypes import ELEMENT_TYPES
from ...core.tensors import Signature, TensorType

# Along the height, and along the width.
Pair = tuple[int, int]


@dataclass(frozen=True)
class ConvProblem:
    N: int
    C: int
    # None for a 1-D convolution.
    H: int | None
    W: int
    F: int
    kernel: Pair
    stride: Pair
    padding: Pair
    dilation: Pair
    groups: int
    layout: str
    dtype: str
    bias: bool
    constant_weights: bool

    @property
    def acc(self) -> str:
        return ELEMENT_TYPES[self.dtype].accumulators[0]

    @property
    def pixels(self) -> Pair:
        return self.H or 1, self.W

    @property
    def padded(self) -> Pair:
        height, width = (x + 2 * y for x, y in zip(self.pixels, self.padding, strict=True))
        return height, width

    @property
    def outputs(self) -> Pair:
        axes = zip(self.padded, self.kernel, self.stride, self.dilation, strict=True)
        height, width = (
            (size - (taps - 1) * gap - 1) // step + 1 for size, taps, step, gap in axes
        )
        return height, width

    def laid_out(self, channels: tuple[int, ...], sides: tuple[int, ...], dtype: str) -> TensorType:
        return TensorType(
            (self.N, *(channels + sides if self.layout == "nchw" else sides + channels)), dtype
        )

    @property
    def signature(self) -> Signature:
        first = int(self.H is None)
        image = self.laid_out((self.C,), self.pixels[first:], self.dtype)
        weights = TensorType((self.F, self.C // self.groups, *self.kernel[first:]), self.dtype)
        inputs = (image, weights, *[TensorType((self.F,), self.acc)] * self.bias)
        result = self.laid_out((self.F,), self.outputs[first:], self.acc)
        return Signature(inputs, (result,), constants=(1,) * self.constant_weights)
