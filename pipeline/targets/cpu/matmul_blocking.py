"""Chooses the kernel and the blocking for a contraction, from its sizes and strides alone."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from typing import Literal, NamedTuple

from ...core.dynamic import has_dynamic_size, is_dynamic
from ...core.sizes import ceil_div, round_up
from ...ir.work.contraction import Contraction, Panels
from .families import Family
from .plan import MAX_SCRATCH_LANES, WORK_PER_THREAD, even_block, rounds_of

Kernel = Literal["packed", "prepacked", "rows", "dots", "columns"]

# Up to this M, reading a narrow B in place is faster than packing it, even once for all calls.
_FEW_ROWS = 8
# Up to this M, dot products are faster than transposing B.
_SMALL_M = 32
# Up to this M, the other kernels that read B in place are faster than packing it at each call.
_MEDIUM_M = 96
# Beyond this M, not even tuning tries a kernel that reads B in place.
_MAX_UNPACKED_M = 256
# The cost of packing one value of A or of B, in multiply-adds.
_PACK_A_COST, _PACK_B_COST = 8, 12
# The cost of reading one value of a prepacked B from memory, in multiply-adds.
_STREAM_B_COST = 20
# The cost of a load in a tile's loop, in vector multiply-adds, and the number of independent sums
# that hides a multiply-add's latency.
_LOAD_COST, _SUMS_IN_FLIGHT = 0.6, 8
# Likewise for a B that another dispatch has just packed.
_SHARED_B_COST = 4
# The cost of one value to that dispatch, in multiply-adds of f32, if B lies along N and if not.
_SHARING_COSTS = (60, 150)
# This keeps a block of C, which is revisited for each block of K, near 1 MiB.
_MAX_BLOCK_M = 1056
# This keeps a packed block of A within half of L2.
_MAX_RESIDENT_M = 240
# What the small-M kernels keep in L2 while B streams past, in lanes.
_RESIDENT_LANES = 1 << 16
# Rows of A that stream from memory are best not split along K, up to this many lanes.
_STREAMED_STEPS = 4096
# They are split sooner if the packed B would exceed this many lanes, and so leave L2.
_STREAMED_B_LANES = 1 << 17
# The depth and the width of a block of prepacked weights, for few rows of A and for one tile.
_STREAMED_BLOCK, _ONE_TILE_BLOCK = (1024, 1024), (8192, 384)
# Addresses this far apart share a set of L1, which has 8 ways or more.
_L1_WAY_BYTES = 4096


class Blocking(NamedTuple):
    """The headers of the kernels in ukernels/cpu say what each of these means to them."""

    block_m: int
    block_n: int
    block_k: int
    tile_m: int
    tile_n: int


def oriented(work: Contraction, kernel: Kernel) -> Contraction:
    """The problem that a blocking applies to: `columns` runs `packed` on the transpose."""
    return work.transposed() if kernel == "columns" else work


def work_of(work: Contraction) -> int:
    """In multiply-adds. Weights come from memory, which costs as much as several rows do."""
    rows = (
        work.m
        if not work.b_is_weight
        else _FEW_ROWS * work.m
        if is_dynamic(work.m)
        else max(work.m, _FEW_ROWS)
    )
    return work.batch * rows * work.n * work.k


def count_blocks(work: Contraction, blocking: Blocking) -> int:
    """0 if its sizes are dynamic."""
    blocks = work.batch * ceil_div(work.m, blocking.block_m) * ceil_div(work.n, blocking.block_n)
    return 0 if has_dynamic_size(work) else blocks


def suits_panels(panels: Panels, family: Family) -> bool:
    """No vector may straddle two panels, and each tile must start where its block's tiles do."""
    return panels.width % family.lanes == 0 and not max(panels.width, family.tile_n) % min(
        panels.width, family.tile_n
    )


def possible_kernels(work: Contraction) -> list[Kernel]:
    if work.panels:
        return ["packed"]
    is_small, is_by_column = work.m <= _MAX_UNPACKED_M, work.b_strides.row == 1
    possible: dict[Kernel, bool] = {
        "columns": is_small and is_by_column,
        "dots": is_small and is_by_column and work.a_strides.column == 1,
        "rows": is_small and work.b_strides.column == 1,
        "prepacked": work.batch == 1 and (work.b_is_weight or work.m > _MEDIUM_M),
        "packed": True,
    }
    return [kernel for kernel, is_possible in possible.items() if is_possible]


def matrix_tile(work: Contraction, kernel: Kernel, family: Family) -> tuple[int, int] | None:
    """Matrix registers are loaded from rows of A that run along K."""
    suits = kernel == "packed" and depth_group(work, family) > 1 and work.a_strides.column == 1
    return family.matrix_tile if suits and not work.panels else None


def default_kernel(work: Contraction, family: Family, threads: int = 1) -> Kernel:
    if matrix_tile(work, "packed", family) and work.m >= 2 * _FEW_ROWS:
        return "packed"
    possible = possible_kernels(work)
    is_small = work.m <= _MEDIUM_M
    if "prepacked" in possible and work.b_is_weight:
        is_small = work.m <= _FEW_ROWS and work.n < 2 * family.tile_n
    fills_lanes = work.m > family.lanes and 5 * work.m >= 4 * round_up(work.m, family.lanes)
    # Beyond 8 lanes, transposing a 32-bit B slows down as much as a horizontal sum does, so wider
    # vectors do not move the threshold.
    summed_lanes = min(family.lanes, 8) if work.b.element.bits == 32 else family.lanes
    pays = {
        # This kernel stores its tiles of C one value at a time, which only a long K repays.
        "columns": is_small
        and fills_lanes
        and work.k >= family.block_steps
        and work.n >= 4 * work.m
        and _a_fits_l1_in_place(work.transposed(), family, family.tile_m, 0),
        # A dot product of a few vectors is mostly its final sum across lanes.
        "dots": is_small and work.m <= _SMALL_M and work.k >= 4 * work.m * summed_lanes,
        "prepacked": work.b_is_weight or (not is_small and _sharing_pays(work, family, threads)),
        "rows": is_small and (work.m <= 2 * _FEW_ROWS or _rows_kernel_pays(work, family)),
    }
    return next(kernel for kernel in possible if pays.get(kernel, True))


def _sharing_pays(work: Contraction, family: Family, threads: int) -> bool:
    """Whether to pack B once for all workers, and not once for each block of rows."""
    threads = min(threads, ceil_div(work_of(work), WORK_PER_THREAD))
    if threads <= 2 or work.batch > 1 or work.panels:
        return False
    own, shared = (default_blocking(work, x, family, threads) for x in ("packed", "prepacked"))
    each = _SHARING_COSTS[work.b_strides.column != 1] * depth_group(work, family)
    sharing = each * work.n / threads + WORK_PER_THREAD / work.k
    shared_time = _time(work, shared, family, threads, _SHARED_B_COST) + sharing
    return shared_time < _time(work, own, family, threads, _PACK_B_COST)


def _rows_kernel_pays(work: Contraction, family: Family) -> bool:
    # Short rows of B gain nothing from stream prefetching, and packing i8 costs little.
    if family.many_streams and (
        work.n < family.tile_n or (work.b.dtype == "i8" and work.m > _SMALL_M)
    ):
        return False
    # The rows kernel copies its sums to C in a separate pass, which only a long K repays.
    return work.k >= 8 * work.m


def default_blocking(work: Contraction, kernel: Kernel, family: Family, threads: int) -> Blocking:
    threads = min(threads, ceil_div(work_of(work), WORK_PER_THREAD))
    if kernel == "dots":
        return _dots_blocking(work, family, threads)
    if kernel == "rows" and family.many_streams:
        return _streamed_rows_blocking(work, family, threads)
    if kernel == "rows":
        return _rows_blocking(work, family, threads)
    if kernel == "prepacked":
        return _prepacked_blocking(work, family, threads)
    if work.panels:
        steps, tiles = _packed_steps(work, family), tiles_of(work, kernel, family)
        block = _packed_blocking(work, family, threads, steps, _MAX_BLOCK_M, _PACK_B_COST, tiles)
        return block._replace(block_n=round_up(block.block_n, work.panels.width))
    if tile := matrix_tile(work, kernel, family):
        # A sliver of A is over five times as tall, and must still fit in L1.
        own = replace(family, tile_m=tile[0], tile_n=tile[1], block_steps=256, block_n=512)
        return _packed_blocking(work, own, threads, 256, _MAX_BLOCK_M, _PACK_B_COST, [tile])
    work = oriented(work, kernel)
    return _packed_blocking(
        work, family, threads, _packed_steps(work, family), _MAX_BLOCK_M, _PACK_B_COST
    )


def reads_a_in_place(work: Contraction, kernel: Kernel, blocking: Blocking, family: Family) -> bool:
    if (blocking.tile_m, blocking.tile_n) == family.matrix_tile:
        return False
    is_streamed = blocking.block_n <= 2 * blocking.tile_n
    return kernel in ("packed", "columns") and _a_fits_l1_in_place(
        oriented(work, kernel), family, blocking.tile_m, 0 if is_streamed else blocking.block_k
    )


def _a_fits_l1_in_place(work: Contraction, family: Family, rows: int, kept_depth: int) -> bool:
    """Whether `rows` rows of A can be read in place without conflict misses in L1.

    `kept_depth` is how much of K must stay in L1 while B passes, or 0 if A is only streamed.
    """
    element, group = work.a.element, depth_group(work, family)
    is_whole_lanes = (
        element.bits * group == 32 and work.k % group == work.a_strides.row % group == 0
    )
    is_known = not any(map(is_dynamic, (work.k, work.a_strides.row)))
    if not is_whole_lanes or not is_known or work.a_strides.column != 1:
        return False
    span = element.nbytes(min(kept_depth or 128 * group, work.k))
    starts = [element.nbytes(row * work.a_strides.row) for row in range(rows)]
    ways = max(
        sum(ceil_div(span - (x - y) % _L1_WAY_BYTES, _L1_WAY_BYTES) for y in starts) for x in starts
    )
    return ways <= (4 if kept_depth else 6)


def tiles_of(work: Contraction, kernel: Kernel, family: Family) -> list[tuple[int, int]]:
    if kernel == "dots":
        tiles = [(4, 3), (4, 2), (3, 3), (3, 4), (2, 6), (4, 4)]
        tiles += [(4, 6), (8, 3), (2, 8)] * (family.tile_registers >= 24)
        return [(min(work.m, m), n) for m, n in tiles]
    if kernel == "rows":
        registers = family.tile_registers
        widths = [vectors for vectors in (2, 3, 4, 8) if vectors <= registers]
        return [(min(work.m, registers // x), x * family.lanes) for x in widths]
    if work.panels:
        return [(family.tile_m, family.tile_n)]
    return [*filter(None, [matrix_tile(work, kernel, family)]), *family.tiles]


def fit_blocking(
    wanted: Blocking, work: Contraction, kernel: Kernel, family: Family
) -> Blocking | None:
    """The valid blocking nearest to `wanted`, with blocks of equal size, or None."""
    block_m, block_n, block_k, tile_m, tile_n = wanted
    if (tile_m, tile_n) not in tiles_of(work, kernel, family):
        return None
    work, group = oriented(work, kernel), depth_group(work, family)

    def even(size: int, block: int, multiple: int) -> int:
        return even_block(size, round_up(block, multiple), multiple)

    block_m = work.m if kernel in ("rows", "dots") else even(work.m, block_m, tile_m)
    block_n = even(work.n, block_n, max(tile_n, work.panels.width if work.panels else 1))
    if kernel == "rows":
        block_k = min(round_up(block_k, 4 * group), family.block_steps * group)
    else:
        block_k = even(work.k, block_k, family.lanes * group)
    fitted = Blocking(block_m, block_n, block_k, tile_m, tile_n)
    return fitted if scratch_lanes(fitted, work, kernel, group) <= MAX_SCRATCH_LANES else None


def scratch_lanes(blocking: Blocking, work: Contraction, kernel: Kernel, group: int) -> int:
    """The size in lanes of the largest buffer in a workgroup's scratch memory."""
    rows, columns, steps = blocking.block_m, blocking.block_n, blocking.block_k // group
    narrows = work.epilogue and work.epilogue.result.element.bits < 32
    keeps_sums = kernel == "rows" or (narrows and work.k > blocking.block_k)
    packed = {"dots": rows * steps, "prepacked": rows * steps, "rows": 0}.get(
        kernel, steps * columns
    )
    return max(packed, rows * columns if keeps_sums else 0)


def _streams_a(work: Contraction, family: Family) -> bool:
    return work.n <= 2 * family.tile_n and _a_fits_l1_in_place(work, family, family.tile_m, 0)


def _packed_steps(work: Contraction, family: Family) -> int:
    """Choose the lanes along K in a packed block.

    A deeper block revisits C less often, but is narrower, so A is packed more often.
    """
    if _streams_a(work, family):
        return min(_STREAMED_STEPS, _STREAMED_B_LANES // round_up(work.n, family.tile_n // 2))
    deep = family.deep_steps or family.block_steps
    group = depth_group(work, family)
    block_k = even_block(work.k, deep * group, family.lanes * group)
    in_place = _a_fits_l1_in_place(work, family, family.tile_m, block_k)
    return deep if block_k >= work.k or in_place else family.block_steps


def _packed_blocking(
    work: Contraction,
    family: Family,
    threads: int,
    steps: int,
    max_rows: int,
    b_cost: int,
    tiles: Sequence[tuple[int, int]] = (),
) -> Blocking:
    group = depth_group(work, family)
    block_k = even_block(work.k, steps * group, family.lanes * group)
    area = family.block_steps * family.block_n
    max_columns = min(
        max(area * group // block_k, 2 * family.tile_n),
        family.block_n * (4 if block_k > 16 else 16),
    )

    def candidates(size: int, largest: int, tile: int) -> list[int]:
        fewest = ceil_div(size, largest)
        counts = range(fewest, fewest + 4 * threads)
        return sorted({round_up(ceil_div(size, count), tile) for count in counts}, reverse=True)

    tiles = tiles or [
        (tile_m, tile_n)
        for tile_m, tile_n in reversed(family.tiles)
        if tile_n <= family.tile_n
        and (_a_fits_l1_in_place(work, family, tile_m, 0) or not _streams_a(work, family))
    ]
    blockings = [
        Blocking(rows, columns, block_k, tile_m, tile_n)
        for tile_m, tile_n in tiles
        for rows in candidates(work.m, max_rows, tile_m)
        for columns in candidates(work.n, max_columns, tile_n)
    ]
    return min(blockings, key=lambda block: _time(work, block, family, threads, b_cost))


def _time(work: Contraction, block: Blocking, family: Family, threads: int, b_cost: int) -> float:
    """For one step along K, in multiply-adds."""
    rows, columns = min(block.block_m, work.m), min(block.block_n, work.n)
    blocks = work.batch * ceil_div(work.m, rows) * ceil_div(work.n, columns)
    # Many workers compete for the shared cache, so copies are taken to cost them twice as much.
    copies = (_PACK_A_COST * rows + b_cost * columns) * (1 if threads <= 2 else 2)
    return (products_cost(block, rows, columns, family) + copies) * rounds_of(blocks, threads)


def _prepacked_blocking(work: Contraction, family: Family, threads: int) -> Blocking:
    b_cost = _STREAM_B_COST if work.b_is_weight else _SHARED_B_COST
    block = _packed_blocking(work, family, threads, family.block_steps, _MAX_RESIDENT_M, b_cost)
    if work.m > _SMALL_M:
        return block
    # Each further tile of rows is a pass over the panel in which memory is less busy.
    tiles = [(m, n) for m, n in family.tiles if 3 * block.tile_n <= 4 * n < 4 * block.tile_n]
    tile_m, tile_n = min([block[3:], *tiles], key=lambda tile: ceil_div(work.m, tile[0]))
    # B only streams past, so a block can be wide, and A is packed less often.
    depth, width = _ONE_TILE_BLOCK if work.m <= tile_m else _STREAMED_BLOCK
    block_k = even_block(work.k, depth, family.lanes * depth_group(work, family))
    block_n = _shared_block(work, width, tile_n, threads)
    return Blocking(round_up(work.m, tile_m), block_n, block_k, tile_m, tile_n)


def products_cost(block: Blocking, rows: int, columns: int, family: Family) -> float:
    """The cost of one step along K, in multiply-adds. A smaller tile needs more loads for each."""

    def split(size: int, tile: int) -> list[tuple[int, int]]:
        return [(tile, size // tile), (size % tile, size % tile > 0)]

    def step(height: int, vectors: int) -> float:
        return max(height * vectors, _SUMS_IN_FLIGHT) + _LOAD_COST * (height + vectors)

    full = step(family.tile_m, family.tile_n // family.lanes) / family.tile_lanes
    tiles = product(split(rows, block.tile_m), split(columns, block.tile_n))
    return sum(m * n * step(h, ceil_div(w, family.lanes)) for (h, m), (w, n) in tiles) / full


def _rows_blocking(work: Contraction, family: Family, threads: int) -> Blocking:
    tiles = tiles_of(work, "rows", family)
    # These tiles hold all rows with registers to spare. The widest is the last.
    single = [(m, n) for m, n in tiles if m == work.m and m * n <= 8 * family.lanes and n <= work.n]
    tile_m, tile_n = single[-1] if single and work.m < 3 else tiles[0]
    group = depth_group(work, family)
    if tile_m == work.m or (work.m <= 12 and group == 1):
        # Reading few rows of B at once, in wide blocks, keeps each read long.
        block_k, widest = 8 if tile_m == work.m else 16, min(_RESIDENT_LANES // 2 // work.m, 8192)
    else:
        # The sums, B's rows and the next ones together take under half of L2.
        steps = 32 if work.m < 24 else 64
        block_k = steps * group
        widest = _RESIDENT_LANES // (2 * steps + work.m) * (3 if work.m < 24 else 2) // 2
    return Blocking(work.m, _shared_block(work, widest, tile_n, threads), block_k, tile_m, tile_n)


def _streamed_rows_blocking(work: Contraction, family: Family, threads: int) -> Blocking:
    """The rows kernel's blocking for a family with `many_streams`."""
    # Three vectors of a narrow type are not a whole number of cache lines.
    wanted = 3 if work.m > family.tile_m and work.b.element.bits == 32 else 4
    vectors = min(wanted, max(ceil_div(work.n, family.lanes), 2))
    tile_m, tile_n = min(work.m, family.tile_registers // vectors), vectors * family.lanes
    # The sums take under half of L2.
    widest = min(3 * _RESIDENT_LANES // 2 // work.m, 8192)
    fewest = max(family.fastest_streams, 4 * depth_group(work, family))
    block_k = fewest if tile_m == work.m else 32
    return Blocking(work.m, _shared_block(work, widest, tile_n, threads), block_k, tile_m, tile_n)


def _dots_blocking(work: Contraction, family: Family, threads: int) -> Blocking:
    group = depth_group(work, family)
    tile_m = min(work.m, 4)
    if family.tile_registers >= 24:
        tile_n = 8 if tile_m < 3 else 6
    else:
        # Pairs of i8 need a register for their product.
        tile_n = 4 if tile_m < 3 else 2 if group == 2 and tile_m == 4 else 3
    block_k = even_block(work.k, _RESIDENT_LANES // work.m * group, family.lanes * group)
    return Blocking(work.m, _shared_block(work, 384, tile_n, threads), block_k, tile_m, tile_n)


def _shared_block(work: Contraction, largest: int, tile: int, threads: int) -> int:
    """A block along N that gives every thread the same number of blocks."""
    count = round_up(ceil_div(work.n, largest), ceil_div(threads, work.batch))
    return round_up(ceil_div(work.n, count), tile)


def depth_group(work: Contraction, family: Family) -> int:
    return family.depth_group(work.a.dtype)
