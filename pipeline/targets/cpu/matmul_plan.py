"""Chooses the kernel and the blocking for a contraction, from its sizes and strides alone."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from ...lowering.contraction import Contraction, Strides
from ...lowering.kernel import Interface, LeftToCompilerError
from ...sizes import ceil_div, round_up
from ...tensors import TensorType
from ..rewriting import specialise
from .families import Family
from .plan import Packing, Plan, even_block

_ACCUMULATORS = {"f32": "f32", "bf16": "f32", "f16": "f32", "i8": "i32", "i32": "i32"}

# Up to here, reading B in place is faster than packing it.
SMALL_M = 32
# Multiply-adds that take about as long as waking another worker.
_WORK_PER_THREAD = 1 << 19
# The cost of packing one value of A or of B, in multiply-adds.
_PACK_A_COST, _PACK_B_COST = 8, 12
# And of reading one of B from memory, where it is already packed.
_STREAM_B_COST = 20
# The share of one block's time by which the slowest worker is expected to end late.
_STRAGGLE = 0.04
# Keeps a block of C, which is revisited for each block of K, near 1 MiB.
_MAX_BLOCK_M = 1056
# Keeps a packed block of A within half of L2.
_MAX_RESIDENT_M = 240
# What the small-M kernels keep in L2 while B streams past, in lanes.
_RESIDENT_LANES = 1 << 16


class Blocking(NamedTuple):
    """The headers of the kernels in ukernels/cpu say what each of these means to them."""

    block_m: int
    block_n: int
    block_k: int
    tile_m: int
    tile_n: int


@dataclass(frozen=True)
class MatmulPlan(Plan):
    contraction: Contraction
    family: Family
    kernel: Literal["packed", "prepacked", "rows", "dots"]
    blocking: Blocking

    @property
    def name(self) -> str:
        tile = f"{self.blocking.tile_m}x{self.blocking.tile_n}"
        return f"ukbench_matmul_{self.kernel}_{self.contraction.a.dtype}_{tile}_{self.family.name}"

    @property
    def workgroups(self) -> int:
        work, blocking = self.contraction, self.blocking
        return work.batch * ceil_div(work.m, blocking.block_m) * ceil_div(work.n, blocking.block_n)

    @property
    def interface(self) -> Interface:
        work = self.contraction
        types = {"a": work.a, "b": work.b, "initial": work.c}
        order = ("b", "a", "initial") if work.swapped else types
        passed = ["a", "b", "c", "initial" if work.accumulate else "c"]
        return Interface({name: types[name] for name in order}, {"c": work.c}, passed, ["initial"])

    @property
    def packings(self) -> Mapping[str, Packing]:
        if self.kernel != "prepacked":
            return {}
        work, tile = self.contraction, self.blocking.tile_n
        group, is_by_column = _depth_group(work, self.family), work.b_strides.row == 1
        matrix = (work.n, work.k) if is_by_column else (work.k, work.n)
        panels = (ceil_div(work.n, tile), ceil_div(work.k, group), tile, group)
        types = (TensorType(shape, work.b.dtype) for shape in (matrix, panels))
        return {"b": Packing(next(types), next(types), [0, 1] if is_by_column else [1, 0])}

    def c_source(self, symbol: str) -> str:
        work = self.contraction
        if packing := self.packings.get("b"):
            # From the first column of one panel to that of the next, for each column between.
            _, steps, _, group = packing.packed.shape
            work = replace(work, b_strides=Strides(0, 1, steps * group))
        constants = {
            "BATCH": work.batch,
            "SIZE_M": work.m,
            "SIZE_N": work.n,
            "SIZE_K": work.k,
            **{name.upper(): value for name, value in self.blocking._asdict().items()},
        }
        layouts = (
            ("A", "MK", work.a_strides),
            ("B", "KN", work.b_strides),
            ("C", "MN", work.c_strides),
        )
        for operand, sides, strides in layouts:
            for side, stride in zip(("BATCH", *sides), strides, strict=True):
                constants[f"{operand}_STRIDE_{side}"] = stride
        macros = {
            "KERNEL_NAME": symbol,
            f"INPUT_{work.a.dtype.upper()}": "",
            "VECTOR_BYTES": self.family.vector_bytes,
            "DEPTH_GROUP": _depth_group(work, self.family),
            "ACCUMULATE": int(work.accumulate),
        }
        return specialise(f"matmul_{self.kernel}.c", macros, constants)


def plan_matmul(work: Contraction, family: Family, threads: int) -> MatmulPlan:
    if work.a.dtype != work.b.dtype or _ACCUMULATORS[work.a.dtype] != work.c.dtype:
        raise LeftToCompilerError(
            f"there is no ukernel for {work.a.dtype} x {work.b.dtype} summed in {work.c.dtype}"
        )
    # The kernels vectorise along N, so that must be C's long, contiguous side.
    if work.c_strides.row == 1 and (work.c_strides.column != 1 or work.n < work.m):
        work = work.transposed()
    if work.c_strides.column != 1 or 1 not in work.a_strides[1:] or 1 not in work.b_strides[1:]:
        raise LeftToCompilerError("the batch is an operand's innermost dimension")
    threads = min(threads, ceil_div(work.batch * work.m * work.n * work.k, _WORK_PER_THREAD))
    along_k = work.a_strides.column == 1 and work.b_strides.row == 1
    # A dot product of a few vectors is mostly its final sum across lanes.
    if work.m <= SMALL_M and along_k and work.k >= 4 * work.m * family.lanes:
        return MatmulPlan(work, family, "dots", _dots_blocking(work, family, threads))
    if work.m <= SMALL_M and work.b_strides.column == 1:
        return MatmulPlan(work, family, "rows", _rows_blocking(work, family, threads))
    if work.b_is_weight and work.batch == 1:
        blocking = _packed_blocking(work, family, threads, _MAX_RESIDENT_M, _STREAM_B_COST)
        return MatmulPlan(work, family, "prepacked", blocking)
    blocking = _packed_blocking(work, family, threads, _MAX_BLOCK_M, _PACK_B_COST)
    return MatmulPlan(work, family, "packed", blocking)


def _packed_blocking(
    work: Contraction, family: Family, threads: int, max_rows: int, b_cost: int
) -> Blocking:
    group = _depth_group(work, family)
    block_k = even_block(work.k, family.block_steps * group, family.lanes * group)

    def time(block: tuple[int, int]) -> float:
        rows, columns = block
        blocks = work.batch * ceil_div(work.m, rows) * ceil_div(work.n, columns)
        each = rows * columns + _PACK_A_COST * rows + b_cost * columns
        return each * (ceil_div(blocks, threads) + (_STRAGGLE if threads > 1 else 0))

    def candidates(size: int, largest: int, tile: int) -> list[int]:
        fewest = ceil_div(size, largest)
        counts = range(fewest, fewest + 4 * threads)
        return sorted({round_up(ceil_div(size, count), tile) for count in counts}, reverse=True)

    blocks = [
        (rows, columns)
        for rows in candidates(work.m, max_rows, family.tile_m)
        for columns in candidates(work.n, family.block_n, family.tile_n)
    ]
    return Blocking(*min(blocks, key=time), block_k, family.tile_m, family.tile_n)


def _rows_blocking(work: Contraction, family: Family, threads: int) -> Blocking:
    # Four steps of two vectors are eight registers. Wide blocks keep the reads of B long.
    tile_n = 2 * family.lanes
    block_n = _shared_block(work, min(4096, _RESIDENT_LANES // work.m), tile_n, threads)
    return Blocking(work.m, block_n, 4 * _depth_group(work, family), work.m, tile_n)


def _dots_blocking(work: Contraction, family: Family, threads: int) -> Blocking:
    group = _depth_group(work, family)
    tile_m = min(work.m, 4)
    tile_n = 4 if tile_m < 3 else 3
    block_k = even_block(work.k, _RESIDENT_LANES // work.m * group, family.lanes * group)
    return Blocking(work.m, _shared_block(work, 384, tile_n, threads), block_k, tile_m, tile_n)


def _shared_block(work: Contraction, largest: int, tile: int, threads: int) -> int:
    """A block along N that gives every thread the same number of blocks."""
    count = round_up(ceil_div(work.n, largest), ceil_div(threads, work.batch))
    return round_up(ceil_div(work.n, count), tile)


def _depth_group(work: Contraction, family: Family) -> int:
    return family.i8_depth_group if work.a.dtype == "i8" else 1
