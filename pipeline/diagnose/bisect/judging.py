"""Tells which end a commit is like: by how its row fails, or by timing it in turns with both."""

import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple

from ...core.errors import RowError, UsageError
from ...gate.deciding import Judge
from ...gate.findings import Change, Direction, Metric
from ...gate.pairing import pair_rows
from ...gate.retiming import Retimer, Side, runtime_id
from ...gate.sampling import NewFailureError
from ...matrix.identity import Identity, key_of
from ...results.file import Results
from ...results.rows import FAILURES
from ..symptoms import symptoms_of
from .building import Builder
from .progress import Quarry
from .search import Level

# A commit is like an end if it is within this share of the whole change from it.
_NEAR = 0.3
_MOST_ROUNDS = 3


class Timer(NamedTuple):
    builder: Builder
    retimer: Retimer
    budget_s: float

    def changes(self, base: Side, new: Side, threshold: float, tests: int = 1) -> list[Change]:
        if base.row.model and new.row.model:
            percent = 100 * (new.row.model.total_us / base.row.model.total_us - 1)
            verdict: Direction = "slower" if percent > threshold else "same"
            return [
                Change(
                    metric="modelled time",
                    verdict=verdict,
                    percent=percent,
                    interval=(percent, percent),
                )
            ]
        toolchains = [self.builder.toolchain_of(side.results) for side in (base, new)]
        try:
            return self.retimer.retime(
                [base, new], toolchains, Judge(threshold, tests, self.budget_s)
            )
        except NewFailureError as error:
            raise RowError("wrong", str(error)) from None

    def change(self, base: Side, new: Side, whole: Change) -> Change:
        """It stops as soon as it is clear on which side of half the whole change it lies."""
        half = 100 * math.expm1(_log(whole.percent) / 2)
        return _of_metric(self.changes(base, new, half), whole.metric)


def _of_metric(changes: Sequence[Change], metric: Metric) -> Change:
    return next((each for each in changes if each.metric == metric), changes[0])


def _log(percent: float) -> float:
    return math.log1p(max(percent, -99.9) / 100)


def binary_of(side: Side) -> str:
    build = side.row.build
    digests = (build.binary_sha256, build.timing_binary_sha256) if build else ()
    return " ".join(map(str, (*digests, runtime_id(side.results), side.row.model)))


def side_for(results: Results, wanted: Identity) -> Side:
    """The row itself, or the one in its place."""
    place = (wanted.case, wanted.target, wanted.variant)
    alike = [row for row in results.rows if (row.case, row.target, row.variant) == place]
    if not alike:
        raise RowError("unavailable", "it has no such row")
    return Side(results, next((row for row in alike if key_of(row) == wanted), alike[0]))


def find_quarry(good: Results, bad: Results, threshold: float, timer: Timer) -> Quarry:
    """A row that broke, or else the one that slowed most. Raises UsageError if there is none."""
    paired = pair_rows(good.rows, bad.rows)
    pairs = [(Side(good, paired[key_of(x)]), Side(bad, x)) for x in bad.rows if key_of(x) in paired]
    passed = [(x, y) for x, y in pairs if x.row.status in ("ok", "compiled")]
    if not passed:
        why = f": it is {pairs[0][0].row.status}: {pairs[0][0].row.message}" if pairs else ""
        raise UsageError(f"no row of BAD passes at GOOD{why}")
    if broken := [key_of(y.row) for _, y in passed if y.row.status in FAILURES]:
        return Quarry(row=broken[0], change=None, others=broken[1:])
    due = [
        (x, y)
        for x, y in passed
        if x.row.timing and x.row.timing == y.row.timing and binary_of(x) != binary_of(y)
    ]
    if not due:
        raise UsageError("the two ends do not differ: no row that can be timed has another binary")
    changes = {
        key_of(y.row): max(
            timer.changes(x, y, threshold, 2 * len(due)), key=lambda each: each.verdict == "slower"
        )
        for x, y in due
    }
    ranked = sorted(changes, key=lambda row: -changes[row].percent)
    if slower := [row for row in ranked if changes[row].verdict == "slower"]:
        return Quarry(row=slower[0], change=changes[slower[0]], others=slower[1:])
    most = changes[ranked[0]]
    advice = "raise --budget" if most.verdict == "undecided" else "lower --threshold"
    raise UsageError(
        f"the two ends do not differ: no row is confirmed to be {threshold:g}% slower at BAD. "
        f"The most is {most.percent:+.1f}%, in {ranked[0]}; to follow that, {advice}"
    )


def level_by_status(side: Side, bad: Side) -> Level:
    """A commit that fails in another way hides whether it has the fault."""
    if side.row.status in ("ok", "compiled"):
        return "good"
    return "bad" if symptoms_of(side.row) & symptoms_of(bad.row) else "skipped"


def level_by_time(side: Side, good: Side, bad: Side, whole: Change, timer: Timer) -> Level:
    rounds: list[tuple[Change, Change]] = []
    while (level := level_of(rounds, whole)) == "noisy" and len(rounds) < _MOST_ROUNDS:
        rounds.append((timer.change(good, side, whole), timer.change(side, bad, whole)))
    return level


def level_of(rounds: Sequence[tuple[Change, Change]], whole: Change) -> Level:
    """Each round has the change from the good end to the commit, and from it to the bad end."""
    if not rounds:
        return "noisy"
    total = 2 * _log(whole.percent)
    place = 0.5 + statistics.fmean(_log(x.percent) - _log(y.percent) for x, y in rounds) / total
    intervals = (each.interval or (-100, math.inf) for pair in rounds for each in pair)
    margin = math.hypot(*((_log(y) - _log(x)) / 2 for x, y in intervals)) / len(rounds) / total
    if abs(place - 0.5) > max(0.5 - _NEAR, margin):
        return "good" if place < 0.5 else "bad"
    is_clear = len(rounds) > 1 and margin < 0.5 - _NEAR
    return "between" if is_clear else "noisy"


def confirms(step: Change, whole: Change) -> bool:
    """Levels on both sides of the middle are at least this far apart."""
    is_slower = step.interval is not None and step.interval[0] > 0
    return is_slower and _log(step.percent) > (1 - 2 * _NEAR) * _log(whole.percent)
