"""Work with dynamic sizes: a kernel for each range of rows, of which each call runs one."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import TypeVar

from ...core.dynamic import factors_of, has_dynamic_size, is_dynamic, size_at, with_sizes
from ...core.sizes import round_up
from ...ir.work.attention import Attention
from ...ir.work.contraction import Contraction
from ...ir.work.interface import Interface, LeftToCompilerError
from ...ir.work.kinds import Dynamic
from ...ir.work.quantised import QuantisedContraction
from .attention_plan import AttentionPlan, plan_attention
from .attention_tiling import has_few_rows
from .families import Family
from .matmul_blocking import Kernel, default_blocking, default_kernel
from .matmul_plan import MatmulPlan, along_n
from .plan import ALL_ROWS, CpuKernelPlan, Launch, Packing, require_known_sizes
from .quantised_plan import QuantisedPlan, plan_quantised
from .rowwise_plan import plan_rowwise

Path = MatmulPlan | QuantisedPlan | AttentionPlan
T = TypeVar("T")

# The sizes that blocks are planned for: any, and the rows of the last path.
_LARGE, _MANY_ROWS = 2048, 2112
# Where each path ends. Each has the kernel that suits its most rows.
_LAST_ROWS = (1, 2, 4, 8, 16, 32, 96)
# A kernel has code for each height of a tile, up to this.
_MAX_TILE_M = 8


@dataclass(frozen=True)
class DynamicPlan(CpuKernelPlan):
    paths: tuple[Path, ...]
    family: Family

    @property
    def name(self) -> str:
        return self.paths[-1].name + "_dynamic"

    @property
    def workgroups(self) -> int:
        return 0

    @property
    def interface(self) -> Interface:
        return self.paths[-1].interface

    @property
    def packings(self) -> Mapping[str, Packing]:
        return self.paths[-1].packings

    @property
    def launch(self) -> Launch:
        return self.paths[-1].launch

    @property
    def switches(self) -> list[int]:
        last = self.paths[-1]
        work = last.work if isinstance(last, AttentionPlan) else None
        # A dynamic size may count for several rows, as the queries of grouped heads do.
        rows = factors_of(work.row_count)[0] if work else 1
        return [path.rows[-1] // rows for path in self.paths[:-1]]

    def c_source(self, symbol: str) -> str:
        return self.paths[-1].c_source(symbol)

    def c_sources(self, symbol: str) -> dict[str, str]:
        names = [f"{symbol}_up_to_{path.rows[-1]}" for path in self.paths[:-1]]
        return {x: y.c_source(x) for x, y in zip([*names, symbol], self.paths, strict=True)}


def plan_dynamic(dynamic: Dynamic, family: Family, threads: int) -> CpuKernelPlan:
    work = dynamic.work
    paths: Sequence[Path]
    if isinstance(work, Contraction):
        paths = _matmul_paths(along_n(work, family), replace(family, matrix_tile=None), threads)
    elif isinstance(work, QuantisedContraction):
        paths = _quantised_paths(work, family, threads)
    elif isinstance(work, Attention):
        paths = _attention_paths(work, family, threads)
    else:
        paths = []
    plan = DynamicPlan((*paths,), family) if paths else plan_rowwise(work, family, threads)  # type: ignore[arg-type]
    require_known_sizes(plan)
    return plan


def _large(work: T) -> T:
    return with_sizes(work, lambda size: size_at(size, _LARGE))


def _ranges(rows: int, ends: Sequence[int]) -> list[tuple[range, int]]:
    """Each with the rows to plan it for."""
    if not is_dynamic(rows):
        return [(ALL_ROWS, rows)]
    ranges = (range(x + 1, y + 1) for x, y in pairwise([0, *ends, ALL_ROWS[-1]]))
    return [(each, min(each[-1], _MANY_ROWS)) for each in ranges]


def _matmul_paths(work: Contraction, family: Family, threads: int) -> list[MatmulPlan]:
    is_packed = work.b_is_weight and work.batch == 1 and not has_dynamic_size((work.n, work.k))
    work = replace(work, b_is_weight=is_packed)
    largest = default_blocking(replace(_large(work), m=_MANY_ROWS), "prepacked", family, 1)
    tile = largest[3:] if largest.tile_m <= _MAX_TILE_M else (_MAX_TILE_M, largest.tile_n)
    paths: list[MatmulPlan] = []
    for rows, most in _ranges(work.m, (tile[0], 32) if is_packed else _LAST_ROWS):
        planned = replace(_large(work), m=most)
        kernel: Kernel = "prepacked" if is_packed else default_kernel(planned, family)
        if kernel == "columns":
            kernel = "dots" if most <= 32 and work.a_strides.column == 1 else "packed"
        blocking = default_blocking(planned, kernel, family, 1)
        # All paths read the same packed weights.
        tile_m, tile_n = tile if is_packed else (min(blocking.tile_m, _MAX_TILE_M), blocking.tile_n)
        block_m = (
            blocking.block_m if kernel in ("dots", "rows") else round_up(blocking.block_m, tile_m)
        )
        blocking = blocking._replace(
            block_m=block_m,
            block_n=round_up(blocking.block_n, tile_n),
            tile_m=tile_m,
            tile_n=tile_n,
        )
        if paths and paths[-1].kernel == kernel == "packed":
            rows = range(paths.pop().rows[0], rows.stop)
        paths.append(MatmulPlan(work, family, threads, kernel, blocking, rows))
    return paths


def _quantised_paths(
    work: QuantisedContraction, family: Family, threads: int
) -> list[QuantisedPlan]:
    product, factors = work.product, work.activations.parts.values() if work.activations else ()
    strides = (*product.a_strides, *(y.stride for x in factors for y in (*x.lines, *x.depth)))
    if has_dynamic_size((product.n, product.k, work.weights, strides)):
        raise LeftToCompilerError("with quantised weights, only M may be dynamic")
    paths = []
    for rows, most in _ranges(product.m, (1, 2, 6, 3 * family.lanes // 2)):
        planned = replace(work, product=replace(product, m=most))
        plan = plan_quantised(replace(_large(planned), weights=work.weights), family, 1)
        paths.append(replace(plan, work=work, threads=threads, rows=rows))
    return paths


def _attention_paths(work: Attention, family: Family, threads: int) -> list[AttentionPlan]:
    if has_dynamic_size((work.key_depth.size, work.value_depth.size)):
        raise LeftToCompilerError("the length of its heads is dynamic")
    many = with_sizes(work, lambda size: size_at(size, _LARGE))
    plan = replace(plan_attention(many, family, 1), work=work, threads=threads)
    # A decode step has one query for each head, which is so many rows.
    rows = size_at(work.row_count, 1)
    step = plan_attention(
        replace(many, rows=with_sizes(work.rows, lambda x: size_at(x, 1))), family, 1
    )
    if not is_dynamic(work.row_count) or not has_few_rows(rows, work.key_depth.size, family):
        return [plan]
    few = replace(step, work=work, threads=threads, rows=range(rows, rows + 1))
    return [few, replace(plan, rows=range(rows + 1, ALL_ROWS.stop))]
