"""Decides from paired calls whether a time has changed. docs/gate.md has the reasoning."""

import math
import statistics
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from ..core.stats import Estimate
from .findings import Change, Direction, Metric

# The base's time and the new one, from turns that followed each other.
Pairs = Sequence[tuple[float, float]]

# The chance that a comparison of any size fails on noise alone.
FALSE_ALARM_RATE = 1 / 200
_POWER = 0.9
# Besides at its end, a row can be convicted only after these numbers of loads.
_LOOKS = (6, 12, 24, 48, 96, 192, 384)
_MIN_LOADS, _MAX_LOADS = 4, 768
# However slow its calls, a row that has clearly changed gets enough loads to be convicted.
_MIN_SUSPECT_LOADS = 12
# How many budgets a doubtful row may take.
_MAX_BUDGETS = 5


@dataclass(frozen=True)
class Load:
    times: Mapping[Metric, Pairs]
    # The CPU time of the device wall's calls, where it is known.
    cpu_times: Pairs = ()


@dataclass(frozen=True)
class _Evidence:
    time: Estimate
    # Another process takes the cores at random, but adds little to the CPU time.
    witness: Estimate | None = None

    def after(self, loads: int) -> "_Evidence":
        return _Evidence(self.time.after(loads), self.witness and self.witness.after(loads))


@dataclass(frozen=True)
class Judge:
    threshold_percent: float
    # How many times are compared in all, over which the false alarms are shared out.
    tests: int
    budget_s: float
    clock: Callable[[], float] = time.monotonic

    @property
    def _threshold(self) -> float:
        return math.log1p(self.threshold_percent / 100)

    @property
    def _strict_tail(self) -> float:
        """Shared by the looks, and by the two kinds of evidence."""
        return FALSE_ALARM_RATE / self.tests / (len(_LOOKS) + 1) / 2

    def compare(self, source: Iterable[Load]) -> list[Change]:
        """Takes only as many loads as the row needs."""
        began, loads = self.clock(), list[Load]()
        for load in source:
            loads.append(load)
            # After an even number, each side has been loaded first equally often.
            if len(loads) < _MIN_LOADS or len(loads) % 2:
                continue
            spent_s, evidence = self.clock() - began, _evidence(loads)
            if self._is_settled(evidence.values(), len(loads)) or not any(
                self._deserves_more(each, spent_s) for each in evidence.values()
            ):
                break
        return [self._change(x, each, loads, spent_s) for x, each in evidence.items()]

    def _is_settled(self, evidence: Iterable[_Evidence], loads: int) -> bool:
        """An early conviction needs the whole interval to be beyond the threshold."""
        early, highest = set[Direction](), -math.inf
        for each in evidence:
            verdict, margin = self._verdict(each), each.time.margin()
            is_clear = loads in _LOOKS and abs(each.time.centre) - margin > self._threshold
            early.add(verdict if is_clear or verdict == "same" else "undecided")
            highest = max(highest, each.time.centre + margin)
        is_faster = "faster" in early and highest < self._threshold
        return loads >= _LOOKS[0] and ("slower" in early or early == {"same"} or is_faster)

    def _deserves_more(self, evidence: _Evidence, spent_s: float) -> bool:
        estimate, size = evidence.time, abs(evidence.time.centre)
        if estimate.loads >= _MAX_LOADS:
            return False
        if size - estimate.margin() > self._threshold and estimate.loads < _MIN_SUSPECT_LOADS:
            return True
        if spent_s < self.budget_s:
            return True
        affordable = self._affordable(estimate.loads, spent_s)
        if estimate.loads >= affordable or self._verdict(evidence) == "same":
            return False
        is_suspect = any(
            abs(x.centre) > max(self._threshold - x.error, x.error)
            for x in filter(None, (estimate, evidence.witness))
        )
        return is_suspect or self._loads_needed(evidence) <= 2 * affordable

    def _affordable(self, loads: int, spent_s: float) -> int:
        return int(min(loads * _MAX_BUDGETS * self.budget_s / spent_s, _MAX_LOADS))

    def _verdict(self, evidence: _Evidence) -> Direction:
        estimate, witness = evidence.time, evidence.witness
        sign, size = math.copysign(1, estimate.centre), abs(estimate.centre)
        is_witnessed = witness and sign * witness.centre > self._bar(witness)
        if size > (
            max(self._threshold, estimate.margin()) if is_witnessed else self._bar(estimate)
        ):
            return "slower" if sign > 0 else "faster"
        return "same" if size + estimate.margin() < self._threshold else "undecided"

    def _bar(self, estimate: Estimate) -> float:
        return max(self._threshold, estimate.margin(self._strict_tail))

    def _loads_needed(self, evidence: _Evidence) -> int:
        """If the noise stays as it is. An estimate near the threshold is expected to move."""
        size, loads = abs(evidence.time.centre), evidence.time.loads
        room = max(self._threshold - size, self._threshold / 2)
        while True:
            loads += max(2, loads // 4)
            later = evidence.after(loads)
            if later.time.margin() < room or self._verdict(later) != "undecided":
                return loads

    def _detectable(self, evidence: _Evidence) -> float:
        estimate, witness = evidence.time, evidence.witness
        alone = self._bar(estimate) + estimate.margin(1 - _POWER)
        if witness is None:
            return alone
        # Both must hold, so each may fail half as often.
        miss = (1 - _POWER) / 2
        seen = max(self._threshold, estimate.margin()) + estimate.margin(miss)
        return min(alone, max(seen, self._bar(witness) + witness.margin(miss)))

    def _change(
        self, metric: Metric, evidence: _Evidence, loads: Sequence[Load], spent_s: float
    ) -> Change:
        centre, margin = evidence.time.centre, evidence.time.margin()
        pairs = [pair for load in loads for pair in load.times[metric]]
        verdict, base_us = self._verdict(evidence), statistics.median(x for x, _ in pairs)
        # A slowdown would have kept the row going, however early it stopped without one.
        at_most = evidence.after(max(self._affordable(len(loads), spent_s), len(loads)))
        needed_s = None
        if verdict == "undecided":
            needed_s = 2 * self._loads_needed(evidence) * spent_s / len(loads) / _MAX_BUDGETS
            needed_s = math.ceil(max(needed_s, 2 * self.budget_s))
        return Change(
            metric=metric,
            verdict=verdict,
            percent=_percent(centre),
            interval=(_percent(centre - margin), _percent(centre + margin)),
            detectable_percent=_percent(self._detectable(at_most)),
            pairs=len(pairs),
            loads=len(loads),
            base_us=base_us,
            new_us=base_us * math.exp(centre),
            needed_budget_s=needed_s,
        )


def _evidence(loads: Sequence[Load]) -> dict[Metric, _Evidence]:
    def estimate(by_load: Iterable[Pairs]) -> Estimate:
        return Estimate.of([[math.log(new / base) for base, new in pairs] for pairs in by_load])

    cpu_times = [load.cpu_times for load in loads]
    witness = estimate(cpu_times) if all(cpu_times) else None
    return {
        metric: _Evidence(
            estimate(load.times[metric] for load in loads),
            witness if metric == "device wall" else None,
        )
        for metric in loads[0].times
    }


def _percent(log_ratio: float) -> float:
    # Few loads at a strict level give margins that no float holds the exponential of.
    return 100 * math.expm1(min(log_ratio, 20))
