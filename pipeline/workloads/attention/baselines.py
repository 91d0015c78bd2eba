"""PyTorch's fastest attention, in f32 and in the case's own type."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np

from ...core.errors import RowError
from ..base import Baseline, BaselineCall
from ..libraries import Library
from .problem import AttentionProblem
from .sliced import sliced_attention

Prepare = Callable[[AttentionProblem, Library, Sequence[Any]], BaselineCall]

_METHOD = "scaled_dot_product_attention"


def attention_baselines(op: AttentionProblem) -> list[Baseline]:
    results = op.signature.results
    if op.softcap:
        # Scores of 16 bits would fail the check, so this has no native form.
        method = "bmm, tanh, softmax and bmm in f32, on slices of the queries"
        prepare = partial(_widened, sliced_attention) if op.dtype != "f32" else sliced_attention
        return [Baseline("torch", "torch", method, results, partial(prepare, op))]
    method = f"{_METHOD} on slices of the queries" if op.window else _METHOD
    attend: Prepare = sliced_attention if op.window else _native
    native = Baseline("torch", "torch", method, results, partial(attend, op), not op.window)
    if op.dtype == "f32":
        return [native]
    widened = partial(_widened, attend, op)
    return [
        Baseline("torch", "torch", f"widened, then {method}", results, widened),
        replace(native, variant="torch-native"),
    ]


def gpu_attention_baselines(op: AttentionProblem) -> list[Baseline]:
    """PyTorch chooses among its fused kernels by a fixed order, and not by their speed."""
    chosen = replace(attention_baselines(op)[-1], variant="torch")
    if op.dtype == "f32" or op.softcap or op.window or op.mask != "none":
        return [chosen]
    method = f"{_METHOD} by cuDNN"
    return [
        chosen,
        replace(chosen, variant="torch-cudnn", method=method, prepare=partial(_cudnn, op)),
    ]


def _cudnn(op: AttentionProblem, library: Library, inputs: Sequence[Any]) -> BaselineCall:
    attend, choosing = _native(op, library, inputs), import_module("torch.nn.attention")

    def call(outputs: Sequence[Any]) -> Sequence[Any] | None:
        with choosing.sdpa_kernel(choosing.SDPBackend.CUDNN_ATTENTION):
            return attend(outputs)

    try:
        call([])
    except RuntimeError as error:
        raise RowError("unsupported", f"cuDNN does not take it: {error}") from None
    return call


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


def _widened(
    prepare: Prepare, op: AttentionProblem, library: Library, inputs: Sequence[Any]
) -> BaselineCall:
    floats = inputs if op.mask == "additive" else inputs[:3]
    wide = [library.empty(tuple(each.shape), np.float32) for each in floats]
    attend = prepare(op, library, [*wide, *inputs[len(wide) :]])
    # Keys that no query sees need no widening.
    seen = op.keys_seen(0, op.Sq)
    copies = [
        [x[:, :, seen.start : seen.stop] for x in pair] if name in "kv" else pair
        for name, pair in zip("qkvm", zip(wide, floats, strict=True), strict=False)
    ]

    def call(outputs: Sequence[Any]) -> None:
        for target, source in copies:
            target.copy_(source)
        for attended in attend(outputs) or ():
            library.copy(outputs[0], attended)

    return call
