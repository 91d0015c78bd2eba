"""The tables that a run ends with. Modelled times never share one with measured times."""

import itertools
import re
import shlex
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path

import click
from msgspec.structs import asdict

from ...core.forms import FORM, without_form
from ...core.parameters import format_values
from ...results.file import RESULTS_FILE, Results
from ...results.formatting import (
    describe_pipes,
    describe_tiling,
    format_change,
    format_figure,
    format_share,
    format_speedup,
    format_time,
    format_usage,
)
from ...results.rows import CORE_SHARE, FAILURES, NOT_INDEPENDENT, Estimate, Row
from ...runner.reproducer import SCRIPT
from ...targets import HOST, find_target
from ...workloads import WORKLOADS
from ...workloads.cases import Case
from ..breakdown import breakdowns
from .columns import align
from .side_by_side import is_side_by_side, render_side_by_side, render_totals

Columns = Mapping[str, Callable[[Row], str]]

_RIGHT_ALIGNED = ("time", "host total", "GFLOP/s", "GB/s", "modelled time", "lower bound")
_RUNTIMES_NOTE = "Speed-ups are over `off` in the same runtime."
_FORMS_NOTE = "Speed-ups are over `off` in the fastest form that ran. IREE's best is decomposed."
_SIMULATED_TITLE = "Simulated on the host: no row below ran on its device, and no time is measured."
_TILED_TITLE = (
    "Through the device's compiler; no row ran on it. Modelled times are unvalidated.\n"
    "Published runs take 1.6 to 5.3 times their lower bound."
)
_MAX_DISPATCHES = 10
_LIMITS = {"compute": "compute", "dma": "DMA", "fixed": "fixed costs"}


def _ukernel(row: Row) -> str:
    if row.build is None:
        return row.engine or ""
    if not row.ukernels_used:
        return f"none ({tiling})" if (tiling := describe_tiling(row)) else "none"
    if row.ukernels_used[0].startswith(("iree_uk_pack", "iree_uk_unpack")):
        return "packing only"
    name = re.sub(r"^(?:iree_uk_([a-z0-9]+_)tile_|iree_uk_|ukbench_)", r"\1", row.ukernels_used[0])
    # IREE's others only pack and unpack.
    others = sum(not each.startswith("iree_uk_") for each in row.ukernels_used[1:])
    name += f" and {others} more" if others else ""
    return f"{name} (fallback)" if row.ukernel_kind == "fallback" else name


def _status(row: Row) -> str:
    return "unexpected pass" if row.unexpected_pass else row.status


def _check(row: Row) -> str:
    if row.lacks_independence:
        return f"{_status(row)} ({NOT_INDEPENDENT})"
    return f"{_status(row)} ({row.checked})" if row.checked else _status(row)


def _label(row: Row) -> str:
    details = [row.config.get(FORM.name), find_target(row.target).named_runtime(row.runtime)]
    return f"{row.variant} ({', '.join(filter(None, details))})" if any(details) else row.variant


def _time(time_us: float | None) -> str:
    return "-" if time_us is None else format_time(time_us)


def _bound(row: Row) -> str:
    return f">= {_time(row.lower_bound.time_us)}" if row.lower_bound else "-"


def _band(model: Estimate) -> str:
    return " to ".join(map(format_time, model.band_us)) if model.band_us else "extrapolated"


_MEASURED: Columns = {
    "variant": _label,
    "time": lambda row: _time(row.time_us),
    "host total": lambda row: _time(row.host_total_us),
    "GFLOP/s": lambda row: "-" if row.gflops is None else format_figure(row.gflops),
    "GB/s": lambda row: "-" if row.gbs is None else format_figure(row.gbs),
    "of limit": lambda row: format_share(row.roofline) if row.roofline else "",
    "of peak": lambda row: f"{row.percent_of_peak:.1f}%" if _shows_peak(row) else "",
    "vs off (95% interval)": lambda row: format_speedup(row.speedup) if row.speedup else "",
    "check": _check,
    "ukernel": _ukernel,
}
_SIMULATED: Columns = {
    "variant": _label,
    "modelled time": lambda row: f"~{_time(row.time_us)}" if row.model else _bound(row),
    "error band": lambda row: _band(row.model) if row.model else "",
    "limited by": lambda row: _LIMITS[row.model.limit] if row.model else "",
    "vs off": lambda row: f"~{format_figure(row.speedup.ratio)}x" if row.speedup else "",
    "check": _check,
    "ukernel": _ukernel,
}
_TILED: Columns = {
    "variant": _label,
    "modelled time": lambda row: f"~{_time(row.time_us)}" if row.model else "",
    "lower bound": _bound,
    "vs off": _SIMULATED["vs off"],
    "compile": lambda row: format_time(row.build.compile_s * 1e6) if row.build else "",
    "check": _check,
    "ukernel": _ukernel,
}
# By what the target checks.
_HOSTED_TABLES = {"simulation": (_SIMULATED_TITLE, _SIMULATED), "tiling": (_TILED_TITLE, _TILED)}


def _notes(row: Row, show_phases: bool, out: Path) -> Iterator[str]:
    if row.message and row.message != "not run":
        yield row.message
    if row.status in FAILURES and row.folder:
        yield f"reproduce: sh {shlex.quote(str(out / row.folder / SCRIPT))}"
    if show_phases and row.host_phases_us:
        phases = asdict(row.host_phases_us).items()
        yield ", ".join(f"{name.replace('_', ' ')} {format_time(us)}" for name, us in phases)
    if compared := row.vs_prebuilt:
        changes = {"device wall": compared.device_wall, "host total": compared.host_total}
        texts = [f"{name} {format_change(change)}" for name, change in changes.items() if change]
        yield f"against prebuilt: {', '.join(texts)}"
    yield from _device_notes(row)
    yield from _dispatch_notes(row)


def _dispatch_notes(row: Row) -> Iterator[str]:
    total = sum(each.time_us for each in row.dispatch_times)
    shown, rest = row.dispatch_times[:_MAX_DISPATCHES], row.dispatch_times[_MAX_DISPATCHES:]
    lines = [(each.time_us, f"{each.calls:>3} x {each.name}") for each in shown]
    lines += [(sum(x.time_us for x in rest), f"and {len(rest)} more, in the results")] * bool(rest)
    for time_us, what in lines:
        yield f"{format_time(time_us):>8} {time_us / total:>4.0%}  {what}"


def _device_notes(row: Row) -> Iterator[str]:
    for stage in row.plan:
        facts = [f"{name.replace('_', ' ')} {x}" for name, x in stage.items() if x != 1]
        yield f"{stage['stage']}: {', '.join(facts[1:])}"
    facts = [f"{name} {format_usage(usage)}" for name, usage in row.resources.items()]
    if (model := row.model) and not model.pipes_us:
        facts += [f"{label} {_time(getattr(model, f'{x}_us'))}" for x, label in _LIMITS.items()]
    if facts:
        yield ", ".join(facts)
    if row.counts:
        yield ", ".join(f"{name} {count}" for name, count in row.counts.items() if count)
    if share := row.figures.get(CORE_SHARE):
        yield f"{'~' * bool(model)}{format_figure(share)}% of one core's peak"
    if model and model.pipes_us:
        yield describe_pipes(model)
    elif model and model.extrapolated:
        yield f"extrapolated: {model.outside_data}"
    if row.arithmetic == "bfp16" and row.checks:
        error = row.checks[-1].relative_error or 0
        yield f"block floating point ({row.arithmetic}): relative error {error:.2%}"


def _colour(row: Row) -> str | None:
    if row.status in FAILURES or row.unexpected_pass:
        return "red"
    is_fault = row.roofline and row.roofline.is_fault
    return None if row.status in ("ok", "compiled") and not is_fault else "yellow"


def _measures_bandwidth(row: Row) -> bool:
    return row.op in WORKLOADS and WORKLOADS[row.op].measures_bandwidth


def _shows_peak(row: Row) -> bool:
    return _measures_bandwidth(row) and row.percent_of_peak is not None


def _measured_columns(rows: Sequence[Row]) -> Columns:
    is_wanted = {
        "GFLOP/s": not all(map(_measures_bandwidth, rows)),
        "GB/s": any(_measures_bandwidth(row) or (row.gbs and not row.flops) for row in rows),
        "of limit": any(row.roofline for row in rows),
        "of peak": any(map(_shows_peak, rows)),
    }
    return {heading: cell for heading, cell in _MEASURED.items() if is_wanted.get(heading, True)}


def render(results: Results, show_phases: bool = False) -> str:
    summary = _summary(results, Path(results.folder or ""))
    return "\n".join([*render_tables(results, show_phases), summary])


def render_tables(results: Results, show_phases: bool = False) -> list[str]:
    out = Path(results.folder or "")
    real = [row for row in results.rows if find_target(row.target).runner.checked == "binary"]
    lines: list[str] = []
    if real:
        has_forms = any(row.speedup and FORM.name in row.config for row in real)
        has_runtimes = any(row.speedup and row.vs_prebuilt for row in real)
        if is_side_by_side(real) or results.over:
            notes_of = partial(_notes, show_phases=show_phases, out=out)
            lines += render_side_by_side(real, results.over_name, _check, notes_of, _colour)
        else:
            lines += _table(real, _measured_columns(real), show_phases, out)
        lines += [*render_totals(real if results.complete and not results.shard else []), ""]
        for case, headings, cells in breakdowns(real):
            first, *rest = (f"  {line}" for line in align(headings, cells, headings[1:]))
            title = click.style(f"Where the time goes in {case}", bold=True)
            lines += [title, click.style(first, underline=True), *rest, ""]
        notes = [] if results.over else [_FORMS_NOTE] * has_forms + [_RUNTIMES_NOTE] * has_runtimes
        lines += notes + [""] * bool(notes and len(real) < len(results.rows))
    for checked, (title, columns) in _HOSTED_TABLES.items():
        if rows := [
            row for row in results.rows if find_target(row.target).runner.checked == checked
        ]:
            named = {x.replace("vs off", f"vs {results.over_name}"): y for x, y in columns.items()}
            lines += [click.style(title, bold=True), *_table(rows, named, show_phases, out), ""]
    return lines


def _table(rows: Sequence[Row], columns: Columns, show_phases: bool, out: Path) -> Iterator[str]:
    """Cases are headings rather than a column, which keeps the table within a terminal."""
    cells = [[cell(row) for cell in columns.values()] for row in rows]
    headings, *lines = (f"  {line}" for line in align([*columns], cells, _RIGHT_ALIGNED))
    yield click.style(headings, underline=True)
    for title, group in itertools.groupby(zip(rows, lines, strict=True), lambda x: _title(x[0])):
        yield click.style(title, bold=True)
        for row, line in group:
            yield click.style(line, fg=_colour(row))
            yield from (f"      {note}" for note in _notes(row, show_phases, out))


def _title(row: Row) -> str:
    options, name = without_form(row.config), Case(row.case, row.op, row.params).name
    name = ", ".join(filter(None, [name, *map(str, row.labels)]))
    config = f" [{format_values(options)}]" if options else ""
    cache = f", {row.cache} cache" if row.cache != "warm" else ""
    where = f", at {row.machine['name']}" if row.machine and "name" in row.machine else ""
    return f"{row.case}{f' ({name})' if name else ''} on {row.target}{config}{cache}{where}"


def _summary(results: Results, out: Path) -> str:
    counts = ", ".join(f"{n} {status}" for status, n in Counter(map(_status, results.rows)).items())
    timed = [row for row in results.rows if row.timing == "measured"]
    how = ""
    if timed:
        threads = sorted({row.threads for row in timed if row.target == HOST.name})
        listed = " and ".join(", ".join(map(str, threads)).rsplit(", ", 1))
        how = f" on {listed} thread{'s' * (threads != [1])}" if threads else ""
        devices = dict.fromkeys(row.device.name for row in results.rows if row.device)
        how += f"{' and' * bool(how)} on the {', '.join(devices)}" if devices else ""
        others = "Other times" if any(row.model for row in results.rows) else "Times"
        how = f" {others} are measured medians{how}."
    if any(row.model for row in results.rows):
        how = f" Times marked ~ are modelled.{how}"
    stopped = "" if results.complete else "Interrupted. "
    return f"{stopped}{counts}.{how}\nResults: {out / RESULTS_FILE}"
