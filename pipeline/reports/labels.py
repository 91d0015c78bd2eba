"""The text that every format shows for a row, a change and a step.

Results may name targets and ops that this release does not know, so nothing here needs them.
"""

import re
import shlex
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from ..core.parameters import format_value
from ..core.variants import BASELINE_NAMES
from ..gate.findings import OUTCOMES, Change, Comparison, Finding, Outcome
from ..history.series import History, Series, Step
from ..matrix.identity import is_host
from ..results import rows as stored
from ..results.columns import BUILD, THREADS
from ..results.file import DIRTY, Results
from ..results.formatting import (
    describe_pipes,
    describe_tiling,
    format_change,
    format_figure,
    format_share,
    format_speedup,
    format_time,
    format_usage,
)
from ..results.rows import CORE_SHARE, FAILURES, NOT_INDEPENDENT, RECONFIGURE, Row
from ..runner.reproducer import SCRIPT

INTERRUPTED = "The run was interrupted, so rows are missing."

# What XML or UTF-8 cannot hold, terminal controls, and the marks that reorder text on screen.
_UNPRINTABLE = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)
_HASH = re.compile("[0-9a-f]{7,64}")
# The default threshold, which a small step would not pass.
_GATE_PERCENT = 5
_TIMES = {"time_us": "device wall", "host_total_us": "host total", RECONFIGURE: "reconfiguration"}


def printable(text: str) -> str:
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def short_commit(commit: str | None, length: int = 10) -> str:
    if not commit:
        return "no commit"
    return commit.removesuffix(DIRTY)[:length] + DIRTY * commit.endswith(DIRTY)


def has_failed(row: Row) -> bool:
    return row.status in FAILURES or row.unexpected_pass


def status_of(row: Row) -> str:
    return "unexpected pass" if row.unexpected_pass else row.status


def checked_of(row: Row | None) -> str:
    if row and row.lacks_independence:
        return f"{row.checked}, {NOT_INDEPENDENT}"
    return "-" if row is None else row.checked or "nothing"


def extent_of_check(row: Row) -> str:
    """What a row that did not run on its device says of how far it was checked."""
    return row.message if row.status == "ok" and row.checked != "binary" else ""


def status_counts(results: Results) -> Counter[str]:
    return Counter(map(status_of, results.rows))


def figure_of(row: Row) -> str:
    """The mark is part of the text, so that it survives a copy and paste."""
    if row.time_us is not None:
        bound = f" (≥ {format_time(row.lower_bound.time_us)})" if row.lower_bound else ""
        return f"{'~' * (row.timing == 'modelled')}{format_time(row.time_us)}{bound}"
    return f"≥ {format_time(row.lower_bound.time_us)}" if row.lower_bound else ""


def share_of(row: Row) -> str:
    return format_share(row.roofline) if row.roofline else ""


def speedup_of(row: Row) -> str:
    if row.speedup is None:
        return ""
    if row.timing == "modelled":
        return f"~{format_figure(row.speedup.ratio)}x"
    return format_speedup(row.speedup)


def details_of(row: Row) -> Iterator[str]:
    if row.host_total_us is not None:
        yield f"host total {format_time(row.host_total_us)}"
    if row.gflops is not None and row.timing == "measured":
        yield f"{format_figure(row.gflops)} GFLOP/s"
    if row.gbs is not None:
        where = ", in the cache" if row.fits_in_cache and row.cache == "warm" else ""
        yield f"{format_figure(row.gbs)} GB/s{where}"
    for each in row.dispatch_times:
        yield f"{format_time(each.time_us)} in {each.calls} x {each.name}"
    if model := row.model:
        band = " to ".join(map(format_time, model.band_us or ()))
        word = "extrapolated" if model.is_validated else "modelled and unvalidated"
        yield f"error band {band}" if band else f"{word}: {model.outside_data}"
        yield from [describe_pipes(model)] if model.pipes_us else ()
    if row.ukernels_used:
        yield f"{row.ukernel_kind or 'uses'} {', '.join(row.ukernels_used)}"
    elif row.engine and row.build is None:
        yield row.engine
    if tiling := describe_tiling(row):
        yield tiling
    yield from (f"{name} {format_usage(usage)}" for name, usage in row.resources.items())
    yield from (f"{name} {count}" for name, count in row.counts.items() if count)
    if row.arithmetic != "ieee":
        yield f"arithmetic {row.arithmetic}"


def script_of(results: Results, row: Row) -> str:
    """Empty for a row that built nothing."""
    return shlex.quote(str(Path(results.folder or "", row.folder, SCRIPT))) if row.folder else ""


def reproducer_of(results: Results, row: Row) -> str:
    """Through `sh`, since a CI artifact loses the run bit."""
    return f"sh {script}" if (script := script_of(results, row)) else ""


def ordered_findings(comparison: Comparison) -> list[Finding]:
    def rank(finding: Finding) -> tuple[int, float]:
        size = max((abs(change.percent) for change in finding.changes), default=0)
        return OUTCOMES.index(finding.outcome), -size

    return sorted(comparison.findings, key=rank)


def shared_differences(findings: Sequence[Finding]) -> list[str]:
    """The differences that all rows share, such as a new compiler, to be shown only once."""
    candidates = findings[0].differences if len(findings) > 1 else []
    return [text for text in candidates if all(text in each.differences for each in findings)]


def outcome_counts(comparison: Comparison) -> dict[Outcome, int]:
    counts = comparison.counts
    return {outcome: counts[outcome] for outcome in OUTCOMES if counts[outcome]}


def size_of(change: Change) -> str:
    if change.metric == "modelled time":
        return f"~{change.percent:+.1f}%"
    if change.interval is None:
        return f"{change.percent:+.1f}%"
    return format_change(stored.Change(percent=change.percent, interval=change.interval))


def times_of(change: Change) -> str:
    if change.base_us is None or change.new_us is None:
        return ""
    mark = "~" * (change.metric == "modelled time")
    return f"{mark}{format_time(change.base_us)} → {mark}{format_time(change.new_us)}"


def advice_of(finding: Finding) -> str:
    budgets = [x.needed_budget_s for x in finding.changes if x.needed_budget_s]
    is_due = budgets and finding.outcome == "undecided"
    return f"a gate budget of about {max(budgets):g} s would decide it" if is_due else ""


def detectable_of(change: Change) -> str:
    return "-" if change.detectable_percent is None else f"{change.detectable_percent:.1f}%"


def metric_of(series: Series) -> str:
    if is_modelled(series):
        return "modelled time"
    if series.metric == CORE_SHARE:
        return f"{'modelled ' * (series.timing == 'modelled')}percent of one core's peak"
    return _TIMES.get(series.metric, series.metric)


def is_time(series: Series) -> bool:
    return series.metric in _TIMES


def is_modelled(series: Series) -> bool:
    """A modelled row's buffer use and counts are read from its plan, and are exact."""
    return is_time(series) and series.timing == "modelled"


def value_of(series: Series, value: float) -> str:
    return f"{'~' * is_modelled(series)}{format_time(value)}" if is_time(series) else _count(value)


def step_size(step: Step) -> str:
    before, after = (value_of(step.series, value) for value in (step.before, step.after))
    percent = f" ({step.after / step.before - 1:+.1%})" if step.before else ""
    return f"{before} to {after}{percent}"


def bisect_command(step: Step, history: History) -> str:
    """Empty unless it is a measured slowdown between two commits."""
    series, row = step.series, step.series.row
    good, bad = (
        history.runs[x].commit or "" for x in (max(series.runs[series.runs < step.run]), step.run)
    )
    is_slowdown = series.timing == "measured" and is_time(series) and step.after > step.before
    is_ours = not re.fullmatch(BASELINE_NAMES, row.variant) and not {"mlir", BUILD} & {*row.config}
    if not (is_slowdown and is_ours and good != bad and all(map(_HASH.fullmatch, (good, bad)))):
        return ""
    words = [good[:12], bad[:12], *row.case.split(), f"--ukernels={row.variant}"]
    words += [f"--target={row.target}", f"--runtime={row.runtime}", f"--cache={row.cache}"]
    words += [f"--threads={row.threads}"] * is_host(row.target)
    options = {x: y for x, y in row.config.items() if x not in ("flags", THREADS)}
    words += [f"--config={name}={format_value(x)}" for name, x in options.items()]
    words += [f"--compile-flag={flag}" for flag in row.config.get("flags", ())]
    if (half := 50 * (step.after / step.before - 1)) < _GATE_PERCENT:
        words.append(f"--threshold={half:.2g}")
    defaults = ("--target=cpu", "--runtime=prebuilt", "--cache=warm") * is_host(row.target)
    return shlex.join(["ukbench", "bisect", *(x for x in words if x not in defaults)])


def step_direction(step: Step) -> str:
    better, worse = ("faster", "slower") if is_time(step.series) else ("less", "more")
    if step.series.metric == CORE_SHARE:
        better, worse = "slower", "faster"
    return worse if step.after > step.before else better


def _count(value: float) -> str:
    return f"{value:.0f}" if value == round(value) else format_figure(value)
