"""A 1-D or 2-D convolution, with PyTorch's conventions."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from math import prod
from typing import Self

import numpy as np

from ...core.assets import render_mlir
from ...core.dtypes import DTYPE_ALIASES
from ...core.errors import UsageError
from ...core.parameters import Parameter, Values, boolean, choice, integer
from ...core.tensors import Array
from ..base import Baseline, Expected, Fill, Workload
from ..fills import real_values, small_integers
from ..matmul import Matmul
from ..matmul.reference import float_reference, integer_reference
from .baselines import conv_baselines
from .problem import ConvProblem, Pair

# Far above any real network's, and the reference takes a step for each tap.
_MAX_SIDE = 1024
_NEUTRAL = {"kernel": 1, "stride": 1, "padding": 0, "dilation": 1}
_DEFAULTS = {
    "N": 1,
    "H": None,
    "groups": 1,
    "layout": "nchw",
    "bias": False,
    "constant_weights": True,
}
_LAYOUTS = {"ncw": "nchw", "ncl": "nchw", "nwc": "nhwc", "nlc": "nhwc", "channels_last": "nhwc"}


def _pair(low: int) -> Callable[[object], int | str]:
    def parse(given: object) -> int | str:
        if not low and str(given).lower() in ("same", "valid"):
            return "same" if str(given).lower() == "same" else 0
        if len(sides := str(given).lower().split("x")) > 2:
            raise UsageError("must be one number, or height x width as in 3x1")
        return _text([*map(integer(low, _MAX_SIDE), sides)])

    return parse


def _text(sides: Sequence[int]) -> int | str:
    return sides[0] if len({*sides}) == 1 else "x".join(map(str, sides))


@dataclass(frozen=True)
class Conv(ConvProblem, Workload):
    name = "conv"
    family = "convolution"
    soak_sizes = ("N", "C", "H", "W", "F")
    soak_defaults = "N=2 C=96 H=40 W=40 F=96 kernel=1,3 stride=1,2 padding=0,1 layout=nchw,nhwc"
    aliases = ("convolution", "conv1d", "conv2d")
    parameters = (
        Parameter("N", integer(), ("B", "batch")),
        Parameter("C", integer(), ("channels", "in_channels", "Cin")),
        Parameter("H", integer(), ("height",)),
        Parameter("W", integer(), ("width", "L", "length")),
        Parameter("F", integer(), ("filters", "out_channels", "Cout")),
        Parameter("kernel", _pair(1), ("kernel_size", "window")),
        Parameter("stride", _pair(1), ("strides",)),
        Parameter("padding", _pair(0), ("pad",)),
        Parameter("dilation", _pair(1), ("dilations",)),
        Parameter("groups", integer(), ("group", "G")),
        Parameter("depthwise", boolean),
        Parameter("layout", choice("layout", ("nchw", "nhwc"), _LAYOUTS)),
        Parameter("dtype", choice("dtype", ("f32", "bf16", "f16", "i8"), DTYPE_ALIASES), ("type",)),
        Parameter("bias", boolean),
        Parameter("constant_weights", boolean, ("constant", "const")),
    )

    @classmethod
    def create(cls, given: Values) -> Self:
        values = {"dtype": "f32", **_DEFAULTS, **given}
        if values.pop("depthwise", False) and "C" in given:
            if given.get("groups", given["C"]) != given["C"]:
                raise UsageError(f"depthwise means groups={given['C']}, a group for each channel")
            values = {"F": given["C"], **values, "groups": given["C"]}
        cls.require(values, "C", "W", "F", "kernel")
        is_same = given.get("padding") == "same"
        for name, neutral in _NEUTRAL.items():
            value = neutral if name == "padding" and is_same else values.get(name, neutral)
            values[name] = _sides(name, value, neutral, values["H"])
        if is_same:
            values["padding"] = _same_padding(values["kernel"], values["dilation"])
        op = cls(**values)
        if op.C % op.groups or op.F % op.groups:
            raise UsageError(f"groups={op.groups} must divide both C={op.C} and F={op.F}")
        if min(op.outputs) < 1:
            raise UsageError("the kernel, with its dilation, is larger than the padded image")
        return op

    @property
    def params(self) -> Values:
        pairs = {name: _text(getattr(self, name)[self.H is None :]) for name in _NEUTRAL}
        defaults = {**_DEFAULTS, **_NEUTRAL, "kernel": None}
        return {name: x for name, x in (vars(self) | pairs).items() if x != defaults.get(name)}

    @property
    def needs(self) -> frozenset[str]:
        return frozenset(["constant weights"] * self.constant_weights)

    @property
    def flops(self) -> int:
        return 2 * self.signature.results[0].size * self.C // self.groups * prod(self.kernel)

    def mlir(self, form: str | None = None) -> str:
        return render_mlir("workloads/conv", op=self)

    def inputs(self, fill: Fill, rng: np.random.Generator) -> list[Array]:
        tensors = self.signature.inputs
        return [
            real_values(x, rng) if fill == "real" else small_integers(x, rng, 3) for x in tensors
        ]

    def reference(self, inputs: Sequence[Array], fill: Fill) -> list[Expected]:
        """Each group is a matmul, to which each tap adds a slice along K."""
        groups, filters = self.groups, self.F // self.groups
        sizes = {"B": groups, "M": self.N * prod(self.outputs), "N": filters}
        product = Matmul.create(
            {**sizes, "K": self.C // groups * prod(self.kernel), "dtype": self.dtype}
        )
        bias = [each.reshape(groups, 1, filters)[0 if groups == 1 else ...] for each in inputs[2:]]
        if self.dtype == "i8":
            expected = integer_reference(product, self._taps(*inputs[:2]), bias)
        else:
            expected = float_reference(product, self._taps(*inputs[:2]), bias, fill == "integers")

        def laid_out(array: Array) -> Array:
            by_group = array.reshape(groups, self.N, -1, filters)
            order = (1, 0, 3, 2) if self.layout == "nchw" else (1, 2, 0, 3)
            return by_group.transpose(order).reshape(self.signature.results[0].shape)

        bound = None if expected.bound is None else laid_out(expected.bound)
        return [Expected(laid_out(expected.values), bound)]

    def _taps(self, image: Array, weights: Array) -> Iterator[tuple[Array, Array]]:
        image = np.moveaxis(image, 1, -1) if self.layout == "nchw" else image
        image = image.reshape(self.N, *self.pixels, self.groups, -1)
        image = np.pad(image, [(x, x) for x in (0, *self.padding, 0, 0)]).transpose(3, 0, 1, 2, 4)
        weights = weights.reshape(self.groups, self.F // self.groups, -1, *self.kernel)
        group = 0 if self.groups == 1 else ...
        for tap in np.ndindex(self.kernel):
            axes = zip(tap, self.dilation, self.stride, self.outputs, strict=True)
            rows, columns = (
                slice(x * gap, x * gap + (n - 1) * step + 1, step) for x, gap, step, n in axes
            )
            pixels = image[:, :, rows, columns].reshape(self.groups, -1, image.shape[-1])
            yield pixels[group], weights[..., tap[0], tap[1]].mT[group]

    def working_bytes(self, baselines: bool) -> int:
        return 48 * self.signature.results[0].size + 24 * self.N * self.C * prod(self.padded)

    def baselines(self) -> list[Baseline]:
        return conv_baselines(self)


def _sides(name: str, value: int | str, neutral: int, height: int | None) -> Pair:
    if isinstance(value, int):
        return value if height else neutral, value
    if not height:
        raise UsageError(f"{name}={value} has two sides, so the image needs an H")
    first, second = map(int, value.split("x"))
    return first, second


def _same_padding(kernel: Pair, dilation: Pair) -> Pair:
    first, second = ((taps - 1) * gap for taps, gap in zip(kernel, dilation, strict=True))
    if first % 2 or second % 2:
        raise UsageError(
            "padding=same would differ between the sides of this kernel; give a number"
        )
    return first // 2, second // 2
