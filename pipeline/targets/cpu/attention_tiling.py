"""Chooses the tiles and blocks that the attention kernels share, from the sizes alone."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from ...core.sizes import ceil_div, round_up
from ...core.variants import KernelParameters
from ...ir.work.interface import LeftToCompilerError
from .families import Family
from .plan import MAX_SCRATCH_LANES, even_block, read_sizes, scaled

# The longest head. Each scratch slot holds some hundreds of rows of this length.
_MAX_DEPTH = 4096
# More keys or columns at once would run out of address registers.
_MAX_TILE_SCALARS = 12
# A tile's queries and scores share L1 with the keys.
_MAX_TILE_ROWS = 32
# The most values of Q and of the output in a workgroup, which then take half of a typical L2.
_RESIDENT_VALUES = 1 << 16
# This many blocks for each thread let the threads end at about the same time.
_BLOCKS_PER_THREAD = 4


class Tiling(NamedTuple):
    """attention_tiles.h says what each of these is."""

    tile_rows: int
    tile_scalars: int
    block_rows: int
    block_keys: int

    @property
    def sizes(self) -> dict[str, int]:
        return {name.upper(): value for name, value in self._asdict().items()}

    def __str__(self) -> str:
        return f"{self.tile_scalars}x{self.tile_rows}"

    def changes(self, family: Family) -> Iterator[KernelParameters]:
        yield from scaled({"block_keys": self.block_keys, "block_rows": self.block_rows})
        for scalars, rows in family.tiles:
            yield {"tile_rows": rows, "tile_scalars": min(scalars, _MAX_TILE_SCALARS)}


def fit_tiling(
    parameters: KernelParameters, rows: int, depths: tuple[int, int], family: Family
) -> Tiling | None:
    if not (sizes := read_sizes(parameters, Tiling._fields)):
        return None
    tile_rows, scalars, block_rows, keys = sizes
    tile_rows = even_block(rows, round_up(tile_rows, family.lanes), family.lanes)
    block_rows = even_block(rows, round_up(block_rows, tile_rows), tile_rows)
    keys = round_up(keys, math.lcm(scalars, family.lanes))
    fits_registers = scalars <= _MAX_TILE_SCALARS and scalars * tile_rows <= family.tile_lanes
    fits_scratch = (block_rows + keys) * sum(depths) + keys * tile_rows <= MAX_SCRATCH_LANES
    return Tiling(tile_rows, scalars, block_rows, keys) if fits_registers and fits_scratch else None


def choose_tiling(
    heads: int, rows: int, depths: tuple[int, int], family: Family, threads: int
) -> Tiling:
    """`heads` is the number of independent pieces that the work is already split into."""
    if max(depths) > _MAX_DEPTH:
        raise LeftToCompilerError(f"its heads are longer than {_MAX_DEPTH}")
    tile_rows = even_block(rows, min(family.tile_n, _MAX_TILE_ROWS), family.lanes)
    scalars = min(family.tile_lanes // tile_rows, _MAX_TILE_SCALARS)
    wanted = ceil_div(_BLOCKS_PER_THREAD * threads, heads) if threads > 1 else 1
    largest = max(min(_RESIDENT_VALUES // sum(depths), ceil_div(rows, wanted)), tile_rows)
    block_rows = even_block(rows, largest, tile_rows)
    # With a single tile, a staged block is used once, and is best still in L1.
    keys = 96 if block_rows > tile_rows else 48 if max(depths) < 128 else 24
    return Tiling(tile_rows, scalars, block_rows, round_up(keys, math.lcm(scalars, family.lanes)))


def has_few_rows(rows: int, depth: int, family: Family) -> bool:
    """Whether few_rows.h is the faster kernel.

    It needs a horizontal sum for each score, which pays only for long heads and few query rows.
    """
    is_cheap = rows * max(family.lanes, 8) <= min(3 * depth // 2, 128)
    return is_cheap and depth % (2 * family.lanes) == 0
