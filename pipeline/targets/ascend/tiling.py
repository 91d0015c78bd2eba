"""Chooses tile sizes from a chip's buffers. The compiler has the last word on whether they fit."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

from ...core.dtypes import ELEMENT_TYPES, ElementType
from ...core.errors import RowError
from ...core.parameters import Values
from ...core.sizes import Tile, ceil_div, halvings, round_up
from ...workloads.matmul import Matmul
from .chips import FRACTAL, STAGING_BYTES, Chip

_LARGEST = Tile(256, 256, 256)
_ATTENTION_SIDES = (128, 64, 32, 16)
# Smaller tiles would keep more cores busy, but each would spend its time on loads.
_SMALLEST_FOR_CORES = 64
# There is room to double-buffer whether or not that is on, so that the option changes no tile.
_BUFFERS = 2
# How many f32 tiles of each kind the compiler keeps in UB at once: the most seen in release 1.2.0.
_LIVE_SUMS, _LIVE_SCORES, _LIVE_TOTALS, _LIVE_RUNS = 3, 8, 3, 4


@dataclass(frozen=True)
class Tiler:
    chip: Chip
    # tile_m, tile_n and tile_k, where the user set them.
    config: Values
    # Whether matmuls run on the cube, or else on the vector cores.
    has_cube: bool = True

    def matmul(self, op: Matmul) -> Tile:
        return self._cube_tile(op) if self.has_cube else self._vector_tile(op)

    def _vector_tile(self, op: Matmul) -> Tile:
        """UB holds all of a tile's products, and the compiler may hold a second such block."""
        limits = Tile(*(round_up(size, FRACTAL) for size in (op.M, op.N, op.K)))
        tile = Tile(4, 32, 64) if op.transpose_b else Tile(8, 64, 16)
        return self._largest([tile], limits, self.config, lambda _: {})

    def _cube_tile(self, op: Matmul) -> Tile:
        element = ELEMENT_TYPES[op.dtype]
        # An operand's fractal is 32 bytes wide.
        grain = max(FRACTAL, element.count_in(32))

        def needs(tile: Tile) -> Mapping[str, int]:
            sums = 4 * tile.m * tile.n
            operands = _BUFFERS * element.nbytes((tile.m + tile.n) * tile.k)
            return {"L1": operands, "L0C": sums, "UB": _LIVE_SUMS * sums * op.has_epilogue}

        def fills_the_cores(tile: Tile) -> bool:
            programs = op.B * ceil_div(op.M, tile.m) * ceil_div(op.N, tile.n)
            return programs >= self.chip.cube_cores or max(tile[:2]) <= _SMALLEST_FOR_CORES

        limits = Tile(*(round_up(size, grain) for size in (op.M, op.N, op.K)))
        tiles = halvings(_LARGEST, FRACTAL)
        tile = self._largest(tiles, limits, self.config, needs, fills_the_cores)
        _require_staging(max(tile.m, tile.n), element, self.chip)
        return tile

    def attention(self, queries: int, keys: int, depth: int, dtype: str) -> Tile:
        """The tile for attention: m queries by n keys. Its k covers the whole head dimension."""
        limits = Tile(*(round_up(size, FRACTAL) for size in (queries, keys, depth)))
        element = ELEMENT_TYPES[dtype]

        def needs(tile: Tile) -> Mapping[str, int]:
            scores, totals = 4 * tile.m * tile.n, 4 * tile.m * tile.k
            return {
                "L1": _BUFFERS * element.nbytes((tile.m + 2 * tile.n) * tile.k + tile.m * tile.n),
                "L0C": _BUFFERS * (scores + totals),
                "UB": _LIVE_SCORES * scores + _LIVE_TOTALS * totals,
            }

        tiles = (Tile(m, n, limits.k) for m in _ATTENTION_SIDES for n in _ATTENTION_SIDES)
        tile = self._largest(tiles, limits, {**self.config, "tile_k": None}, needs)
        _require_staging(max(tile), element, self.chip)
        return tile

    def run(self, elements: int, live: int = _LIVE_RUNS) -> Tile:
        """One row, as long as UB has room for `live` of them in 4 bytes."""
        longest = 2 ** int(math.log2(self.chip.buffers["UB"] / (4 * _BUFFERS * live)))
        return Tile(1, min(longest, round_up(elements, FRACTAL)), 1)

    def _largest(
        self,
        candidates: Iterable[Tile],
        limits: Tile,
        fixed: Values,
        needs: Callable[[Tile], Mapping[str, int]],
        is_wanted: Callable[[Tile], bool] = lambda _: True,
    ) -> Tile:
        """The largest tile that fits, or else the smallest, whose overflow the compiler reports."""

        def clamp(tile: Tile) -> Tile:
            sides = zip("mnk", tile, limits, strict=True)
            return Tile(*(fixed.get(f"tile_{x}") or min(side, limit) for x, side, limit in sides))

        # Of two tiles with the same area, the wider reduces its rows in fewer steps.
        tiles = sorted(map(clamp, candidates), key=lambda x: (x.m * x.n, x.n, x.k), reverse=True)

        def fits(tile: Tile) -> bool:
            return all(size <= self.chip.buffers[name] for name, size in needs(tile).items())

        fitting = [*filter(fits, tiles)] or tiles[-1:]
        return next(filter(is_wanted, fitting), fitting[0])


def _require_staging(side: int, element: ElementType, chip: Chip) -> None:
    """Refuse a tile that overflows L0A or L0B, which the compiler does not check.

    Its library stages a slice of K there. If not even one fractal's depth fits, a2a3's library
    traps, and A5's divides by zero.
    """
    # a2a3's gives up double buffering first.
    needed = (_BUFFERS if chip.has_registers else 1) * side * max(element.nbytes(FRACTAL), 32)
    if needed > STAGING_BYTES:
        raise RowError(
            "compile-error",
            f"a side of {side} needs {needed} bytes of L0A or L0B, which holds {STAGING_BYTES}",
        )
