"""Rows arranged as shape by variant: a grid for each target and kind of figure."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from ..forms import FORM, without_form
from ..parameters import spell_values
from ..results import Row

Kind = Literal["measured", "modelled", "bound", "untimed"]

CAPTIONS: dict[Kind, str] = {
    "measured": "Measured: median device wall, and speed-up over off with its 95% interval.",
    "modelled": "Modelled, not measured: no row here ran on its device. Figures are marked ~.",
    "bound": "Lower bounds, not times: the roofline's, marked ≥. Real runs take a multiple.",
    "untimed": "Not timed.",
}


@dataclass
class Grid:
    target: str
    kind: Kind
    variants: list[str] = field(default_factory=list)
    # By shape, then variant. A cell holds several rows if an op ran in several forms.
    lines: dict[str, dict[str, list[Row]]] = field(default_factory=dict)

    @property
    def caption(self) -> str:
        return CAPTIONS[self.kind]


def form_of(row: Row) -> str:
    return str(row.config.get(FORM.name, ""))


def _kind(row: Row) -> Kind | None:
    if row.time_us is not None:
        return "modelled" if row.timing == "modelled" else "measured"
    return "bound" if row.lower_bound else None


def _shape(row: Row, show_threads: bool) -> str:
    options = dict(without_form(row.config))
    options |= {"runtime": row.runtime} if row.runtime != "prebuilt" else {}
    options |= {"threads": row.threads} if show_threads else {}
    options |= {"cache": row.cache} if row.cache != "warm" else {}
    return f"{row.case} [{spell_values(options)}]" if options else row.case


def arrange(rows: Sequence[Row]) -> list[Grid]:
    # A row with no figure, such as one that failed, stays beside its target's other rows.
    usual = {row.target: kind for row in rows if (kind := _kind(row))}
    threads = {row.target: row.threads for row in rows}
    mixed_threads = {row.target for row in rows if row.threads != threads[row.target]}
    grids: dict[tuple[str, Kind], Grid] = {}
    for row in rows:
        key = row.target, _kind(row) or usual.get(row.target, "untimed")
        grid = grids.setdefault(key, Grid(*key))
        if row.variant not in grid.variants:
            grid.variants.append(row.variant)
        line = grid.lines.setdefault(_shape(row, row.target in mixed_threads), {})
        line.setdefault(row.variant, []).append(row)
    return sorted(grids.values(), key=lambda grid: list(CAPTIONS).index(grid.kind))
