"""A comparison as the terminal shows it."""

from collections.abc import Iterator

import click

from ...gate.findings import Change, Comparison, Finding
from ...results.formatting import format_figure

_COLOURS = {"broken": "red", "slower": "red", "faster": "green", "undecided": "yellow"}
_ENDINGS = {
    0: "The gate passes.",
    1: "The gate fails: a row is broken.",
    3: "The gate fails: a slowdown is confirmed, or a floor is missed.",
}


def render_comparison(comparison: Comparison) -> str:
    """Rows that nothing was done to are only counted."""
    shown = [x for x in comparison.findings if x.outcome != "same" or x.method == "re-timed"]
    lines = [line for finding in shown for line in _lines(finding)]
    counts = ", ".join(f"{count} {outcome}" for outcome, count in comparison.counts.items())
    identical = sum(finding.method == "identical" for finding in comparison.findings)
    unchanged = f" {identical} had the same binary and runtime, so were not timed." * bool(
        identical
    )
    summary = f"{counts or 'No rows'}.{unchanged}"
    return "\n".join(
        [
            *lines,
            *[""] * bool(lines),
            *comparison.notes,
            summary,
            _ENDINGS.get(comparison.exit_status()) or comparison.why_inconclusive(),
        ]
    )


def _lines(finding: Finding) -> Iterator[str]:
    yield click.style(f"{finding.outcome:<12}  {finding.row}", fg=_COLOURS.get(finding.outcome))
    details = [finding.message, *map(_change, finding.changes)]
    details += finding.differences if finding.outcome != "same" else ()
    yield from (f"{'':16}{detail}" for detail in details if detail)


def _change(change: Change) -> str:
    text = f"{change.metric} {change.percent:+.1f}%"
    if change.interval is None or change.detectable_percent is None:
        return text
    return (
        f"{text} ({change.interval[0]:+.1f} to {change.interval[1]:+.1f}): {change.verdict}; "
        f"smallest detectable change {format_figure(change.detectable_percent)}%, "
        f"from {change.pairs} pairs of module loads"
    )
