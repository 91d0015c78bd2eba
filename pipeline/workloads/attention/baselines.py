"""PyTorch's fused attention kernel, in f32 and in the case's own type."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from ..base import Baseline, BaselineCall
from ..libraries import Library
from .problem import AttentionProblem

_METHOD = "scaled_dot_product_attention"


def attention_baselines(op: AttentionProblem) -> list[Baseline]:
    results, native = op.signature.results, partial(_native, op)
    if op.dtype == "f32":
        return [Baseline("torch", "torch", _METHOD, results, native, allocates=True)]
    return [
        Baseline("torch", "torch", f"widened, then {_METHOD}", results, partial(_widened, op)),
        Baseline("torch-native", "torch", _METHOD, results, native, allocates=True),
    ]


def _native(op: AttentionProblem, library: Library, inputs: Sequence[Any]) -> BaselineCall:
    torch = library.module
    q, k, v, *given = inputs
    # PyTorch's is_causal cannot be combined with a mask, and has no bottom-right form.
    is_flagged = op.causal is True and not given
    future = None
    if op.causal and not is_flagged:
        future = torch.ones(op.Sq, op.Sk, dtype=torch.bool).triu_(op.diagonal + 1)
    past = None if future is None else ~future

    def call(_outputs: Sequence[Any]) -> list[Any]:
        mask = given[0][:, None] if given else past
        if given and future is not None:
            mask = given[0][:, None].masked_fill(future, False if op.mask == "bool" else -np.inf)
        attended = torch.nn.functional.scaled_dot_product_attention(
            q, k, v, mask, is_causal=is_flagged, enable_gqa=op.Hkv != op.H
        )
        return [attended]

    return call


def _widened(op: AttentionProblem, library: Library, inputs: Sequence[Any]) -> BaselineCall:
    floats = inputs if op.mask == "additive" else inputs[:3]
    wide = [library.empty(tuple(each.shape), np.float32) for each in floats]
    attend = _native(op, library, [*wide, *inputs[len(wide) :]])

    def call(outputs: Sequence[Any]) -> None:
        for target, source in zip(wide, floats, strict=True):
            library.copy(target, source)
        for output, attended in zip(outputs, attend(()) or (), strict=True):
            library.copy(output, attended)

    return call
