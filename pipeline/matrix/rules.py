"""What the matrix asks of some rows in a comparison. A rule is data, and is never evaluated."""

import contextlib
from collections.abc import Iterable
from dataclasses import dataclass

from ..core.errors import UsageError
from ..core.parameters import number
from ..core.variants import OFF, Variant
from ..results.rows import Row
from ..targets import find_target
from ..workloads.cases import Case
from .matching import matches

parse_threshold = number(0.1, 1000)


@dataclass(frozen=True, kw_only=True)
class Rule:
    # Words that a case must have, as for -k. Empty means any, as do no targets and no variants.
    match: str = ""
    targets: tuple[str, ...] = ()
    variants: tuple[str, ...] = ()
    threshold_percent: float | None = None
    min_speedup: float | None = None
    over: str = OFF.name
    min_percent_of_peak: float | None = None
    peak_gflops: float | None = None
    require: tuple[str, ...] = ()

    def selects(self, target: str, variant: Variant) -> bool:
        is_named = target in (self.targets or (target,))
        return is_named and find_target(target).selects(self.variants, variant)

    def covers(self, row: Row) -> bool:
        # A row of a later release may have an op or a target that no rule here could name.
        with contextlib.suppress(UsageError):
            case = Case(row.case, row.op, row.params, labels=row.labels)
            is_selected = self.selects(row.target, Variant(row.variant, row.role))
            return is_selected and matches(case, self.match)
        return False


def rules_for(rules: Iterable[Rule], row: Row) -> list[Rule]:
    return [rule for rule in rules if rule.covers(row)]
