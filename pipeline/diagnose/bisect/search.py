"""The search itself, over the places of commits in a line. It builds and times nothing."""

from collections.abc import Callable, Collection, Mapping
from itertools import pairwise
from typing import Literal, NamedTuple

# `between`: clearly like neither end. `noisy`: it could not be told. `skipped`: it did not run.
Level = Literal["good", "bad", "between", "noisy", "skipped"]
# More tries would be no clearer.
_MOST_NOISY = 3


class Span(NamedTuple):
    """The last commit that is good, the first that is bad, and the levels of those between."""

    good: int
    bad: int
    within: frozenset[Level]


def search(count: int, level_of: Callable[[int], Level]) -> Span:
    """The first of `count` commits is good, and the last bad."""
    levels: dict[int, Level] = {0: "good", count - 1: "bad"}
    # Where the change begins, and then where it is whole.
    for past in (("between", "bad"), ("bad",)):
        while (place := _next(levels, past)) is not None:
            levels[place] = level_of(place)
    bad = min(place for place, level in levels.items() if level == "bad")
    good = max(place for place, level in levels.items() if level == "good" and place < bad)
    return Span(good, bad, frozenset(x for place, x in levels.items() if good < place < bad))


def _next(levels: Mapping[int, Level], past: Collection[str]) -> int | None:
    if [*levels.values()].count("noisy") >= _MOST_NOISY:
        return None
    high = min(place for place, level in levels.items() if level in past)
    low = max(x for x, level in levels.items() if x < high and level in ("good", "between"))
    # Commits that do not build come in runs, so the widest untried stretch is halved.
    tried = sorted(place for place in levels if low <= place <= high)
    start, end = max(pairwise(tried), key=lambda ends: ends[1] - ends[0])
    return (start + end) // 2 if end - start > 1 else None
