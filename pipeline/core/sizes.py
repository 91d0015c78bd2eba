"""Arithmetic on sizes and tiles, which every planner needs."""

from collections.abc import Iterator
from typing import NamedTuple


class Tile(NamedTuple):
    m: int
    n: int
    k: int

    def __str__(self) -> str:
        return f"{self.m}x{self.n}x{self.k}"


def ceil_div(size: int, part: int) -> int:
    return -(-size // part)


def round_up(size: int, multiple: int) -> int:
    return ceil_div(size, multiple) * multiple


def halvings(tile: Tile, smallest: int) -> Iterator[Tile]:
    """Yield ever smaller tiles. K stays the longest side, since it is tiled only once."""
    m, n, k = tile
    while min(m, n, k) >= smallest:
        yield Tile(m, n, k)
        if n >= m and n >= k // 2:
            n //= 2
        elif m >= k // 2:
            m //= 2
        else:
            k //= 2
