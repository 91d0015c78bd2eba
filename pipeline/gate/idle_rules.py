"""A rule that applies to nothing would let everything pass, so it stops the gate."""

from collections.abc import Sequence

from ..core.errors import UsageError
from ..core.variants import Variant
from ..matrix.jobs import Job, expand_jobs
from ..matrix.matching import matches
from ..matrix.places import describe_place
from ..matrix.rules import Rule
from ..matrix.tracked import Matrix, Suite, read_matrix_text
from ..results.rows import Row


def require_rules_used(matrix: Matrix, rows: Sequence[Row]) -> None:
    """A rule may be for a suite that was not run, or for cases that were typed."""
    suites = [each for suite in matrix.suites.values() for each in (suite, *suite.groups)]
    for index, rule in enumerate(matrix.rules):
        if any(map(rule.covers, rows)):
            continue
        if not any(rule.selects(x.target, x.variant) for y in suites for x in _jobs(y, rule)):
            place = describe_place(matrix.path, read_matrix_text(matrix.path), ("rules", index))
            words = " ".join(filter(None, [rule.match, *rule.targets, *rule.variants]))
            raise UsageError(
                f"{place}: the rule for {words!r:.200} matches nothing in the matrix or the runs"
            )


def _jobs(suite: Suite, rule: Rule) -> list[Job]:
    """The jobs of one case that matches. All of a suite's cases have the same rows."""
    case = next((case for case in suite.cases if matches(case, rule.match)), None)
    kernels = [Variant(name, "custom") for name in suite.kernels]
    return expand_jobs([case], suite.targets, suite.variants, [{}], (), kernels) if case else []
