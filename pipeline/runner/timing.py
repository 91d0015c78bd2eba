"""Times the rows of one case against each other, in interleaved rounds of independent loads."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from ..core.stats import balanced_orders
from ..executors import LoadRequest
from ..matrix.jobs import Job
from ..toolchain.settings import Settings
from .rows import Trial

_MIN_ROUNDS = 10
_MAX_BALANCED_ROUNDS = 24
_MIN_LOADS = 3
# More calls on one load would say little: they share its threads and its pages.
_MAX_CALLS = 100
# Emptying the caches takes some milliseconds each time.
_MAX_COLD_CALLS = 10
_WARMUP_SHARE = 0.2
# Beside a call this long, the page faults of a first call do not show.
_LONG_CALL_S = 0.5


@dataclass(frozen=True)
class Schedule:
    loads: int
    warmup: int
    calls: int


def count_rounds(rows: int, settings: Settings) -> int:
    """Whole cycles of the balanced order, unless the user chose."""
    cycle = len(balanced_orders(rows))
    return settings.loads or min(math.ceil(_MIN_ROUNDS / cycle) * cycle, _MAX_BALANCED_ROUNDS)


def plan_schedule(call_s: float, rounds: int, settings: Settings) -> Schedule:
    """Fit a row into its budget: first by fewer calls, then by fewer loads.

    A user who sets both counts has left the budget nothing to decide.
    """
    affordable = int(settings.budget / max(call_s, 1e-9))
    per_load = min(
        affordable // rounds, _MAX_COLD_CALLS if settings.cache == "cold" else _MAX_CALLS
    )
    warmup = settings.warmup
    if warmup is None:
        warmup = 0 if call_s > _LONG_CALL_S else max(1, int(per_load * _WARMUP_SHARE))
    calls = settings.loops or max(1, per_load - warmup)
    if settings.loads and settings.loops:
        return Schedule(settings.loads, warmup, calls)
    # An interval is worth going over the budget for, but not ten times over.
    is_very_slow = call_s > max(_LONG_CALL_S, 10 * settings.budget / _MIN_LOADS)
    loads = max(affordable // (warmup + calls), 1 if is_very_slow else _MIN_LOADS)
    return Schedule(min(loads, rounds), warmup, calls)


def measure(trials: Sequence[Trial], settings: Settings) -> None:
    """Each row runs on the data of its last check, which has real values."""
    for trial in trials:
        if trial.call_s is None and trial.dataset:
            # A back end whose checks yield no time.
            trial.load(LoadRequest(trial.dataset, calls=1, timed=True))
    batches = _batches(trials)
    rounds = count_rounds(len(batches), settings)
    schedules = [_plan_batch(batch, rounds, settings) for batch in batches]
    orders = balanced_orders(len(batches))
    for index in range(rounds):
        for place in orders[index % len(orders)]:
            batch, schedule = batches[place], schedules[place]
            for trial in batch[::-1] if index % 2 else batch:
                if trial.is_alive and index < schedule.loads:
                    _time_one_load(trial, schedule)


def _batches(trials: Sequence[Trial]) -> list[list[Trial]]:
    """Rows that differ in their runtime alone are timed back to back, in alternating order."""
    batches: dict[Job, list[Trial]] = {}
    for trial in trials:
        batches.setdefault(replace(trial.job, runtime=""), []).append(trial)
    return list(batches.values())


def _plan_batch(batch: Sequence[Trial], rounds: int, settings: Settings) -> Schedule:
    schedule = plan_schedule(max(trial.call_s or 0 for trial in batch), rounds, settings)
    # An even number of loads lets each of a pair go first equally often.
    extra = schedule.loads % 2 if len(batch) > 1 else 0
    return replace(schedule, loads=min(schedule.loads + extra, rounds))


def _time_one_load(trial: Trial, schedule: Schedule) -> None:
    assert trial.dataset is not None
    request = LoadRequest(
        trial.dataset,
        schedule.calls,
        schedule.warmup,
        timed=True,
        call_s=trial.call_s or 0,
        is_cold=trial.context.settings.cache == "cold",
    )
    if load := trial.load(request):
        trial.keep_samples(request, load)
