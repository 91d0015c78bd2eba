"""What a report is made from."""

from dataclasses import dataclass
from functools import cached_property

from ..gate.findings import Comparison, Finding
from ..history.series import History, Step
from ..history.steps import find_steps
from ..matrix.identity import Identity, identity_of
from ..results.file import Results
from ..results.rows import Row
from .labels import bisect_command, has_failed, ordered_findings, short_commit


@dataclass(frozen=True)
class Contents:
    results: Results
    comparison: Comparison | None = None
    history: History | None = None

    @cached_property
    def rows(self) -> dict[Identity, Row]:
        return {identity_of(row): row for row in self.results.rows}

    @cached_property
    def failures(self) -> list[Row]:
        return [row for row in self.results.rows if has_failed(row)]

    @cached_property
    def findings(self) -> list[Finding]:
        """The worst first."""
        return ordered_findings(self.comparison) if self.comparison else []

    @cached_property
    def finding_of(self) -> dict[Identity, Finding]:
        return {finding.row: finding for finding in reversed(self.findings)}

    @cached_property
    def steps(self) -> list[Step]:
        """The latest first."""
        steps = find_steps(self.history) if self.history else []
        return sorted(steps, key=lambda step: -step.run)

    def commit_of(self, step: Step) -> str:
        assert self.history is not None
        return short_commit(self.history.runs[step.run].commit)

    def command_of(self, step: Step) -> str:
        assert self.history is not None
        return bisect_command(step, self.history)

    def op_of(self, identity: Identity) -> str:
        """A row that is no longer run has only its case, which begins with its op."""
        row = self.rows.get(identity)
        return row.op if row else identity.case.partition(" ")[0]
