"""IREE's affine quantisation, whose arithmetic is in the scale's type."""

from collections.abc import Sequence

import numpy as np

from ..bits import wrapped
from ..loops import aligned, loop_sizes, stored
from ..machine import Run, handles
from ..program import Op
from ..tensors import Tensor, error_sum
from .arith_floats import converted, extreme, product_error, stepped
from .arith_integers import signed, unsigned


def _numbers(op: Op, x: Tensor, flag: str) -> Tensor:
    values = unsigned(x) if flag in op.attributes else signed(x)
    return Tensor(values.astype(np.float64), op.element, x.error)


def _dequantised(run: Run, op: Op, x: Tensor, scale: Tensor, zero: Sequence[Tensor]) -> Tensor:
    codes = _numbers(op, x, "input_unsigned")
    values = codes.values - sum(_numbers(op, each, "zp_unsigned").values for each in zero)
    steps = run.rounding.finish(values, scale.element, error_sum(x.error, *(z.error for z in zero)))
    real = run.rounding.finish(steps.wide * scale.wide, scale.element, product_error(steps, scale))
    return converted(run, real, op.element)


def _quantised(run: Run, op: Op, x: Tensor, scale: Tensor, zero: Sequence[Tensor]) -> Tensor:
    real = converted(run, x, scale.element)
    exact, carried = real.wide / scale.wide, None
    if run.rounding.carries:
        relative = scale.slack / np.abs(scale.wide) + scale.element.roundoff
        carried = real.slack / np.abs(scale.wide) + relative * np.abs(exact)
    ratio = run.rounding.finish(exact, scale.element, carried).marked(x.marks)
    values, error = stepped(run, ratio, np.rint)
    values = values + sum(_numbers(op, each, "zp_unsigned").values for each in zero)
    codes = run.rounding.finish(values, scale.element, error_sum(error, *(z.error for z in zero)))
    for pick, name in ((np.fmax, "quant_min"), (np.fmin, "quant_max")):
        codes = extreme(pick, codes, Tensor(np.array(float(op.attributes[name])), scale.element))
    return Tensor(wrapped(codes.values.astype(np.int64), op.element), op.element, codes.error)


@handles("iree_linalg_ext.quantize_affine", "iree_linalg_ext.dequantize_affine")
def _affine(run: Run, op: Op, *operands: Tensor) -> Tensor:
    maps = op.attributes["indexing_maps"]
    sizes = loop_sizes(op, maps, operands)
    x, scale, *zero, _ = (aligned(op, *pair, sizes) for pair in zip(operands, maps, strict=True))
    convert = _quantised if op.element.kind == "integer" else _dequantised
    result = convert(run, op, x, scale, zero).marked(*(each.marks for each in (x, scale, *zero)))
    return stored(result, operands[-1], maps[-1], sizes)
