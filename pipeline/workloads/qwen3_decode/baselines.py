"""Qwen3's decoder layers in eager PyTorch, with the weights repacked before the timing."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from ..base import Baseline, BaselineCall
from ..libraries import Library
from ..paged_attention.baselines import TorchPaging
from .problem import Qwen3DecodeProblem

_METHODS = {
    ("torch", "f32"): "eager, with weights widened and packed for oneDNN before the timing",
    ("torch-native", "bf16"): "eager in bf16, with weights transposed before the timing",
}


def qwen3_baselines(op: Qwen3DecodeProblem) -> list[Baseline]:
    return [
        Baseline(variant, "torch", method, op.signature.results, partial(_prepare, op, dtype))
        for (variant, dtype), method in _METHODS.items()
    ]


def _linear(torch: Any, weights: Any, dtype: str, rows: int) -> Callable[[Any], Any]:
    """A linear layer with a bf16 input and an f32 result, which computes in `dtype`."""
    if dtype == "bf16":
        transposed = weights.T.contiguous()
        return lambda x: torch.nn.functional.linear(x, transposed).float()
    # At 16 rows this is over twice as fast as torch.matmul, and beats MKL on packed weights.
    packed = torch.ops.mkldnn._reorder_linear_weight(weights.T.contiguous().float(), rows)
    return lambda x: torch.ops.mkldnn._linear_pointwise(x.float(), packed, None, "none", [], "")


def _prepare(
    op: Qwen3DecodeProblem, dtype: str, library: Library, inputs: Sequence[Any]
) -> BaselineCall:
    torch, given = library.module, dict(zip(op.tensors, inputs, strict=True))
    linear = {k: _linear(torch, v, dtype, op.B) for k, v in given.items() if k.startswith("w_")}
    attend = TorchPaging(library, op.shapes, op.scale, dtype, op.shapes.pages)
    attended = torch.empty(op.B, op.H * op.D)

    def inverse_rms(x: Any) -> Any:
        return torch.rsqrt(x.square().mean(-1, keepdim=True) + op.epsilon)

    def rotate(heads: Any, gain: Any) -> Any:
        heads = heads * inverse_rms(heads) * gain
        low, high = heads.chunk(2, -1)
        cos, sin = (given[name][given["lengths"] - 1, None] for name in ("cos", "sin"))
        return (heads * cos + torch.cat([-high, low], -1) * sin).bfloat16()

    def layer(x: Any, keys: Any, values: Any) -> Any:
        normed, factor = (x * given["g_in"]).bfloat16(), inverse_rms(x)
        q, k, v = ((linear[w](normed) * factor).view(op.B, -1, op.D) for w in ("w_q", "w_k", "w_v"))
        keys.view(-1, op.Hkv, op.D)[given["slots"]] = rotate(k, given["g_k"])
        values.view(-1, op.Hkv, op.D)[given["slots"]] = v.bfloat16()
        attend(attended, rotate(q, given["g_q"]), keys, values, given["table"], given["lengths"])
        y = x + linear["w_o"](attended.bfloat16())
        post, factor = (y * given["g_post"]).bfloat16(), inverse_rms(y)
        gate, up = (linear[name](post) * factor for name in ("w_gate", "w_up"))
        return y + linear["w_down"]((torch.nn.functional.silu(gate) * up).bfloat16())

    def call(outputs: Sequence[Any]) -> None:
        x = given["hidden"].float()
        for _ in range(op.layers):
            x = layer(x, outputs[1], outputs[2])
        outputs[0].copy_(x)

    return call
