"""A whole bisection: the two ends, the search, the branch behind a merge, and the confirmation."""

from collections.abc import Sequence
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from ...core.errors import RowError, UsageError
from ...gate.findings import Change
from ...gate.retiming import Side
from ...matrix.identity import Identity
from ...results.file import Results
from .commits import line_of_commits, merged_branch, subject_of
from .judging import (
    Timer,
    binary_of,
    confirms,
    find_quarry,
    level_by_status,
    level_by_time,
    side_for,
)
from .progress import Progress
from .search import Level, search

Outcome = Literal["found", "spread", "noise", "skipped"]
_OUTCOMES: dict[Level, Outcome] = {"between": "spread", "noisy": "noise", "skipped": "skipped"}
# For a failure that comes only in some calls.
_PATIENT_CALLS = 200


class Bisection(Struct, frozen=True, kw_only=True):
    row: Identity
    outcome: Outcome
    # Full hashes. If it is `found`, the good one is the bad one's parent.
    last_good: str
    first_bad: str
    # The first line of the bad one's message.
    subject: str = ""
    # From GOOD to BAD, and from `last_good` to `first_bad`. None if the row broke.
    whole: Change | None = None
    step: Change | None = None
    # How it fails, if it broke.
    failure: str = ""
    # The rows that changed too.
    others: list[Identity] = []


class Bisector:
    """Raises UsageError if the two ends do not differ."""

    def __init__(
        self, good: str, bad: str, threshold: float, progress: Progress, timer: Timer
    ) -> None:
        self._progress, self._found, self._timer = progress, progress.found, timer
        self._root, self._report = progress.builder.root, progress.builder.context.report
        self._commits = line_of_commits(self._root, good, bad)
        if self._found.quarry:
            self._report(f"resuming, after {len(self._found.levels)} commits")
        ends = [self._end(name, commit) for name, commit in (("GOOD", good), ("BAD", bad))]
        self._quarry = self._found.quarry or find_quarry(ends[0], ends[1], threshold, timer)
        self._found.quarry = self._quarry
        progress.save()
        self._good, self._bad = (side_for(each, self._quarry.row) for each in ends)
        self._calls = _PATIENT_CALLS if self._bad.row.intermittent else None
        self._ends: dict[str, Level] = {good: "good", bad: "bad"}
        self._binaries: dict[str, Level] = {
            binary_of(self._good): "good",
            binary_of(self._bad): "bad",
        }

    def _end(self, name: str, commit: str) -> Results:
        if not self._found.quarry:
            self._report(f"building {name}, {commit[:10]}")
        try:
            return self._progress.results_at(commit, None)
        except RowError as error:
            raise UsageError(f"{name} does not build: {error}") from None

    def run(self) -> Bisection:
        quarry, bad = self._quarry, self._bad.row
        how = f"{quarry.change.percent:+.1f}%" if quarry.change else bad.status
        self._report(
            f"following {quarry.row}, which is {how}, over {len(self._commits) - 1} commits"
        )
        if (found := self._confirmed()) is None:
            self._report("that was not confirmed, so the search starts again")
            self._found.levels, self._found.binaries = {}, {}
            found = self._confirmed() or self._answer("noise", self._commits[0], self._commits[-1])
        failure = "" if quarry.change else f"{bad.status}: {bad.message}"
        return replace(found, failure=failure, subject=subject_of(self._root, found.first_bad))

    def _answer(self, outcome: Outcome, good: str, bad: str) -> Bisection:
        quarry = self._quarry
        return Bisection(
            row=quarry.row,
            outcome=outcome,
            last_good=good,
            first_bad=bad,
            whole=quarry.change,
            others=quarry.others,
        )

    def _narrowed(self, commits: Sequence[str]) -> Bisection:
        span = search(len(commits), lambda place: self._level(commits[place]))
        good, bad = commits[span.good], commits[span.bad]
        if span.bad - span.good > 1:
            outcome: Outcome = next((y for x, y in _OUTCOMES.items() if x in span.within), "noise")
            return self._answer(outcome, good, bad)
        # If its branch was good to its end, the merge itself is at fault.
        branch = merged_branch(self._root, bad, good)
        if (
            branch
            and (tip := self._level(branch[-1])) != "good"
            and self._level(branch[0]) == "good"
        ):
            return self._narrowed(branch if tip == "bad" else [*branch, bad])
        return self._answer("found", good, bad)

    def _confirmed(self) -> Bisection | None:
        found = self._narrowed(self._commits)
        commits, whole = (found.last_good, found.first_bad), self._quarry.change
        self._report(f"confirming {commits[1][:10]} against {commits[0][:10]}")
        try:
            before, after = (self._side(commit, is_fresh=not whole) for commit in commits)
            if whole is None:
                levels = [level_by_status(side, self._bad) for side in (before, after)]
                return found if levels == ["good", "bad"] else None
            step = self._timer.change(before, after, whole)
        except RowError:
            return None
        return replace(found, step=step) if confirms(step, whole) else None

    def _side(self, commit: str, is_fresh: bool = False) -> Side:
        row = self._quarry.row
        return side_for(self._progress.results_at(commit, row, self._calls, is_fresh), row)

    def _level(self, commit: str) -> Level:
        if not (level := self._ends.get(commit) or self._found.levels.get(commit)):
            try:
                level, why = self._judged(self._side(commit))
            except RowError as error:
                level, why = "skipped", error.message
            self._found.levels[commit] = level
            self._progress.save()
            self._report(f"{commit[:10]} is {level}{f': {why}' * bool(why)}")
        return level

    def _judged(self, side: Side) -> tuple[Level, str]:
        row, whole = side.row, self._quarry.change
        if whole is None or row.status != "ok":
            level = level_by_status(side, self._bad) if whole is None else "skipped"
            return level, f"{row.status}: {row.message:.200}" * (level == "skipped")
        binary = binary_of(side)
        if known := self._binaries.get(binary) or self._found.binaries.get(binary):
            return known, "its binary is one that is known, so it was not timed"
        self._found.binaries[binary] = level_by_time(
            side, self._good, self._bad, whole, self._timer
        )
        return self._found.binaries[binary], ""
