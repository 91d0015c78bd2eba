"""A comparison as the terminal shows it."""

from collections.abc import Iterator

import click

from ...gate.findings import Change, Comparison, Finding
from ...results.formatting import format_figure
from ..labels import advice_of, times_of
from ..verdict import verdict_of_gate

_COLOURS = {"broken": "red", "slower": "red", "faster": "green", "undecided": "yellow"}
_TONES = {"good": "green", "unsure": "yellow", "bad": "red"}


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
    sentence, tone = verdict_of_gate(comparison)
    cause = [comparison.why_inconclusive()] * (comparison.exit_status() == 2)
    opening = [click.style(sentence, fg=_TONES[tone], bold=True), *cause]
    return "\n".join([*opening, *lines, *comparison.notes, summary])


def _lines(finding: Finding) -> Iterator[str]:
    yield click.style(f"{finding.outcome:<12}  {finding.row}", fg=_COLOURS.get(finding.outcome))
    details = [finding.cause, finding.message, *map(_change, finding.changes), advice_of(finding)]
    details += finding.differences if finding.outcome != "same" else ()
    yield from (f"{'':16}{detail}" for detail in details if detail)


def _change(change: Change) -> str:
    text = " ".join(filter(None, [change.metric, times_of(change)])) + f", {change.percent:+.1f}%"
    if change.interval is None or change.detectable_percent is None:
        return text
    return (
        f"{text} ({change.interval[0]:+.1f} to {change.interval[1]:+.1f}): {change.verdict}; "
        f"smallest detectable change {format_figure(change.detectable_percent)}%"
    )
