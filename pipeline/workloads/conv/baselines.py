"""A convolution of floats in PyTorch, which calls oneDNN."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from ...process.host import cpu_identity
from ..base import Baseline, BaselineCall
from ..libraries import Library
from .problem import ConvProblem


def conv_baselines(op: ConvProblem) -> list[Baseline]:
    if op.acc != "f32":
        return []
    (result,), features = op.signature.results, {*cpu_identity()[1]}
    method = "conv2d" if op.dtype == "f32" else "widened, then conv2d"
    baselines = [Baseline("torch", "torch", method, (result,), partial(_plain, op), True)]
    has_bf16 = op.dtype == "bf16" and features & {"avx512_bf16", "amx_bf16"}
    if op.constant_weights and ((op.dtype == "f32" and "sse2" in features) or has_bf16):
        method, results = (
            f"oneDNN on packed weights, with a {op.dtype} result",
            (result.of(op.dtype),),
        )
        baselines.append(
            Baseline("torch-packed", "torch", method, results, partial(_packed, op), True)
        )
    return baselines


def _as_nchw(op: ConvProblem, image: Any) -> Any:
    """A view, so an NHWC image is in PyTorch's channels-last format."""
    image = image.movedim(-1, 1) if op.layout == "nhwc" else image
    return image if op.H else image.unsqueeze(2)


def _as_result(op: ConvProblem, result: Any) -> list[Any]:
    result = result if op.H else result.squeeze(2)
    return [(result.movedim(1, -1) if op.layout == "nhwc" else result).contiguous()]


def _operands(op: ConvProblem, inputs: Sequence[Any]) -> tuple[Any, Any, Any]:
    weights = inputs[1] if op.H else inputs[1].unsqueeze(2)
    return _as_nchw(op, inputs[0]), weights, inputs[2] if op.bias else None


def _plain(op: ConvProblem, library: Library, inputs: Sequence[Any]) -> BaselineCall:
    torch, (image, weights, bias) = library.module, _operands(op, inputs)
    order = torch.channels_last if op.layout == "nhwc" else torch.contiguous_format
    if op.constant_weights:
        weights = weights.float().contiguous(memory_format=order)
    convolve = partial(
        torch.conv2d, stride=op.stride, padding=op.padding, dilation=op.dilation, groups=op.groups
    )
    return lambda _: _as_result(op, convolve(image.float(), weights.float(), bias))


def _packed(op: ConvProblem, library: Library, inputs: Sequence[Any]) -> BaselineCall:
    """These are the ops that torch.compile uses for frozen weights."""
    ops, (image, weights, bias) = library.module.ops.mkldnn, _operands(op, inputs)
    window = (op.padding, op.stride, op.dilation, op.groups)
    packed = ops._reorder_convolution_weight(weights, *window, [*image.shape])
    return lambda _: _as_result(
        op, ops._convolution_pointwise(image, packed, bias, *window, "none", [], "")
    )
