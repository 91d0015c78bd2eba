"""The values that suit each generated input of a user's function, and random data within them."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from ..core.tensors import Array, TensorType
from ..workloads.base import Fill
from ..workloads.fills import real_values, small_integers

# A wide integer of unknown use may be a size or a count, so it is small and not zero.
PLAIN_RANGE = (1, 3)


@dataclass(frozen=True)
class Domain:
    # For integers, the least and the greatest value of each element.
    low: Array | None = None
    high: Array | None = None
    # Rows of flat positions. No two rows may get the same values.
    distinct: Array | None = None
    # Whether integers are taken apart as bits, so that every bit should vary.
    is_packed: bool = False
    # For floats, the function's domain that they must lie in.
    within: Literal["positive", "unit", "above one"] | None = None


def generated(tensor: TensorType, domain: Domain, fill: Fill, rng: np.random.Generator) -> Array:
    element = tensor.element
    if domain.low is not None and domain.high is not None:
        return _in_range(domain.low, domain.high, domain.distinct, rng).astype(tensor.numpy)
    if element.is_integer and element.bits >= 32 and not domain.is_packed:
        return np.asarray(rng.integers(*PLAIN_RANGE, tensor.shape, tensor.numpy, endpoint=True))
    if fill == "integers" and element.is_float and domain.within is None:
        return np.asarray(small_integers(tensor, rng, 1))
    values = np.asarray(real_values(tensor, rng))
    if domain.within is None:
        return values
    wide = values.astype(np.float64)
    moved = {
        "positive": np.abs(wide),
        "unit": 0.9 * np.tanh(wide),
        "above one": 1.25 + np.abs(wide),
    }
    return np.asarray(moved[domain.within]).astype(tensor.numpy)


def _in_range(low: Array, high: Array, distinct: Array | None, rng: np.random.Generator) -> Array:
    shape, low, high = low.shape, low.reshape(-1), high.reshape(-1)
    values = rng.integers(low, high, endpoint=True)
    if distinct is not None:
        first, sides = low[distinct].max(0), high[distinct].min(0) - low[distinct].max(0) + 1
        if len(distinct) <= sides.prod():
            picks = rng.choice(sides.prod(), len(distinct), replace=False)
            values[distinct] = first + np.transpose(np.unravel_index(picks, sides))
    elif len(values) > 2:
        # Faults gather at a table's two ends.
        last, start = rng.choice(len(values), 2, replace=False)
        values[last], values[start] = high[last], low[start]
    return np.asarray(values).reshape(shape)
