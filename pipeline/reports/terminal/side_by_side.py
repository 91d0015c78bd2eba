"""The table of a run that compares kernels, configs or builds. It shows only what differs."""

import itertools
import textwrap
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence

import click

from ...core.forms import FORM
from ...core.variants import STANDARD_VARIANTS
from ...results.columns import THREADS, aspects_of, differing, label, score
from ...results.formatting import format_figure, format_speedup, format_time
from ...results.rows import Row
from .columns import align

WIDTH = 100
# What the other columns leave.
_LONGEST_LABEL = 34


def is_side_by_side(rows: Sequence[Row]) -> bool:
    has_kernels = any(x.role == "custom" and x.variant not in STANDARD_VARIANTS for x in rows)
    return has_kernels or bool({*_varied(rows)} - {"variant", "runtime"})


def _varied(rows: Sequence[Row]) -> list[str]:
    groups = itertools.groupby(rows, lambda row: (row.case, row.target))
    ours = ([aspects_of(x) for x in group if x.role != "baseline"] for _, group in groups)
    return [*dict.fromkeys(name for columns in ours for name in differing(columns))]


def _names(rows: Sequence[Row]) -> Callable[[Row], str]:
    varied = _varied(rows)
    if not varied or any(row.role == "baseline" for row in rows):
        varied = [*dict.fromkeys(["variant", *varied])]
    of_baselines = [name for name in varied if name in ("variant", THREADS)]
    return lambda row: label(aspects_of(row), of_baselines if row.role == "baseline" else varied)


def render_side_by_side(
    rows: Sequence[Row],
    over: str,
    check: Callable[[Row], str],
    notes: Callable[[Row], Iterable[str]],
    colour: Callable[[Row], str | None],
) -> Iterator[str]:
    name_of, varied = _names(rows), _varied(rows)
    names = [*dict.fromkeys(map(name_of, rows))]
    short = {x: x if len(x) <= _LONGEST_LABEL else f"[{i}]" for i, x in enumerate(names, 1)}
    forms = Counter((row.case, row.target, name_of(row)) for row in rows)
    cells = [
        [
            short[name_of(row)]
            + f" ({row.config.get(FORM.name)})" * (forms[row.case, row.target, name_of(row)] > 1),
            "-" if row.time_us is None else format_time(row.time_us),
            "-" if row.gflops is None else format_figure(row.gflops),
            format_speedup(row.speedup) if row.speedup else "",
            check(row),
        ]
        for row in rows
    ]
    ratio = f"vs {over if len(over) <= 20 else 'that'} (95% interval)"
    headings = ["", "time", "GFLOP/s", ratio, "check"]
    heading, *lines = (f"  {line}" for line in align(headings, cells, ("time", "GFLOP/s")))
    yield from _wrapped(f"Speed-ups are over {over}." * (over not in ratio))
    yield click.style(heading, underline=True)
    for _, group in itertools.groupby(
        zip(rows, lines, strict=True), lambda x: (x[0].case, x[0].target)
    ):
        own = [*group]
        yield from (click.style(x, bold=True) for x in _wrapped(_title(own[0][0], varied)))
        for row, line in own:
            yield click.style(line, fg=colour(row))
            yield from (x for note in notes(row) for x in _note_lines(note))
    yield ""
    yield from _scores({short[x]: [y for y in rows if name_of(y) == x] for x in names})
    yield from (line for x, y in short.items() if x != y for line in _wrapped(f"{y} is {x}"))


def _title(row: Row, varied: Sequence[str]) -> str:
    own = aspects_of(row)
    shared = label(own, (x for x in own if x not in (*varied, "variant", "runtime")))
    labels = ", ".join(map(str, row.labels))
    return (
        f"{row.case}{f' ({labels})' * bool(labels)} on {row.target}{f' [{shared}]' * bool(shared)}"
    )


def _wrapped(text: str, indent: str = "") -> list[str]:
    return textwrap.wrap(
        text, WIDTH, initial_indent=indent, subsequent_indent=f"{indent}  ", break_on_hyphens=False
    )


def _note_lines(note: str) -> list[str]:
    """A compiler's lines and a command must stay as they are."""
    if "\n" in note or note.startswith("reproduce: "):
        return [f"      {line}" for line in note.splitlines()]
    return _wrapped(note, " " * 6)


def _scores(columns: dict[str, list[Row]]) -> Iterator[str]:
    cells = [
        [name, f"{format_figure(found.geometric_mean)}x", *map(str, found[1:])]
        for name, rows in columns.items()
        if (found := score(rows))
    ]
    headings = ["", "geometric mean", "wins", "losses", "ties"]
    yield from (f"  {line}" for line in align(headings, cells, headings[1:]) if cells)


def render_totals(rows: Sequence[Row]) -> Iterator[str]:
    """For cases that have a count. Those named GROUP/NAME add up to the total of that group."""
    name_of, uses = _names(rows), dict[tuple[str, str], dict[str, float | None]]()
    for row in rows:
        calls = Counter[str]()
        for each in (x for x in row.labels if x.count):
            calls[each.group] += each.calls
        for group, count in calls.items():
            times = uses.setdefault((f"{group} on {row.target}".lstrip(), name_of(row)), {})
            # Of a variant's forms, the first counts.
            times.setdefault(row.case, row.time_us and count * row.time_us)
    cases = {
        group: {x for (y, _), times in uses.items() if y == group for x in times}
        for group, _ in uses
    }
    for group, wanted in cases.items():
        totals = [
            f"{name} {format_time(sum(filter(None, times.values())))}"
            for (own, name), times in uses.items()
            if own == group and times.keys() == wanted and all(times.values())
        ]
        yield from _wrapped(f"Total {group}: {', '.join(totals)}" * bool(totals))
