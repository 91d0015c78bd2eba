"""Where a noisy series of times changes level. docs/history.md explains the method.

Not `ruptures`: its exact searches are quadratic on a series without changes, the usual case, and
its costs have no test that tells a new level from a streak in a series that flips between two.
"""

import bisect
import heapq
import math
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage, special

Floats = NDArray[np.float64]

# One or two odd runs are a spike.
MIN_RUNS = 3
# Machines drift by a percent or two, and enough runs make any drift significant.
MIN_CHANGE = 0.03
# The level of the tests for a whole series, shared among the places where it could change.
SIGNIFICANCE = 1e-3
# The runs on each side that judge a step. The cap keeps the time linear, and slow drift out.
REACH = 50
# Single jumps too, since wider means blur two steps in quick succession into one.
_WIDTHS = (1, 3, 6, 12, 24, 48)
# The median of |a - b|, for two normal values of unit deviation.
_MEDIAN_JUMP = 0.954
_MIN_LOG_CHANGE = math.log1p(MIN_CHANGE)


def level_changes(times: Floats) -> list[tuple[int, float, float]]:
    """For each change: the first index after it, and the medians before and after."""
    if len(times) < 2 * MIN_RUNS:
        return []
    # In logarithms, a speed-up and the slowdown that undoes it have the same size.
    logs = np.log(np.maximum(times, np.finfo(np.float64).tiny))
    candidates = _candidates(logs)
    cuts = _prune(logs, candidates)
    cuts = _prune(logs, sorted({_best_place(logs, *each) for each in _spans(cuts, len(logs))}))
    cuts = _restore(logs, cuts, candidates)
    return [
        (cut, _median(times[start:cut]), _median(times[cut:end]))
        for start, cut, end in _spans(cuts, len(logs))
    ]


def _median(values: Floats) -> float:
    """np.median's overhead would be most of the search's time."""
    ordered = np.sort(values)
    return float(ordered[len(values) // 2] + ordered[(len(values) - 1) // 2]) / 2


def _span(previous: int, cut: int, following: int) -> tuple[int, int, int]:
    return max(previous, cut - REACH), cut, min(following, cut + REACH)


def _spans(cuts: list[int], length: int) -> list[tuple[int, int, int]]:
    bounds = [0, *cuts, length]
    return [_span(*bounds[place : place + 3]) for place in range(len(cuts))]


def _candidates(logs: Floats) -> list[int]:
    """Peaks in the difference of two moving means, at several widths. Generous on purpose."""
    smooth = ndimage.median_filter(logs, 2 * MIN_RUNS - 1, mode="mirror")
    sums = np.concatenate(([0.0], np.cumsum(smooth - _median(smooth))))
    noise = ndimage.median_filter(np.abs(np.diff(logs)), REACH + 1, mode="mirror") / _MEDIAN_JUMP
    cuts = np.arange(1, len(logs))
    found = np.zeros(len(cuts), bool)
    for width in _WIDTHS:
        left, right = np.minimum(cuts, width), np.minimum(len(logs) - cuts, width)
        change = np.abs(
            (sums[cuts + right] - sums[cuts]) / right - (sums[cuts] - sums[cuts - left]) / left
        )
        # Rounded, so that the sums' own errors break no tie.
        score = np.round(change / np.sqrt(1 / left + 1 / right), 9)
        is_peak = score == ndimage.maximum_filter1d(score, width | 1)
        found |= is_peak & (score > 3 * noise) & (change > _MIN_LOG_CHANGE / 2)
    return [int(cut) for cut in cuts[found]]


def _prune(logs: Floats, cuts: list[int]) -> list[int]:
    """Drop the weakest cut and judge its neighbours again, until all that remain pass."""
    bounds = [0, *cuts, len(logs)]
    following = dict(pairwise(bounds))
    previous = {after: before for before, after in following.items()}
    strengths: dict[int, float] = {}
    queue: list[tuple[float, int]] = []

    def judge(cut: int) -> None:
        strengths[cut] = _strength(logs, *_span(previous[cut], cut, following[cut]))
        heapq.heappush(queue, (strengths[cut], cut))

    for cut in cuts:
        judge(cut)
    while queue and queue[0][0] < 1:
        strength, cut = heapq.heappop(queue)
        if strengths.get(cut) == strength:
            del strengths[cut]
            before, after = previous[cut], following[cut]
            following[before], previous[after] = after, before
            for neighbour in strengths.keys() & (before, after):
                judge(neighbour)
    return sorted(strengths)


def _restore(logs: Floats, cuts: list[int], candidates: list[int]) -> list[int]:
    """Try the dropped cuts again: one may have failed only while others left it too few runs."""
    bounds = [0, *cuts, len(logs)]

    def span(cut: int) -> tuple[int, int, int]:
        place = bisect.bisect_left(bounds, cut)
        return _span(bounds[place - 1], cut, bounds[place])

    def passing(dropped: list[int]) -> dict[int, float]:
        strong = [x for x in dropped if _strength(logs, *span(x)) >= 1]
        places = {_best_place(logs, *span(x)) for x in strong}
        return {x: strength for x in places if (strength := _strength(logs, *span(x))) >= 1}

    # The strongest first, so that the result does not depend on the direction of time.
    waiting = passing(candidates)
    while waiting:
        cut = max(waiting, key=waiting.__getitem__)
        bisect.insort(bounds, cut)
        waiting = {x: strength for x, strength in waiting.items() if abs(x - cut) > REACH}
        waiting |= passing([x for x in candidates if abs(x - cut) <= REACH])
    return bounds[1:-1]


def _strength(logs: Floats, start: int, cut: int, end: int) -> float:
    """The smallest of a cut's measures, each as a share of what a step needs."""
    before, after = logs[start:cut], logs[cut:end]
    if min(len(before), len(after)) < MIN_RUNS:
        # Of two cuts that crowd each other, the one at the smaller jump goes first.
        return -1 / (1 + abs(float(logs[cut] - logs[cut - 1])))
    old, new = _median(before), _median(after)
    if old == new:
        return 0.0
    # From here on the old level is 0 and the new one 1.
    before, after = (before - old) / (new - old), (after - old) / (new - old)
    surprise = min(_surprise_of_means(before, after), _surprise_of_sides(before, after))
    return min(surprise / math.log(len(logs) / SIGNIFICANCE), abs(new - old) / _MIN_LOG_CHANGE)


def _surprise_of_means(before: Floats, after: Floats) -> float:
    """-log p of Student's t test, clipped so that a spike neither makes a step nor hides one."""
    before, after = before.clip(-0.5, 1.5), after.clip(-0.5, 1.5)
    freedom = len(before) + len(after) - 2
    variance = (before.var() * len(before) + after.var() * len(after)) / freedom
    error = math.sqrt(variance * (1 / len(before) + 1 / len(after)))
    chance = 2 * special.stdtr(freedom, (before.mean() - after.mean()) / error) if error else 0
    return -math.log(chance) if chance else math.inf


def _surprise_of_sides(before: Floats, after: Floats) -> float:
    """-log of Chernoff's bound on one side's runs falling as they do, at the other side's odds.

    A series that flips has been at the "new" level all along, so a streak there is no surprise.
    """
    old, new = (np.count_nonzero(side > 0.5) / len(side) for side in (before, after))

    def divergence(seen: float, expected: float) -> float:
        return float(special.rel_entr(seen, expected) + special.rel_entr(1 - seen, 1 - expected))

    return min(len(after) * divergence(new, old), len(before) * divergence(old, new))


def _best_place(logs: Floats, start: int, cut: int, end: int) -> int:
    """Where the runs are nearest to their own side's level."""
    old, new = _median(logs[start:cut]), _median(logs[cut:end])
    runs = logs[start : end - 1]
    return start + 1 + int(np.argmin(np.cumsum(np.abs(runs - old) - np.abs(runs - new))))
