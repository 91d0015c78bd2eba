"""The contents of comparison.json. docs/gate.md documents each field."""

from collections import Counter
from pathlib import Path
from typing import Literal, get_args

import msgspec
from msgspec import Struct

from ..core.errors import UsageError
from ..core.files import decode_stored, read_limited
from ..core.ownership import write_own
from ..matrix.identity import Identity, is_simulated
from ..results.file import COMPARISON_FILE

FORMAT = 1
_MAX_BYTES = 1 << 30
NOT_RETIMED = "Not re-timed: "
SHARED_CODE = "is not in git, so a change in it cannot be seen."

Metric = Literal["device wall", "host total", "modelled time"]
Direction = Literal["slower", "faster", "same", "undecided"]
# In the order that they are shown. The first two fail the gate.
Outcome = Literal[
    "broken", "slower", "faster", "undecided", "not compared", "new", "removed", "same"
]
OUTCOMES: tuple[Outcome, ...] = get_args(Outcome)


class Change(Struct, frozen=True, kw_only=True):
    """The change in one time, in percent of the base's. Positive is slower."""

    metric: Metric
    verdict: Direction
    percent: float
    interval: tuple[float, float] | None = None
    # The smallest slowdown that this comparison would have confirmed 9 times in 10.
    detectable_percent: float | None = None
    pairs: int = 0
    loads: int = 0
    # The median of the base's calls, and that time with the change.
    base_us: float | None = None
    new_us: float | None = None
    # If it is undecided: about what --budget would decide it.
    needed_budget_s: float | None = None


class Finding(Struct, frozen=True, kw_only=True):
    row: Identity
    outcome: Outcome
    # How the times were compared, if they were.
    method: Literal["identical", "re-timed", "stored", "modelled", "untimed"] | None = None
    message: str = ""
    changes: list[Change] = []
    # What differs between the two builds, as sentences.
    differences: list[str] = []
    # Of a confirmed slowdown: the first line of what `explain --against` says.
    cause: str = ""


class Comparison(Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    base_commit: str | None = None
    new_commit: str | None = None
    base_ref: str | None = None
    # When the newer run began, which ties this file to it.
    new_created: str = ""
    notes: list[str] = []
    findings: list[Finding]

    @property
    def counts(self) -> Counter[Outcome]:
        return Counter(finding.outcome for finding in self.findings)

    def exit_status(self) -> int:
        """1 a row is broken; 3 a confirmed slowdown; 2 nothing could be compared; else 0."""
        counts = self.counts
        if counts["broken"] or counts["slower"]:
            return 1 if counts["broken"] else 3
        return 2 if self.why_inconclusive() else 0

    def why_inconclusive(self) -> str:
        """Why a pass would rest on nothing, or else empty."""
        # Simulated rows compare anywhere, and must not hide that no real one did.
        found = [x for x in self.findings if not is_simulated(x.row.target)] or self.findings
        methods = [finding.method for finding in found]
        if stored := methods.count("stored"):
            cause = found[methods.index("stored")].message.rpartition(NOT_RETIMED)[2]
            if "re-timed" in methods:
                return f"{stored} of the changed rows could not be timed again: {cause}"
            return f"No changed row could be timed again: {cause}"
        if untimed := methods.count("untimed"):
            return f"{untimed} of the rows may have changed, but were not timed on both sides."
        # Two runs with no row in common may be the wrong two. A commit's rows are its own.
        harmless = {"new", "removed"} if self.base_ref else {"new"}
        if (found and {finding.outcome for finding in found} <= harmless) or any(
            map(_was_compared, found)
        ):
            return ""
        return "There was nothing to compare."


def _was_compared(finding: Finding) -> bool:
    if finding.outcome == "undecided":
        return finding.method is not None or is_simulated(finding.row.target)
    return finding.outcome in ("faster", "same")


def write_comparison(comparison: Comparison, path: Path) -> None:
    write_own(path, msgspec.json.format(msgspec.json.encode(comparison), indent=1))


def load_comparison(folder: Path, created: str) -> Comparison | None:
    """The comparison in `folder`, if there is one and it is of the run begun at `created`."""
    path = folder / COMPARISON_FILE
    if not path.exists():
        return None
    try:
        comparison = decode_stored(read_limited(path, _MAX_BYTES), Comparison, FORMAT, path)
    except msgspec.DecodeError as error:
        raise UsageError(f"{path} is not a comparison: {error}") from None
    return comparison if comparison.new_created == created else None
