"""Calls compiled rows on seeded data, and compares every output with the reference."""

import itertools
import math
import shutil
import tempfile
import time
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from ..core.errors import RowError
from ..executors import LoadRequest
from ..executors.pairing import LONG_CALL_S
from ..process.locks import hold_host
from ..verify.datasets import create_dataset
from ..workloads.base import Arithmetic
from .flakes import count_flakes
from .resizing import check_other_sizes
from .session import Session
from .stages import Checked, Compiled, RowPlan

DEFAULT_CHECK_RUNS = 10
# A slow reference is computed for no further seeds once it has taken this long.
_REFERENCE_S, _FEWEST_SEEDS = 10.0, 2
# What a row's checks may take, in budgets. Where rows are timed, those calls are checked too.
_BUDGETS, _BUDGETS_IF_ONLY_CHECKED = 0.25, 4


def check_rows(
    group: Sequence[Compiled], to_time: Collection[RowPlan], session: Session
) -> list[Checked]:
    context = group[0].plan.context
    if context.settings.compile_only or all(row.failure for row in group):
        return [*map(Checked.before_any_call, group)]
    with hold_host(context.report):
        # A benchmark may time several cases in one group, and each has its own data.
        by_case = itertools.groupby(group, lambda row: row.plan.job.case)
        return [row for _, rows in by_case for row in _check_case([*rows], to_time, session)]


def _check_case(
    compiled: Sequence[Compiled], to_time: Collection[RowPlan], session: Session
) -> list[Checked]:
    rows = {each.plan: session.start(each) for each in compiled}
    first, scratch = compiled[0].plan, Path(tempfile.mkdtemp(dir=session.scratch))
    settings, workload = first.context.settings, first.workload
    runs = math.ceil((settings.check_runs or DEFAULT_CHECK_RUNS) / len(workload.fills))
    is_only_checked = settings.check_only or first.target.runner.is_simulated
    budgets = _BUDGETS_IF_ONLY_CHECKED if is_only_checked else _BUDGETS
    # A count that the user set is not cut short for a slow kernel.
    budget_s = math.inf if settings.check_runs else budgets * settings.budget / len(workload.fills)
    # Results that a module allocates cannot be poisoned, and may land on the right answer of an
    # earlier call. So each of its calls gets new inputs.
    is_poisoned = first.module.signature.outputs == "caller-owned"
    seeds, calls = (1, runs) if is_poisoned or workload.fills == ("given",) else (runs, 1)
    # Timed calls all get one seed, so they do not stand in for these.
    seeds_s = budget_s * _BUDGETS_IF_ONLY_CHECKED / budgets
    for fill in workload.fills:
        passing = [plan for plan, row in rows.items() if not row.failure]
        reference_s = 0.0
        for index in range(seeds):
            running = [rows[plan] for plan in passing if session.can_run(rows[plan])]
            due = [row for row in running if index * (row.call_s or 0) < seeds_s]
            # A row that was wrong gets the same data again, to tell if it is wrong every time.
            for row in due:
                if row.failure and row.dataset:
                    rows[row.plan], _ = session.load(row, LoadRequest(row.dataset, calls))
            is_spent = index >= _FEWEST_SEEDS and reference_s > max(budget_s, _REFERENCE_S)
            due = [row for row in due if not row.failure and not is_spent]
            seed = settings.seed + index
            for arithmetic in dict.fromkeys(map(_arithmetic, due)):
                started = time.monotonic()
                folder = scratch / f"{fill}-{seed}-{arithmetic}"
                try:
                    dataset = create_dataset(workload, fill, seed, folder, arithmetic)
                except RowError as error:
                    return [x if x.failure else session.fail(x, error) for x in rows.values()]
                reference_s += time.monotonic() - started
                request = LoadRequest(dataset, calls, budget_s=budget_s)
                is_timed_on = is_poisoned and fill == workload.fills[-1] and not settings.check_runs
                for row in (each for each in due if _arithmetic(each) == arithmetic):
                    if is_timed_on and row.plan in to_time and (row.call_s or 0) > LONG_CALL_S:
                        # Its timed calls are checked on this data, and each takes long.
                        rows[row.plan] = replace(row, dataset=dataset, verdicts=frozenset())
                    else:
                        rows[row.plan], _ = session.load(row, request)
                _discard_unused(scratch, rows.values())
    repeated = (count_flakes(row, session) for row in rows.values())
    return [check_other_sizes(_inspected(row, session), session) for row in repeated]


def _inspected(row: Checked, session: Session) -> Checked:
    binary, failure = row.compiled.binary, row.failure
    if not binary or (failure and failure.status not in ("wrong", "run-error")):
        return row
    if not (fault := row.plan.target.runner.find_fault(binary, row.plan.context)):
        return row
    if failure:
        return session.fail(row, RowError(failure.status, f"{fault}; {failure.message}"))
    return session.fail(
        row,
        RowError("wrong", f"{fault}; its results are right, so only ukbench's own run shows this"),
    )


def _arithmetic(row: Checked) -> Arithmetic:
    artifact = row.compiled.artifact
    return artifact.arithmetic if artifact else row.plan.target.runner.baseline_arithmetic


def _discard_unused(scratch: Path, rows: Iterable[Checked]) -> None:
    for folder in set(scratch.iterdir()) - {row.dataset.folder for row in rows if row.dataset}:
        shutil.rmtree(folder)
