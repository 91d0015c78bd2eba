"""Statistics on independent loads, as pure functions."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from .tensors import Array

CONFIDENCE = 0.95
# What is left looks steadier than it is. In simulations this level restores the coverage.
_CONFIDENCE_AFTER_LEAVING_OUT = 0.99
_DEVIATIONS = 3
_MAD_TO_DEVIATION = 1.4826
# As a logarithm. A load within about 16% of the median is never taken for a stall.
_LEAST_STALL = 0.15
# Two pairs far apart give margins that no float holds the exponential of.
_MAX_LOG = 100
# The share of pairs dropped at each end. Another process can disturb a call of either side.
_TRIM = 0.2


def t_quantile(freedom: int, probability: float) -> float:
    # Importing SciPy takes a third of the start-up of a command that needs no interval.
    from scipy.special import stdtrit

    return float(stdtrit(freedom, probability))


@dataclass(frozen=True)
class Estimate:
    """The trimmed mean of all loads' log ratios.

    Its error is Yuen's, with each load's pairs summed first, since they share that load's luck.
    """

    centre: float
    error: float
    loads: int

    @classmethod
    def of(cls, by_load: Sequence[Sequence[float]]) -> "Estimate":
        logs = np.concatenate(by_load)
        kept = _trimmed(logs)
        clipped = np.clip(logs, kept[0], kept[-1])
        starts = np.cumsum([0, *map(len, by_load)])[:-1]
        sums = np.add.reduceat(clipped - clipped.mean(), starts)
        freedom = _freedom(len(by_load))
        error = math.sqrt(np.square(sums).sum() * (freedom + 1) / freedom) / len(kept)
        return cls(float(kept.mean()), error, len(by_load))

    def margin(self, tail: float = (1 - CONFIDENCE) / 2) -> float:
        return -t_quantile(_freedom(self.loads), tail) * self.error

    def after(self, loads: int) -> "Estimate":
        """What that many loads would give, with the same noise."""
        return Estimate(self.centre, self.error * math.sqrt(self.loads / loads), loads)


def _trimmed(values: Sequence[float] | Array) -> Array:
    cut = int(_TRIM * len(values))
    return np.sort(values)[cut : len(values) - cut]


def _freedom(loads: int) -> int:
    """As if whole loads were trimmed, which they are where loads differ more than calls do."""
    return loads - 2 * int(_TRIM * loads) - 1


def ratio_in_load(numerators: Sequence[float], denominators: Sequence[float]) -> float:
    """The calls of both are spread over the load, so those at the same place in it pair up."""
    count = min(len(numerators), len(denominators))
    above, below = (
        [
            statistics.median(x[len(x) * i // count : len(x) * (i + 1) // count])
            for i in range(count)
        ]
        for x in (numerators, denominators)
    )
    logs = np.log(above) - np.log(below)
    return math.exp(_trimmed(logs).mean() if count * _TRIM >= 1 else np.median(logs))


def balanced_orders(count: int) -> list[list[int]]:
    """A Williams design: each item takes every place, and follows every other, equally often."""
    first = [(step + 1) // 2 if step % 2 else -(step // 2) for step in range(count)]
    orders = [[(item + shift) % count for item in first] for shift in range(count)]
    if count % 2 and count > 1:
        return [order for each in orders for order in (each, each[::-1])]
    return orders


def paired_ratio(
    numerators: Sequence[float], denominators: Sequence[float]
) -> tuple[float, tuple[float, float] | None]:
    """The median of the pairs' ratios, and a t interval if there are two pairs or more.

    Pairs are taken from the start, since a slow row takes part in only the first rounds. One with
    a stalled load is left out, so the ratio bears as many stalls as each side's median does.
    """
    sides = [[*map(math.log, each)] for each in (numerators, denominators)]
    above, below = (centre + reach for centre, reach in map(_usual_range, sides))
    pairs = [*zip(*sides, strict=False)]
    every = [a - b for a, b in pairs]
    logs = [a - b for a, b in pairs if a <= above and b <= below]
    of_medians = statistics.median(sides[0]) - statistics.median(sides[1])
    if len(every) < 2:
        return math.exp(logs[0] if logs else of_medians), None
    if len(logs) < 2:
        ratio, logs = of_medians, every
    else:
        # Under drift, a stall may show only against the other load of its pair.
        centre, reach = _usual_range(logs)
        logs = [each for each in logs if abs(each - centre) <= reach]
        ratio = statistics.median(logs)
    level = CONFIDENCE if len(logs) == len(every) else _CONFIDENCE_AFTER_LEAVING_OUT
    mean, error = statistics.fmean(logs), statistics.stdev(logs) / math.sqrt(len(logs))
    margin = t_quantile(len(logs) - 1, (1 + level) / 2) * error
    low, high = min(mean - margin, ratio), max(mean + margin, ratio)
    return math.exp(ratio), (math.exp(max(low, -_MAX_LOG)), math.exp(min(high, _MAX_LOG)))


def _usual_range(logs: Sequence[float]) -> tuple[float, float]:
    """Their median, and how far from it noise goes: Hampel's rule, widened for few values."""
    centre, count = statistics.median(logs), len(logs)
    if count < 3:
        return centre, math.inf
    deviation = _MAD_TO_DEVIATION * statistics.median(abs(each - centre) for each in logs)
    return centre, max(_DEVIATIONS * deviation * count / (count - 2), _LEAST_STALL)
