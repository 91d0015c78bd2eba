"""The parameters, the data and the reference of a matmul with quantised weights."""

from collections.abc import Collection, Iterator, Sequence

import numpy as np

from ...core.dtypes import DTYPE_ALIASES
from ...core.errors import UsageError
from ...core.parameters import Parameter, Values, boolean, choice, integer
from ...core.tensors import Array
from ..base import Expected, Fill
from ..fills import real_values, small_integers
from .problem import MatmulProblem
from .reference import float_reference

_FLOATS = ("f32", "bf16", "f16")
_ROW = "row"
DEFAULTS = {
    "weights": "none",
    "group": 32,
    "scales": "f16",
    "zero_points": False,
    "activations": "float",
}
LARGEST_CODE = 127
# The weights that the reference dequantises at once.
_SLICE = 1 << 22


def _group(given: object) -> int | str:
    return _ROW if str(given).lower() in (_ROW, "channel", "k", "-1") else integer()(given)


PARAMETERS = (
    Parameter(
        "weights", choice("type", ("none", "i4", "i8"), DTYPE_ALIASES | {"int4": "i4", "q4": "i4"})
    ),
    Parameter("group", _group, ("group_size", "block_size")),
    Parameter("scales", choice("type", _FLOATS, DTYPE_ALIASES), ("scale", "scale_dtype")),
    Parameter("zero_points", boolean, ("zero_point", "zeros", "asymmetric")),
    Parameter(
        "activations",
        choice("type", ("float", "i8", *_FLOATS), {**DTYPE_ALIASES, "float": "float"}),
    ),
)


def completed(values: Values, given: Collection[str]) -> Values:
    """Raises UsageError for what quantised weights cannot have."""
    if values["weights"] == "none":
        if stray := [name for name in DEFAULTS if name in given and name != "weights"]:
            raise UsageError(f"{stray[0]} describes quantised weights; give weights=i4 or i8 too")
        return values
    if values["activations"] in _FLOATS:
        if "dtype" in given and values["dtype"] != values["activations"]:
            raise UsageError("dtype is the activations' float type, so give only one of the two")
        values = {**values, "dtype": values["activations"], "activations": "float"}
    if values["dtype"] not in _FLOATS or values["acc"] != "f32":
        raise UsageError("quantised weights take floats, summed in f32; activations=i8 rounds them")
    if values["B"] > 1 or values["transpose_a"] or not values["transpose_b"] or values["M0"]:
        raise UsageError("quantised weights are [N, K], and take no batch, transpose or blocks")
    depth = values["K"]
    group = depth if values["group"] == _ROW else values["group"]
    if depth % group:
        raise UsageError(f"group={group} must divide K={depth}; group=row has a scale for each row")
    if values["weights"] == "i4" and group % 2:
        raise UsageError(f"two 4-bit codes share a byte, so a group must be even, not {group}")
    return {**values, "group": group}


def inputs(op: MatmulProblem, fill: Fill, rng: np.random.Generator) -> list[Array]:
    """Codes take their type's whole range. With zero points they are unsigned, as those are."""
    first, codes, scales, *others = op.signature.inputs
    is_real = fill == "real"
    a = real_values(first, rng) if is_real else small_integers(first, rng, 3)
    if op.activations == "i8":
        groups = a.reshape(op.M, op.K // op.group, op.group)
        if is_real:
            # Libraries work the quotient out in other ways, and could round a tie differently.
            groups[np.abs(in_steps(groups)[0] % 1 - 0.5) < 1e-3] = 0
        else:
            # The scale is then 1, and no value is rounded.
            groups[..., 0] = LARGEST_CODE
    steps = 0.002 + 0.02 * rng.random(scales.shape) if is_real else rng.integers(1, 3, scales.shape)
    data = [a, real_values(codes, rng), steps.astype(scales.numpy)]
    if op.zero_points:
        zeros = rng.integers(1 << codes.element.bits, size=others.pop(0).shape, dtype=np.uint8)
        data.append(zeros.view(np.int8))
    return data + [real_values(x, rng) if is_real else small_integers(x, rng, 3) for x in others]


def in_steps(groups: Array) -> tuple[Array, Array]:
    """The values in steps of their group's scale, and that scale, in the program's own f32."""
    groups = groups.astype(np.float32)
    scales = np.abs(groups).max(axis=-1, keepdims=True) / np.float32(LARGEST_CODE)
    return groups / np.where(scales > 0, scales, np.float32(1)), scales


def rounded_activations(op: MatmulProblem, a: Array) -> Array:
    if op.activations != "i8":
        return a.astype(np.float32)
    quotients, scales = in_steps(a.reshape(op.M, op.K // op.group, op.group))
    rounded: Array = np.rint(quotients) * scales
    return rounded.reshape(a.shape)


def dequantised(op: MatmulProblem, codes: Array, scales: Array, *zeros: Array) -> Array:
    """As [N, K] in f32, for any number of groups. Each code takes a byte."""
    half = 1 << op.b_parts["codes"].element.bits - 1
    unsigned = codes.view(np.uint8) & (2 * half - 1)
    steps = (unsigned if zeros else unsigned ^ half).astype(np.float32)
    steps -= zeros[0].view(np.uint8)[..., None] if zeros else half
    steps *= scales.astype(np.float32)[..., None]
    return steps.reshape(len(codes), -1)


def reference(op: MatmulProblem, data: Sequence[Array], fill: Fill) -> list[Expected]:
    a, count = rounded_activations(op, data[0]), 1 + len(op.b_parts)
    step = max(_SLICE // (op.N * op.group), 1)

    def slices() -> Iterator[tuple[Array, Array]]:
        for first in range(0, op.K // op.group, step):
            weights = dequantised(op, *(part[:, first : first + step] for part in data[1:count]))
            yield a[:, first * op.group : (first + step) * op.group], weights.T

    return [float_reference(op, slices(), [*data[count:]], exact=fill == "integers")]
