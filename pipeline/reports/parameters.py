"""The parameters that a row's id leaves out."""

from collections.abc import Iterable
from typing import Any

from ..core.errors import UsageError
from ..results.rows import Row
from ..workloads.cases import Case


def implied_values(row: Row, names: Iterable[str]) -> dict[str, Any]:
    """Those of `names` that the row's op has at their default. An unknown op has none."""
    if not (missing := [name for name in names if name not in row.params]):
        return {}
    try:
        op = Case(row.case, row.op, row.params).spec
    except UsageError:
        return {}
    own = {parameter.name for parameter in op.parameters}
    values = {name: getattr(op, name, None) for name in missing if name in own}
    return {name: value for name, value in values.items() if isinstance(value, int | float | str)}
