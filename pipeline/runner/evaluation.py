"""From jobs to rows. Every command that needs a verdict or a time comes through here."""

import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from ..matrix.jobs import Job
from ..results.rows import Row
from ..toolchain.context import Context, Report
from .checking import check_rows
from .compiling import compile_rows, count_compilers
from .planning import RunPlan, plan_rows
from .reproducer import write_reproducers
from .rows import failed_rows, finish_rows, keep_log, row_of
from .session import open_session
from .stages import OnFailure
from .timing import can_be_timed, time_rows


def evaluate(
    plan: RunPlan,
    out: Path,
    context: Context,
    progress: Report = lambda _: None,
    on_failure: OnFailure = lambda _: None,
) -> Iterator[list[Row]]:
    """Yields the rows of each group, a case on a target, and leaves their folders in `out`."""
    for jobs, error in plan.unopened:
        yield failed_rows(jobs, keep_log(error, jobs[0], out), plan.known_failures, context)
    groups, batch_size = plan.opened_groups, count_compilers()
    # A few groups are compiled on all cores, and then timed one by one on a quiet machine.
    for first in range(0, len(groups), batch_size):
        planned = [plan_rows(x, plan, out, context) for x in groups[first : first + batch_size]]
        if not plan.precompiled:
            progress(f"[{first + 1}/{len(groups)}] compiling")
        for index, compiled in enumerate(compile_rows(planned, context, on_failure), first):
            job = groups[index][0]
            progress(f"[{index + 1}/{len(groups)}] {job.case} on {job.target}")
            with open_session(compiled, on_failure) as session:
                to_time = [*filter(can_be_timed, plan.due_for_timing(compiled))]
                timed = time_rows(check_rows(compiled, to_time, session), to_time, session)
                write_reproducers(timed)
            yield finish_rows(timed, plan.selected.get("over", {}))


def evaluate_in_scratch(plan: RunPlan, context: Context) -> list[Row]:
    """For a caller that needs only the rows, and none of their files."""
    with tempfile.TemporaryDirectory(prefix="ukbench-") as out:
        return [row for rows in evaluate(plan, Path(out), context) for row in rows]


def evaluate_together(jobs: Sequence[Job], out: Path, context: Context) -> list[Row]:
    """Times jobs of different cases in turns, as the rows of one case are."""
    group = [row for job in jobs for row in plan_rows([job], RunPlan(jobs), out, context)]
    (compiled,) = compile_rows([group], context)
    with open_session(compiled) as session:
        return [*map(row_of, time_rows(check_rows(compiled, group, session), group, session))]
