"""Pairs up the rows of two runs, and gives each pair its outcome."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

from msgspec.structs import replace

from ..core.errors import RowError, UsageError
from ..matrix.identity import Identity, identity_of, is_simulated, key_of, machine_class, metrics_of
from ..matrix.rules import rules_for
from ..matrix.selection import Selection
from ..matrix.tracked import Matrix
from ..results.file import Results
from ..results.rows import FAILURES, Row
from ..toolchain.context import Context
from ..toolchain.iree import Toolchain
from .deciding import Judge
from .differences import explain
from .findings import NOT_RETIMED, OUTCOMES, Change, Comparison, Direction, Finding, Metric
from .floors import violations
from .idle_rules import require_rules_used
from .pairing import is_same_build, is_trial, pair_rows
from .retiming import Retimer, Side, choose_toolchains, runtime_id
from .sampling import NewFailureError

_RAN = ("ok", "compiled")
_BY_WEIGHT: tuple[Direction, ...] = ("slower", "faster", "undecided", "same")
_METRICS_IN_A_ROW = 2


@dataclass(frozen=True)
class Gate:
    base: Results
    new: Results
    matrix: Matrix
    context: Context
    retimer: Retimer
    # The threshold for rows whose rules set none.
    threshold_percent: float
    budget_s: float
    retime_identical: bool = False

    def compare(self) -> Comparison:
        self._require_same_share()
        require_rules_used(self.matrix, [*self.new.rows, *self.base.rows])
        rows = [x for x in self.new.rows if not (self.base.base_ref and x.role == "baseline")]
        findings = [self._with_rules(self._finding(row), row) for row in rows]
        findings += self._absent()
        was_retimed = any(finding.method in ("re-timed", "stored") for finding in findings)
        notes = {
            "The base run is incomplete.": not self.base.complete,
            "The new run is incomplete.": not self.new.complete,
            f"The rules are those of {self.matrix.path}, not of the new run's own matrix.": (
                self.new.matrix not in (None, str(self.matrix.path.absolute()))
            ),
            f"Runtimes: {self._toolchains[1]}.": was_retimed and self._toolchains[1],
        }
        return Comparison(
            base_commit=self.base.revision,
            new_commit=self.new.revision,
            base_ref=self.base.base_ref,
            new_created=self.new.created,
            notes=[*self.base.notes, *(text for text, holds in notes.items() if holds)],
            findings=sorted(findings, key=lambda finding: OUTCOMES.index(finding.outcome)),
        )

    def _require_same_share(self) -> None:
        """A case that moved to another shard would be compared nowhere."""
        is_whole = self.base.complete and self.new.complete
        moved = {row.case for row in self.base.rows} ^ self._new_cases.keys()
        if self.base.shard and is_whole and moved:
            raise UsageError(
                f"the base is shard {self.base.shard}, and only one of the runs has {min(moved)}; "
                "give both the same --matrix and --shard, or merge the base first"
            )

    @cached_property
    def _base_rows(self) -> dict[Identity, Row]:
        """The base's rows, each under the key of its counterpart in the newer run."""
        return pair_rows(self.base.rows, self.new.rows)

    @cached_property
    def _new_cases(self) -> dict[str, list[Row]]:
        cases: dict[str, list[Row]] = {}
        for row in self.new.rows:
            cases.setdefault(row.case, []).append(row)
        return cases

    @cached_property
    def _toolchains(self) -> tuple[list[Toolchain], str]:
        return choose_toolchains(self.base, self.new, self.context)

    @cached_property
    def _tests(self) -> int:
        pairs = ((self._base_rows.get(key_of(row)), row) for row in self.new.rows)
        due = sum(
            bool(x and x.samples and y.samples) and not self._is_identical(x, y)
            for x, y in pairs
            if x
        )
        return _METRICS_IN_A_ROW * max(due, 1)

    def _finding(self, row: Row) -> Finding:
        before, identity = self._base_rows.get(key_of(row)), identity_of(row)
        if before is None:
            if row.status in FAILURES:
                return Finding(row=identity, outcome="broken", message=f"new, and {_status(row)}")
            if not self.base.complete:
                message = "the base run stopped before it, or did not have it"
                return Finding(
                    row=identity, outcome="not compared", method=self._gap(row), message=message
                )
            return Finding(row=identity, outcome="new")
        sides = [Side.of(self.base, before), Side.of(self.new, row)]
        if cause := self._why_broken(before, row):
            verdict: dict[str, Any] = {"outcome": "broken", "message": cause}
        elif before.status in FAILURES and row.status == "ok":
            verdict = {"outcome": "new", "message": f"was {before.status}, and is repaired"}
        elif self._is_left_unrun(before, row):
            verdict = {"outcome": "same", "method": "identical"}
        elif cause := self._why_apart(before, row):
            method = self._gap(row) if before.status in _RAN else None
            verdict = {"outcome": "not compared", "method": method, "message": cause}
        else:
            verdict = self._compare_times(sides)
        return Finding(row=identity, differences=explain(*sides), **verdict)

    def _gap(self, row: Row) -> Literal["untimed"] | None:
        """With --base-ref, both sides are built here, so a row that runs here should compare."""
        is_gap = self.base.base_ref and row.status in _RAN and not is_simulated(row.target)
        return "untimed" if is_gap else None

    def _why_broken(self, before: Row, after: Row) -> str:
        was_never_run = before.status == "compiled" and after.status not in FAILURES
        if was_never_run and after.status not in _RAN and self._is_identical(before, after):
            return ""
        if before.status not in _RAN or after.status == "known-failure":
            is_newly_wrong = after.status in FAILURES and before.status not in FAILURES
            return f"now {_status(after)}" if is_newly_wrong else ""
        if after.status not in _RAN:
            return f"was {before.status}, now {_status(after)}"
        # Another CPU has other ukernels.
        is_alike = machine_class(self.base, before) == machine_class(self.new, after)
        lost_all = before.ukernels_used and not after.ukernels_used
        lost_tuned = before.ukernel_kind == "tuned" and after.ukernel_kind != "tuned"
        return (
            f"lost its ukernel, {before.ukernels_used[0]}"
            if is_alike and (lost_all or lost_tuned)
            else ""
        )

    def _why_apart(self, before: Row, after: Row) -> str:
        if (before.status, after.status) != ("ok", "ok"):
            return f"was {before.status}, now {after.status}"
        aspects = {
            "machines": (machine_class(self.base, before), machine_class(self.new, after)),
            "thread counts": (before.threads, after.threads),
            "caches": (before.cache, after.cache),
            "kinds of check": (before.checked, after.checked),
            "kinds of timing": (before.timing or "none", after.timing or "none"),
        }
        for name, (one, other) in aspects.items():
            if one != other:
                return f"different {name}: {one} and {other}"
        if not metrics_of(after) or (after.checked == "binary" and after.timing is None):
            return "neither was timed"
        return "a baseline is not our code" if after.role == "baseline" else ""

    def _is_identical(self, before: Row, after: Row) -> bool:
        """Whether both rows have the same binary and runtime. Their run flags may differ."""
        one, other = Side.of(self.base, before), Side.of(self.new, after)
        is_same_runtime = runtime_id(one.results) == runtime_id(other.results)
        return not self.retime_identical and is_same_runtime and is_same_build(before, after)

    def _is_left_unrun(self, before: Row, after: Row) -> bool:
        """As --base-ref leaves a row that it has built alike on both sides."""
        is_alike = (before.threads, before.cache) == (after.threads, after.cache)
        is_unrun = before.status == "compiled" and after.status in _RAN
        return is_unrun and is_alike and self._is_identical(before, after)

    def _compare_times(self, sides: list[Side]) -> dict[str, Any]:
        before, after = sides[0].row, sides[1].row
        if after.timing != "measured":
            return _compare_figures(before, after)
        if self._is_identical(before, after):
            if before.run_flags == after.run_flags:
                return {"outcome": "same", "method": "identical"}
            message = "only its run flags differ, and re-timing would give both sides the same"
            return {"outcome": "undecided", "message": message}
        rules = rules_for(self.matrix.rules, after)
        thresholds = [x.threshold_percent for x in rules if x.threshold_percent is not None]
        judge = Judge(
            thresholds[-1] if thresholds else self.threshold_percent, self._tests, self.budget_s
        )
        if before.iree or after.iree:
            toolchains, note = choose_toolchains(sides[0].results, sides[1].results, self.context)
        else:
            toolchains, note = self._toolchains
        try:
            if not toolchains or (note and _digest(before) == _digest(after)):
                raise RowError("unavailable", "a runtime is gone")
            self.context.report(f"re-timing {identity_of(after)}")
            changes = self.retimer.retime(sides, toolchains, judge)
        except NewFailureError as error:
            return {"outcome": "broken", "message": str(error)}
        except (RowError, UsageError) as error:
            message = f"these are the stored times, which prove nothing. {NOT_RETIMED}{error}"
            changes = list(_stored_changes(before, after))
            return {
                "outcome": "undecided",
                "method": "stored",
                "changes": changes,
                "message": message,
            }
        outcome = min((change.verdict for change in changes), key=_BY_WEIGHT.index)
        is_unguarded = after.host_total_us and len(changes) < _METRICS_IN_A_ROW
        message = "the host total is not guarded: a build's tools do not time it" * bool(
            is_unguarded
        )
        return {"outcome": outcome, "method": "re-timed", "changes": changes, "message": message}

    def _with_rules(self, finding: Finding, row: Row) -> Finding:
        is_untimed = finding.method == "identical" and row.timing is None
        if row.status != "ok" or is_untimed:
            return finding
        rules = rules_for(self.matrix.rules, row)
        for outcome, message in violations(row, self._new_cases[row.case], rules):
            finding = replace(
                finding,
                outcome=min(outcome, finding.outcome, key=OUTCOMES.index),
                message="; ".join(filter(None, [finding.message, message])),
            )
        return finding

    def _absent(self) -> Iterator[Finding]:
        paired = {key_of(row) for row in self._base_rows.values()}
        has_trials = any(map(is_trial, self.new.rows))
        for row in self.base.rows:
            if (key := key_of(row)) in paired:
                continue
            if has_trials and not is_trial(row) and not self.new.suites:
                message = "the newer run only tried out a module"
                yield Finding(row=identity_of(row), outcome="not compared", message=message)
                continue
            is_elsewhere = self.new.shard and self.new.complete and row.case not in self._new_cases
            # The first shard lists what has been removed from all of them.
            is_listed = key not in self._tracked and str(self.new.shard).startswith("1/")
            if is_elsewhere and not is_listed:
                continue
            if key in self._tracked or (not self.new.complete and row.role != "baseline"):
                message = "still tracked, but absent" if key in self._tracked else "never reached"
                yield Finding(row=identity_of(row), outcome="broken", message=message)
            else:
                yield Finding(row=identity_of(row), outcome="removed")

    @cached_property
    def _tracked(self) -> set[Identity]:
        """The rows that the matrix now tracks in the suites that either run selected."""
        known = {name.lower(): name for name in self.matrix.suites}
        asked = [x.lower() for x in (*self.base.suites, *self.new.suites)] or known
        suites = [known[name] for name in asked if name in known]
        if not any(each.cases for name in suites for each in self.matrix.with_included(name)):
            return set()
        return {key_of(job) for job in Selection(suite=suites).jobs(self.matrix)}


def _compare_figures(before: Row, after: Row) -> dict[str, Any]:
    """Compare rows that ran on no device. They have no noise, but nothing can confirm them."""
    if metrics_of(before) == metrics_of(after):
        return {"outcome": "same", "method": "modelled" if after.timing else None}
    changes = []
    if before.time_us and after.time_us:
        changes = [_unconfirmed("modelled time", before.time_us, after.time_us)]
    message = "its figures changed, but only a measured time can fail the gate"
    method = "modelled" if changes else None
    return {"outcome": "undecided", "method": method, "changes": changes, "message": message}


def _stored_changes(before: Row, after: Row) -> Iterator[Change]:
    times: dict[Metric, tuple[float | None, float | None]] = {
        "device wall": (before.time_us, after.time_us),
        "host total": (before.host_total_us, after.host_total_us),
    }
    for metric, (old, new) in times.items():
        if old and new:
            yield _unconfirmed(metric, old, new)


def _unconfirmed(metric: Metric, old: float, new: float) -> Change:
    percent = 100 * (new / old - 1)
    return Change(metric=metric, verdict="undecided", percent=percent, base_us=old, new_us=new)


def _digest(row: Row) -> str | None:
    return row.build.binary_sha256 if row.build else None


def _status(row: Row) -> str:
    return f"{row.status}: {row.message}"
