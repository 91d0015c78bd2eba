"""Keeps the counts of cases from adding up to a total that is not a model's."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from ..core.errors import UsageError
from ..core.labels import Label
from ..workloads.cases import Case
from .tracked import Suite


def _uses(cases: Iterable[Case]) -> dict[str, set[tuple[str, int]]]:
    """For each counted name, its cases and their counts."""
    uses: dict[str, set[tuple[str, int]]] = {}
    for case in cases:
        for label in (each for each in case.labels if each.count and each.name):
            uses.setdefault(label.name, set()).add((case.id, label.calls))
    return uses


def _relabelled(suite: Suite, change: Callable[[Label], Label]) -> Suite:
    cases = (replace(case, labels=(*map(change, case.labels),)) for case in suite.cases)
    return replace(suite, cases=(*cases,))


def told_apart(suites: Sequence[Suite]) -> list[Suite]:
    """Suites that count one name differently are two models, so each puts its name in front."""
    names = {suite.name for suite in suites}
    uses = [
        _uses(x for suite in suites if suite.name == name for x in suite.cases) for name in names
    ]
    if all(y.get(name, own) == own for x in uses for name, own in x.items() for y in uses):
        return [*suites]

    def prefixed(suite: Suite) -> Suite:
        prefix = f"{suite.name}/" if suite.name else ""
        return _relabelled(suite, lambda x: Label(prefix + x.name, x.count) if x.count else x)

    return [*map(prefixed, suites)]


def without_partial_counts(chosen: Sequence[Suite], whole: Sequence[Suite]) -> list[Suite]:
    """A group that has lost a case loses its counts, and so gets no total."""
    lost = {x for suite in whole for x in suite.cases} - {
        x for suite in chosen for x in suite.cases
    }
    groups = {
        y.group for x in whole for case in x.cases if case in lost for y in case.labels if y.count
    }
    return [_relabelled(x, lambda y: Label(y.name) if y.group in groups else y) for x in chosen]


def require_new_names(cases: Sequence[Case], tracked: Sequence[Case], suite: str) -> None:
    known = _uses(tracked)
    for name, own in _uses(cases).items():
        if not own <= known.get(name, own):
            case, count = min(known[name])
            raise UsageError(
                f"suite {suite} already counts {name} as {count} x {case}, and both would be "
                "added up; use another --suite, or remove that case first"
            )
