"""Times the rows of one case against each other, in module loads that they share."""

import itertools
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

from ..core.errors import RowError
from ..core.stats import balanced_orders
from ..executors import LoadRequest, LoadResult
from ..executors.pairing import Pace
from ..matrix.jobs import Job
from ..process.locks import hold_host
from ..results.rows import Samples
from .scheduling import Schedule, plan_schedule
from .session import Session
from .stages import Checked, RowPlan, Timed

# A call's time is learned from this many, if they take no longer than this together.
_PROBE_CALLS, _PROBE_S = 10, 0.5


def can_be_timed(plan: RowPlan) -> bool:
    return not (plan.target.runner.is_simulated or plan.context.settings.check_only)


def time_rows(
    group: Sequence[Checked], to_time: Collection[RowPlan], session: Session
) -> list[Timed]:
    """Time those that passed, each on the data of its last check."""
    plan = group[0].plan
    passed = [row for row in group if row.plan in to_time and not row.failure and row.checks]
    if not passed:
        return [*map(Timed, group)]
    with hold_host(plan.context.report, exclusive=True):
        measured = _measure([_with_call_time(row, session) for row in passed], session)
        timed = {row.checked.plan: _with_dispatch_times(row) for row in measured}
    return [timed.get(row.plan) or Timed(row) for row in group]


def _with_call_time(row: Checked, session: Session) -> Checked:
    """IREE's tools report no time for a checked call, and the schedule needs one."""
    if row.call_s is None and row.dataset:
        row, _ = session.load(row, LoadRequest(row.dataset, calls=1, timed=True))
        # A first call can take many times as long as the rest, if they are short.
        if row.dataset and not row.failure and (row.call_s or 0) < _PROBE_S / _PROBE_CALLS:
            row, _ = session.load(row, LoadRequest(row.dataset, _PROBE_CALLS, timed=True))
    return row


def _measure(passed: Sequence[Checked], session: Session) -> list[Timed]:
    rows = {row.plan: row for row in passed}
    loads: dict[RowPlan, list[tuple[LoadRequest, LoadResult]]] = {plan: [] for plan in rows}
    pairs = _runtime_pairs(row.plan for row in passed if not row.failure)
    is_together = session.fit_together(plan for pair in pairs for plan in pair)
    schedules: dict[RowPlan, Schedule] = {}
    for pair in pairs:
        schedules |= dict.fromkeys(pair, _shared_schedule([rows[x] for x in pair], is_together))
    orders = _orders(pairs)
    for index in range(max((each.loads for each in schedules.values()), default=0)):
        due = [
            (rows[plan], _request(rows[plan], schedule))
            for plan, schedule in schedules.items()
            if index < schedule.loads and not rows[plan].failure
        ]
        # Each load starts one order further on, whatever the number of its turns.
        own_orders = itertools.islice(itertools.cycle(orders), index % len(orders), None)
        ended = session.load_in_turns(due, own_orders, is_together)
        for (_, request), (row, result) in zip(due, ended, strict=True):
            rows[row.plan] = row
            loads[row.plan] += [(request, result)] if result else []
    return [Timed(x, None if x.failure else _samples(loads[x.plan])) for x in rows.values()]


def _orders(pairs: Sequence[Sequence[RowPlan]]) -> list[list[RowPlan]]:
    return [
        [plan for place in order for plan in pairs[place][:: -1 if index % 2 else 1]]
        for index, order in enumerate(2 * balanced_orders(len(pairs)))
    ]


def _runtime_pairs(plans: Iterable[RowPlan]) -> list[list[RowPlan]]:
    """Rows that differ in their runtime alone are timed back to back, in alternating order."""
    pairs: dict[Job, list[RowPlan]] = {}
    for plan in plans:
        pairs.setdefault(replace(plan.job, runtime=""), []).append(plan)
    return list(pairs.values())


def _shared_schedule(pair: Sequence[Checked], is_together: bool) -> Schedule:
    plan, call_s = pair[0].plan, max(row.call_s or 0 for row in pair)
    settings = plan.context.settings
    is_cold = plan.target.runner.cache_mode(settings) == "cold"
    pace = Pace.of(call_s, plan.workload.traffic_bytes, is_cold) if is_together else None
    schedule = plan_schedule(call_s, pace, settings)
    # An even number of loads lets each of a pair go first equally often.
    is_uneven = len(pair) > 1 and schedule.loads % 2 and schedule.loads != settings.loads
    return replace(schedule, loads=schedule.loads + bool(is_uneven))


def _request(row: Checked, schedule: Schedule) -> LoadRequest:
    assert row.dataset is not None
    return LoadRequest(
        row.dataset,
        schedule.calls,
        schedule.warmup,
        timed=True,
        call_s=row.call_s or 0,
        is_cold=row.plan.context.settings.cache == "cold",
        turns=schedule.turns,
        lead_in=schedule.lead_in,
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
        _, times = runner.profile(binary, row.dataset, row.call_s or 0, plan.context, {})
    except RowError as error:
        plan.context.report(f"{plan.job.variant} has no times for its dispatches: {error}")
        return timed
    return replace(timed, dispatch_times=(*times,))
