"""Decomposes the ops of a mixture of experts that torch-mlir lacks. Only children import it."""

from collections.abc import Callable
from typing import Any

import torch

# PyTorch's op, and the one that `transformers` uses in its place for f32.
_GROUPED = ("aten::_grouped_mm", "transformers::grouped_mm_fallback")
NOTE = "each expert multiplies every token, since the module has static shapes; PyTorch does less"


def grouped_matmuls(program: Any) -> set[Any]:
    ops = {node.target for node in program.graph.nodes}
    return {op for op in ops if isinstance(op, torch._ops.OpOverload) and op.name() in _GROUPED}


def expert_decompositions(program: Any) -> dict[Any, Callable[..., Any]]:
    grouped = dict.fromkeys(grouped_matmuls(program), _grouped_matmul)
    return {torch.ops.aten.histc.default: _histogram, **grouped}


def _histogram(values: Any, bins: int = 100, low: float = 0, high: float = 0) -> Any:
    if low == high:
        return NotImplemented
    column = values.reshape(-1, 1).float()
    places = ((column - low) * bins / (high - low)).floor().clamp(max=bins - 1)
    hits = (places == torch.arange(bins).float()) & (column <= high)
    return hits.to(values.dtype).sum(0).to(values.dtype)


def _grouped_matmul(rows: Any, weights: Any, offs: Any = None, *others: Any) -> Any:
    if offs is None or (rows.ndim, weights.ndim) != (2, 3) or any(x is not None for x in others):
        return NotImplemented
    expert = (torch.arange(len(rows))[:, None] >= offs).sum(1)
    is_own = torch.arange(len(weights))[:, None] == expert
    return torch.where(is_own[..., None], rows @ weights, 0).sum(0)
