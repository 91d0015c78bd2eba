"""The table that a run ends with."""

import itertools
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import click
from msgspec.structs import asdict

from .cases import Case
from .forms import FORM, without_form
from .parameters import spell_values
from .reproducer import SCRIPT
from .results import FAILURES, FILE_NAME, Change, Results, Row, Speedup
from .targets.base import PREBUILT

_HEADINGS = (
    "variant",
    "time",
    "host total",
    "GFLOP/s",
    "vs off (95% interval)",
    "check",
    "ukernel",
)
_RIGHT_ALIGNED = ("time", "host total", "GFLOP/s")
# An interval whose ends are further apart than this factor says nothing.
_WIDEST_INTERVAL = 1000
_TOO_FEW = "too few loads"
_RUNTIMES_NOTE = "Speed-ups are over `off` in the same runtime."
_FORMS_NOTE = "Speed-ups are over `off` in the fastest form that ran. IREE's best is decomposed."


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
    if interval and interval[1] > _WIDEST_INTERVAL * interval[0]:
        spread = _TOO_FEW
    return f"{_figure(speedup.ratio)}x ({spread})"


def _ukernel(row: Row) -> str:
    if row.build is None:
        return row.engine or ""
    if not row.ukernels_used:
        return "none"
    name = re.sub(r"^(iree_uk|ukbench)_|_tile(?=_)", "", row.ukernels_used[0])
    others = sum(each.startswith("ukbench_") for each in row.ukernels_used[1:])
    name += f" and {others} more" if others else ""
    return f"{name} (fallback)" if row.ukernel_kind == "fallback" else name


def _status(row: Row) -> str:
    return "unexpected pass" if row.unexpected_pass else row.status


def _label(row: Row) -> str:
    details = [row.config.get(FORM.name), row.runtime * (row.runtime != PREBUILT)]
    return f"{row.variant} ({', '.join(filter(None, details))})" if any(details) else row.variant


def format_change(change: Change) -> str:
    spread = " to ".join(f"{end:+.1f}" for end in change.interval or ()) or "one pair"
    if change.interval and 100 + change.interval[1] > _WIDEST_INTERVAL * (100 + change.interval[0]):
        spread = _TOO_FEW
    return f"{change.percent:+.1f}% ({spread})"


def _notes(row: Row, show_phases: bool, out: Path) -> Iterator[str]:
    if row.message and row.message != "not run":
        yield row.message
    if row.status in FAILURES and row.folder:
        yield f"reproduce: {out / row.folder / SCRIPT}"
    if show_phases and row.host_phases_us:
        phases = asdict(row.host_phases_us).items()
        yield ", ".join(f"{name.replace('_', ' ')} {format_time(us)}" for name, us in phases)
    if compared := row.vs_prebuilt:
        changes = {"device wall": compared.device_wall, "host total": compared.host_total}
        texts = [f"{name} {format_change(change)}" for name, change in changes.items() if change]
        yield f"against prebuilt: {', '.join(texts)}"


def _cells(row: Row) -> tuple[str, ...]:
    status = _status(row)
    return (
        _label(row),
        *("-" if x is None else format_time(x) for x in (row.time_us, row.host_total_us)),
        _figure(row.gflops) if row.gflops is not None else "-",
        format_speedup(row.speedup) if row.speedup else "",
        f"{status} ({row.checked})" if row.checked else status,
        _ukernel(row),
    )


def _colour(row: Row) -> str | None:
    if row.status in FAILURES or row.unexpected_pass:
        return "red"
    return None if row.status in ("ok", "compiled") else "yellow"


def render(results: Results, show_phases: bool = False) -> str:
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
            lines += [f"      {note}" for note in _notes(row, show_phases, out)]
    has_forms = any(row.speedup and FORM.name in row.config for row in results.rows)
    has_runtimes = any(row.speedup and row.vs_prebuilt for row in results.rows)
    notes = [_FORMS_NOTE] * has_forms + [_RUNTIMES_NOTE] * has_runtimes
    return "\n".join([*lines, "", *notes, _summary(results, out)])


def _title(row: Row) -> str:
    options, name = without_form(row.config), Case(row.case, row.op, row.params).name
    config = f" [{spell_values(options)}]" if options else ""
    return f"{row.case}{f' ({name})' if name else ''} on {row.target}{config}"


def _summary(results: Results, out: Path) -> str:
    counts = ", ".join(f"{n} {status}" for status, n in Counter(map(_status, results.rows)).items())
    threads = results.rows[0].threads
    timed = any(row.timing == "measured" for row in results.rows)
    how = f" Times are measured medians on {threads} thread{'s' * (threads > 1)}." if timed else ""
    stopped = "" if results.complete else "Interrupted. "
    return f"{stopped}{counts}.{how}\nResults: {out / FILE_NAME}"
