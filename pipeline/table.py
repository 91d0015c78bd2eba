"""The table that a run ends with."""

import itertools
import re
from collections import Counter
from pathlib import Path

import click

from .parameters import spell_values
from .reproducer import SCRIPT
from .results import FAILURES, FILE_NAME, Results, Row, Speedup

_HEADINGS = ("variant", "time", "GFLOP/s", "vs off (95% interval)", "check", "ukernel")
_RIGHT_ALIGNED = ("time", "GFLOP/s")


def format_time(time_us: float) -> str:
    value, unit = next(
        (time_us / scale, unit)
        for scale, unit in ((1e6, "s"), (1e3, "ms"), (1, "us"))
        if time_us >= scale or scale == 1
    )
    return f"{_figure(value)} {unit}"


def _figure(value: float) -> str:
    return f"{value:.0f}" if value >= 99.95 else f"{value:#.3g}"


def format_speedup(speedup: Speedup) -> str:
    interval = speedup.interval
    spread = " to ".join(map(_figure, interval)) if interval else "one load"
    return f"{_figure(speedup.ratio)}x ({spread})"


def _ukernel(row: Row) -> str:
    if row.build is None:
        return row.engine or ""
    if not row.ukernels_used:
        return "none"
    name = re.sub(r"^(iree_uk|ukbench)_|_tile(?=_)", "", row.ukernels_used[0])
    return f"{name} (fallback)" if row.ukernel_kind == "fallback" else name


def _status(row: Row) -> str:
    return "unexpected pass" if row.unexpected_pass else row.status


def _cells(row: Row) -> tuple[str, ...]:
    status = _status(row)
    return (
        row.variant,
        format_time(row.time_us) if row.time_us is not None else "-",
        _figure(row.gflops) if row.gflops is not None else "-",
        format_speedup(row.speedup) if row.speedup else "",
        f"{status} ({row.checked})" if row.checked else status,
        _ukernel(row),
    )


def _colour(row: Row) -> str | None:
    if row.status in FAILURES or row.unexpected_pass:
        return "red"
    return None if row.status in ("ok", "compiled") else "yellow"


def render(results: Results) -> str:
    """Cases are headings rather than a column, which keeps the table within a terminal."""
    out = Path(results.folder or "")
    widths = [
        max(map(len, each)) for each in zip(_HEADINGS, *map(_cells, results.rows), strict=True)
    ]

    def line(cells: tuple[str, ...]) -> str:
        padded = (
            cell.rjust(width) if heading in _RIGHT_ALIGNED else cell.ljust(width)
            for cell, width, heading in zip(cells, widths, _HEADINGS, strict=True)
        )
        return f"  {'  '.join(padded)}".rstrip()

    lines = [click.style(line(_HEADINGS), underline=True)]
    for title, rows in itertools.groupby(results.rows, _title):
        lines.append(click.style(title, bold=True))
        for row in rows:
            lines.append(click.style(line(_cells(row)), fg=_colour(row)))
            if row.message and row.message != "not run":
                lines.append(f"      {row.message}")
            if row.status in FAILURES and row.folder:
                lines.append(f"      reproduce: {out / row.folder / SCRIPT}")
    return "\n".join([*lines, "", _summary(results, out)])


def _title(row: Row) -> str:
    config = f" [{spell_values(row.config)}]" if row.config else ""
    return f"{row.case} on {row.target}{config}"


def _summary(results: Results, out: Path) -> str:
    counts = ", ".join(f"{n} {status}" for status, n in Counter(map(_status, results.rows)).items())
    threads = results.rows[0].threads
    timed = any(row.timing == "measured" for row in results.rows)
    how = f" Times are measured medians on {threads} thread{'s' * (threads > 1)}." if timed else ""
    stopped = "" if results.complete else "Interrupted. "
    return f"{stopped}{counts}.{how}\nResults: {out / FILE_NAME}"
