"""Qwen3's decoder layers in NumPy, with a bound taken from what rounding to bf16 does to them."""

from collections.abc import Callable, Mapping

import numpy as np

from ...core.dtypes import ELEMENT_TYPES
from ...core.tensors import Array
from ..base import Expected
from .problem import Qwen3DecodeProblem

# Two correct implementations round in different places, so they differ by up to twice the noise of
# one. The margin is six standard deviations of that difference.
ERROR_MARGIN = 12
# The errors of an element's last few roundings are in proportion to that element, and not to the
# average element.
_OWN_ROUNDINGS = 3
_BF16 = ELEMENT_TYPES["bf16"]


def qwen3_reference(op: Qwen3DecodeProblem, inputs: Mapping[str, Array]) -> list[Expected]:
    """f32 is enough: its errors are thousands of times below those of the roundings to bf16."""
    model = _Model(op, inputs)
    rounded = model.run(lambda x: x.astype(_BF16.numpy).astype(np.float32))
    unrounded = model.run(lambda x: x)
    del model
    state, *tokens = (_with_bound(*pair) for pair in zip(rounded, unrounded, strict=True))
    pools = zip((inputs["keys"], inputs["values"]), tokens, strict=True)
    return [state, *(_stored(pool, inputs["slots"], token) for pool, token in pools)]


def _with_bound(rounded: Array, unrounded: Array) -> Expected:
    def size(array: Array) -> float:
        return float(np.sqrt(np.mean(np.square(array, dtype=np.float64))))

    roundoff = _BF16.unit_roundoff
    noise = max(size(rounded - unrounded), roundoff / 4 * size(rounded))
    return Expected(rounded, ERROR_MARGIN * noise + _OWN_ROUNDINGS * roundoff * np.abs(rounded))


def _stored(pool: Array, slots: Array, token: Expected) -> Expected:
    """The pool with the new tokens in `slots`. Every other slot must stay exactly as it was."""
    values, bound = pool.astype(np.float32), np.zeros(pool.shape, np.float32)
    values.reshape(-1, *pool.shape[2:])[slots] = token.values
    bound.reshape(-1, *pool.shape[2:])[slots] = token.bound
    return Expected(values, bound)


class _Model:
    def __init__(self, op: Qwen3DecodeProblem, inputs: Mapping[str, Array]) -> None:
        self._op, self._inputs = op, inputs
        self._weights = {k: v.astype(np.float32) for k, v in inputs.items() if k.startswith("w_")}
        self._keys, self._values = (self._own_tokens(inputs[name]) for name in ("keys", "values"))

    def _own_tokens(self, pool: Array) -> list[Array]:
        """Gather each sequence's tokens as [KV head, token, depth]. The last is the new one."""
        return [
            pool[pages]
            .reshape(-1, *pool.shape[2:])[:length]
            .swapaxes(0, 1)
            .astype(np.float32, order="C")
            for pages, length in zip(self._inputs["table"], self._inputs["lengths"], strict=True)
        ]

    def run(self, narrow: Callable[[Array], Array]) -> tuple[Array, Array, Array]:
        """The last layer's state, and its new keys and values."""
        op, given, weights = self._op, self._inputs, self._weights
        x: Array = given["hidden"].astype(np.float32)
        for _ in range(op.layers):
            normed = narrow(x * given["g_in"])
            q, k, v = (
                (normed @ weights[name] * self._inverse_rms(x)).reshape(op.B, -1, op.D)
                for name in ("w_q", "w_k", "w_v")
            )
            q, k = (self._rotate(each, given[gain]) for each, gain in ((q, "g_q"), (k, "g_k")))
            q, k, v = narrow(q), narrow(k), narrow(v)
            attended = np.stack([self._attend(b, q[b], k[b], v[b]) for b in range(op.B)])
            y = x + narrow(attended) @ weights["w_o"]
            post = narrow(y * given["g_post"])
            gate, up = (post @ weights[name] * self._inverse_rms(y) for name in ("w_gate", "w_up"))
            x = y + narrow(gate / (1 + np.exp(-gate)) * up) @ weights["w_down"]
        return x, k, v

    def _inverse_rms(self, x: Array) -> Array:
        inverse: Array = 1 / np.sqrt(np.mean(x * x, axis=-1, keepdims=True) + self._op.epsilon)
        return inverse

    def _rotate(self, heads: Array, gain: Array) -> Array:
        heads = heads * self._inverse_rms(heads) * gain
        low, high = np.split(heads, 2, axis=-1)
        cos, sin = (self._inputs[x][self._inputs["lengths"] - 1, None] for x in ("cos", "sin"))
        turned: Array = heads * cos + np.concatenate([-high, low], axis=-1) * sin
        return turned

    def _attend(self, sequence: int, q: Array, k: Array, v: Array) -> Array:
        keys, values = self._keys[sequence], self._values[sequence]
        keys[:, -1], values[:, -1] = k, v
        scores = q.reshape(self._op.Hkv, -1, self._op.D) @ keys.mT * self._op.scale
        weights = np.exp(scores - scores.max(axis=-1, keepdims=True))
        attended: Array = weights @ values / weights.sum(axis=-1, keepdims=True)
        return attended.reshape(-1)
