"""Cuts each op into kernels and launches."""

from collections.abc import Callable, Mapping
from typing import Any

from ...core.errors import RowError
from ...core.sizes import ceil_div
from ...workloads import Workload
from ...workloads.alternating import TILE, AlternatingMatmulAdd
from ...workloads.attention import Attention
from ...workloads.bgemm import Bgemm
from ...workloads.elementwise import ELEMENTWISE
from ...workloads.matmul import Matmul
from ...workloads.paged_attention import PagedAttention
from ...workloads.qwen3_decode import Qwen3Decode
from .attention import plan_attention, plan_paged
from .elementwise import plan_elementwise
from .graph import Buffer, Graph, Kernel, Launch, buffers_of
from .matmul import plan_matmul
from .qwen3 import plan_qwen3
from .tiling import Tiler

# Each 65,535 of them are a launch.
_MOST_PROGRAMS = 1 << 24


def plan_graph(workload: Workload, tiler: Tiler) -> Graph:
    inputs, results = buffers_of(workload.signature)
    launches = _OPS[workload.name](workload, tiler, *inputs, *results)
    if (most := max(each.programs for each in launches)) > _MOST_PROGRAMS:
        raise RowError(
            "unsupported", f"a kernel needs {most} programs; the limit is {_MOST_PROGRAMS}"
        )
    return Graph(workload.signature, launches)


def _squares(count: int, side: int) -> Matmul:
    return Matmul.create({"B": count, "M": side, "N": side, "K": side})


def _additions(
    tiler: Tiler, buffers: Mapping[str, Buffer], slab: int, slabs: int, terms: int
) -> list[Launch]:
    """Launch once for each term of the sum, since all terms write the same elements."""
    tile, values = tiler.run(slab), {"slab": slab, "x_stride": terms}
    kernel = Kernel("add", tile, buffers, ("sum",), values, ("x_first",), has_matmul=False)
    return [Launch(kernel, (slabs, ceil_div(slab, tile.n)), (term,)) for term in range(terms)]


def _bgemm(op: Bgemm, tiler: Tiler, a: Buffer, b: Buffer, c: Buffer, _: Buffer) -> list[Launch]:
    products = Buffer.temporary("products", a.tensor.size, "f32")
    return [
        *plan_matmul(_squares(op.tasks * op.L, op.T), tiler, a, b, products),
        *_additions(tiler, {"x": products, "sum": c}, op.L * op.T**2, op.tasks // op.Gk, op.Gk),
    ]


def _alternating(op: AlternatingMatmulAdd, tiler: Tiler, *buffers: Buffer) -> list[Launch]:
    a, b, x, y, c, z = buffers
    return [
        *plan_matmul(_squares(op.batch * op.M, TILE), tiler, a, b, c),
        *_additions(tiler, {"x": x, "y": y, "sum": z}, TILE**2, op.batch * op.N, 1),
    ]


_OPS: Mapping[str, Callable[..., Any]] = {
    Matmul.name: plan_matmul,
    Attention.name: plan_attention,
    PagedAttention.name: plan_paged,
    Bgemm.name: _bgemm,
    AlternatingMatmulAdd.name: _alternating,
    Qwen3Decode.name: plan_qwen3,
    **{kind.name: plan_elementwise for kind in ELEMENTWISE},
}
PLANNED_OPS = tuple(_OPS)
# Those whose every product is a plain matmul, which has a form for the vector cores.
VECTOR_OPS = (Matmul.name, Bgemm.name, AlternatingMatmulAdd.name)
