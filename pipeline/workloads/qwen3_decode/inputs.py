"""Weights and KV pools with which a fault in paging changes a layer's output."""

import math

import numpy as np

from ...core.tensors import Array
from ..fills import normal_values
from .problem import Qwen3DecodeProblem

_ROPE_BASE = 10000.0
_GAIN_DEVIATION = 0.1


def qwen3_inputs(op: Qwen3DecodeProblem, rng: np.random.Generator) -> dict[str, Array]:
    types = op.tensors
    # Every page affects the result, because cached keys are as large as the new key and values are
    # centred on zero.
    arrays = {name: normal_values(types[name], rng, 1) for name in ("hidden", "keys", "values")}
    for name, tensor in types.items():
        if name.startswith("g_"):
            arrays[name] = 1 + normal_values(tensor, rng, _GAIN_DEVIATION)
        elif name.startswith("w_"):
            # Attention's average over many tokens is small, so w_o scales it back to the size of
            # the hidden state.
            boost = math.sqrt(1 + op.context / 6) if name == "w_o" else 1
            arrays[name] = normal_values(tensor, rng, boost / math.sqrt(tensor.shape[0]))
    arrays["w_q"] = _correlated_with_keys(op, arrays["w_q"], arrays["w_k"])

    angles = np.outer(np.arange(op.capacity), _ROPE_BASE ** (-np.arange(0, op.D, 2) / op.D))
    for name, function in (("cos", np.cos), ("sin", np.sin)):
        arrays[name] = np.tile(function(angles), 2).astype(np.float32)

    table = rng.permutation(op.shapes.pool_pages).astype(np.int32).reshape(types["table"].shape)
    slots = (table[:, :, None] * op.P + np.arange(op.P, dtype=np.int32)).reshape(op.B, -1)
    # Unused slots get huge values, so that reading one by mistake changes the result.
    unused = slots[:, op.context - 1 :]
    values = arrays["values"].reshape(-1, op.Hkv, op.D)
    for own in unused:
        values[own] = values[own].astype(np.float32) * op.context
    lengths = np.full(op.B, op.context, np.int32)
    return {**arrays, "table": table, "lengths": lengths, "slots": unused[:, 0].copy()}


def _correlated_with_keys(op: Qwen3DecodeProblem, w_q: Array, w_k: Array) -> Array:
    """Correlate queries with their own key, so that the new token weighs as much as the rest."""
    likeness = min((1 + math.log(op.context) / 2) / math.sqrt(op.D), 0.9)
    queries = w_q.astype(np.float32).reshape(op.hidden, op.Hkv, -1, op.D)
    queries *= math.sqrt(1 - likeness**2)
    queries += likeness * w_k.astype(np.float32).reshape(op.hidden, op.Hkv, 1, op.D)
    return queries.reshape(w_q.shape).astype(w_q.dtype)
