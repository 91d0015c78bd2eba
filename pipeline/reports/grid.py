"""Rows arranged as shape by variant: a grid for each target and kind of figure."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from ..core.forms import FORM, without_form
from ..core.parameters import format_values
from ..results.rows import Row

Kind = Literal["measured", "modelled", "bound", "untimed"]

CAPTIONS: dict[Kind, str] = {
    "measured": "Measured: median device wall, and speed-up over {over} with its 95% interval.",
    "modelled": "Modelled, not measured: no row here ran on its device. Figures are marked ~.",
    "bound": "Lower bounds, not times: the roofline's, marked ≥. Real runs take a multiple.",
    "untimed": "Not timed.",
}


@dataclass
class Grid:
    target: str
    kind: Kind
    # What all the target's rows share of runtime, threads and cache. The rest is in each shape.
    setup: str
    over: str
    variants: list[str] = field(default_factory=list)
    # By shape, then variant. A cell holds several rows if an op ran in several forms.
    lines: dict[str, dict[str, list[Row]]] = field(default_factory=dict)

    @property
    def caption(self) -> str:
        return CAPTIONS[self.kind].format(over=self.over)


def form_of(row: Row) -> str:
    return str(row.config.get(FORM.name, ""))


def _kind(row: Row) -> Kind | None:
    if row.time_us is not None:
        return "modelled" if row.timing == "modelled" else "measured"
    return "bound" if row.lower_bound else None


def _setup(row: Row) -> dict[str, str | int]:
    return {"runtime": row.runtime, "threads": row.threads, "cache": row.cache}


def _shape(row: Row, shared: dict[str, str | int]) -> str:
    own = {name: value for name, value in _setup(row).items() if name not in shared}
    options = {**without_form(row.config), **own}
    return f"{row.case} [{format_values(options)}]" if options else row.case


def arrange(rows: Sequence[Row], over: str) -> list[Grid]:
    # A row with no figure, such as one that failed, stays beside its target's other rows.
    usual = {row.target: kind for row in rows if (kind := _kind(row))}
    shared: dict[str, dict[str, str | int]] = {}
    for row in rows:
        so_far, setup = shared.get(row.target, _setup(row)), _setup(row)
        shared[row.target] = {name: x for name, x in so_far.items() if setup[name] == x}
    grids: dict[tuple[str, Kind], Grid] = {}
    for row in rows:
        key = row.target, _kind(row) or usual.get(row.target, "untimed")
        grid = grids.setdefault(key, Grid(*key, format_values(shared[row.target]), over))
        if row.variant not in grid.variants:
            grid.variants.append(row.variant)
        line = grid.lines.setdefault(_shape(row, shared[row.target]), {})
        line.setdefault(row.variant, []).append(row)
    return sorted(grids.values(), key=lambda grid: list(CAPTIONS).index(grid.kind))
