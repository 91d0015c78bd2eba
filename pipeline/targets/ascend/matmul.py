"""The launch of a matmul."""

from ...core.errors import RowError
from ...core.sizes import ceil_div
from ...workloads.matmul import Matmul
from .graph import Buffer, Kernel, Launch
from .tiling import Tiler


def plan_matmul(op: Matmul, tiler: Tiler, *buffers: Buffer, name: str = "matmul") -> list[Launch]:
    if op.dtype == "i32" or op.acc == "f16":
        raise RowError(
            "unsupported",
            f"no Ascend kernel multiplies {op.dtype} into {op.acc}, since the cube cannot",
        )
    if op.layout == "blocked":
        raise RowError("unsupported", "the Ascend kernels read only plain matrices")
    tile = tiler.matmul(op)
    names = ("a", "b", "c") if op.bias == "none" else ("a", "b", "bias", "c")
    named = dict(zip(names, buffers, strict=True))
    kernel = Kernel(name, tile, named, ("c",), {"op": op}, (), tiler.has_cube, "matmul")
    return [Launch(kernel, (op.B, ceil_div(op.M, tile.m), ceil_div(op.N, tile.n)))]
