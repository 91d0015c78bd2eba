"""Random tensors for checking and timing."""

import numpy as np

from ..tensors import Array, TensorType, is_integer, smallest_normal


def small_integers(tensor: TensorType, rng: np.random.Generator, largest: int) -> Array:
    """Signed and never zero, so that every dropped or repeated term changes a sum."""
    values = rng.integers(-largest, largest, tensor.shape, np.int8)
    values += values >= 0
    return values.astype(tensor.numpy)


def real_values(tensor: TensorType, rng: np.random.Generator) -> Array:
    if is_integer(tensor.dtype):
        limits = np.iinfo(tensor.numpy)
        integers: Array = rng.integers(
            limits.min, limits.max, tensor.shape, tensor.numpy, endpoint=True
        )
        return integers
    values = rng.standard_normal(tensor.shape, np.float32)
    # Whether subnormals are flushed is the device's choice, so the data has none.
    smallest = smallest_normal(tensor.dtype)
    values[(values > -smallest) & (values < smallest)] = smallest
    return values.astype(tensor.numpy, copy=False)
