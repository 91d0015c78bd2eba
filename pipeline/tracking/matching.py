"""Whether a case has the words that -k or a rule asks for."""

from ..cases import Case
from ..tensors import DTYPE_ALIASES
from ..workloads import find_op


def matches(case: Case, keyword: str) -> bool:
    """Every word must be in the id or the name. NAME=VALUE must match whole: M=1 is not M=16."""
    name = keyword and case.name
    case_id = (f"{case.id} case={name}" if name else case.id).lower()
    for word in keyword.lower().split():
        name, is_pair, value = word.rpartition("=")
        word = f"{name}{is_pair}{DTYPE_ALIASES.get(value, value)}"
        if word not in (case_id.split() if name and value else case_id) and not _is_op(word, case):
            return False
    return True


def _is_op(alias: str, case: Case) -> bool:
    kind = find_op(case.op)
    implied = kind.presets.get(alias)
    is_preset = implied is not None and implied.items() <= case.params.items()
    return is_preset or alias in (kind.family, *map(str.lower, kind.aliases))
