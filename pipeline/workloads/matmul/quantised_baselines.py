"""Quantised weights in ONNX Runtime, and dequantised for NumPy's and PyTorch's sgemm."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from ...core.buffers import as_bytes, from_buffer
from ...core.packages import installed_version
from ...core.tensors import Array
from ..base import Baseline, BaselineCall
from ..libraries import Library, OnnxRuntime
from .problem import MatmulProblem
from .quantised import dequantised, rounded_activations

# The sizes of block that MatMulNBits has fast kernels for.
_BLOCKS = (256, 128, 64, 32, 16)


def quantised_baselines(op: MatmulProblem) -> list[Baseline]:
    results = op.signature.results
    method = f"dequantised {'once' if op.constant_b else 'by NumPy'}, then sgemm"
    baselines = [Baseline(x, x, method, results, partial(_sgemm, op)) for x in ("numpy", "torch")]
    # It rounds the activations in blocks of the weights' size, and packs the weights once.
    block = next((size for size in _BLOCKS if op.group % size == 0), 0)
    is_same = block and op.constant_b and (op.activations != "i8" or block == op.group)
    if is_same and installed_version("onnx"):
        level = 4 if op.activations == "i8" else 0
        prepare = partial(_matmul_n_bits, op, block, level)
        method = f"MatMulNBits at accuracy_level {level}"
        baselines.append(Baseline("onnxruntime", "onnxruntime", method, results, prepare))
    return baselines


def stored_weights(op: MatmulProblem, library: Library, inputs: Sequence[Any]) -> list[Array]:
    """The codes with a byte for each, the scales and any zero points."""
    pairs = zip(inputs[1:], op.b_parts.values(), strict=False)
    return [from_buffer(as_bytes(library.unwrap(x)), tensor) for x, tensor in pairs]


def _finisher(op: MatmulProblem, library: Library, inputs: Sequence[Any]) -> tuple[Any, Any]:
    """Where the sums go for given outputs, and what then turns them into the result."""
    sums = None if op.out == "f32" else library.empty(op.sums.shape, np.float32)

    def finish(total: Any, output: Any) -> None:
        for bias in inputs[1 + len(op.b_parts) :]:
            total += bias
        if sums is not None:
            library.copy(output, total)

    return (lambda outputs: outputs[0] if sums is None else sums), finish


def _sgemm(op: MatmulProblem, library: Library, inputs: Sequence[Any]) -> BaselineCall:
    def weights() -> Any:
        return library.wrap(dequantised(op, *stored_weights(op, library, inputs)))

    kept, (sums_for, finish) = weights() if op.constant_b else None, _finisher(op, library, inputs)

    def call(outputs: Sequence[Any]) -> None:
        a, total = inputs[0], sums_for(outputs)
        if op.dtype != "f32" or op.activations == "i8":
            a = library.wrap(rounded_activations(op, library.unwrap(a)))
        library.module.matmul(a, (weights() if kept is None else kept).T, out=total)
        finish(total, outputs[0])

    return call


def _packed(codes: Array, bits: int) -> Array:
    """Rows of unsigned codes, with two nibbles to a byte."""
    if bits == 8:
        return codes
    codes = np.pad(codes, [(0, 0)] * (codes.ndim - 1) + [(0, codes.shape[-1] % 2)])
    packed: Array = codes[..., ::2] & 15 | codes[..., 1::2] << 4
    return packed


def _matmul_n_bits(
    op: MatmulProblem, block: int, level: int, library: Library, inputs: Sequence[Any]
) -> BaselineCall:
    assert isinstance(library, OnnxRuntime)
    (codes, *factors), bits = stored_weights(op, library, inputs), int(op.weights[1:])
    scales, *zeros = (np.repeat(each, op.group // block, axis=1) for each in factors)
    # Its codes are unsigned, and without zero points lie around the middle of their range.
    codes = codes.view(np.uint8) ^ (0 if zeros else 1 << bits - 1)
    constants = {
        "b": _packed(codes.reshape(op.N, -1, block), bits),
        "scales": scales.astype(np.float32),
    }
    constants |= {"zeros": _packed(zeros[0].view(np.uint8), bits)} if zeros else {}
    attributes = (
        f"K = {op.K}, N = {op.N}, bits = {bits}, block_size = {block}, accuracy_level = {level}"
    )
    session = library.session(
        f"matmul (float[{op.M}, {op.K}] a) => (float[{op.M}, {op.N}] c) "
        f"{{ c = com.microsoft.MatMulNBits<{attributes}>(a, {', '.join(constants)}) }}",
        constants,
    )
    a = inputs[0] if op.dtype == "f32" else library.empty(inputs[0].shape, np.float32)
    binding, (sums_for, finish) = session.io_binding(), _finisher(op, library, inputs)
    binding.bind_cpu_input("a", a)

    def call(outputs: Sequence[Any]) -> None:
        if a is not inputs[0]:
            library.copy(a, inputs[0])
        total = sums_for(outputs)
        binding.bind_output("c", "cpu", 0, np.float32, total.shape, total.ctypes.data)
        session.run_with_iobinding(binding)
        finish(total, outputs[0])

    return call
