"""What the graphs of tasks on square f32 tiles share: their data, and a reference for products."""

from collections.abc import Sequence

import numpy as np

from ..core.tensors import Array, TensorType
from .base import Expected, Fill
from .fills import real_values, small_integers
from .matmul import Matmul

_ELEMENTS_AT_ONCE = 1 << 20
# A baseline is fastest with its temporary products in the cache.
BASELINE_CHUNK_BYTES = 4 << 20


def random_tiles(
    tensors: Sequence[TensorType], fill: Fill, rng: np.random.Generator
) -> list[Array]:
    return [real_values(x, rng) if fill == "real" else small_integers(x, rng, 3) for x in tensors]


def summed_products(a: Array, b: Array, start: Array | None, fill: Fill) -> Expected:
    """Compute start + the sum over Gk of A B, as [G * L, T, T]. A and B are [G, Gk, L, T, T].

    Each tile of the result is a matmul with K = Gk * T, and has that op's reference and bound.
    """
    groups, depth, tiles, side, _ = a.shape
    values = np.empty((groups * tiles, side, side))
    bound = np.empty(values.shape, np.float32) if fill == "real" else None
    step = max(_ELEMENTS_AT_ONCE // a[0].size, 1)
    for first in range(0, groups, step):
        part = slice(first * tiles, (first + step) * tiles)
        left = a[first : first + step].transpose(0, 2, 3, 1, 4).reshape(-1, side, depth * side)
        right = b[first : first + step].transpose(0, 2, 1, 3, 4).reshape(-1, depth * side, side)
        op = Matmul.create({"B": len(left), "M": side, "N": side, "K": depth * side})
        operands = [left, right] if start is None else [left, right, start[part]]
        (expected,) = op.reference([x if op.B > 1 else x[0] for x in operands], fill)
        values[part] = expected.values
        if bound is not None:
            bound[part] = expected.bound
    return Expected(values, bound)
