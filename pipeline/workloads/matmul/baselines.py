"""The fastest ways found to do a matmul case in NumPy, PyTorch and ONNX Runtime.

In NumPy and PyTorch, only f32 and f64 reach a BLAS on every CPU, so other types go through those.
The conversions are timed, and write into buffers that are allocated once.
"""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ...core.dtypes import ELEMENT_TYPES
from ...core.packages import installed_version
from ...process.host import cpu_identity
from ..base import Baseline, BaselineCall
from ..libraries import Library, OnnxRuntime
from .prepacking import prepacking_baselines
from .problem import MatmulProblem

# Writes A B into its third argument. A may have fewer rows than the case that it was made for.
Product = Callable[[Any, Any, Any], None]

# The longest sums that are exact: i8 products in f32, and 16-bit products in f64.
_EXACT_DEPTH_F32 = 2**24 // 128**2
_EXACT_DEPTH_F64 = 2**53 // 2**32


def matmul_baselines(op: MatmulProblem) -> list[Baseline]:
    results = op.signature.results
    if op.layout == "blocked":
        return [
            replace(
                each,
                method=f"unblocked, {each.method}",
                results=(results[0].of(each.results[0].dtype),),
                prepare=partial(_unblocking, op, each),
            )
            for each in matmul_baselines(op.unblocked)
        ]
    method = {"f32": "sgemm", "i32": "dgemm on 16-bit halves"}.get(op.dtype, "widened, then sgemm")
    product = _i32_product if op.dtype == "i32" else widened_product
    baselines = [
        Baseline(library, library, method, results, partial(_with_epilogue, op, product))
        for library in ("numpy", "torch")
    ]
    if op.bias != "none" and ELEMENT_TYPES[op.dtype].is_float:
        method = method.replace("sgemm", "addmm")
        baselines.append(Baseline("torch-addmm", "torch", method, results, partial(_addmm, op)))
    # PyTorch would round the sums or the bias to 16 bits before adding them, and fail the check.
    if op.bias == "none" and op.dtype in ("bf16", "f16") and op.out in ("f32", op.dtype):
        narrow = (replace(results[0], dtype=op.dtype),)
        method = f"native {op.dtype}, with a {op.dtype} result"
        baselines.append(Baseline("torch-native", "torch", method, narrow, partial(_native, op)))
    elif op.dtype == "i8":
        native = partial(_with_epilogue, op, native_product)
        baselines.append(Baseline("torch-native", "torch", "_int_mm", results, native))
    if op.dtype == "i8" and not op.has_epilogue and not op.transpose_a and not op.transpose_b:
        baselines += _onnx_baselines(op)
    return baselines + (prepacking_baselines(op) if op.constant_b else [])


def _onnx_baselines(op: MatmulProblem) -> list[Baseline]:
    """ONNX Runtime's fastest exact kernel. Without VNNI, its u8 x i8 kernel saturates."""
    features = set(cpu_identity()[1])
    if "sse2" not in features:
        types = ("int8", "int8")
    else:
        types = ("uint8", "int8" if features & {"avx512_vnni", "avx_vnni"} else "uint8")
    method, prepare = f"MatMulInteger on {' x '.join(types)}", partial(_matmul_integer, op, types)
    baseline = Baseline("onnxruntime", "onnxruntime", method, op.signature.results, prepare)
    return [baseline] if installed_version("onnx") else []


def _matmul_integer(
    op: MatmulProblem, types: Sequence[str], library: Library, inputs: Sequence[Any]
) -> BaselineCall:
    """The conversion to u8 is not timed, since ONNX Runtime's users would quantise to u8."""
    assert isinstance(library, OnnxRuntime)
    a, b = (f"{name}{list(array.shape)}" for name, array in zip(types, inputs, strict=True))
    zeros = [128 * (name == "uint8") for name in types]
    session = library.session(
        f"matmul ({a} a, {b} b) => (int32{list(op.sums.shape)} c) "
        f"<{types[0]} a_zero = {{{zeros[0]}}}, {types[1]} b_zero = {{{zeros[1]}}}> "
        "{ c = MatMulInteger(a, b, a_zero, b_zero) }"
    )
    binding, operands = session.io_binding(), {}
    for name, array, zero in zip("ab", inputs, zeros, strict=True):
        operands[name] = library.empty(array.shape, np.uint8) if zero else array
        if zero:
            np.bitwise_xor(array.view(np.uint8), zero, out=operands[name])
        binding.bind_cpu_input(name, operands[name])

    def call(outputs: Sequence[Any]) -> None:
        binding.bind_output("c", "cpu", 0, np.int32, outputs[0].shape, outputs[0].ctypes.data)
        session.run_with_iobinding(binding)

    return call


def cublas_baselines(op: MatmulProblem) -> list[Baseline]:
    """The cuBLAS baseline, for the cases that a single call of cuBLAS computes."""
    if op.layout == "blocked" or op.has_epilogue or op.acc != "f32":
        return []
    return [Baseline("torch", "torch", "cuBLAS", op.signature.results, partial(_cublas, op))]


def _cublas(op: MatmulProblem, library: Library, inputs: Sequence[Any]) -> BaselineCall:
    torch = library.module
    multiply, (a, b) = torch.bmm if op.has_batch else torch.mm, _oriented(op, *inputs)
    widening = {} if op.dtype == "f32" else {"out_dtype": torch.float32}

    def call(outputs: Sequence[Any]) -> None:
        multiply(a, b, **widening, out=outputs[0])

    return call


def _unblocking(
    op: MatmulProblem, plain: Baseline, library: Library, inputs: Sequence[Any]
) -> BaselineCall:
    tensors = (*op.unblocked.signature.inputs, *plain.results)
    a, b, c = (library.empty(each.shape, each.numpy) for each in tensors)
    # From [M, K, m, k] to [M, m, K, k], and from [N, K, k, n] to [K, k, N, n].
    sources = (inputs[0].swapaxes(1, 2), inputs[1].swapaxes(0, 1).swapaxes(1, 2))
    columns, rows, m, n = op.sums.shape

    def unblock() -> None:
        for matrix, source in zip((a, b), sources, strict=True):
            library.copy(matrix.reshape(source.shape), source)

    # A baseline may read its inputs as it prepares.
    unblock()
    multiply = plain.prepare(library, [a, b])

    def call(outputs: Sequence[Any]) -> None:
        unblock()
        multiply([c])
        library.copy(outputs[0], c.reshape(rows, m, columns, n).swapaxes(1, 2).swapaxes(0, 1))

    return call


def _oriented(op: MatmulProblem, a: Any, b: Any) -> tuple[Any, Any]:
    return (a.mT if op.transpose_a else a), (b.mT if op.transpose_b else b)


def _native(op: MatmulProblem, library: Library, inputs: Sequence[Any]) -> BaselineCall:
    multiply = native_product(op, library)

    def call(outputs: Sequence[Any]) -> None:
        multiply(inputs[0], inputs[1], outputs[0])

    return call


def native_product(op: MatmulProblem, library: Library) -> Product:
    """PyTorch's own kernel for the type. A float result has that type too."""
    if op.dtype != "i8":
        return lambda a, b, total: library.module.matmul(*_oriented(op, a, b), out=total)

    def multiply(a: Any, b: Any, total: Any) -> None:
        operands = (*_oriented(op, a, b), total)
        # PyTorch has no batched form of it.
        for left, right, out in zip(*operands, strict=True) if op.has_batch else [operands]:
            library.module._int_mm(left, right, out=out)

    return multiply


def _addmm(op: MatmulProblem, library: Library, inputs: Sequence[Any]) -> BaselineCall:
    """The product accumulates onto the bias, which saves a pass over the result."""
    torch, widen = library.module, _widener(op, library)
    multiply_add = torch.baddbmm if op.has_batch else torch.addmm
    sums = None if op.out == "f32" else library.empty(op.sums.shape, np.float32)

    def call(outputs: Sequence[Any]) -> None:
        a, b, bias = inputs
        multiply_add(bias, *widen(a, b), out=outputs[0] if sums is None else sums)
        if sums is not None:
            library.copy(outputs[0], sums)

    return call


def _with_epilogue(
    op: MatmulProblem,
    product: Callable[[MatmulProblem, Library], Product],
    library: Library,
    inputs: Sequence[Any],
) -> BaselineCall:
    multiply = product(op, library)
    wide = ELEMENT_TYPES[op.dtype].accumulators[0]
    sums = None if op.out == wide else library.empty(op.sums.shape, ELEMENT_TYPES[wide].numpy)

    def call(outputs: Sequence[Any]) -> None:
        total = outputs[0] if sums is None else sums
        multiply(inputs[0], inputs[1], total)
        for bias in inputs[2:]:
            total += bias
        if op.shift:
            total >>= op.shift
        if sums is not None:
            library.copy(outputs[0], total)

    return call


def _widener(op: MatmulProblem, library: Library) -> Callable[[Any, Any], tuple[Any, Any]]:
    if op.dtype == "f32":
        return partial(_oriented, op)
    wide_a, wide_b = (library.empty(each.shape, np.float32) for each in op.signature.inputs[:2])
    # A constant B is widened only by the first call, which is not timed.
    is_due = itertools.chain([True], itertools.repeat(not op.constant_b))

    def widen(a: Any, b: Any) -> tuple[Any, Any]:
        rows = wide_a[: len(a)]
        library.copy(rows, a)
        if next(is_due):
            library.copy(wide_b, b)
        return _oriented(op, rows, wide_b)

    return widen


def widened_product(op: MatmulProblem, library: Library) -> Product:
    """The product by sgemm."""
    if op.dtype == "i8":
        return _i8_product(op, library)
    widen = _widener(op, library)
    return lambda a, b, total: library.module.matmul(*widen(a, b), out=total)


def _i8_product(op: MatmulProblem, library: Library) -> Product:
    widen = _widener(op, library)
    buffers = [library.empty(op.sums.shape, each) for each in (np.float32, np.int32)]

    def multiply(a: Any, b: Any, total: Any) -> None:
        a, b = widen(a, b)
        part, whole_part = (each[: len(total)] for each in buffers)
        for k in range(0, op.K, _EXACT_DEPTH_F32):
            depth = slice(k, k + _EXACT_DEPTH_F32)
            library.module.matmul(a[..., depth], b[..., depth, :], out=part)
            library.copy(whole_part if k else total, part)
            if k:
                total += whole_part

    return multiply


def _i32_product(op: MatmulProblem, library: Library) -> Product:
    a_halves, b_halves = (
        [library.empty(each.shape, np.float64) for _ in range(2)]
        for each in op.signature.inputs[:2]
    )
    part = library.empty(op.sums.shape, np.float64)
    whole_part, whole = (library.empty(op.sums.shape, np.int64) for _ in range(2))

    def multiply(a: Any, b: Any, total: Any) -> None:
        for (low, high), operand in ((a_halves, a), (b_halves, b)):
            library.copy(low, operand & 0xFFFF)
            library.copy(high, operand >> 16)
        whole[...] = 0
        for i, j in ((0, 0), (0, 1), (1, 0)):
            left, right = _oriented(op, a_halves[i], b_halves[j])
            for k in range(0, op.K, _EXACT_DEPTH_F64):
                depth = slice(k, k + _EXACT_DEPTH_F64)
                library.module.matmul(left[..., depth], right[..., depth, :], out=part)
                library.copy(whole_part, part)
                library.module.add(whole, whole_part << 16 * (i + j), out=whole)
        library.copy(total, whole)

    return multiply
