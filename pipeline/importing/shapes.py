"""The matmul and attention cases that a model uses. Only child processes import it.

The model is watched as it runs eagerly: which keys a mask hides, which heads repeat and how many
tokens an expert gets are values, which an exported graph does not have.
"""

import math
from pathlib import Path
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from ..core.errors import UsageError
from .building import build, describe_error
from .exporting import ATTENTION, tensor_type

Table = dict[str, Any]

_MATMULS = ("mm", "addmm", "bmm", "baddbmm", "_int_mm", "mv", "addmv", "dot")
# Words in the names of other ops that sum products.
_PRODUCTS = frozenset(("mm", "addbmm", "matmul", "convolution", "attention", "rnn", "trilinear"))
# An additive mask hides a key with at least this much, which BERT's -10000 is.
_HIDDEN = -1e4


def find_shapes(path: Path, function: str) -> tuple[list[Table], list[str]]:
    """The cases as tables for the matrix, in the order of their calls, and what they leave out."""
    # The fused path of PyTorch's own transformer layers would be one opaque op.
    torch.backends.mha.set_fastpath_enabled(False)
    model = build(path, function)
    try:
        with torch.inference_mode(), _Recorder() as recorder:
            model(*model.examples)
    except Exception as error:
        raise UsageError(f"the model cannot be traced: {describe_error(error, path)}") from None
    return recorder.tables, [*dict.fromkeys(recorder.notes)]


class _Recorder(TorchDispatchMode):  # type: ignore[misc]
    supports_higher_order_operators = True

    def __init__(self) -> None:
        super().__init__()
        self.tables: list[Table] = []
        self.notes: list[str] = []

    def __torch_dispatch__(self, op: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, op.name().rpartition("::")[2].partition(".")[0]
        if op is ATTENTION:
            self._attention(*args, **kwargs)
        elif name in _MATMULS:
            self._matmul(*args[-2:])
        elif "grouped_mm" in name:
            self._experts(*args, **kwargs)
        else:
            with self:
                parts = (
                    op.decompose(*args, **kwargs) if hasattr(op, "decompose") else NotImplemented
                )
            if parts is not NotImplemented:
                return parts
            if _PRODUCTS & {*name.split("_")}:
                self.notes.append(f"{op.name()} is left out: no op of ukbench does its work")
        return op(*args, **kwargs)

    def _matmul(self, a: Any, b: Any) -> None:
        a, b = a[None] if a.ndim == 1 else a, b[:, None] if b.ndim == 1 else b
        batch, (m, k), n = math.prod(a.shape[:-2]), a.shape[-2:], b.shape[-1]
        is_transposed = {
            name: x.stride(-1) != 1 and min(x.shape[-2:]) > 1 for name, x in (("a", a), ("b", b))
        }
        # A batch that shares one B is a single matmul with more rows.
        if batch > 1 and b.stride(0) == 0 and not is_transposed["a"]:
            batch, m = 1, batch * m
        sizes = {"B": batch, "M": m, "N": n, "K": k}
        layout = {f"transpose_{name}": value for name, value in is_transposed.items()}
        if all(sizes.values()):
            self.tables.append({"op": "matmul", **sizes, "dtype": tensor_type(a).dtype, **layout})

    def _experts(self, a: Any, b: Any, offs: Any = None, *_: Any, **_options: Any) -> None:
        """Each expert multiplies its own run of A's rows."""
        if offs is None:
            self._matmul(a, b)
        elif (a.ndim, b.ndim) == (2, 3):
            for rows, weights in zip(a.tensor_split(offs.tolist()), b, strict=False):
                self._matmul(rows, weights)
        else:
            self.notes.append("a grouped matmul is left out: its groups are not runs of rows")

    def _attention(
        self,
        query: Any,
        key: Any,
        value: Any,
        attn_mask: Any = None,
        dropout_p: float = 0,
        is_causal: bool = False,
        **_options: Any,
    ) -> None:
        queries, keys, depth = query.shape[-2], key.shape[-2], query.shape[-1]
        if value.shape[-1] != depth:
            self.notes.append(
                f"one attention is left out: its keys have {depth} values each, and its values "
                f"{value.shape[-1]}"
            )
            return
        causal, mask = (
            (is_causal, "none") if attn_mask is None else self._mask(attn_mask, queries, keys)
        )
        self.tables.append(
            {
                "op": "attention",
                "B": math.prod(query.shape[:-3]),
                "H": query.shape[-3] if query.ndim > 2 else 1,
                "Hkv": _own_heads(key, value),
                "Sq": queries,
                "Sk": keys,
                "D": depth,
                "dtype": tensor_type(query).dtype,
                "causal": causal,
                "mask": mask,
            }
        )

    def _mask(self, mask: Any, queries: int, keys: int) -> tuple[bool | str, str]:
        """The `causal` and the `mask` of a case that does the same work."""
        is_bool = mask.dtype == torch.bool
        visible = (mask if is_bool else mask > _HIDDEN).expand(*mask.shape[:-2], queries, keys)
        only_hides = is_bool or bool(((mask == 0) | (mask <= _HIDDEN)).all())
        kind = "bool" if is_bool else "additive"
        if only_hides and visible.all():
            return False, "none"
        ones = torch.ones(queries, keys, dtype=torch.bool)
        for causal, diagonal in ((True, 0), ("bottom_right", keys - queries)):
            past = ones.tril(diagonal)
            if queries == 1 or (visible & ~past).any():
                continue
            if only_hides and (visible == past).all():
                return causal, "none"
            window = int(visible.sum(-1).max())
            if (visible == past.triu(diagonal - window + 1)).all() and window < keys:
                self.notes.append(
                    f"attention has no parameter for a sliding window, so one of {window} keys is "
                    "tracked as causal, with a mask"
                )
            return causal, kind
        return False, kind


def _own_heads(key: Any, value: Any) -> int:
    """Models repeat each key head for its group of queries before they call attention."""
    heads = key.shape[-3] if key.ndim > 2 else 1

    def repeats(tensor: Any, count: int) -> bool:
        groups = tensor.unflatten(-3, (count, -1))
        return bool((groups == groups[..., :1, :, :]).all())

    counts = (x for x in range(1, heads) if heads % x == 0 and value.shape[-3] == heads)
    return next((x for x in counts if repeats(key, x) and repeats(value, x)), heads)
