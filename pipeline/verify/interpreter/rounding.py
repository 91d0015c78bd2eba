"""The three ways in which a run treats the result of an operation on floats."""

from typing import ClassVar

import numpy as np

from ...core.tensors import Array
from .program import Element
from .tensors import SUMMED, Tensor, error_sum

# Floats this narrow are a format to quantise to: no kernel may skip that, or flush their values.
QUANTISED_BITS = 8


class Rounding:
    """Computes in float64, and rounds only what is quantised."""

    # Whether errors are carried, and whether an operation's own allowance is wanted.
    carries: ClassVar[bool] = False
    wants_allowance: ClassVar[bool] = False

    def finish(
        self,
        exact: Array,
        element: Element,
        carried: Array | None = None,
        allowance: Array | None = None,
    ) -> Tensor:
        """`carried` comes from the operands' errors, and `allowance` from the operation itself."""
        is_quantised = element.bits <= QUANTISED_BITS
        return Tensor(np.asarray(exact).astype(element.numpy) if is_quantised else exact, element)

    def finish_sum(
        self, exact: Array, element: Element, carried: Array | None, allowance: Array | None
    ) -> Tensor:
        return self.finish(exact, element, carried, allowance)

    def before_step(self, operand: Tensor, step: Array | float = 1.0) -> Array:
        """The values of an operand that is about to be rounded to multiples of `step`."""
        return operand.wide


class Sampling(Rounding):
    """Computes as one right kernel might: it rounds, and errs at random within each allowance."""

    wants_allowance = True

    def __init__(self, seed: int, gain: float = 1.0) -> None:
        self._rng, self._gain = np.random.default_rng(seed), gain

    def _noise(self, shape: tuple[int, ...]) -> Array:
        """Uniform, with a standard deviation of `gain`."""
        return (self._rng.random(shape, np.float32) - 0.5) * (12**0.5 * self._gain)

    def finish(
        self,
        exact: Array,
        element: Element,
        carried: Array | None = None,
        allowance: Array | None = None,
    ) -> Tensor:
        if allowance is not None:
            noise = allowance * self._noise(np.shape(exact)) / 4
            exact = exact + np.where(np.isfinite(noise), noise, 0)
        return Tensor(np.asarray(exact).astype(element.numpy), element)

    def finish_sum(
        self, exact: Array, element: Element, carried: Array | None, allowance: Array | None
    ) -> Tensor:
        # A sum's allowance is over 16 standard deviations of the worst order's error.
        result = self.finish(exact, element, None, None if allowance is None else allowance / 4)
        return result.marked({SUMMED: np.ones((), np.int32)})

    def before_step(self, operand: Tensor, step: Array | float = 1.0) -> Array:
        """Few values cross a step in any one run, so a sample has to be made to show the effect."""
        if SUMMED not in operand.marks:
            return operand.wide
        nudge = step * operand.marks[SUMMED] * self._noise(operand.shape) / (8 * self._gain)
        return np.asarray(operand.wide + nudge)


class Bounding(Rounding):
    """Rounds where the program says to, and bounds how far a right kernel may be from that."""

    carries = True
    wants_allowance = True

    def finish(
        self,
        exact: Array,
        element: Element,
        carried: Array | None = None,
        allowance: Array | None = None,
        may_skip: bool = True,
    ) -> Tensor:
        exact, before = np.asarray(exact), error_sum(carried, allowance)
        stored = exact.astype(element.numpy)
        rounded = stored.astype(exact.dtype)
        error = _after_rounding(exact, rounded, before, element, may_skip)
        if element.bits > QUANTISED_BITS:
            # A device may flush a subnormal to zero.
            size = np.abs(exact)
            if (is_small := size < element.smallest_normal).any():
                error = np.where(is_small, np.maximum(error, np.abs(rounded)), error)
        if not np.isfinite(error.max(initial=0)):
            return _with_specials(exact, stored, element, error, carried, before)
        return Tensor(stored, element, error if error.any() else None)


def _after_rounding(
    exact: Array, rounded: Array, before: Array | None, element: Element, may_skip: bool
) -> Array:
    if element.kind == "complex" or element.bits == 64:
        # Float64 cannot show its own rounding. Whole numbers are taken to have none.
        is_exact = (exact == np.rint(exact)) & (exact == rounded) & (np.abs(exact) < 2.0**53)
        own = np.where(is_exact, 0, 2 * element.roundoff * np.abs(exact))
        return np.asarray(own if before is None else own + before)
    # A kernel that keeps more bits, as a fused multiply-add does, has the value before rounding.
    skipped = np.abs(exact - rounded) * may_skip
    if before is None:
        return np.asarray(skipped)
    above = (exact + before).astype(element.numpy).astype(np.float64) - rounded
    below = rounded - (exact - before).astype(element.numpy).astype(np.float64)
    error = np.maximum(above, below)
    return np.asarray(np.maximum(error, skipped + before) if may_skip else error)


def _with_specials(
    exact: Array,
    stored: Array,
    element: Element,
    error: Array,
    carried: Array | None,
    before: Array | None,
) -> Tensor:
    """A NaN or an infinity is exact. A value that may be anything is kept as 0, so it stays so."""
    is_finite, size = np.isfinite(exact), np.abs(exact)
    slack = np.zeros(()) if before is None else before
    is_unknown = is_finite & ~np.isfinite(slack)
    if carried is not None:
        is_unknown = is_unknown | np.isinf(carried)
    near_overflow = is_finite & ~np.isfinite(error) & ~is_unknown
    if np.isinf(np.array(np.inf).astype(element.numpy)):
        overflows = np.isinf(np.asarray(np.maximum(size - slack, 0)).astype(element.numpy))
        near_overflow &= ~overflows
        clipped = np.clip(exact, -element.largest, element.largest)
        stored = np.where(near_overflow, clipped.astype(element.numpy), stored)
        reach = slack + np.abs(exact - clipped) + 2 * element.roundoff * size
        error = np.where(near_overflow, reach, np.where(np.isfinite(error), error, 0))
    else:
        # In a format without infinities, devices saturate or give NaN.
        is_unknown = is_unknown | near_overflow | np.isinf(exact)
        error = np.where(np.isfinite(error), error, 0)
    stored = np.where(is_unknown, np.zeros((), stored.dtype), stored)
    return Tensor(stored, element, np.where(is_unknown, np.inf, error))
