"""A convolution or a pooling as a kernel sees it: on an image whose channels are innermost."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from ...core.tensors import TensorType
from .contraction import Epilogue

# What is done with the values under a window. Only `multiply` has weights.
Combiner = Literal["multiply", "sum", "max"]


class Axis(NamedTuple):
    """Output i reads the pixels i * stride + tap * dilation - padding, of those that exist."""

    pixels: int = 1
    outputs: int = 1
    taps: int = 1
    stride: int = 1
    dilation: int = 1
    padding: int = 0

    @property
    def reach(self) -> int:
        """The pixels that it reads, with the padding on both sides."""
        return (self.outputs - 1) * self.stride + (self.taps - 1) * self.dilation + 1

    @property
    def is_padded(self) -> bool:
        return self.padding > 0 or self.reach > self.pixels


class WeightStrides(NamedTuple):
    group: int = 0
    filter: int = 0
    channel: int = 0
    row: int = 0
    column: int = 0


@dataclass(frozen=True)
class Convolution:
    """The image lies as [batch, row, column, group, channel], and C likewise with its filters."""

    combiner: Combiner
    batch: int
    rows: Axis
    columns: Axis
    groups: int
    # Both are those of one group.
    channels: int
    filters: int
    image: TensorType
    c: TensorType
    weights: TensorType | None = None
    weight_strides: WeightStrides = WeightStrides()  # noqa: RUF009
    # It also adds the op's initial values. Its batch is the image's, and its M the pixels.
    epilogue: Epilogue | None = None

    @property
    def pixels(self) -> int:
        return self.rows.outputs * self.columns.outputs

    @property
    def taps(self) -> int:
        return self.rows.taps * self.columns.taps

    @property
    def is_depthwise(self) -> bool:
        return self.channels == self.filters == 1
