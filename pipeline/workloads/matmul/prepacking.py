"""The libraries' own ways to pack a constant B once."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from ...core.packages import installed_version
from ...process.host import cpu_identity
from ..base import Baseline, BaselineCall
from ..libraries import Library, OnnxRuntime
from .problem import MatmulProblem


def prepacking_baselines(op: MatmulProblem) -> list[Baseline]:
    if op.has_batch or op.transpose_a or op.has_epilogue:
        return []
    (result,), features, baselines = op.signature.results, {*cpu_identity()[1]}, []
    has_bf16 = op.dtype == "bf16" and features & {"avx512_bf16", "amx_bf16"}
    if (op.dtype == "f32" and "sse2" in features) or has_bf16:
        method, results = (
            f"oneDNN on packed weights, with a {op.dtype} result",
            (result.of(op.dtype),),
        )
        baselines.append(
            Baseline("torch-packed", "torch", method, results, partial(_linear, op), True)
        )
    # Without VNNI, its kernel for i8 weights saturates.
    has_i8 = op.dtype == "i8" and features & {"avx512_vnni", "avx_vnni", "asimddp"}
    if (op.dtype == "f32" or has_i8) and installed_version("onnx"):
        method = f"{'MatMulInteger' if has_i8 else 'MatMul'} on packed weights"
        baselines.append(
            Baseline("onnxruntime-packed", "onnxruntime", method, (result,), partial(_onnx, op))
        )
    return baselines


def _linear(op: MatmulProblem, library: Library, inputs: Sequence[Any]) -> BaselineCall:
    """These are the ops that torch.compile uses for frozen weights."""
    ops, (a, b) = library.module.ops.mkldnn, inputs
    packed = ops._reorder_linear_weight((b if op.transpose_b else b.T).contiguous(), op.M)
    return lambda _: [ops._linear_pointwise(a, packed, None, "none", [], "")]


def _onnx(op: MatmulProblem, library: Library, inputs: Sequence[Any]) -> BaselineCall:
    """The conversion of A to u8 is not timed, since ONNX Runtime's users would quantise to u8."""
    assert isinstance(library, OnnxRuntime)
    a, constants = inputs[0], {"b": inputs[1].T if op.transpose_b else inputs[1]}
    types, node = ("float", "float"), "MatMul(a, b)"
    if op.dtype == "i8":
        types, node = ("uint8", "int32"), "MatMulInteger(a, b, middle)"
        a, constants["middle"] = a.view(np.uint8) ^ 128, np.array(128, np.uint8)
    signature = f"({types[0]}[{op.M}, {op.K}] a) => ({types[1]}[{op.M}, {op.N}] c)"
    session = library.session(f"matmul {signature} {{ c = {node} }}", constants)
    binding = session.io_binding()

    def call(outputs: Sequence[Any]) -> None:
        (c,) = outputs
        binding.bind_cpu_input("a", a)
        binding.bind_output("c", "cpu", 0, c.dtype, c.shape, c.ctypes.data)
        session.run_with_iobinding(binding)

    return call
