"""The launches of dense and paged attention."""

from collections.abc import Mapping
from dataclasses import replace

from ...core.errors import RowError
from ...core.sizes import Tile, ceil_div
from ...workloads.attention import Attention
from ...workloads.paged_attention import PagedAttention, Step
from .graph import Buffer, Kernel, Launch
from .tiling import Tiler


def _require_plain_scores(op: Attention | PagedAttention) -> None:
    if op.window or op.softcap:
        raise RowError("unsupported", "the Ascend kernels have no sliding window and no soft cap")


def plan_attention(op: Attention, tiler: Tiler, *buffers: Buffer) -> list[Launch]:
    _require_plain_scores(op)
    tile = tiler.attention(op.Sq, op.Sk, op.D, op.dtype)
    names = ("q", "k", "v", "out") if op.mask == "none" else ("q", "k", "v", "mask", "out")
    kernel = Kernel("attention", tile, dict(zip(names, buffers, strict=True)), ("out",), {"op": op})
    return [Launch(kernel, (op.B * op.H, ceil_div(op.Sq, tile.m)))]


def plan_paged(op: PagedAttention, tiler: Tiler, *buffers: Buffer) -> list[Launch]:
    _require_plain_scores(op)
    if op.Sq > 1:
        raise RowError("unsupported", "the paged Ascend kernels take one query for each sequence")
    named = dict(zip(("q", "k", "v", "table", "lengths", "out"), buffers, strict=True))
    lengths = op.all_lengths
    named["lengths"] = replace(named["lengths"], steering=(*lengths,))
    tile = tiler.attention(op.H // op.Hkv, op.P, op.D, op.dtype)
    in_a_sequence = op.Hkv * ceil_div(op.H // op.Hkv, tile.m)
    if op.cut == "spmd":
        values = {"op": op, "pages": op.shapes.pages}
        kernel = Kernel("paged_attention", tile, named, ("out",), values)
        odd = (lengths.index(each(lengths)) * in_a_sequence for each in (min, max))
        return [Launch(kernel, (op.B, in_a_sequence), (), (*odd,))]
    kernels = _step_kernels(op, tile, named, in_a_sequence)
    return [
        _step_launch(op, step, kernel, in_a_sequence) for step in op.steps for kernel in kernels
    ]


def _step_launch(op: PagedAttention, step: Step, kernel: Kernel, in_a_sequence: int) -> Launch:
    """A loop over a sequence's keys may run never, once or more often."""
    sequences, before = step.shapes.sequences, step.first_page * op.P
    lengths = op.all_lengths[step.first : step.first + sequences]
    trips = [min(max(ceil_div(x - before, min(kernel.tile.n, op.P)), 0), 2) for x in lengths]
    odd = tuple(trips.index(each) * in_a_sequence for each in sorted({*trips}))
    scalars = step.first, step.first_page
    return Launch(kernel, (sequences, in_a_sequence), scalars, odd, frozenset(trips))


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
