"""What runs where, as the registries of ops and targets have it."""

from .parameters import spell_values
from .targets import TARGETS
from .targets.base import VARIANTS, Target
from .workloads import WORKLOADS


def coverage_table() -> str:
    """A line for each op, and a column for each target and runtime, with its variants."""
    columns = [(target, runtime) for target in TARGETS.values() for runtime in target.runtimes]
    rows = [["op", *(f"{target.name} {runtime}" for target, runtime in columns)]]
    rows += [[op, *(_variants(op, *column) for column in columns)] for op in WORKLOADS]
    widths = [max(map(len, cells)) for cells in zip(*rows, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    aliases = [
        f"{alias} is {op} {spell_values(values)}"
        for op, kind in WORKLOADS.items()
        for alias, values in kind.presets.items()
    ]
    return "\n".join([*lines, "", *aliases])


def _variants(op: str, target: Target, runtime: str) -> str:
    return ",".join(x for x in VARIANTS if not target.why_unsupported(op, x, runtime)) or "-"
