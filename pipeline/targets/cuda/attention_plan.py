"""Fused attention on a GPU, dense or paged. Keys are split where rows would not fill the chip."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

from ...core.assets import render_mlir
from ...core.sizes import ceil_div, round_up
from ...core.tensors import TensorType
from ...ir.work.attention import Attention, SoftCap
from ...ir.work.interface import Interface, LeftToCompilerError, ValueType
from ...ir.work.task import Task
from ...workloads.paged_attention.shapes import PagedShapes
from ..attention_macros import cap_macros, layout_macros, layout_sizes
from ..paged_tasks import paged_interface, read_paged_task
from ..rewriting import specialise
from .plan import MULTIPROCESSORS, PADDING, CudaKernelPlan, Launch, require_tensor_cores

PAGED_TASK = "paged_attention"
_WARP_ROWS, _WARP_THREADS = 16, 32
# A warp keeps its rows' totals in registers.
_MAX_DEPTH = 256
# The kernel counts keys in 32 bits, with room to round up.
_MAX_KEYS = 2**30
# What every chip from sm_80 on gives a block.
_SHARED_BYTES = 99 << 10
# Keys are split until there are about this many warps, but into no shorter runs than this.
_WARPS, _MIN_SPLIT_KEYS = 8 * MULTIPROCESSORS, 256
# So many 16-bit numbers add up to nearly all the bits of an f32.
_EXACT_PARTS = {"f16": 2, "bf16": 3}
_MASK_TYPES = {"i1": "unsigned char", "f32": "float", "f16": "Bits16", "bf16": "Bits16"}
_MERGE = "_merge"


class Extent(NamedTuple):
    heads: int
    rows: int
    # The most that a row can see.
    keys: int
    key_depth: int
    value_depth: int
    dtype: str


class Tiling(NamedTuple):
    warps: int
    keys: int

    @property
    def rows(self) -> int:
        return _WARP_ROWS * self.warps

    def blocks(self, extent: Extent) -> int:
        return extent.heads * ceil_div(extent.rows, self.rows)

    def shared_bytes(self, extent: Extent) -> int:
        """For the queries, and two stages of keys and values."""
        key, value = (round_up(x, 16) + PADDING for x in (extent.key_depth, extent.value_depth))
        return 2 * (self.rows * key + 2 * self.keys * (key + value))


def _choose_tiling(extent: Extent) -> Tiling:
    """More rows to a block read the keys fewer times. Few rows want many small blocks at once."""
    tilings = [Tiling(8, 64)] * (Tiling(8, 64).blocks(extent) >= 2 * MULTIPROCESSORS)
    tilings += [Tiling(4, 64), Tiling(4, 32), Tiling(2, 32)]
    fitting = (x for x in tilings if x.shared_bytes(extent) <= _SHARED_BYTES)
    return next((x for x in fitting if 2 * extent.rows > x.rows), Tiling(1, 32))


@dataclass(frozen=True)
class _FusedPlan(CudaKernelPlan):
    extent: Extent
    rounds_weights: bool

    @abstractmethod
    def _head(self) -> tuple[dict[str, object], dict[str, int]]:
        """The macros and the sizes of head.cuh."""

    @property
    def tiling(self) -> Tiling:
        return _choose_tiling(self.extent)

    @property
    def splits(self) -> int:
        warps = self.tiling.blocks(self.extent) * self.tiling.warps
        return max(min(_WARPS // warps, self.extent.keys // _MIN_SPLIT_KEYS), 1)

    @property
    def _detail(self) -> str:
        split = f"_split{self.splits}" * (self.splits > 1)
        return f"mma_{self.extent.dtype}_{self.tiling.rows}x{self.tiling.keys}{split}"

    @property
    def launches(self) -> list[Launch]:
        extent, tiling, arguments = self.extent, self.tiling, self.interface.arguments
        ((name, out),) = self.interface.results.items()
        floats = [x for x, kind in arguments.items() if isinstance(kind, str)]
        reads, threads = [x for x in arguments if x not in floats], _WARP_THREADS * tiling.warps
        shape = tiling.blocks(extent) * self.splits, threads, tiling.shared_bytes(extent)
        if self.splits == 1:
            return [Launch("", reads, name, out, *shape, floats)]
        size = self.splits * extent.heads * extent.rows * (extent.value_depth + 2)
        return [
            Launch("", reads, "parts", TensorType((size,), "f32"), *shape, floats),
            Launch(_MERGE, ["parts"], name, out, ceil_div(out.size, threads), threads),
        ]

    def cuda_source(self, symbol: str) -> str:
        first, last = self.launches[0], self.launches[-1]
        macros = {
            "KERNEL_NAME": symbol,
            "MERGE_NAME": symbol + _MERGE,
            "IS_BF16": int(self.extent.dtype == "bf16"),
            "OUTPUT_F32": int(last.result.dtype == "f32"),
            "THREADS": first.threads,
            "TILE_KEYS": self.tiling.keys,
            "SPLITS": self.splits,
            "SHARED_BYTES": first.shared_bytes,
            "WEIGHT_PARTS": 1 if self.rounds_weights else _EXACT_PARTS[self.extent.dtype],
        }
        own, sizes = self._head()
        return specialise("attention.cu", macros | own, sizes)


@dataclass(frozen=True)
class AttentionPlan(_FusedPlan):
    work: Attention

    @property
    def name(self) -> str:
        return f"ukbench_attention_{self._detail}"

    @property
    def interface(self) -> Interface:
        work = self.work
        arguments: dict[str, ValueType] = {"q": work.q, "k": work.k, "v": work.v}
        arguments |= {"scale": work.scale_type, **({"mask": work.mask} if work.mask else {})}
        return Interface(arguments, {"out": work.out}, [*arguments, "out"])

    def _head(self) -> tuple[dict[str, object], dict[str, int]]:
        work = self.work
        macros = {
            "EMPTY_IS_NAN": int(work.empty_rows == "nan"),
            "NAN_IS_ZERO": int(work.empty_rows == "nan to zero"),
            **({"MASK": _MASK_TYPES[work.mask.dtype]} if work.mask else {}),
            **({"MASK_FILLS_AT": int(work.fill.at)} if work.fill else {}),
            **layout_macros(work),
        }
        return macros, layout_sizes(work)


@dataclass(frozen=True)
class PagedPlan(_FusedPlan):
    shapes: PagedShapes
    scale: float

    @property
    def name(self) -> str:
        return f"ukbench_{PAGED_TASK}_{self._detail}"

    @property
    def interface(self) -> Interface:
        return paged_interface(PAGED_TASK, self.shapes)

    def definition_mlir(self) -> str:
        values = {"shapes": self.shapes, "scale": self.scale, "rounds": self.rounds_weights}
        return render_mlir("tasks/paged", name=PAGED_TASK, **values)

    def _head(self) -> tuple[dict[str, object], dict[str, int]]:
        shapes = self.shapes
        macros = {
            "EMPTY_IS_NAN": 0,
            "NAN_IS_ZERO": 0,
            "SCALE": f"{self.scale:.9e}f",
            **cap_macros(SoftCap(shapes.softcap, 1 / shapes.softcap) if shapes.softcap else None),
            **dict.fromkeys(("Q_HEAD(i)", "OUT_HEAD(i)"), "((i) * ROWS * KEY_DEPTH)"),
            **dict.fromkeys(("Q_ROW(i)", "OUT_ROW(i)"), "((i) * KEY_DEPTH)"),
            **dict.fromkeys(("K_HEAD(i)", "V_HEAD(i)"), "((i) % KV_HEADS * KEY_DEPTH)"),
            **dict.fromkeys(("K_ROW(i)", "V_ROW(i)"), "((i) * KV_HEADS * KEY_DEPTH)"),
        }
        sizes = {"HEADS": self.extent.heads, "ROWS": shapes.group, "KEYS": _MAX_KEYS}
        sizes |= dict.fromkeys(("KEY_DEPTH", "VALUE_DEPTH"), shapes.D)
        sizes |= {f"{operand}_STRIDE": 1 for operand in ("Q", "K", "V", "OUT")}
        sizes |= {"KV_HEADS": shapes.Hkv, "PAGE_TOKENS": shapes.P, "PAGES": shapes.pages}
        sizes |= {"TABLE_WIDTH": shapes.table_width, "QUERIES": shapes.queries}
        return macros, sizes | {"WINDOW": shapes.window}


def _require_kernel_for(extent: Extent, capability: int) -> None:
    if extent.dtype not in _EXACT_PARTS:
        raise LeftToCompilerError(f"the CUDA ukernel takes bf16 or f16, not {extent.dtype}")
    if max(extent.key_depth, extent.value_depth) > _MAX_DEPTH or extent.keys > _MAX_KEYS:
        raise LeftToCompilerError(f"it has a depth over {_MAX_DEPTH}, or over {_MAX_KEYS} keys")
    require_tensor_cores(capability)


def plan_attention(work: Attention, capability: int) -> AttentionPlan:
    dtype, depths = work.q.dtype, (work.key_depth.size, work.value_depth.size)
    extent = Extent(work.head_count, work.row_count, work.keys.size, *depths, dtype)
    _require_kernel_for(extent, capability)
    if {work.k.dtype, work.v.dtype} != {dtype} or work.out.dtype not in (dtype, "f32"):
        raise LeftToCompilerError("Q, K, V and the result differ in type")
    if work.mask and work.mask.dtype not in ("i1", "f32", dtype):
        raise LeftToCompilerError(f"there is no ukernel for a {work.mask.dtype} mask on {dtype}")
    return AttentionPlan(extent, work.may_round_weights, work)


def plan_paged(task: Task, capability: int) -> PagedPlan:
    shapes, scale, rounds_weights = read_paged_task(task)
    heads = shapes.B * shapes.Hkv
    extent = Extent(heads, shapes.group, shapes.tokens, shapes.D, shapes.D, shapes.dtype)
    _require_kernel_for(extent, capability)
    return PagedPlan(extent, rounds_weights, shapes, scale)
