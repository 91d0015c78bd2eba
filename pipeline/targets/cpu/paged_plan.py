"""The kernels of paged attention: the whole step, and the four tasks of a graph of it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Self

from ...core.assets import render_mlir
from ...core.sizes import ceil_div, round_up
from ...core.variants import KernelParameters
from ...ir.work.attention import SoftCap
from ...ir.work.interface import Interface
from ...ir.work.task import Task
from ...workloads.paged_attention.shapes import PagedShapes
from ..attention_macros import cap_macros
from ..paged_tasks import paged_interface, read_paged_task
from ..rewriting import specialise
from .attention_tiling import Tiling, choose_tiling, fit_tiling, has_few_rows
from .families import Family
from .plan import TunablePlan, even_block, read_sizes, scaled

# Narrower strips of V would waste half of each pair of cache lines, which are fetched together.
_MIN_STRIP_BYTES = 128
_SPANS_PER_THREAD = 4
_MIN_SPAN_TOKENS = 512
# For few_rows.h: the most values of Q in a workgroup, the multiple of keys that fills whole
# tiles, and the size of a block of K that fits in L1 beside Q.
_MAX_ROW_VALUES, _KEY_STEP, _BLOCK_BYTES = 1 << 13, 12, 12 << 10


@dataclass(frozen=True)
class PagedPlan(TunablePlan):
    is_spaced = True

    task: str
    shapes: PagedShapes
    scale: float
    family: Family
    tiling: Tiling
    # What one workgroup covers: tokens in paged_scores, columns of V in paged_values, and KV heads
    # in paged_attention.
    span: int
    # Whether the function's own body rounds the weights to the values' type.
    rounds_weights: bool

    @property
    def _has_products(self) -> bool:
        return self.task not in ("paged_softmax", "paged_merge")

    @property
    def name(self) -> str:
        detail = f"_{self.shapes.dtype}_{self.tiling}" if self._has_products else ""
        return f"ukbench_{self.task}{detail}_{self.family.name}"

    @property
    def workgroups(self) -> int:
        shapes, tiling = self.shapes, self.tiling
        blocks = ceil_div(shapes.group, tiling.block_rows)
        for_each_head = {
            "paged_attention": blocks,
            "paged_scores": blocks * ceil_div(shapes.tokens, self.span),
            "paged_softmax": ceil_div(shapes.group, tiling.tile_rows),
            "paged_values": blocks * shapes.D // self.span,
            "paged_merge": 1,
        }
        return shapes.sequences * shapes.Hkv * for_each_head[self.task]

    @property
    def interface(self) -> Interface:
        return paged_interface(self.task, self.shapes)

    @property
    def problem(self) -> str:
        shapes = self.shapes
        return (
            f"{self.task} {shapes.dtype} sequences={shapes.sequences} Hkv={shapes.Hkv} "
            f"group={shapes.group} D={shapes.D} P={shapes.P} tokens={shapes.tokens}"
            + "".join(f" {name}={value:g}" for name, value in shapes.scoring.items())
        )

    @property
    def parameters(self) -> KernelParameters:
        return dict(self.tiling._asdict())

    def adjusted(self, parameters: KernelParameters) -> Self | None:
        tiling = fit_tiling(parameters, self.shapes.group, (self.shapes.D,) * 2, self.family)
        return replace(self, tiling=tiling) if tiling else None

    def changes(self) -> Iterator[KernelParameters]:
        if self._has_products:
            yield from self.tiling.changes(self.family)

    def definition_mlir(self) -> str:
        values = {"shapes": self.shapes, "scale": self.scale, "rounds": self.rounds_weights}
        return render_mlir("tasks/paged", name=self.task, **values)

    def c_source(self, symbol: str) -> str:
        return self._specialised(symbol, self.tiling.sizes)

    def _specialised(self, symbol: str, blocks: Mapping[str, int]) -> str:
        shapes, may_pair = self.shapes, self.rounds_weights or self.task == "paged_scores"
        macros = {
            "KERNEL_NAME": symbol,
            f"INPUT_{shapes.dtype.upper()}": "",
            "OUTPUT_F32": "",
            "VECTOR_BYTES": self.family.vector_bytes,
            "DEPTH_GROUP": self.family.depth_group(shapes.dtype) if may_pair else 1,
            "SCALE": f"{self.scale!r}f",
            **cap_macros(SoftCap(shapes.softcap, 1 / shapes.softcap) if shapes.softcap else None),
        }
        sizes = {"SEQUENCES": shapes.sequences, "TOKENS": shapes.tokens, "SPAN": self.span}
        sizes |= {"KV_HEADS": shapes.Hkv, "GROUP": shapes.group, "DEPTH": shapes.D}
        sizes |= {"PAGE_TOKENS": shapes.P, "TABLE_WIDTH": shapes.table_width}
        sizes |= {"QUERIES": shapes.queries, "WINDOW": shapes.window}
        return specialise(f"{self.task}.c", macros, {**sizes, **blocks})


@dataclass(frozen=True)
class FewRowsPlan(PagedPlan):
    @property
    def name(self) -> str:
        return f"ukbench_{self.task}_{self.shapes.dtype}_few_rows_{self.family.name}"

    @property
    def workgroups(self) -> int:
        return self.shapes.sequences * self.shapes.Hkv // self.span

    @property
    def parameters(self) -> KernelParameters:
        return {"heads": self.span, "block_keys": self.tiling.block_keys}

    def adjusted(self, parameters: KernelParameters) -> Self | None:
        sizes = read_sizes(parameters, ("heads", "block_keys"))
        return self.fitted(*sizes) if sizes else None

    def fitted(self, most_heads: int, block_keys: int) -> Self:
        shapes = self.shapes
        most_heads = min(most_heads, max(_MAX_ROW_VALUES // (shapes.group * max(shapes.D, 128)), 1))
        heads = max(n for n in range(1, most_heads + 1) if shapes.Hkv % n == 0)
        block_keys = min(round_up(block_keys, _KEY_STEP), 32 * _KEY_STEP)
        return replace(self, span=heads, tiling=self.tiling._replace(block_keys=block_keys))

    def changes(self) -> Iterator[KernelParameters]:
        return scaled({"block_keys": self.tiling.block_keys, "heads": self.span})

    def c_source(self, symbol: str) -> str:
        sizes = {"FEW_ROWS": 1, "BLOCK_KEYS": self.tiling.block_keys}
        return self._specialised(symbol, sizes)


def plan_paged(task: Task, family: Family, threads: int) -> PagedPlan:
    shapes, scale, rounds_weights = read_paged_task(task)
    heads = shapes.sequences * shapes.Hkv
    span, spans = _choose_span(task.name, shapes, ceil_div(threads, heads))
    # The other tasks are short, and share the threads with those that run beside them.
    sharing = threads if task.name == "paged_attention" or heads * spans < threads else 1
    tiling = choose_tiling(heads * spans, shapes.group, (shapes.D, shapes.D), family, sharing)
    fields = (task.name, shapes, scale, family, tiling, span, rounds_weights)
    plan = PagedPlan(*fields)
    if task.name == "paged_attention" and has_few_rows(shapes.group, shapes.D, family):
        few = FewRowsPlan(*fields)
        span = few.fitted(max(heads // threads, 1), 1).span
        token_bytes = shapes.pool.element.nbytes(span * shapes.D)
        return few.fitted(span, min(ceil_div(_BLOCK_BYTES, token_bytes), 4 * _KEY_STEP))
    return plan


def _choose_span(task: str, shapes: PagedShapes, threads: int) -> tuple[int, int]:
    """Split a head's work among threads. Returns the size of a span, and the number of spans."""
    if task == "paged_values":
        most = max(shapes.pool.element.nbytes(shapes.D) // _MIN_STRIP_BYTES, 1)
        count = max(n for n in range(1, min(threads, most) + 1) if shapes.D % n == 0)
        return shapes.D // count, count
    share = ceil_div(shapes.tokens, _SPANS_PER_THREAD * threads)
    if task == "paged_attention":
        return 1, 1
    is_split = task == "paged_scores" and threads > 1
    span = even_block(shapes.tokens, max(share, _MIN_SPAN_TOKENS), 1) if is_split else shapes.tokens
    return span, ceil_div(shapes.tokens, span)
