"""Chooses the kernel and the blocking for a contraction, from its sizes and strides alone."""

from typing import Literal, NamedTuple

from ...lowering.contraction import Contraction
from ...sizes import ceil_div, round_up
from .families import Family
from .plan import MAX_SCRATCH_LANES, even_block

Kernel = Literal["packed", "prepacked", "rows", "dots"]

# Up to here, reading B in place is faster than packing it.
SMALL_M = 32
# And up to here, tuning may try it.
_MAX_SMALL_M = 64
# Each is a vector of B in a register.
_MAX_ROW_STEPS = 16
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


def possible_kernels(work: Contraction) -> list[Kernel]:
    is_small = work.m <= _MAX_SMALL_M
    possible: dict[Kernel, bool] = {
        "dots": is_small and work.a_strides.column == 1 and work.b_strides.row == 1,
        "rows": is_small and work.b_strides.column == 1,
        "prepacked": work.b_is_weight and work.batch == 1,
        "packed": True,
    }
    return [kernel for kernel, is_possible in possible.items() if is_possible]


def default_kernel(work: Contraction, family: Family) -> Kernel:
    # A dot product of a few vectors is mostly its final sum across lanes.
    pays = {
        "dots": work.m <= SMALL_M and work.k >= 4 * work.m * family.lanes,
        "rows": work.m <= SMALL_M,
    }
    return next(kernel for kernel in possible_kernels(work) if pays.get(kernel, True))


def default_blocking(work: Contraction, kernel: Kernel, family: Family, threads: int) -> Blocking:
    threads = min(threads, ceil_div(work.batch * work.m * work.n * work.k, _WORK_PER_THREAD))
    if kernel == "dots":
        return _dots_blocking(work, family, threads)
    if kernel == "rows":
        return _rows_blocking(work, family, threads)
    if kernel == "prepacked":
        return _packed_blocking(work, family, threads, _MAX_RESIDENT_M, _STREAM_B_COST)
    return _packed_blocking(work, family, threads, _MAX_BLOCK_M, _PACK_B_COST)


def tiles_of(work: Contraction, kernel: Kernel, family: Family) -> list[tuple[int, int]]:
    if kernel == "dots":
        return [(min(work.m, m), n) for m, n in ((4, 3), (3, 4), (2, 4), (2, 6), (1, 8), (4, 4))]
    if kernel == "rows":
        return [(work.m, vectors * family.lanes) for vectors in (1, 2, 4)]
    return family.tiles


def fit_blocking(
    wanted: Blocking, work: Contraction, kernel: Kernel, family: Family
) -> Blocking | None:
    """The nearest that the kernel can have, with blocks of even size."""
    block_m, block_n, block_k, tile_m, tile_n = wanted
    if (tile_m, tile_n) not in tiles_of(work, kernel, family):
        return None
    group = depth_group(work, family)

    def even(size: int, block: int, multiple: int) -> int:
        return even_block(size, round_up(block, multiple), multiple)

    block_m = work.m if kernel in ("rows", "dots") else even(work.m, block_m, tile_m)
    block_n = even(work.n, block_n, tile_n)
    if kernel == "rows":
        block_k = min(round_up(block_k, group), _MAX_ROW_STEPS * group)
    else:
        block_k = even(work.k, block_k, family.lanes * group)
    fitted = Blocking(block_m, block_n, block_k, tile_m, tile_n)
    return fitted if scratch_lanes(fitted, kernel, group) <= MAX_SCRATCH_LANES else None


def scratch_lanes(blocking: Blocking, kernel: Kernel, group: int) -> int:
    """Of the largest part of a workgroup's scratch."""
    rows, columns, steps = blocking.block_m, blocking.block_n, blocking.block_k // group
    return {"packed": steps * columns, "rows": rows * columns}.get(kernel, rows * steps)


def _packed_blocking(
    work: Contraction, family: Family, threads: int, max_rows: int, b_cost: int
) -> Blocking:
    group = depth_group(work, family)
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
    return Blocking(work.m, block_n, 4 * depth_group(work, family), work.m, tile_n)


def _dots_blocking(work: Contraction, family: Family, threads: int) -> Blocking:
    group = depth_group(work, family)
    tile_m = min(work.m, 4)
    tile_n = 4 if tile_m < 3 else 3
    block_k = even_block(work.k, _RESIDENT_LANES // work.m * group, family.lanes * group)
    return Blocking(work.m, _shared_block(work, 384, tile_n, threads), block_k, tile_m, tile_n)


def _shared_block(work: Contraction, largest: int, tile: int, threads: int) -> int:
    """A block along N that gives every thread the same number of blocks."""
    count = round_up(ceil_div(work.n, largest), ceil_div(threads, work.batch))
    return round_up(ceil_div(work.n, count), tile)


def depth_group(work: Contraction, family: Family) -> int:
    return family.i8_depth_group if work.a.dtype == "i8" else 1
