"""The matmul and attention cases that a model uses. Only child processes import it."""

import math
from pathlib import Path
from typing import Any

import torch

from .building import build
from .exporting import ATTENTION, capture, tensor_type

_aten = torch.ops.aten
_MATMULS = (_aten.mm.default, _aten.addmm.default, _aten.bmm.default, _aten._int_mm.default)


def find_shapes(path: Path, function: str) -> list[dict[str, Any]]:
    """The cases as tables for the tracked matrix, in the order that the model calls them."""
    table = torch.export.default_decompositions()
    table.pop(ATTENTION)
    program = capture(build(path, function), path).run_decompositions(table)
    return [
        _attention(node) if node.target == ATTENTION else _matmul(node)
        for node in program.graph.nodes
        if node.target in (ATTENTION, *_MATMULS)
    ]


def _matmul(node: Any) -> dict[str, Any]:
    a, b = (each.meta["val"] for each in node.args[-2:])
    batch, (m, k), n = math.prod(a.shape[:-2]), a.shape[-2:], b.shape[-1]
    is_transposed = {
        name: x.stride(-1) != 1 and min(x.shape[-2:]) > 1 for name, x in (("a", a), ("b", b))
    }
    # A batch that shares one B is a single matmul with more rows.
    if batch > 1 and b.stride(0) == 0 and not is_transposed["a"]:
        batch, m = 1, batch * m
    sizes = {"B": batch, "M": m, "N": n, "K": k}
    layout = {f"transpose_{name}": value for name, value in is_transposed.items()}
    return {"op": "matmul", **sizes, "dtype": tensor_type(a).dtype, **layout}


def _attention(node: Any) -> dict[str, Any]:
    names = ("query", "key", "value", "attn_mask", "dropout_p", "is_causal")
    given = {**dict(zip(names, node.args, strict=False)), **node.kwargs}
    q, k = (given[name].meta["val"] for name in ("query", "key"))
    heads, own_heads = (x.shape[-3] if x.ndim > 2 else 1 for x in (q, k))
    mask = given.get("attn_mask")
    kind = mask and ("bool" if mask.meta["val"].dtype == torch.bool else "additive")
    return {
        "op": "attention",
        "B": math.prod(q.shape[:-3]),
        "H": heads,
        "Hkv": own_heads,
        "Sq": q.shape[-2],
        "Sk": k.shape[-2],
        "D": q.shape[-1],
        "dtype": tensor_type(q).dtype,
        "causal": bool(given.get("is_causal")),
        "mask": kind or "none",
    }
