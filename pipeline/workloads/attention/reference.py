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
# Under a soft cap, target keys score this share of the cap, where its slope is a half. The other
# keys score no lower than the second share.
_CAPPED_TARGET, _CAPPED_FLOOR = 0.7, -0.9


class Head:
    """The keys and values of one head. `dtype` is the type that its inputs came in."""

    def __init__(
        self, keys: Array, values: Array, scale: float, dtype: str, softcap: float = 0
    ) -> None:
        keys, values = keys.astype(np.float32), values.astype(np.float32)
        self._keys, self._values = keys.astype(np.float64), values.astype(np.float64)
        self._key_variance, self._squared_values = keys.var(axis=0), np.square(values)
        # The kernels get the scale as an f32.
        self._scale, self._element = float(np.float32(scale)), ELEMENT_TYPES[dtype]
        self._softcap = softcap

    def attend(self, queries: Array, bias: Array | None = None, first: int = 0) -> Expected:
        """`bias` is added to the scores from the key `first` on. The keys beside it are masked."""
        return self._attend(queries, bias, first)[0]

    def _attend(self, queries: Array, bias: Array | None, first: int) -> tuple[Expected, Array]:
        """Return the result of `attend`, and the softmax weights."""
        queries = queries.astype(np.float64) * self._scale
        seen = slice(first, None if bias is None else first + bias.shape[1])
        scores = queries @ self._keys[seen].T
        if self._softcap:
            scores = self._softcap * np.tanh(scores / self._softcap)
        if bias is not None:
            scores += bias
        peaks = scores.max(axis=1, keepdims=True)
        peaks[np.isinf(peaks)] = 0
        scores -= peaks
        weights = np.exp(scores, out=scores)
        # The largest weight is 1, so only the sum of a row with no visible key is less.
        weights /= np.maximum(weights.sum(axis=1, keepdims=True), 1)
        means = weights @ self._values[seen]
        bound = self._bound(queries, peaks, weights.astype(np.float32), means, seen)
        return Expected(means, bound), weights

    def _bound(
        self, queries: Array, peaks: Array, weights: Array, means: Array, seen: slice
    ) -> Array:
        count, depth = weights.shape[1], queries.shape[1]
        single = ELEMENT_TYPES["f32"].unit_roundoff
        # A sum of positive terms may lose all of each small one, always in the same direction.
        lost = np.minimum(weights, single).sum(axis=1, keepdims=True)
        # Squares that would be subnormal are slow, and add nothing.
        squares = np.square(np.maximum(weights, 1e-12, out=weights), out=weights)
        spread = np.sqrt(squares @ self._squared_values[seen])
        spread = spread + np.abs(means) * np.sqrt(squares.sum(axis=1, keepdims=True))
        logit_width = np.sqrt(np.square(queries) @ self._key_variance)[:, None]
        weight_error = self._element.unit_roundoff * (1 + logit_width)
        weight_error += single * (math.sqrt(depth) * (1 + logit_width) + math.sqrt(count))
        # Equal terms added to a large logit all round the same way, so this is the worst case.
        weight_error += single * (1 + depth / ERROR_MARGIN) * np.abs(peaks)
        # A tanh that is made from an exp is off by a few roundings of 1, however small its result.
        weight_error += 2 * single * self._softcap
        bound: Array = ERROR_MARGIN * weight_error * spread + 2 * lost * np.abs(means)
        return bound + self._element.smallest_normal


class BlockFloatHead(Head):
    """The reference for a kernel that rounds both matmuls' operands to block floating point."""

    def __init__(
        self, keys: Array, values: Array, scale: float, dtype: str, softcap: float = 0
    ) -> None:
        super().__init__(keys, values, scale, dtype, softcap)
        rounded = block_float.rounded_down(keys), block_float.rounded_down(values.T).T
        self._rounded = Head(*rounded, scale, dtype, softcap)

    def attend(self, queries: Array, bias: Array | None = None, first: int = 0) -> Expected:
        exact = super().attend(queries, bias, first).values
        rounded, weights = self._rounded._attend(block_float.rounded_down(queries), bias, first)
        # What a weight loses to rounding depends on its last bits, which vary between kernels. So
        # it is bounded, where the inputs' loss is computed.
        losses = np.minimum(block_float.steps(weights), weights)
        spread = np.sqrt(np.square(losses) @ self._squared_values[first:][: weights.shape[1]])
        bound = np.abs(rounded.values - exact) + block_float.ERROR_MARGIN * spread
        return Expected(exact, bound + rounded.bound)


def sign_keys(tensor: TensorType, rng: np.random.Generator) -> Array:
    """Keys of 1 and -1, except that all keys share a large first element."""
    keys = small_integers(tensor, rng, 1)
    if tensor.shape[-1] > 1:
        keys[..., 0] = _OFFSET_KEY
    return keys


def queries_aimed_at(targets: list[Array], scale: float, softcap: float) -> Array:
    """Queries that give each of their target keys far more weight than any other.

    Under a flat softmax, one wrong token among thousands would not show. Callers aim at the tokens
    on both sides of a boundary, so that an off-by-one error changes the result.
    """
    count, depth = len(targets), targets[0].shape[-1]
    queries = np.ones(np.broadcast_shapes(*(each.shape for each in targets)), np.float32)
    if depth > 1:
        signs = np.stack(np.broadcast_arrays(*targets), axis=-2)[..., 1:].astype(np.float32)
        # Two targets may be the same key.
        overlaps = signs @ signs.mT + _DAMPING * depth * np.eye(count, dtype=np.float32)
        offset, leads = _wanted_logits(count, depth, softcap)
        logits = leads.astype(np.float32)[:, None]
        queries[..., 1:] = (np.linalg.solve(overlaps, logits).mT @ signs)[..., 0, :] / scale
        queries[..., 0] = offset / (scale * _OFFSET_KEY)
        if not softcap:
            np.ceil(queries[..., 0], out=queries[..., 0])
    return queries.astype(targets[0].dtype)


def _wanted_logits(count: int, depth: int, softcap: float) -> tuple[float, Array]:
    """The logit of most keys, and each target's lead over it: about 2 sqrt(D) after any cap."""
    lead = 2 * math.sqrt(depth)
    if not softcap:
        return LOGIT_OFFSET, np.full(count, lead)
    rest = softcap * math.atanh(max(_CAPPED_TARGET - lead / softcap, _CAPPED_FLOOR))
    # The cap halves the differences between the targets, so a kernel that lacks it fails.
    differences = np.linspace(0, min(softcap, 4), count)
    return rest, softcap * math.atanh(_CAPPED_TARGET) - rest + differences


def target_keys(
    first: Array | None, last: Array, size: int, shape: tuple[int, ...], rng: np.random.Generator
) -> list[Array]:
    """Of `size` keys: those on both sides of each edge of what a query sees, and one that it sees.

    `first` is None if every query sees the keys from 0 on.
    """
    last = np.clip(last, 0, size - 1)
    start = 0 if first is None else np.clip(first, 0, last)
    targets = [last, np.minimum(last + 1, size - 1), rng.integers(start, last + 1, shape)]
    return targets if first is None else [*targets, np.asarray(start), np.maximum(start - 1, 0)]
