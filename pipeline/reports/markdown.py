"""Markdown for a job summary or a pull request's comment.

Stored text goes in code spans, the one place where GitHub makes no mention, link or emoji of it.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from ..gate.findings import Finding
from ..matrix.identity import identity_of
from ..results.formatting import format_figure
from ..results.rows import Row
from . import labels
from .contents import Contents
from .grid import Grid, arrange, form_of
from .verdict import verdict_of

# GitHub refuses a comment of more than 65,536 characters. This leaves a caller room for a link.
LIMIT_BYTES = 64_000
_LAST_LINE_BYTES = 400
_LONGEST_SPAN = 400
_LONGEST_MESSAGE = 1500
_MOST_STEPS = 20
TABLE_TITLE = "Median times, measured by ukbench."
_MARKS = {"good": "✅", "unsure": "⚠️", "bad": "❌"}


class _Section(NamedTuple):
    # What its items are called, in the line that says how many were left out.
    noun: str
    head: str
    items: Sequence[str]


def _shortened(text: str, length: int) -> str:
    text = labels.printable(text)
    return (
        text if len(text) <= length else f"{text[:length]} [{len(text) - length} more characters]"
    )


def _ticks(text: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])


def _code(text: object) -> str:
    line = _shortened(" ".join(str(text).split()), _LONGEST_SPAN)
    ticks, space = _ticks(line, 1), " " * ("`" in line)
    return f"{ticks}{space}{line}{space}{ticks}" if line else ""


def _line(cells: Iterable[str]) -> str:
    # A table is split at pipes before its code spans are read.
    return "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |\n"


def _table(title: str, *headings: str) -> str:
    return f"\n{title}\n\n{_line(headings)}{'|---' * len(headings)}|\n"


def _finding(contents: Contents, finding: Finding) -> str:
    told = (finding.cause, finding.message, labels.advice_of(finding), *finding.differences)
    return _line(
        (
            f"**{finding.outcome}**",
            _code(finding.row),
            "<br>".join(_code(labels.times_of(x)) for x in finding.changes),
            "<br>".join(f"{x.metric} {_code(labels.size_of(x))}" for x in finding.changes),
            "<br>".join(map(labels.detectable_of, finding.changes)),
            labels.checked_of(contents.rows.get(finding.row)),
            "<br>".join(map(_code, filter(None, told))),
        )
    )


def _failure(contents: Contents, row: Row) -> str:
    message = _shortened(row.message, _LONGEST_MESSAGE)
    fence, script = _ticks(message, 3), labels.reproducer_of(contents.results, row)
    return (
        f"\n**{labels.status_of(row)}** {_code(identity_of(row))}"
        f" (checked: {labels.checked_of(row)})\n\n{fence}text\n{message}\n{fence}\n"
    ) + (f"\nReproduce: {_code(script)}\n" if script else "")


def _entry(row: Row) -> str:
    status = labels.status_of(row)
    words = (
        _code(form_of(row)),
        # Two bare tildes would strike out what lies between them.
        labels.figure_of(row).replace("~", r"\~"),
        labels.speedup_of(row).replace("~", r"\~"),
        labels.share_of(row),
        f"**{status}**" if status != "ok" else "",
        f"<sub>checked: {labels.checked_of(row)}</sub>",
        f"<sub>{_code(extent)}</sub>" if (extent := labels.extent_of_check(row)) else "",
    )
    return " ".join(filter(None, words))


def _grid(grid: Grid) -> _Section:
    title = f"### {_code(grid.target)}\n\n{grid.caption} {_code(grid.setup)}"
    lines = [
        _line([_code(shape), *("<br>".join(map(_entry, cells.get(x, ()))) for x in grid.variants)])
        for shape, cells in grid.lines.items()
    ]
    return _Section("shapes", _table(title, "Shape", *map(_code, grid.variants)), lines)


def _sections(contents: Contents) -> Iterator[_Section]:
    """The most pressing first, since the last are the ones that may not fit."""
    headings: tuple[str, ...] = (
        "Outcome",
        "Row",
        "Base → new",
        "Change (interval)",
        "Smallest detectable change",
        "Checked",
        "Explanation",
    )
    changed = [_finding(contents, x) for x in contents.findings if x.outcome != "same"]
    yield _Section("findings", _table("### What changed", *headings), changed)
    notes = contents.comparison.notes if contents.comparison else []
    yield _Section("notes", "\n", [f"- {_code(note)}\n" for note in notes])
    yield _Section(
        "failures", "\n### Failures\n", [_failure(contents, x) for x in contents.failures]
    )
    steps = [
        _line(
            (
                labels.step_direction(step),
                _code(contents.commit_of(step)),
                "<br>".join(
                    map(
                        _code,
                        filter(
                            None, [step.series.row, step.series.machine, contents.command_of(step)]
                        ),
                    )
                ),
                _code(labels.metric_of(step.series)),
                _code(labels.step_size(step)),
                labels.checked_of(contents.rows.get(step.series.row)),
            )
        )
        for step in contents.steps[:_MOST_STEPS]
    ]
    title = f"### Lasting changes in the history: the latest {len(steps)} of {len(contents.steps)}"
    headings = ("Step", "Commit", "Row", "Figure", "Level", "Checked")
    yield _Section("steps", _table(title, *headings), steps)
    over = _code(contents.results.over_name) if contents.results.over else "off"
    yield from map(_grid, arrange(contents.results.rows, over))


def _opening(contents: Contents) -> str:
    results, comparison = contents.results, contents.comparison
    statuses = ", ".join(f"{n} {x}" for x, n in labels.status_counts(results).items())
    sentence, tone = verdict_of(results, comparison)
    lines = [
        f"## ukbench: {_MARKS[tone]} {sentence}",
        f"Rows at {_code(labels.short_commit(results.revision))}: {statuses or 'none'}.",
    ]
    if comparison:
        outcomes = ", ".join(f"{n} {x}" for x, n in labels.outcome_counts(comparison).items())
        base = _code(labels.short_commit(comparison.base_commit))
        lines.append(f"Against {base}: {outcomes or 'nothing'}.")
        lines += [_code(comparison.why_inconclusive())] * (comparison.exit_status() == 2)
    if not results.complete:
        lines.append(labels.INTERRUPTED)
    return "\n\n".join(lines) + "\n"


def render_markdown(contents: Contents) -> str:
    parts = [_opening(contents)]
    room = LIMIT_BYTES - _LAST_LINE_BYTES - len(parts[0].encode())
    left_out: dict[str, int] = {}
    for noun, head, items in _sections(contents):
        # Half at most, so that a flood of findings does not push out every failure.
        share = room if noun == "shapes" else room // 2
        for place, item in enumerate(items):
            text = item if place else head + item
            size = len(text.encode())
            if size > share:
                left_out[noun] = left_out.get(noun, 0) + len(items) - place
                break
            parts.append(text)
            room, share = room - size, share - size
    if left_out:
        counts = ", ".join(f"{count} {noun}" for noun, count in left_out.items())
        parts.append(f"\nLeft out to fit a comment: {counts}. The HTML report has them all.\n")
    return "".join(parts)


def render_table(contents: Contents) -> str:
    """The measured rows with one figure in each cell, to paste into a document."""
    results = contents.results
    rows = [row for row in results.rows if row.timing == "measured"]
    over = _code(results.over_name)
    lines = [
        _line(
            (
                _code(row.case),
                _code(str(identity_of(row)).removeprefix(f"{row.case} on ")),
                labels.figure_of(row),
                format_figure(row.gflops) if row.gflops else "",
                labels.speedup_of(row),
            )
        )
        for row in rows
    ]
    versions = {row.iree.get("version") or results.tools.get("iree-compile", "") for row in rows}
    threads = ", ".join(map(str, sorted({row.threads for row in rows})))
    setup = f"CPU: {_code(results.cpu_of(rows))}. Threads: {threads}. IREE: "
    title = f"{TABLE_TITLE} {setup}{', '.join(map(_code, sorted(versions)))}."
    head = _table(title, "Case", "Row", "Time", "GFLOP/s", f"Speed-up over {over} (95% interval)")
    return head.lstrip() + "".join(lines)
