"""Block floating point, in which 8 neighbours along K share an exponent and keep 8 bits each.

docs/checking.md has the reasoning behind the bounds.
"""

from collections.abc import Iterable

import numpy as np

from ..core.tensors import Array

BLOCK = 8
# Of the 8 bits, one is the sign and one is the leading bit of the block's largest value.
_FRACTION_BITS = 6
# An error of up to one step has a root mean square of 0.58 steps, so this is some 7 deviations.
ERROR_MARGIN = 4


def steps(values: Array) -> Array:
    """The spacing of the values that each element's block can hold. Blocks run along rows."""
    magnitudes = np.abs(values.astype(np.float32))
    depth = values.shape[-1]
    largest = np.maximum.reduceat(magnitudes, np.arange(0, depth, BLOCK), axis=-1)
    spacing = np.ldexp(np.sign(largest), np.frexp(largest)[1] - 1 - _FRACTION_BITS)
    return np.repeat(spacing, BLOCK, axis=-1)[..., :depth]


def rounded_down(values: Array) -> Array:
    spacing = steps(values)
    rounded: Array = np.floor(values.astype(np.float32) / np.where(spacing, spacing, 1)) * spacing
    return rounded


def product_allowance(slices: Iterable[tuple[Array, Array]]) -> Array:
    """The error that rounding A and B can add to A B, in any rounding mode.

    `slices` holds the parts of A and B for each slice of K.
    """
    squares = drift = np.zeros((), np.float32)
    for a, b in slices:
        a_steps, b_steps = steps(a), steps(b.mT).mT
        squares = squares + np.square(a.astype(np.float32)) @ np.square(b_steps)
        squares += np.square(a_steps) @ np.square(b.astype(np.float32))
        # Rounding down errs one way, so the products of two errors do not cancel. Each error
        # averages up to half a step.
        drift = drift + a_steps @ b_steps / 4
    allowance: Array = ERROR_MARGIN * np.sqrt(squares) + drift
    return allowance
