"""Failures that are expected, pinned to their error so that no other can hide behind them."""

from collections.abc import Iterable
from dataclasses import dataclass

from msgspec.structs import replace

from ..core.forms import without_form
from ..core.parameters import Values
from ..results.rows import FAILURES, Row
from ..targets import find_target
from ..workloads.cases import Case
from .jobs import Job


@dataclass(frozen=True)
class KnownFailure:
    cases: frozenset[Case]
    # Empty means any, as does no config.
    targets: tuple[str, ...]
    variants: tuple[str, ...]
    runtimes: tuple[str, ...]
    config: Values | None
    error: str
    reason: str

    def covers(self, job: Job) -> bool:
        target = find_target(job.target)
        return (
            job.case in self.cases
            and job.target in (self.targets or (job.target,))
            and target.selects(self.variants, job.variant)
            and job.runtime in (self.runtimes or (job.runtime,))
            and self.config in (None, job.config, without_form(job.config))
        )


def apply_known_failures(row: Row, job: Job, known_failures: Iterable[KnownFailure]) -> Row:
    """Excuse a failure that is listed, and flag a listed row that passes."""
    known = [each for each in known_failures if each.covers(job)]
    if known and row.status == "ok":
        message = f"passes, but is a known failure ({known[0].error!r}): remove it from the matrix"
        return replace(row, unexpected_pass=True, message=message)
    if not known or row.status not in FAILURES:
        return row
    for each in known:
        if each.error in row.message:
            reason = f" ({each.reason})" if each.reason else ""
            return replace(row, status="known-failure", message=f"{row.message}{reason}")
    return replace(row, message=f"{row.message} (the known failure is {known[0].error!r})")
