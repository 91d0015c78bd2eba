"""Plots of a run's sweeps: lines where one size varies, and a heat map where two do."""

import itertools
import math
import statistics
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from msgspec.structs import replace

from ..core.parameters import format_values
from ..core.stats import paired_ratio
from ..results.columns import aspects_of, differing, label
from ..results.file import Results
from ..results.formatting import format_figure
from ..results.rows import Row
from .parameters import implied_values

WIDTH, HEIGHT = 560, 260
LEFT, RIGHT, TOP, BOTTOM = 52, WIDTH - 14, 14, HEIGHT - 34
_FEWEST_POINTS = 3
# A cliff is a fall of this much in the rate, from one size to the next, beyond both intervals.
_CLIFF = 0.8
_FULL_GRID = 0.75
_MAX_TICKS, _MAX_PLOTS = 10, 60


class Figure(NamedTuple):
    value: float
    low: float
    high: float


class Point(NamedTuple):
    x: float
    y: float
    low: float
    high: float
    text: str
    is_cliff: bool


@dataclass(frozen=True)
class Lines:
    title: str
    across: list[tuple[float, str]]
    up: list[tuple[float, str]]
    series: dict[str, list[Point]]


class Cell(NamedTuple):
    text: str
    # From 0 to 1.
    heat: float
    is_cliff: bool


@dataclass(frozen=True)
class HeatMap:
    title: str
    corner: str
    columns: list[int]
    rows: dict[int, list[Cell | None]]


def _rate(row: Row) -> Figure | None:
    rate = row.gflops or row.gbs
    if not (rate and row.samples and row.time_us):
        return None
    times = row.samples.load_medians_us
    low, high = paired_ratio([row.time_us] * len(times), times)[1] or (1, 1)
    return Figure(rate, rate * low, rate * high)


def _speedup(row: Row) -> Figure | None:
    found = row.speedup
    return Figure(found.ratio, *(found.interval or (found.ratio,) * 2)) if found else None


def _is_cliff(before: Figure | None, after: Figure | None) -> bool:
    return bool(
        before and after and after.value < _CLIFF * before.value and after.high < before.low
    )


def _sizes(row: Row) -> dict[str, int]:
    return {name: x for name, x in row.params.items() if type(x) is int}


def _with_all_sizes(rows: Sequence[Row]) -> list[Row]:
    """An id leaves out a size that is at its default, which may depend on the others."""
    names = dict.fromkeys(name for row in rows for name in _sizes(row))
    return [replace(row, params={**row.params, **implied_values(row, names)}) for row in rows]


def draw_sweeps(results: Results) -> list[Lines | HeatMap]:
    families: dict[str, list[Row]] = {}
    for row in results.rows:
        if _rate(row):
            rest = {name: x for name, x in row.params.items() if name not in _sizes(row)}
            families.setdefault(f"{row.op} {format_values(rest)} on {row.target}", []).append(row)
    plots = (
        plot
        for title, rows in families.items()
        for sweep in _sweeps(_with_all_sizes(rows))
        for plot in _plots(title, sweep, results.over_name)
    )
    return [*itertools.islice(plots, _MAX_PLOTS)]


def _sweeps(rows: Sequence[Row]) -> Iterable[Sequence[Row]]:
    """All the rows if they form a line or a grid, and else each set that differs in one size."""
    axes = [*_axes(rows).values()]
    cells = math.prod(len({*each}) for each in axes)
    if len(axes) <= 2 and len({*zip(*axes, strict=True)}) >= _FULL_GRID * cells:
        return [rows]
    groups: dict[object, list[Row]] = {}
    for row in rows:
        sizes = _sizes(row)
        ties = [frozenset(x for x in sizes if sizes[x] == value) for value in sizes.values()]
        for varied in dict.fromkeys([*(frozenset([name]) for name in sizes), *ties]):
            others = frozenset(item for item in sizes.items() if item[0] not in varied)
            groups.setdefault((varied, others), []).append(row)
    return groups.values()


def _axes(rows: Sequence[Row]) -> dict[str, list[int]]:
    """Each row's value on each axis. Sizes that move together, as in M=N=K, share an axis."""
    axes: dict[str, list[int]] = {}
    for name in dict.fromkeys(name for row in rows for name in _sizes(row)):
        values = [_sizes(row).get(name, 0) for row in rows]
        pairs = {x: len({*zip(values, y, strict=True)}) for x, y in axes.items()}
        if tied := next(
            (x for x, y in axes.items() if pairs[x] == len({*y}) == len({*values})), None
        ):
            axes = {f"{x}={name}" if x == tied and y == values else x: y for x, y in axes.items()}
        elif len({*values}) > 1:
            axes[name] = values
    return axes


def _plots(title: str, rows: Sequence[Row], over: str) -> Iterator[Lines | HeatMap]:
    axes = _axes(rows)
    if not 1 <= len(axes) <= 2 or max(len({*x}) for x in axes.values()) < _FEWEST_POINTS:
        return
    fixed = {x: y for x, y in _sizes(rows[0]).items() if all(_sizes(z).get(x) == y for z in rows)}
    title = f"{title}, {format_values(fixed)}" if fixed else title
    varied = ["variant", *differing([aspects_of(x) for x in rows if x.role != "baseline"] or [{}])]
    columns: dict[str, dict[tuple[int, ...], Row]] = {}
    for row, place in zip(rows, zip(*axes.values(), strict=True), strict=True):
        name = (
            row.variant if row.role == "baseline" else label(aspects_of(row), {}.fromkeys(varied))
        )
        columns.setdefault(name, {}).setdefault(place, row)
    unit = "GFLOP/s" if rows[0].gflops else "GB/s"
    for what, read in ((unit, _rate), (f"Speed-up over {over}", _speedup)):
        figures = {
            name: found
            for name, own in columns.items()
            if (found := {x: y for x in sorted(own) if (y := read(own[x]))})
        }
        if figures and len(axes) == 1:
            yield _lines(f"{what} against {next(iter(axes))}: {title}", figures, read is _rate)
        elif figures:
            for name, own_figures in figures.items():
                yield _heat_map(f"{what} of {name}: {title}", [*axes], own_figures, read is _rate)


def _lines(title: str, series: dict[str, dict[tuple[int, ...], Figure]], marks: bool) -> Lines:
    sizes = sorted({size for own in series.values() for (size,) in own})
    is_geometric = sizes[0] > 0 and statistics.median(sizes) < (sizes[0] + sizes[-1]) / 3
    scale = math.log if is_geometric else float
    top = 1.15 * max(figure.value for own in series.values() for figure in own.values())

    def x_of(size: int) -> float:
        span = scale(sizes[-1]) - scale(sizes[0]) or 1
        return round(LEFT + (RIGHT - LEFT) * (scale(size) - scale(sizes[0])) / span, 1)

    def y_of(value: float) -> float:
        return round(BOTTOM - (BOTTOM - TOP) * min(value / top, 1), 1)

    def points(own: dict[tuple[int, ...], Figure]) -> Iterator[Point]:
        for before, ((size,), now) in zip([None, *own.values()], own.items(), strict=False):
            text = "{}: {} ({} to {})".format(size, *map(format_figure, now))
            value, low, high = map(y_of, now)
            yield Point(x_of(size), value, low, high, text, marks and _is_cliff(before, now))

    ticks = sizes[:: math.ceil(len(sizes) / _MAX_TICKS)]
    step = 10 ** math.floor(math.log10(top / 2))
    step *= next(x for x in (1, 2, 5, 10) if top / step / x <= 6)
    return Lines(
        title,
        [(x_of(size), str(size)) for size in ticks],
        [(y_of(step * index), f"{step * index:g}") for index in range(int(top / step) + 1)],
        {name: [*points(own)] for name, own in series.items()},
    )


def _heat_map(
    title: str, names: Sequence[str], figures: dict[tuple[int, ...], Figure], marks: bool
) -> HeatMap:
    down, across = (sorted({place[axis] for place in figures}) for axis in (0, 1))
    top = max(figure.value for figure in figures.values())

    def cell(row: int, column: int) -> Cell | None:
        if (now := figures.get((down[row], across[column]))) is None:
            return None
        before = [(down[row - 1], across[column])] * (row > 0)
        before += [(down[row], across[column - 1])] * (column > 0)
        is_cliff = marks and any(_is_cliff(figures.get(place), now) for place in before)
        return Cell(format_figure(now.value), now.value / top, is_cliff)

    rows = {size: [cell(y, x) for x in range(len(across))] for y, size in enumerate(down)}
    return HeatMap(title, f"{names[0]} ↓ {names[1]} →", across, rows)
