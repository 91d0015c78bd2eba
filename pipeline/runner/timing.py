"""Times the rows of one case against each other, in interleaved rounds of module loads."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from ..core.errors import RowError
from ..core.stats import balanced_orders
from ..executors import LoadRequest, LoadResult
from ..matrix.jobs import Job
from ..process.locks import hold_host
from ..results.rows import Samples
from ..toolchain.settings import Settings
from .session import Session
from .stages import Checked, RowPlan, Timed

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


def time_rows(group: Sequence[Checked], session: Session) -> list[Timed]:
    """Time the rows that passed, each on the data of its last check."""
    plan = group[0].plan
    passed = [row for row in group if not row.failure and row.checks]
    if not passed or plan.target.runner.is_simulated or plan.context.settings.check_only:
        return [*map(Timed, group)]
    with hold_host(plan.context.report, exclusive=True):
        measured = _measure([_with_call_time(row, session) for row in passed], session)
        timed = {row.checked.plan: _with_dispatch_times(row) for row in measured}
    return [timed.get(row.plan) or Timed(row) for row in group]


def _with_call_time(row: Checked, session: Session) -> Checked:
    """IREE's tools report no time for a checked call, and the schedule needs one."""
    if row.call_s is None and row.dataset:
        row, _ = session.load(row, LoadRequest(row.dataset, calls=1, timed=True))
    return row


def _measure(passed: Sequence[Checked], session: Session) -> list[Timed]:
    rows, settings = {row.plan: row for row in passed}, passed[0].plan.context.settings
    loads: dict[RowPlan, list[tuple[LoadRequest, LoadResult]]] = {plan: [] for plan in rows}
    pairs = _runtime_pairs(rows)
    rounds, orders = count_rounds(len(pairs), settings), balanced_orders(len(pairs))
    schedules = [_shared_schedule([rows[x] for x in pair], rounds, settings) for pair in pairs]
    for index in range(rounds):
        for place in orders[index % len(orders)]:
            pair, schedule = pairs[place], schedules[place]
            for plan in pair[::-1] if index % 2 else pair:
                if not rows[plan].failure and index < schedule.loads:
                    request = _request(rows[plan], schedule)
                    rows[plan], result = session.load(rows[plan], request)
                    loads[plan] += [(request, result)] if result else []
    return [Timed(x, None if x.failure else _samples(loads[x.plan])) for x in rows.values()]


def _runtime_pairs(plans: Iterable[RowPlan]) -> list[list[RowPlan]]:
    """Rows that differ in their runtime alone are timed back to back, in alternating order."""
    pairs: dict[Job, list[RowPlan]] = {}
    for plan in plans:
        pairs.setdefault(replace(plan.job, runtime=""), []).append(plan)
    return list(pairs.values())


def _shared_schedule(pair: Sequence[Checked], rounds: int, settings: Settings) -> Schedule:
    schedule = plan_schedule(max(row.call_s or 0 for row in pair), rounds, settings)
    # An even number of loads lets each of a pair go first equally often.
    extra = schedule.loads % 2 if len(pair) > 1 else 0
    return replace(schedule, loads=min(schedule.loads + extra, rounds))


def _request(row: Checked, schedule: Schedule) -> LoadRequest:
    assert row.dataset is not None
    return LoadRequest(
        row.dataset,
        schedule.calls,
        schedule.warmup,
        timed=True,
        call_s=row.call_s or 0,
        is_cold=row.plan.context.settings.cache == "cold",
    )


def _samples(loads: Sequence[tuple[LoadRequest, LoadResult]]) -> Samples:
    request, results = loads[0][0], [result for _, result in loads]
    phases = [result.host_phases_us for result in results if result.host_phases_us]
    return Samples(
        fill=request.dataset.fill,
        seed=request.dataset.seed,
        warmup=request.warmup,
        device_us=[result.device_us for result in results],
        host_total_us=[each.total for each in phases],
        host_phases_us=phases,
    )


def _with_dispatch_times(timed: Timed) -> Timed:
    row, plan = timed.checked, timed.checked.plan
    binary, runner = row.compiled.binary, plan.target.runner
    if not (plan.context.settings.dispatches and timed.samples and binary and row.dataset):
        return timed
    try:
        times = runner.dispatch_times(binary, row.dataset, row.call_s or 0, plan.context)
    except RowError as error:
        plan.context.report(f"{plan.job.variant} has no times for its dispatches: {error}")
        return timed
    return replace(timed, dispatch_times=(*times,))
