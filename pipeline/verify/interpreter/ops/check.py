"""The check dialect, with which IREE's own tests state their results."""

from typing import Any

import numpy as np

from ..calls import CheckOutcome
from ..machine import Run, handles
from ..program import Op
from ..tensors import Buffer, Tensor, distance
from .tensor import constant

_DEFAULT_TOLERANCE = 1e-4


def _tensors(operands: tuple[Any, ...]) -> list[Tensor]:
    """A device may come first."""
    return [x.tensor if isinstance(x, Buffer) else x for x in operands if x is not None]


@handles("check.expect_true", "check.expect_false", "check.expect_all_true")
def _expect_truth(run: Run, op: Op, *operands: Any) -> None:
    (x,) = _tensors(operands)
    holds = ((x.values != 0) == (op.name != "check.expect_false")) | (x.slack > 0)
    run.checks.append(CheckOutcome(op.place, bool(holds.all())))


@handles("check.expect_eq", "check.expect_eq_const")
@handles("check.expect_almost_eq", "check.expect_almost_eq_const")
def _expect_equal(run: Run, op: Op, *operands: Any) -> None:
    """It holds if a right kernel could meet it."""
    got, *others = _tensors(operands)
    wanted = (
        others[0] if others else constant(run, op.attributes["value"], op.attributes["value"].type)
    )
    holds = got.shape == wanted.shape
    if holds:
        allowed = got.slack + wanted.slack
        if "almost" in op.name:
            relative = op.attributes.get("rtol", 0) * np.nan_to_num(np.abs(wanted.wide))
            allowed = allowed + op.attributes.get("atol", _DEFAULT_TOLERANCE) + relative
        holds = bool((distance(got, wanted) <= allowed).all())
    run.checks.append(CheckOutcome(op.place, holds))
