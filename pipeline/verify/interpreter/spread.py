"""A bound from the spread between a program's own precision and float64.

A carried bound gains a margin at each layer, so in a deep model it ends up too wide to catch a
fault. The difference between two runs grows only as real errors do.
"""

from collections.abc import Sequence

import numpy as np

from ...core.tensors import Array
from .calls import Bounded

# The root mean square of the differences, times this, is the bound.
_MARGIN = 8
# Errors have long tails, so the bound is also this many times the largest difference.
_TAIL_MARGIN = 3
# The carried bound rests on fewer assumptions, so it stays unless it is this many times wider.
_GAIN = 4
# A bound is too wide beyond this share of a typical value, or this many of the program's roundoffs.
_WIDEST_SHARE, _WIDEST_ROUNDOFFS = 2**-5, 2**14
# An element whose carried bound is this many times the usual one lies at a step or an edge.
_EDGE = 32
_SAMPLED = 1 << 16
# So many differences give a fair root mean square.
ENOUGH = 16


def _sample(array: Array) -> Array:
    return np.asarray(array.flat[:: array.size // _SAMPLED | 1])


def _small_size(sizes: Array) -> float:
    """The lower quartile, which neither zeros nor a mask's huge constant move."""
    counted = _sample(sizes)
    counted = counted[np.isfinite(counted) & (counted > 0)]
    return float(np.quantile(counted, 0.25)) if counted.size else 0.0


def _shares(result: Bounded) -> Array:
    """Each element's bound, as a share of its size or of a typical one."""
    assert result.bound is not None
    sizes = np.abs(result.values).astype(np.float64)
    return np.nan_to_num(result.bound / np.maximum(sizes, 3 * _small_size(sizes)), posinf=np.inf)


def is_too_wide(result: Bounded, roundoff: float) -> bool:
    if result.bound is None or not result.values.size or result.undefined:
        return False
    if result.values.dtype.kind in "ib":
        return bool(np.mean(_sample(result.bound) >= 1) > 0.25)
    widest = min(_WIDEST_SHARE, _WIDEST_ROUNDOFFS * roundoff)
    return bool(np.mean(_sample(_shares(result)) > widest) > 0.25)


def _pooled(values: Array, gaps: Array) -> Array:
    """Each element's bound, from the gaps of a few runs on axis 0.

    Errors are taken to be alike in all small elements, and in proportion in larger ones.
    """
    sizes = np.nan_to_num(np.abs(values).astype(np.float64), posinf=0)
    squares = np.where(np.isfinite(gaps), np.square(gaps), 0).mean(0)
    small = _small_size(sizes) or 1.0
    scales = np.maximum(sizes, small)
    # Elements that are exact, such as those that a ReLU clears, would water the estimate down.
    moved, relative = squares > 0, squares / np.square(scales)
    if not moved.any():
        return np.zeros(values.shape)
    lows = moved & (sizes <= small)
    floor = squares[lows].mean() if lows.any() else 0.0
    highs = moved & ~lows if (moved & ~lows).any() else moved
    variance = np.maximum(floor, relative[highs].mean() * np.square(scales))
    # Some rows or channels are worse than the rest.
    ratios, factor = squares / variance, np.ones(())
    for axis in range(values.ndim):
        others = tuple(each for each in range(values.ndim) if each != axis)
        factor = np.maximum(factor, ratios.mean(others, keepdims=True))
    if values.ndim:
        factor = np.maximum(factor, ratios.mean(-1, keepdims=True))
    margin = np.maximum(_MARGIN * np.sqrt(factor), _TAIL_MARGIN * np.sqrt(ratios.max()))
    return np.asarray(margin * np.sqrt(variance))


def narrowed(carried: Bounded | None, centre: Bounded, samples: Sequence[Bounded]) -> Bounded:
    """`centre` is the result in float64. The carried bound stays wherever it is no wider."""
    values = centre.values
    if not values.size or centre.undefined:
        return carried or centre
    wide = np.result_type(values, np.float64)
    runs = np.array([each.values for each in samples], wide)
    is_same = (runs == values) | (np.isnan(runs) & np.isnan(values))
    gaps = np.where(is_same, 0, np.nan_to_num(np.abs(runs - values), nan=np.inf, posinf=np.inf))
    bound = gaps.max(0)
    # Integers that seldom differ, such as an argmax, are right or are not.
    if values.dtype.kind not in "ib":
        bound = np.maximum(2 * bound, _pooled(values, gaps))
    elif values.dtype.kind == "i" and np.mean(gaps > 0) > 0.01 and np.median(gaps[gaps > 0]) <= 2:
        bound = np.maximum(bound, np.ceil(_MARGIN * np.sqrt(np.mean(np.square(gaps)))))
    if centre.bound is not None:
        bound = bound + centre.bound
    if carried is None:
        return Bounded(values, bound)
    if carried.bound is None:
        return carried
    shares = _shares(carried)
    usual = np.quantile(_sample(shares), 0.75, method="lower")
    if usual > 0 and np.mean(_GAIN * bound < carried.bound) < 0.25:
        return carried
    is_kept = (bound >= carried.bound) | ((shares > _EDGE * usual) & (usual > 0))
    is_kept |= (usual == 0) & (bound == 0)
    if is_kept.all():
        return carried
    return Bounded(
        np.where(is_kept, carried.values, values), np.where(is_kept, carried.bound, bound)
    )
