"""Random tensors for checking and timing."""

from collections.abc import Callable

import numpy as np

from ..core.dtypes import BOOL, ELEMENT_TYPES
from ..core.tensors import Array, TensorType

# This many values are drawn at once, so that the f32 temporaries of a narrower tensor stay in
# cache.
_CHUNK = 1 << 18


def small_integers(tensor: TensorType, rng: np.random.Generator, largest: int) -> Array:
    """Random nonzero integers, so that every dropped or repeated term changes a sum."""
    values = rng.integers(-largest, largest, tensor.shape, np.int8)
    values += values >= 0
    return values.astype(tensor.numpy)


def special_values(dtype: str) -> Array:
    """A type's special values. No pair of them gives a subnormal, which a device may flush."""
    element = ELEMENT_TYPES[dtype]
    if dtype == BOOL:
        return np.array([False, True])
    if element.is_integer:
        limits = np.iinfo(element.numpy)
        ends = (limits.min, limits.min + 1, limits.max - 1, limits.max)
        return np.array([*ends, -2, -1, 0, 1, 2, 85], element.numpy)
    return np.array([np.nan, np.inf, -np.inf, 0.0, -0.0, 1, -1, 3, -0.1], element.numpy)


def real_values(tensor: TensorType, rng: np.random.Generator) -> Array:
    if tensor.dtype == BOOL:
        return rng.integers(2, size=tensor.shape, dtype=bool)
    if tensor.dtype == "f64":
        return rng.standard_normal(tensor.shape)
    if part := tensor.element.part:
        parts = real_values(TensorType((*tensor.shape, 2), part), rng)
        return parts.view(tensor.numpy).reshape(tensor.shape)
    if tensor.element.precision == 1:
        # A scale that is only an exponent has no sign and no zero.
        return np.asarray(np.exp2(rng.integers(-3, 4, tensor.shape))).astype(tensor.numpy)
    if not tensor.element.is_integer:
        return normal_values(tensor, rng, 1)
    if tensor.element.is_packed:
        return rng.integers(1 << tensor.element.bits, size=tensor.shape, dtype=np.uint8).view(
            tensor.numpy
        )
    limits = np.iinfo(tensor.numpy)
    integers: Array = rng.integers(
        limits.min, limits.max, tensor.shape, tensor.numpy, endpoint=True
    )
    return integers


def normal_values(tensor: TensorType, rng: np.random.Generator, deviation: float) -> Array:
    return _floats(tensor, lambda count: rng.standard_normal(count, np.float32) * deviation)


def uniform_values(tensor: TensorType, rng: np.random.Generator, limit: float) -> Array:
    return _floats(tensor, lambda count: (rng.random(count, np.float32) - 0.5) * (2 * limit))


def _floats(tensor: TensorType, draw: Callable[[int], Array]) -> Array:
    result, smallest = np.empty(tensor.size, tensor.numpy), tensor.element.smallest_normal
    for start in range(0, tensor.size, _CHUNK):
        values = draw(min(_CHUNK, tensor.size - start))
        # Whether subnormals are flushed is the device's choice, so the data has none.
        values[np.abs(values) < smallest] = smallest
        result[start : start + _CHUNK] = values
    return result.reshape(tensor.shape)
