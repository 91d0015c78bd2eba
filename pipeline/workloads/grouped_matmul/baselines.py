"""A matmul for each expert, which is also what PyTorch's `grouped_mm` does on a CPU.

This loop writes into the given result, and keeps f32 sums, which `grouped_mm` cannot.
"""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from typing import Any

from ..base import Baseline, BaselineCall
from ..libraries import Library
from ..matmul.baselines import Product, native_product, widened_product
from ..matmul.problem import MatmulProblem
from .problem import GroupedProblem


def grouped_baselines(op: GroupedProblem) -> list[Baseline]:
    (result,) = op.signature.results
    method = f"{'' if op.dtype == 'f32' else 'widened, then '}sgemm for each expert"
    widened, native = (partial(_each_expert, op, x) for x in (widened_product, native_product))
    baselines = [Baseline(name, name, method, (result,), widened) for name in ("numpy", "torch")]
    if op.dtype == "i8":
        method = "_int_mm for each expert"
    else:
        method, result = f"native {op.dtype}, with a {op.dtype} result", result.of(op.dtype)
    if op.dtype != "f32":
        baselines.append(Baseline("torch-native", "torch", method, (result,), native))
    return baselines


def _each_expert(
    op: GroupedProblem,
    product: Callable[[MatmulProblem, Library], Product],
    library: Library,
    inputs: Sequence[Any],
) -> BaselineCall:
    # The experts share its buffers, which so stay in the cache.
    multiply, (a, b, ends) = product(op.expert(op.M), library), inputs

    def call(outputs: Sequence[Any]) -> None:
        for expert, (start, end) in enumerate(pairwise([0, *ends.tolist()])):
            if start < end:
                multiply(a[start:end], b[expert], outputs[0][start:end])

    return call
