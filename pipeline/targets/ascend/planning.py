"""Cuts each op into kernels and launches."""

from collections.abc import Callable, Mapping
from typing import Any

from ...core.errors import RowError
from ...core.sizes import Tile, ceil_div
from ...workloads import Workload
from ...workloads.alternating import TILE, AlternatingMatmulAdd
from ...workloads.attention import Attention
from ...workloads.bgemm import Bgemm
from ...workloads.matmul import Matmul
from ...workloads.paged_attention import PagedAttention
from .graph import Buffer, Graph, Kernel, Launch, buffers_of
from .tiling import Tiler


def plan_graph(workload: Workload, tiler: Tiler) -> Graph:
    inputs, results = buffers_of(workload.signature)
    return Graph(workload.signature, _OPS[workload.name](workload, tiler, *inputs, *results))


def _matmul(op: Matmul, tiler: Tiler, *buffers: Buffer) -> list[Launch]:
    if op.dtype == "i32" or op.acc == "f16":
        raise RowError("unsupported", f"the cube does not multiply {op.dtype} into {op.acc}")
    if op.layout == "blocked":
        raise RowError("unsupported", "the Ascend kernels read only plain matrices")
    tile = tiler.matmul(op)
    names = ("a", "b", "c") if op.bias == "none" else ("a", "b", "bias", "c")
    kernel = Kernel("matmul", tile, dict(zip(names, buffers, strict=True)), ("c",), {"op": op})
    return [Launch(kernel, op.B * ceil_div(op.M, tile.m) * ceil_div(op.N, tile.n))]


def _squares(count: int, side: int) -> Matmul:
    return Matmul.create({"B": count, "M": side, "N": side, "K": side})


def _additions(
    tiler: Tiler, buffers: Mapping[str, Buffer], slab: int, slabs: int, terms: int
) -> list[Launch]:
    """Launch once for each term of the sum, since all terms write the same elements."""
    tile, values = tiler.addition(slab), {"slab": slab, "x_stride": terms}
    kernel = Kernel("add", tile, buffers, ("sum",), values, ("x_first",), has_matmul=False)
    return [Launch(kernel, slabs * ceil_div(slab, tile.n), (term,)) for term in range(terms)]


def _bgemm(op: Bgemm, tiler: Tiler, a: Buffer, b: Buffer, c: Buffer, _: Buffer) -> list[Launch]:
    products = Buffer.temporary("products", a.tensor.size, "f32")
    return [
        *_matmul(_squares(op.tasks * op.L, op.T), tiler, a, b, products),
        *_additions(tiler, {"x": products, "sum": c}, op.L * op.T**2, op.tasks // op.Gk, op.Gk),
    ]


def _alternating(op: AlternatingMatmulAdd, tiler: Tiler, *buffers: Buffer) -> list[Launch]:
    a, b, x, y, c, z = buffers
    return [
        *_matmul(_squares(op.batch * op.M, TILE), tiler, a, b, c),
        *_additions(tiler, {"x": x, "y": y, "sum": z}, TILE**2, op.batch * op.N, 1),
    ]


def _require_plain_scores(op: Attention | PagedAttention) -> None:
    if op.window or op.softcap:
        raise RowError("unsupported", "the Ascend kernels have no sliding window and no soft cap")


def _attention(op: Attention, tiler: Tiler, *buffers: Buffer) -> list[Launch]:
    _require_plain_scores(op)
    tile = tiler.attention(op.Sq, op.Sk, op.D, op.dtype)
    names = ("q", "k", "v", "out") if op.mask == "none" else ("q", "k", "v", "mask", "out")
    kernel = Kernel("attention", tile, dict(zip(names, buffers, strict=True)), ("out",), {"op": op})
    return [Launch(kernel, op.B * op.H * ceil_div(op.Sq, tile.m))]


def _paged(op: PagedAttention, tiler: Tiler, *buffers: Buffer) -> list[Launch]:
    _require_plain_scores(op)
    if op.Sq > 1:
        raise RowError("unsupported", "the paged Ascend kernels take one query for each sequence")
    named = dict(zip(("q", "k", "v", "table", "lengths", "out"), buffers, strict=True))
    tile = tiler.attention(op.H // op.Hkv, op.P, op.D, op.dtype)
    in_a_sequence = op.Hkv * ceil_div(op.H // op.Hkv, tile.m)
    if op.cut == "spmd":
        values = {"op": op, "pages": op.shapes.pages}
        kernel = Kernel("paged_attention", tile, named, ("out",), values)
        return [Launch(kernel, op.B * in_a_sequence)]
    kernels = _step_kernels(op, tile, named, in_a_sequence)
    return [
        Launch(kernel, step.shapes.sequences * in_a_sequence, (step.first, step.first_page))
        for step in op.steps
        for kernel in kernels
    ]


def _step_kernels(
    op: PagedAttention, tile: Tile, named: Mapping[str, Buffer], in_a_sequence: int
) -> list[Kernel]:
    largest = op.steps[0].shapes
    step_rows, all_rows = (count * in_a_sequence * tile.m for count in (largest.sequences, op.B))
    scores = step_rows * largest.pages * ceil_div(op.P, tile.n) * tile.n
    sizes = {"step_scores": scores, "step_weights": scores, "step_peaks": step_rows}
    sizes |= {"step_sums": step_rows, "step_totals": step_rows * tile.k}
    sizes |= {"peaks": all_rows, "sums": all_rows, "totals": all_rows * tile.k}
    temporaries = [
        Buffer.temporary(name, size, op.dtype if name == "step_weights" else "f32", number)
        for number, (name, size) in enumerate(sizes.items())
    ]
    named = {**named, **{each.name: each for each in temporaries}}

    def kernel(name: str, reads: str, writes: str, has_matmul: bool) -> Kernel:
        buffers = {each: named[each] for each in (*reads.split(), *writes.split())}
        values, scalars = {"op": op, "pages": largest.pages}, ("first_sequence", "first_page")
        return Kernel(name, tile, buffers, tuple(writes.split()), values, scalars, has_matmul)

    return [
        kernel("paged_scores", "q k table lengths", "step_scores", True),
        kernel("paged_softmax", "lengths step_scores", "step_weights step_peaks step_sums", False),
        kernel("paged_values", "v table lengths step_weights", "step_totals", True),
        kernel("paged_merge", "step_peaks step_sums step_totals", "peaks sums totals out", False),
    ]


_OPS: Mapping[str, Callable[..., Any]] = {
    Matmul.name: _matmul,
    Attention.name: _attention,
    PagedAttention.name: _paged,
    Bgemm.name: _bgemm,
    AlternatingMatmulAdd.name: _alternating,
}
PLANNED_OPS = tuple(_OPS)
