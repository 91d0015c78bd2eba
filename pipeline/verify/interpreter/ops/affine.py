"""The affine dialect's arithmetic on indices."""

from functools import reduce

import numpy as np

from ..machine import Run, elementwise, mixed, segments
from ..program import INDEX, Op
from ..tensors import Tensor, unknown_where


def _index(values: object, *operands: Tensor) -> Tensor:
    slack = sum((each.slack for each in operands), np.zeros(()))
    return Tensor(np.asarray(values, np.int64), INDEX, unknown_where(slack > 0))


@elementwise("affine.apply", "affine.min", "affine.max")
def _apply(run: Run, op: Op, *operands: Tensor) -> Tensor:
    indexing, values = op.attributes["map"], [each.wide for each in operands]
    count = indexing.dimensions
    results = [each.at(values[:count], values[count:]) for each in indexing.results]
    return _index(reduce(np.maximum if op.name == "affine.max" else np.minimum, results), *operands)


@elementwise("affine.linearize_index")
def _linearise(run: Run, op: Op, *operands: Tensor) -> Tensor:
    (first, *rest), dynamic = segments(op, operands)
    basis, linear = mixed(op.attributes["static_basis"], dynamic), first.wide
    for index, side in zip(rest, basis[len(basis) - len(rest) :], strict=True):
        linear = linear * side + index.wide
    return _index(linear, *operands)


@elementwise("affine.delinearize_index")
def _delinearise(run: Run, op: Op, linear: Tensor, *dynamic: Tensor) -> list[Tensor]:
    basis, rest, found = mixed(op.attributes["static_basis"], dynamic), linear.wide, []
    for side in basis[::-1][: len(op.results) - 1]:
        rest, index = np.divmod(rest, side)
        found.append(index)
    return [_index(each, linear) for each in (rest, *found[::-1])]
