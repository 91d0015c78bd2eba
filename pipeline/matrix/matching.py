"""Whether a case has the words that -k or a rule asks for."""

from ..core.dtypes import DTYPE_ALIASES
from ..workloads import find_op
from ..workloads.cases import Case


def matches(case: Case, keyword: str) -> bool:
    """Every word must be in the id or the name. NAME=VALUE must match whole: M=1 is not M=16.

    Of a list, as in M=1,16, any value will do.
    """
    name = keyword and case.name
    case_id = (f"{case.id} case={name}" if name else case.id).lower()
    for word in keyword.lower().split():
        name, is_pair, values = word.rpartition("=")
        listed = values.split(",") if name and "[" not in values else [values]
        words = [f"{name}{is_pair}{DTYPE_ALIASES.get(value, value)}" for value in listed]
        within = case_id.split() if name and values else case_id
        if not any(each in within or _is_op(each, case) for each in words):
            return False
    return True


def _is_op(alias: str, case: Case) -> bool:
    kind = find_op(case.op)
    implied = kind.presets.get(alias)
    is_preset = implied is not None and implied.items() <= case.params.items()
    return is_preset or alias in (kind.family, *map(str.lower, kind.aliases))
