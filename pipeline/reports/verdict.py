"""The sentence that opens every summary."""

from typing import Literal, NamedTuple

from ..gate.findings import SHARED_CODE, Comparison, Outcome
from ..results.file import Results
from .labels import has_failed

Tone = Literal["good", "unsure", "bad"]


class Verdict(NamedTuple):
    sentence: str
    tone: Tone


def verdict_of(results: Results, comparison: Comparison | None) -> Verdict:
    failed = sum(map(has_failed, results.rows))
    if comparison and comparison.exit_status() in (1, 3):
        return verdict_of_gate(comparison)
    if failed:
        return Verdict(f"{_rows(failed)} failed.", "bad")
    if not results.complete:
        return Verdict("The run was interrupted.", "bad")
    if results.exit_status() == 2:
        return Verdict("No row ran.", "bad")
    return verdict_of_gate(comparison) if comparison else Verdict("No row failed.", "good")


def verdict_of_gate(comparison: Comparison) -> Verdict:
    counts, status = comparison.counts, comparison.exit_status()
    if status == 2:
        return Verdict("The gate has no verdict: the times could not be compared.", "bad")
    if status:
        return Verdict(f"The gate fails: {_told(comparison, 'broken', 'slower')}.", "bad")
    if counts["undecided"]:
        return Verdict(f"No slowdown is confirmed, but {_told(comparison, 'undecided')}.", "unsure")
    if any(note.endswith(SHARED_CODE) for note in comparison.notes):
        return Verdict("No slowdown is confirmed, but some code is not in git.", "unsure")
    if counts.keys() <= {"new", "removed"}:
        return Verdict("The gate passes, since every row is new.", "unsure")
    others = _told(comparison, "faster", "new", "not compared")
    return Verdict(f"The gate passes: no row is slower{f', and {others}' * bool(others)}.", "good")


def _rows(count: int) -> str:
    return f"{count} row{'s' * (count != 1)}"


def _told(comparison: Comparison, *outcomes: Outcome) -> str:
    counts = comparison.counts
    return " and ".join(
        f"{_rows(counts[x])} {'is' if counts[x] == 1 else 'are'} {x}" for x in outcomes if counts[x]
    )
