"""What stays the same about a failure as its case shrinks, or from one commit to the next."""

import re

from ..results.rows import FAILURES, Row

_WRONG = re.compile(r"(\d+) of \d+ elements are wrong")
_NOT_FINITE = re.compile(r"(\d+) are NaN or infinite")
# An error of fewer bounds than this could be taken for rounding.
_CLEAR_SHARE = 10
_CALLS = re.compile(r"(intermittent, )?in \d+ of \d+ calls")
# Places, types, the text of ops, and our own advice.
_PARTICULARS = re.compile(
    r"^.*?:\d+:\d+:|\S+:\d+(:\d+)?:?|\w+<.*>|[%@#][\w$.#]+|\S*/\S*"
    r"|\. It compiles with .*|\(the log is .*"
)


def symptoms_of(row: Row) -> frozenset[str]:
    """Empty if it did not fail."""
    if row.status not in FAILURES:
        return frozenset()
    if row.status != "wrong":
        return frozenset({f"{row.status}: {_gist(row.message)}"})
    # A fault that the guards found comes first, and says more than the values.
    if fault := _CALLS.split(row.message)[0].partition("; ")[0]:
        return frozenset({f"{_gist(fault)}, {'seen' if _WRONG.search(row.message) else 'unseen'}"})
    wrong, not_finite = (sum(map(int, x.findall(row.message))) for x in (_WRONG, _NOT_FINITE))
    # As a kernel leaves the edges that it was not written for.
    finite = "zeros" if "; all are 0" in row.message else "wrong values"
    kinds = {"not finite": not_finite, finite: wrong > not_finite or not wrong}
    shares = [check.max_share_of_bound for check in row.checks if check.wrong_calls]
    kinds["near the bound"] = not not_finite and any(1 <= x < _CLEAR_SHARE for x in shares)
    return frozenset(filter(kinds.get, kinds))


def fails_alike(row: Row, original: Row) -> bool:
    """A smaller case may show only some of the kinds of wrong element."""
    return bool(symptoms_of(row)) and symptoms_of(row) <= symptoms_of(original)


def _gist(message: str) -> str:
    line = message.partition("; ")[0] if message.startswith("the kernel") else message
    return " ".join(
        re.sub(r"\w*\d\w*", " ", _PARTICULARS.sub(" ", line.partition("\n")[0])).split()
    )
