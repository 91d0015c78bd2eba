"""How a contraction reaches a user's uk_matmul or uk_tile."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import product
from math import prod
from typing import NamedTuple

from ....core.sizes import ceil_div, round_up
from ....core.tensors import TensorType
from ....ir.work.contraction import Contraction, Strides
from ....ir.work.interface import Interface, LeftToCompilerError
from ....ir.work.kinds import Dynamic, Work
from ....ir.work.quantised import QuantisedContraction
from ...rewriting import specialise
from ..families import Family
from ..plan import CpuKernelPlan, Relayout, even_block

C_TYPES = {
    "f64": "double",
    "f32": "float",
    "f16": "_Float16",
    "bf16": "__bf16",
    **{f"i{bits}": f"int{bits}_t" for bits in (8, 16, 32, 64)},
}
# A panel of A stays in L1 while the panels of B pass.
_PANEL_DEPTH_BYTES, _MAX_PANEL_BYTES = 2048, 16 << 10
# The packed block of A stays in the last-level cache.
_MAX_BLOCK_M, _MAX_BLOCK_N = 1056, 4096
# The cost of packing one value of A, which is mostly a transpose, or of B, in multiply-adds.
_PACK_A_COST, _PACK_B_COST = 20, 10


class Entry(NamedTuple):
    """What the user's file defines, once it is compiled for a contraction."""

    # M0, N0 and K0, or None for uk_matmul.
    tile: tuple[int, int, int] | None
    takes_transposes: bool = False


@dataclass(frozen=True)
class UserPlan(CpuKernelPlan):
    contraction: Contraction
    family: Family
    threads: int
    entry: Entry

    @property
    def function(self) -> str:
        return "uk_tile" if self.entry.tile else "uk_matmul"

    @property
    def name(self) -> str:
        tile = "x".join(map(str, self.entry.tile or ()))
        return "_".join(filter(None, ["ukbench", self.function, self.contraction.a.dtype, tile]))

    @property
    def workgroups(self) -> int:
        work = self.contraction
        if not self.entry.tile:
            return work.batch * self.threads
        blocks = self._blocks(*self.entry.tile)
        return (
            work.batch * ceil_div(work.m, blocks["BLOCK_M"]) * ceil_div(work.n, blocks["BLOCK_N"])
        )

    @property
    def interface(self) -> Interface:
        work = self.contraction
        passed = ["a", "b", "c", *["initial" if work.accumulate else "c"] * bool(self.entry.tile)]
        arguments = {"a": work.a, "b": work.b, "initial": work.c}
        return Interface(arguments, {"c": work.c}, passed, ["initial"])

    @property
    def relayouts(self) -> Mapping[str, Relayout]:
        """uk_matmul takes each matrix whole, and by rows unless it has said otherwise."""
        work, relayouts = self.contraction, {}
        operands = {
            "a": (work.a, (work.batch, work.m, work.k), work.a_strides),
            "b": (work.b, (work.batch, work.k, work.n), work.b_strides),
        }
        for name, (tensor, sizes, strides) in operands.items() if not self.entry.tile else ():
            is_taken = self.entry.takes_transposes and is_transposed(sizes[1:], strides)
            if not (is_taken or _is_row_major(sizes[1:], strides)):
                relayouts[name] = _by_rows(tensor.dtype, sizes, strides)
        return relayouts

    def _blocks(self, tile_m: int, tile_n: int, tile_k: int) -> dict[str, int]:
        work, size = self.contraction, self.contraction.a.element.nbytes(1)
        deepest = min(_PANEL_DEPTH_BYTES, _MAX_PANEL_BYTES // tile_m) // size
        block_k = even_block(work.k, max(deepest, 1), 8 * tile_k)
        cached = 4 * self.family.block_steps * self.family.block_n // (size * block_k)

        def sides(length: int, largest: int, tile: int) -> set[int]:
            fewest = ceil_div(length, largest)
            counts = range(fewest, fewest + 2 * self.threads)
            return {round_up(ceil_div(length, count), tile) for count in counts}

        def cost(block: tuple[int, int]) -> int:
            count = work.batch * ceil_div(work.m, block[0]) * ceil_div(work.n, block[1])
            packing = _PACK_A_COST * block[0] + _PACK_B_COST * block[1]
            return ceil_div(count, self.threads) * (prod(block) + packing)

        blocks = product(sides(work.m, _MAX_BLOCK_M, tile_m), sides(work.n, _MAX_BLOCK_N, tile_n))
        block_m, block_n = min(sorted(blocks), key=cost)
        return {
            "TILE_M": tile_m,
            "TILE_N": tile_n,
            "TILE_K": tile_k,
            "BLOCK_M": block_m,
            "BLOCK_N": block_n,
            "BLOCK_K": block_k,
            "PACKED_N": even_block(block_n, max(cached, 1), tile_n),
        }

    def c_source(self, symbol: str) -> str:
        work = self.contraction
        sizes = {"BATCH": work.batch, "SIZE_M": work.m, "SIZE_N": work.n, "SIZE_K": work.k}
        layouts = (
            ("A", "MK", work.a_strides),
            ("B", "KN", work.b_strides),
            ("C", "MN", work.c_strides),
        )
        for operand, sides, strides in layouts:
            names = (f"{operand}_STRIDE_{side}" for side in ("BATCH", *sides))
            sizes |= dict(zip(names, strides, strict=True))
            if operand.lower() in self.relayouts and strides.batch:
                sizes[f"{operand}_STRIDE_BATCH"] = prod(sizes[f"SIZE_{side}"] for side in sides)
        macros = {**case_macros(work), "KERNEL_NAME": symbol, self.function: f"{symbol}_entry"}
        if not self.entry.tile:
            return specialise("user_matmul.c", macros, {**sizes, "PARTS": self.threads})
        macros |= {"INPUT_BITS": f"uint{work.a.element.bits}_t", "ACCUMULATE": int(work.accumulate)}
        # For the helpers of vector.h, none of which is used on the values.
        macros |= {"INPUT_I32": "", "VECTOR_BYTES": self.family.vector_bytes}
        return specialise("user_tile.c", macros, sizes | self._blocks(*self.entry.tile))


def case_macros(work: Contraction) -> dict[str, object]:
    """Those that ukbench.h describes."""
    macros: dict[str, object] = {"UK_M": work.m, "UK_N": work.n, "UK_K": work.k}
    for name, tensor in (("A", work.a), ("B", work.b), ("C", work.c)):
        macros |= {f"UK_{name}_TYPE": C_TYPES[tensor.dtype], f"UK_{name}_{tensor.dtype.upper()}": 1}
    macros["UK_TRANSPOSE_A"] = int(is_transposed((work.m, work.k), work.a_strides))
    macros["UK_TRANSPOSE_B"] = int(is_transposed((work.k, work.n), work.b_strides))
    return macros


def _is_row_major(sizes: tuple[int, ...], strides: Strides) -> bool:
    rows, columns = sizes
    return (rows == 1 or strides.row == columns) and (columns == 1 or strides.column == 1)


def is_transposed(sizes: tuple[int, ...], strides: Strides) -> bool:
    return _is_row_major(sizes[::-1], strides.transposed()) and not _is_row_major(sizes, strides)


def _by_rows(dtype: str, sizes: tuple[int, ...], strides: Strides) -> Relayout:
    sides = [side for side in range(3) if sizes[side] > 1 and strides[side]]
    if any(sizes[side] > 1 for side in {1, 2} - {*sides}):
        raise LeftToCompilerError("an operand is broadcast along a side of its matrix")
    stored = sorted(sides, key=lambda side: -strides[side])
    source, result = (TensorType((*(sizes[x] for x in order),), dtype) for order in (stored, sides))
    return Relayout(source, result, [*map(stored.index, sides)])


def plan_user_kernel(
    work: Work, family: Family, threads: int, entries: Mapping[Contraction, Entry | str] | None
) -> UserPlan:
    """`entries` holds a reason where the file does not compile. Without them, any tile will do."""
    if isinstance(work, Dynamic):
        raise LeftToCompilerError("it has dynamic sizes")
    if isinstance(work, QuantisedContraction):
        raise LeftToCompilerError("a user's kernel takes no quantised weights")
    if not isinstance(work, Contraction):
        raise LeftToCompilerError("a user's kernel takes only contractions")
    if work.epilogue or work.panels:
        raise LeftToCompilerError("a user's kernel has no epilogue, and reads no panels")
    if work.a.dtype != work.b.dtype or not {work.a.dtype, work.c.dtype} <= C_TYPES.keys():
        raise LeftToCompilerError(f"ukbench.h has no {work.a.dtype} x {work.b.dtype} product")
    entry = Entry((1, 1, 1)) if entries is None else entries.get(work, _first_reason(entries))
    if isinstance(entry, str):
        raise LeftToCompilerError(entry)
    if not entry.tile and work.accumulate:
        raise LeftToCompilerError("it adds to its result, which uk_matmul would overwrite")
    if not entry.tile and not _is_row_major((work.m, work.n), work.c_strides):
        raise LeftToCompilerError("uk_matmul writes its result row by row")
    plan = UserPlan(work, family, threads, entry)
    # This raises if an operand cannot be laid out.
    _ = plan.relayouts
    return plan


def _first_reason(entries: Mapping[Contraction, Entry | str]) -> str:
    """For a second match of an op whose first was refused."""
    reasons = (entry for entry in entries.values() if isinstance(entry, str))
    return next(reasons, "uk_matmul takes only a plain product, which it writes row by row")
