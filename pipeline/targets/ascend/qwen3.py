"""The launches of Qwen3's decoder layers. All layers share their kernels and temporaries."""

from dataclasses import replace

from ...core.sizes import ceil_div
from ...workloads.matmul import Matmul
from ...workloads.paged_attention import PagedAttention
from ...workloads.qwen3_decode import Qwen3Decode
from .attention import plan_paged
from .graph import Buffer, Kernel, Launch
from .matmul import plan_matmul
from .tiling import Tiler

_LIVE_RUNS = 8


class _Layer:
    def __init__(self, op: Qwen3Decode, tiler: Tiler, buffers: dict[str, Buffer]) -> None:
        self._op, self._tiler = op, tiler
        queries, keys = op.H * op.D, op.Hkv * op.D
        wide = {"x": op.hidden, "y": op.hidden, "q": queries, "k": keys, "v": keys}
        wide |= {"gate": op.mlp, "up": op.mlp}
        narrow = {"normed": op.hidden, "queries": queries, "attended": queries, "gated": op.mlp}
        self._buffers = buffers | {
            name: Buffer.temporary(name, op.B * width, "f32" if name in wide else "bf16", number)
            for number, (name, width) in enumerate((wide | narrow).items())
        }
        self._buffers["lengths"] = replace(buffers["lengths"], steering=(op.context,) * op.B)

    def launches(self) -> list[Launch]:
        op = self._op
        rotation = {"cos": "cos", "sin": "sin", "lengths": "lengths"}
        return [
            self._norm("norm_in", "x", "g_in"),
            *(self._product(name, "normed", name) for name in "qkv"),
            self._heads("rotate_q", op.H, op.scale, x="q", gain="g_q", **rotation, out="queries"),
            self._heads(
                "rotate_k", op.Hkv, 1, x="k", gain="g_k", **rotation, slots="slots", out="keys"
            ),
            self._heads("append_v", op.Hkv, 1, x="v", slots="slots", out="values"),
            self._attention(),
            self._product("o", "attended", "x", "y"),
            self._norm("norm_post", "y", "g_post"),
            *(self._product(name, "normed", name) for name in ("gate", "up")),
            self.conversion("silu", x="up", gate="gate", out="gated"),
            self._product("down", "gated", "y", "x"),
        ]

    def _kernel(
        self, name: str, template: str, width: int, roles: dict[str, str], **values: object
    ) -> Kernel:
        tile = self._tiler.run(width, _LIVE_RUNS)
        buffers = {role: self._buffers[each] for role, each in roles.items()}
        return Kernel(
            name, tile, buffers, ("out",), {"op": self._op, **values}, (), False, template
        )

    def conversion(self, name: str, **roles: str) -> Launch:
        size = self._buffers[roles["x"]].tensor.size
        kernel = self._kernel(name, "convert", size, roles)
        return Launch(kernel, (ceil_div(size, kernel.tile.n),))

    def _norm(self, name: str, x: str, gain: str) -> Launch:
        roles = {"x": x, "gain": gain, "out": "normed"}
        return Launch(self._kernel(name, "rms_norm", self._op.hidden, roles), (self._op.B,))

    def _heads(self, name: str, heads: int, scale: float, **roles: str) -> Launch:
        kernel = self._kernel(name, "heads", self._op.D // 2, roles, heads=heads, scale=scale)
        return Launch(kernel, (self._op.B, heads))

    def _product(self, name: str, x: str, *rest: str) -> Launch:
        """`rest` is the residual, if there is one, and the result."""
        buffers = [self._buffers[each] for each in (x, f"w_{name}", *rest)]
        depth, width = buffers[1].tensor.shape
        sizes = {"M": self._op.B, "N": width, "K": depth, "dtype": "bf16"}
        matmul = Matmul.create(sizes | {"bias": "full" if rest[1:] else "none"})
        return plan_matmul(matmul, self._tiler, *buffers, name=f"matmul_{name}")[0]

    def _attention(self) -> Launch:
        op = self._op
        sizes = {name: getattr(op, name) for name in ("B", "H", "Hkv", "D", "P", "context")}
        paged = PagedAttention.create(sizes | {"max_model_len": op.capacity, "cut": "spmd"})
        names = ("queries", "keys", "values", "table", "lengths", "attended")
        return plan_paged(paged, self._tiler, *(self._buffers[name] for name in names))[0]


def plan_qwen3(op: Qwen3Decode, tiler: Tiler, *buffers: Buffer) -> list[Launch]:
    layer = _Layer(op, tiler, dict(zip((*op.tensors, "result"), buffers, strict=False)))
    return [
        layer.conversion("widen", x="hidden", out="x"),
        *layer.launches() * op.layers,
        layer.conversion("narrow", x="x", out="result"),
    ]
