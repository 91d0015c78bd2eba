"""Decides from paired loads whether a time has changed. docs/gate.md has the reasoning."""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from .findings import Change, Direction, Metric

# For each metric, the logarithm of one new load's time over one base load's.
Pair = Mapping[Metric, float]
# Each use starts fresh processes, and yields what times one more pair.
Sampler = Callable[[], AbstractContextManager[Callable[[], Pair]]]

# The chance that a comparison of any size fails on noise alone.
FALSE_ALARM_RATE = 0.01
_POWER = 0.9
_TAIL = 0.025
# The numbers of pairs at which the data is looked at. Even, so that each side goes first equally.
_SCREEN_LOOKS = (12, 24, 36, 48, 64, 96)
_CONFIRM_LOOKS = (12, 24, 48, 96, 192, 384)
_MIN_PAIRS = 6
_CONFIRM_BUDGETS = 4
# The share of pairs dropped at each end. Another process can disturb a load of either side.
_TRIM = 0.2


@dataclass(frozen=True)
class Estimate:
    """A trimmed mean of log ratios, with Yuen's standard error."""

    centre: float
    error: float
    freedom: int
    pairs: int

    @classmethod
    def of(cls, logs: Sequence[float]) -> "Estimate":
        count, ordered = len(logs), np.sort(logs)
        cut = int(_TRIM * count)
        kept = ordered[cut : count - cut]
        spread = np.clip(ordered, kept[0], kept[-1]).var(ddof=1) * (count - 1)
        error = math.sqrt(spread / (len(kept) * (len(kept) - 1)))
        return cls(float(kept.mean()), error, len(kept) - 1, count)

    def margin(self, tail: float = _TAIL) -> float:
        return -float(stdtrit(self.freedom, tail)) * self.error


@dataclass(frozen=True)
class Judge:
    threshold_percent: float
    # How many times are compared in all, over which the false alarms are shared out.
    tests: int
    # The time for one row's first stage.
    budget_s: float = math.inf

    @property
    def _threshold(self) -> float:
        return math.log1p(self.threshold_percent / 100)

    @property
    def _strict_tail(self) -> float:
        return FALSE_ALARM_RATE / self.tests / len(_CONFIRM_LOOKS)

    def compare(self, sampler: Sampler) -> list[Change]:
        """A suspect's verdict rests on new loads alone, since its first ones picked it out."""
        first = self._sample(sampler, _SCREEN_LOOKS, self.budget_s, self._is_screened)
        suspects = [metric for metric, each in first.items() if abs(each.centre) > self._threshold]
        changes = {x: self._change(x, each, can_convict=False) for x, each in first.items()}
        if suspects:

            def is_settled(estimates: Mapping[Metric, Estimate]) -> bool:
                verdicts = [self._verdict(estimates[metric], True) for metric in suspects]
                return "slower" in verdicts or "undecided" not in verdicts

            second = self._sample(
                sampler, _CONFIRM_LOOKS, _CONFIRM_BUDGETS * self.budget_s, is_settled
            )
            changes = {x: self._change(x, each, can_convict=True) for x, each in second.items()}
        return list(changes.values())

    def _is_screened(self, estimates: Mapping[Metric, Estimate]) -> bool:
        """More pairs would help only while nothing is suspect and something is not yet cleared."""
        every = estimates.values()
        is_suspect = any(abs(x.centre) > max(self._threshold, x.margin()) for x in every)
        return is_suspect or all(self._verdict(x, False) == "same" for x in every)

    def _sample(
        self,
        sampler: Sampler,
        looks: Sequence[int],
        budget_s: float,
        is_enough: Callable[[Mapping[Metric, Estimate]], bool],
    ) -> dict[Metric, Estimate]:
        pairs: list[Pair] = []
        with sampler() as next_pair:
            deadline = time.monotonic() + budget_s
            while True:
                pairs.append(next_pair())
                count = len(pairs)
                is_late = count >= _MIN_PAIRS and count % 2 == 0 and time.monotonic() > deadline
                if is_late or count in looks:
                    estimates = {x: Estimate.of([pair[x] for pair in pairs]) for x in pairs[0]}
                    if is_late or count == looks[-1] or is_enough(estimates):
                        return estimates

    def _verdict(self, estimate: Estimate, can_convict: bool) -> Direction:
        size = abs(estimate.centre)
        if can_convict and size > max(self._threshold, estimate.margin(self._strict_tail)):
            return "slower" if estimate.centre > 0 else "faster"
        return "same" if size + estimate.margin() < self._threshold else "undecided"

    def _change(self, metric: Metric, estimate: Estimate, can_convict: bool) -> Change:
        centre, margin = estimate.centre, estimate.margin()
        bar = max(self._threshold, estimate.margin(self._strict_tail))
        return Change(
            metric=metric,
            verdict=self._verdict(estimate, can_convict),
            percent=_percent(centre),
            interval=(_percent(centre - margin), _percent(centre + margin)),
            detectable_percent=_percent(bar + estimate.margin(1 - _POWER)),
            pairs=estimate.pairs,
        )


def _percent(log_ratio: float) -> float:
    # Few pairs at a strict level give margins that no float holds the exponential of.
    return 100 * math.expm1(min(log_ratio, 20))
