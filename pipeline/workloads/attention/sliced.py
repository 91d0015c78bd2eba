"""Attention with a window or a soft cap in PyTorch, whose fused kernel has neither.

That kernel scores every key that a mask hides. So each slice of the queries is given only the keys
that it sees, with the heads of a group as further rows.
"""

from collections.abc import Sequence
from functools import cache, partial
from typing import Any

import numpy as np

from ..base import BaselineCall
from ..libraries import Library
from .problem import AttentionProblem

# The fused kernel takes its largest blocks of queries from this many rows on.
_FUSED_ROWS = 768
_MIN_QUERIES = 32


def sliced_attention(op: AttentionProblem, library: Library, inputs: Sequence[Any]) -> BaselineCall:
    torch, group, step = library.module, op.H // op.Hkv, _slice_size(op)
    q, k, v, *given = inputs
    q = q.unflatten(1, (op.Hkv, group))

    @cache
    def band(count: int, keys: int, offset: int) -> Any:
        """What the positions add to the scores. Most slices share one, as a model's layers do."""
        ahead = offset + np.arange(keys) - np.arange(count)[:, None]
        visible = (op.lower_diagonal <= ahead) & (ahead <= op.diagonal)
        bias = np.tile(np.where(visible, 0, -np.inf), (group, 1))
        return None if visible.all() else torch.from_numpy(bias).to(q.device, q.dtype)

    def bias_of(rows: slice, keys: slice) -> Any:
        bias = band(rows.stop - rows.start, keys.stop - keys.start, keys.start - rows.start)
        for mask in given:
            own = mask[:, None, rows, keys].repeat(1, 1, group, 1)
            if op.mask == "bool":
                return torch.where(own, q.new_zeros(()) if bias is None else bias, -np.inf)
            return own if bias is None else own.add_(bias)
        return bias

    attend = torch.nn.functional.scaled_dot_product_attention
    if op.softcap:
        attend = partial(_capped, op)

    def call(outputs: Sequence[Any]) -> None:
        out = outputs[0].view(q.shape)
        for first in range(0, op.Sq, step):
            rows = slice(first, min(first + step, op.Sq))
            seen = op.keys_seen(first, rows.stop - first)
            keys = slice(seen.start, seen.stop)
            operands = (q[:, :, :, rows].flatten(2, 3), k[:, :, keys], v[:, :, keys])
            out[:, :, :, rows] = attend(*operands, bias_of(rows, keys)).unflatten(2, (group, -1))

    return call


def _slice_size(op: AttentionProblem) -> int:
    """A longer slice has more rows for each key that it reads, but scores more hidden keys."""
    rows = _FUSED_ROWS // 4 if op.softcap else _FUSED_ROWS
    return max(min(rows * op.Hkv // op.H, (op.window or op.Sk) // 4), _MIN_QUERIES)


def capped_scores(q: Any, k: Any, bias: Any, scale: float, softcap: float) -> Any:
    scores = (q * (scale / softcap) @ k.mT).tanh_().mul_(softcap)
    return scores if bias is None else scores.add_(bias)


def _capped(op: AttentionProblem, q: Any, k: Any, v: Any, bias: Any) -> Any:
    # The softmax of a row that sees no key is NaN.
    return (capped_scores(q, k, bias, op.scale, op.softcap).softmax(-1) @ v).nan_to_num_(0)
