"""What runs where, as the registries of ops and targets have it."""

from ...core.parameters import format_values
from ...targets import TARGETS, Target
from ...workloads import OPS
from .columns import align


def coverage_table() -> str:
    """A line for each op, and a column for each target and runtime, with its variants.

    An empty cell has the number of its reason.
    """
    reasons: list[str] = []

    def cell(op: str, target: Target, runtime: str) -> str:
        if variants := [
            x.name for x in target.variants if not target.why_unsupported(op, x, runtime)
        ]:
            return ",".join(variants)
        reason = target.why_unsupported(op, target.variants[0], runtime)
        if reason not in reasons:
            reasons.append(reason)
        return f"- ({reasons.index(reason) + 1})"

    columns = [(target, runtime) for target in TARGETS.values() for runtime in target.runtimes]
    headings = ["op", *(_heading(*column) for column in columns)]
    lines = align(headings, [[op, *(cell(op, *column) for column in columns)] for op in OPS])
    notes = [f"({number}) {reason}" for number, reason in enumerate(reasons, 1)]
    aliases = [
        f"{alias} is {op} {format_values(values)}"
        for op, kind in OPS.items()
        for alias, values in kind.presets.items()
    ]
    return "\n".join([*lines, "", *notes, "", *aliases])


def _heading(target: Target, runtime: str) -> str:
    return f"{target.name} {runtime}" if len(target.runtimes) > 1 else target.name
