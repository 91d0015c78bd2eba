"""How a convolution's windows are cut into runs, and its output into blocks."""

from typing import NamedTuple

from ...core.sizes import ceil_div, round_up
from ...core.tensors import TensorType
from ...ir.work.convolution import Axis, Convolution
from .families import Family
from .matmul_blocking import Blocking, products_cost
from .plan import WORK_PER_THREAD, Staging, even_block, rounds_of

# What a block of weights, the pixels that it multiplies, and their partial sums may take of L2.
_PANEL_BYTES, _PIXEL_BYTES, _SUM_BYTES = 160 << 10, 256 << 10, 256 << 10
_MAX_RUN_STEPS = 512
# With fewer lanes in a pixel than this, finding each run would take longer than multiplying it.
_SHORT_RUN = 16
# Each row of a tile takes a register for its address.
_MAX_TILE_M = 8
# In multiply-adds: fetching a weight behind the arithmetic; waiting for one, as the first panel of
# a block does; waiting for a value of the image; and starting a block.
_WEIGHT_COST, _FIRST_WEIGHT_COST, _PIXEL_COST, _BLOCK_COST = 4, 16, 8, 30_000
_BLOCKS_PER_THREAD = 4


class Runs(NamedTuple):
    """The image as convolution.c reads it."""

    staging: Staging
    rows: Axis
    columns: Axis
    group_lanes: int
    per_tap: int
    steps: int

    @property
    def total(self) -> int:
        return self.rows.taps * self.columns.taps * self.per_tap


def runs_of(work: Convolution, family: Family) -> Runs:
    rows, columns, dtype = work.rows, work.columns, work.image.dtype
    group = family.depth_group(dtype)
    lanes = steps = ceil_div(work.channels, group)
    source = TensorType(
        (work.batch, rows.pixels, columns.pixels, work.groups, work.channels), dtype
    )
    before = (0,) * 5
    if lanes < _SHORT_RUN and work.groups == columns.dilation == 1 < columns.taps:
        # With real padding, a whole row of the window is one run.
        before, steps = (0, rows.padding, columns.padding, 0, 0), lanes * columns.taps
        rows, columns = (
            x._replace(pixels=max(x.reach, x.padding + x.pixels), padding=0)
            for x in (rows, columns)
        )
        columns = columns._replace(taps=1)
    shape = (work.batch, rows.pixels, columns.pixels, work.groups, lanes * group)
    if (
        rows.pixels == rows.outputs
        and columns.pixels == columns.outputs
        and rows[2:] == columns[2:] == Axis()[2:]
    ):
        rows, columns = Axis(), Axis(work.pixels, work.pixels)
    is_whole = source.element.bits * group == 32
    wide = f"i{32 // group}" if source.element.is_integer else "f32"
    staging = Staging(source, before, TensorType(shape, dtype if is_whole else wide))
    fewest = ceil_div(steps, _MAX_RUN_STEPS)
    per_tap = next((x for x in range(fewest, 4 * fewest) if steps % x == 0), 1)
    return Runs(staging, rows, columns, lanes, per_tap, steps // per_tap)


def convolution_tiles(work: Convolution, family: Family) -> list[tuple[int, int]]:
    """The tallest for each width, and one a row shorter, which may leave a taller last tile."""
    widths = [(_MAX_TILE_M, family.lanes), *family.tiles]
    tiles = ((min(m, _MAX_TILE_M) - less, n) for m, n in widths for less in (0, 1))
    return [*dict.fromkeys((min(m, work.pixels), n) for m, n in tiles)]


def convolution_blocking(work: Convolution, family: Family, threads: int) -> Blocking:
    runs, matrices = runs_of(work, family), work.batch * work.groups
    depth = runs.total * runs.steps
    threads = min(threads, ceil_div(work.c.size * depth, WORK_PER_THREAD))

    def time(block: Blocking) -> float:
        rows, columns = min(block.block_m, work.pixels), min(block.block_n, work.filters)
        blocks = matrices * ceil_div(work.pixels, rows) * ceil_div(work.filters, columns)
        each = depth * (products_cost(block, rows, columns, family) + _WEIGHT_COST * columns)
        each += _FIRST_WEIGHT_COST * block.block_k * runs.steps * block.tile_n
        each += _PIXEL_COST * rows * runs.group_lanes + _BLOCK_COST
        return each * (rounds_of(blocks, threads) + 0.2 * (threads > 1))

    def sides(size: int, largest: int, tile: int) -> set[int]:
        fewest = ceil_div(size, max(largest, tile))
        counts = (fewest + x + x * x // 4 for x in range(4 + min(threads, 16)))
        return {round_up(ceil_div(size, count), tile) for count in counts}

    blockings = []
    for tile_m, tile_n in convolution_tiles(work, family):
        most_runs = max(min(_PANEL_BYTES // (4 * tile_n), 2 * _MAX_RUN_STEPS) // runs.steps, 1)
        block_k = even_block(runs.total, most_runs, 1)
        pixel_bytes = 4 * min(
            block_k * runs.steps, runs.group_lanes * work.rows.stride * work.columns.stride
        )
        for rows in sides(work.pixels, _PIXEL_BYTES // pixel_bytes, tile_m):
            widths = sides(work.filters, _SUM_BYTES // (4 * rows), tile_n)
            blockings += [
                Blocking(rows, x, block_k, tile_m, tile_n)
                for x in widths
                if 4 * rows * x <= 2 * _SUM_BYTES
            ]
    return min(sorted(blockings, reverse=True), key=time)


def depthwise_blocking(work: Convolution, cost: int, family: Family, threads: int) -> Blocking:
    """Its block_m counts tiles. Channels are split only if the pixels are too few."""
    tile = even_block(work.columns.outputs, 8 if family.tile_registers >= 24 else 7, 1)
    tiles = work.rows.outputs * ceil_div(work.columns.outputs, tile)
    wanted = (
        min(_BLOCKS_PER_THREAD * threads, ceil_div(cost, WORK_PER_THREAD)) if threads > 1 else 1
    )
    blocks = ceil_div(round_up(wanted, min(wanted, threads)), work.batch)
    columns = round_up(ceil_div(work.groups, ceil_div(blocks, tiles)), family.lanes)
    return Blocking(ceil_div(tiles, blocks), columns, 1, tile, family.lanes)
