"""Attention in float64 with a bound on its error, and data on which a fault in it shows.

docs/checking.md has the reasoning behind both.
"""

import math

import numpy as np

from ...core.dtypes import ELEMENT_TYPES
from ...core.tensors import Array, TensorType
from .. import block_float
from ..base import Expected
from ..fills import small_integers

# Each error in the bound is at its worst case, which is some 2.5 standard deviations.
ERROR_MARGIN = 4
# Scores that the reference holds at once, so that its memory is linear in the length.
SCORES_AT_ONCE = 1 << 20
# exp of this overflows f32, so a kernel that subtracts no maximum fails.
LOGIT_OFFSET = 100
_OFFSET_KEY = 16
# This regulariser keeps a query small when its target keys are nearly opposite.
_DAMPING = 0.1


class Head:
    """The keys and values of one head. `dtype` is the type that its inputs came in."""

    def __init__(self, keys: Array, values: Array, scale: float, dtype: str) -> None:
        keys, values = keys.astype(np.float32), values.astype(np.float32)
        self._keys, self._values = keys.astype(np.float64), values.astype(np.float64)
        self._key_variance, self._squared_values = keys.var(axis=0), np.square(values)
        # The kernels get the scale as an f32.
        self._scale, self._element = float(np.float32(scale)), ELEMENT_TYPES[dtype]

    def attend(self, queries: Array, bias: Array | None = None) -> Expected:
        """`bias` is added to the scores. Keys past its last column are masked."""
        return self._attend(queries, bias)[0]

    def _attend(self, queries: Array, bias: Array | None) -> tuple[Expected, Array]:
        """Return the result of `attend`, and the softmax weights."""
        queries = queries.astype(np.float64) * self._scale
        count = len(self._keys) if bias is None else bias.shape[1]
        scores = queries @ self._keys[:count].T
        if bias is not None:
            scores += bias
        peaks = scores.max(axis=1, keepdims=True)
        peaks[np.isinf(peaks)] = 0
        scores -= peaks
        weights = np.exp(scores, out=scores)
        # The largest weight is 1, so only the sum of a row with no visible key is less.
        weights /= np.maximum(weights.sum(axis=1, keepdims=True), 1)
        means = weights @ self._values[:count]
        bound = self._bound(queries, peaks, weights.astype(np.float32), means)
        return Expected(means, bound), weights

    def _bound(self, queries: Array, peaks: Array, weights: Array, means: Array) -> Array:
        count, depth = weights.shape[1], queries.shape[1]
        single = ELEMENT_TYPES["f32"].unit_roundoff
        # A sum of positive terms may lose all of each small one, always in the same direction.
        lost = np.minimum(weights, single).sum(axis=1, keepdims=True)
        # Squares that would be subnormal are slow, and add nothing.
        squares = np.square(np.maximum(weights, 1e-12, out=weights), out=weights)
        spread = np.sqrt(squares @ self._squared_values[:count])
        spread = spread + np.abs(means) * np.sqrt(squares.sum(axis=1, keepdims=True))
        logit_width = np.sqrt(np.square(queries) @ self._key_variance)[:, None]
        weight_error = self._element.unit_roundoff * (1 + logit_width)
        weight_error += single * (math.sqrt(depth) * (1 + logit_width) + math.sqrt(count))
        # Equal terms added to a large logit all round the same way, so this is the worst case.
        weight_error += single * (1 + depth / ERROR_MARGIN) * np.abs(peaks)
        bound: Array = ERROR_MARGIN * weight_error * spread + 2 * lost * np.abs(means)
        return bound + self._element.smallest_normal


class BlockFloatHead(Head):
    """The reference for a kernel that rounds both matmuls' operands to block floating point."""

    def __init__(self, keys: Array, values: Array, scale: float, dtype: str) -> None:
        super().__init__(keys, values, scale, dtype)
        rounded = block_float.rounded_down(keys), block_float.rounded_down(values.T).T
        self._rounded = Head(*rounded, scale, dtype)

    def attend(self, queries: Array, bias: Array | None = None) -> Expected:
        exact = super().attend(queries, bias).values
        rounded, weights = self._rounded._attend(block_float.rounded_down(queries), bias)
        # What a weight loses to rounding depends on its last bits, which vary between kernels. So
        # it is bounded, where the inputs' loss is computed.
        losses = np.minimum(block_float.steps(weights), weights)
        spread = np.sqrt(np.square(losses) @ self._squared_values[: weights.shape[1]])
        bound = np.abs(rounded.values - exact) + block_float.ERROR_MARGIN * spread
        return Expected(exact, bound + rounded.bound)


def sign_keys(tensor: TensorType, rng: np.random.Generator) -> Array:
    """Keys of 1 and -1, except that all keys share a large first element."""
    keys = small_integers(tensor, rng, 1)
    if tensor.shape[-1] > 1:
        keys[..., 0] = _OFFSET_KEY
    return keys


def queries_aimed_at(targets: list[Array], scale: float) -> Array:
    """Queries that give each of their target keys far more weight than any other.

    Under a flat softmax, one wrong token among thousands would not show. Callers aim at the tokens
    on both sides of a boundary, so that an off-by-one error changes the result.
    """
    count, depth = len(targets), targets[0].shape[-1]
    queries = np.ones(np.broadcast_shapes(*(each.shape for each in targets)), np.float32)
    if depth > 1:
        signs = np.stack(np.broadcast_arrays(*targets), axis=-2)[..., 1:].astype(np.float32)
        # Each target's logit is about 2 sqrt(D) above the rest. Two targets may be the same key.
        overlaps = signs @ signs.mT + _DAMPING * depth * np.eye(count, dtype=np.float32)
        logits = np.full((count, 1), 2 * math.sqrt(depth), np.float32)
        queries[..., 1:] = (np.linalg.solve(overlaps, logits).mT @ signs)[..., 0, :] / scale
        queries[..., 0] = math.ceil(LOGIT_OFFSET / (scale * _OFFSET_KEY))
    return queries.astype(targets[0].dtype)
