"""The roofline as a drawing: a roof for each ceiling, and a dot for each row under its own."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ..matrix.identity import identity_of, machine_class
from ..results.file import Results
from ..results.formatting import format_figure, format_share
from ..results.rows import Roofline, Row

WIDTH, HEIGHT = 760, 380
LEFT, RIGHT, TOP, BOTTOM = 56, 748, 12, 340


class Roof(NamedTuple):
    kind: str
    label: str
    start: tuple[float, float]
    end: tuple[float, float]


class Dot(NamedTuple):
    row: Row
    x: float
    y: float
    label: str


@dataclass(frozen=True)
class Axis:
    """Logarithmic, between two powers of ten."""

    low: int
    high: int
    start: float
    end: float

    @classmethod
    def around(cls, values: Sequence[float], start: float, end: float) -> "Axis":
        low, high = math.log10(min(values) / 1.2), math.log10(max(values) * 1.2)
        return cls(math.floor(low), math.ceil(high), start, end)

    def place(self, value: float) -> float:
        share = (math.log10(value) - self.low) / (self.high - self.low)
        return round(self.start + share * (self.end - self.start), 1)

    @property
    def ticks(self) -> list[tuple[float, str]]:
        return [(self.place(10**x), f"{10.0**x:g}") for x in range(self.low, self.high + 1)]


@dataclass(frozen=True)
class Drawing:
    caption: str
    across: Axis
    up: Axis
    roofs: list[Roof]
    dots: list[Dot]


def draw_rooflines(results: Results) -> list[Drawing]:
    """One for each machine and thread count. A row that counts no operations has no place."""
    groups: dict[str, list[tuple[Row, Roofline]]] = {}
    for row in results.rows:
        if row.roofline and row.roofline.intensity and row.gflops:
            caption = (
                f"{row.threads} thread{'s' * (row.threads > 1)}, {machine_class(results, row)}"
            )
            groups.setdefault(caption, []).append((row, row.roofline))
    return [_draw(caption, placed) for caption, placed in groups.items()]


def _draw(caption: str, placed: Sequence[tuple[Row, Roofline]]) -> Drawing:
    peaks: dict[str, float] = {}
    for _, each in placed:
        if each.compute_type and each.peak_gflops:
            peaks[each.compute_type] = max(each.peak_gflops, peaks.get(each.compute_type, 0))
    slopes = {"memory": max(each.memory_gbs for _, each in placed)}
    if cached := [
        x.working_set_gbs
        for row, x in placed
        if x.working_set_gbs and row.fits_in_cache and row.cache == "warm"
    ]:
        slopes["fastest cache"] = max(cached)
    ridges = [peak / slope for peak in peaks.values() for slope in slopes.values()]
    across = Axis.around([*(each.intensity for _, each in placed), *ridges], LEFT, RIGHT)
    first, last = 10.0**across.low, 10.0**across.high
    highest = max(peaks.values(), default=last * max(slopes.values()))
    up = Axis.around([*(row.gflops or 1 for row, _ in placed), highest], BOTTOM, TOP)

    def point(intensity: float, gflops: float) -> tuple[float, float]:
        return across.place(intensity), up.place(gflops)

    roofs = []
    for name, slope in slopes.items():
        begin, finish = max(first, 10.0**up.low / slope), min(last, highest / slope)
        ends = (point(each, each * slope) for each in (begin, finish))
        roofs.append(Roof("slope", f"{name} {format_figure(slope)} GB/s", *ends))
    for peak in sorted({*peaks.values()}):
        types = ", ".join(dtype for dtype in peaks if peaks[dtype] == peak)
        ends = (point(each, peak) for each in (peak / max(slopes.values()), last))
        roofs.append(Roof("peak", f"{types} {format_figure(peak)} GFLOP/s", *ends))
    dots = [
        Dot(row, *point(x.intensity, row.gflops or 1), f"{identity_of(row)}: {format_share(x)}")
        for row, x in placed
    ]
    return Drawing(caption, across, up, roofs, dots)
