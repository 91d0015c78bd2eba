"""Runs jobs to rows, and keeps results.json current as it goes."""

import dataclasses
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from ..core.errors import RowError
from ..core.packages import installed_version
from ..importing.opened import UserProgram
from ..matrix.jobs import Job
from ..matrix.known_failures import judge
from ..process.host import available_memory, usable_cpu_count
from ..process.locks import hold_host
from ..results.rows import Results, Row, write_results
from ..results.speedups import with_comparisons
from ..targets import find_target
from ..toolchain.context import Context
from ..toolchain.iree import bundled_toolchain
from ..workloads.memory import require_memory
from .checking import examine
from .planning import RunPlan
from .provenance import empty_results
from .reproducer import write_reproducer
from .resuming import finished_rows
from .roofline.ceilings import Ceilings
from .roofline.placing import with_roofline
from .rows import Trial, bare_row

# What one compiler process may need.
_COMPILE_BYTES = 1 << 30
# Saving takes longer as rows pile up, so it is held to this share of the run's time.
_SAVING_SHARE = 0.02


class Interrupted(KeyboardInterrupt):
    """Ctrl-C, with the rows that were finished. They are already written."""

    def __init__(self, results: Results) -> None:
        super().__init__()
        self.results = results


# Gives the rows of each group, as it is finished.
RunGroups = Callable[[Sequence[Sequence[Job]], RunPlan, Path, Context], Iterator[list[Row]]]


def run_plan(
    plan: RunPlan,
    out: Path,
    context: Context,
    earlier: Results | None = None,
    run_groups: RunGroups | None = None,
) -> Results:
    """With `earlier`, it runs only what that interrupted run had not finished."""
    header = replace(empty_results(context), folder=str(out), **plan.selected)
    groups = plan.groups
    places = {(jobs[0].case.id, jobs[0].target): index for index, jobs in enumerate(groups)}
    if context.settings.baselines and not any(
        find_target(x[0].target).has_baselines for x in groups
    ):
        context.report("baselines run on cpu and cuda, so they are left out; add cpu to --target")
    elif context.settings.baselines and "torch" not in header.tools:
        context.report("PyTorch is not installed, so its baselines are left out")
    rows: list[Row] = []
    if earlier:
        header, kept = replace(header, created=earlier.created), finished_rows(earlier, groups, out)
        rows = [row for group in kept for row in group]
        groups = [jobs for jobs, group in zip(groups, kept, strict=True) if not group]
        context.report(f"resuming after {len(rows)} rows")
    save_after = 0.0
    try:
        for finished in (run_groups or _run_groups)(groups, plan, out, context):
            rows += finished
            if rows and (began := time.monotonic()) >= save_after:
                write_results(replace(header, rows=rows), out)
                save_after = began + (time.monotonic() - began) / _SAVING_SHARE
        header = replace(header, complete=True)
        rows.sort(key=lambda row: places[row.case, row.target])
    except KeyboardInterrupt:
        raise Interrupted(replace(header, rows=rows)) from None
    finally:
        context.processes.close()
        if rows or (header.shard and header.complete):
            write_results(replace(header, rows=rows), out)
    return replace(header, rows=rows)


def _run_groups(
    groups: Sequence[Sequence[Job]], plan: RunPlan, out: Path, context: Context
) -> Iterator[list[Row]]:
    """Compile a few cases on all cores, then check and time them one by one, and so on."""
    workers, ceilings = count_compilers(), Ceilings(context)
    # The ceilings come from probes, which have to be compiled.
    has_ceilings = context.settings.roofline and bundled_toolchain().compiles
    for first in range(0, len(groups), workers):
        due = groups[first : first + workers]
        batch = [make_trials(jobs, plan, out, context) for jobs in due]
        if not plan.built:
            context.report(f"[{first + 1}/{len(groups)}] compiling")
        done = 0
        try:
            compile_trials([trial for trials in batch for trial in trials], plan, context)
            for jobs, trials in zip(due, batch, strict=True):
                job = jobs[0]
                context.report(f"[{first + done + 1}/{len(groups)}] {job.case} on {job.target}")
                if isinstance(error := plan.opened.get(job.case), RowError):
                    failed = (bare_row(x, context, error.status, error.message) for x in jobs)
                    rows = [
                        judge(*pair, plan.known_failures) for pair in zip(failed, jobs, strict=True)
                    ]
                else:
                    examine(trials)
                    rows = _rows(trials, plan)
                    if has_ceilings and trials[0].target.has_roofline:
                        rows = [with_roofline(row, trials[0].workload, ceilings) for row in rows]
                done += 1
                yield rows
        except KeyboardInterrupt:
            yield _rows([t for trials in batch[done:] for t in trials if not t.is_alive], plan)
            raise


def _rows(trials: Sequence[Trial], plan: RunPlan) -> list[Row]:
    rows = zip(with_comparisons([trial.row() for trial in trials]), trials, strict=True)
    return [judge(row, trial.job, plan.known_failures) for row, trial in rows]


def make_trials(jobs: Sequence[Job], plan: RunPlan, out: Path, context: Context) -> list[Trial]:
    """None for a case whose file could not be opened."""
    case, target = jobs[0].case, find_target(jobs[0].target)
    workload = plan.opened.get(case) or case.workload
    if isinstance(workload, RowError):
        return []
    context = target.own_context(context)
    settings = context.settings.allowing(case.spec.time_allowance)
    context = dataclasses.replace(context, settings=settings)
    subject_for = (
        workload.subject if isinstance(workload, UserProgram) else partial(target.subject, workload)
    )
    subjects = {form: plan.subject or subject_for(form) for form in {job.form for job in jobs}}
    for job in filter(plan.built.__contains__, jobs):
        signature = subjects[job.form].signature
        signature = dataclasses.replace(signature, outputs=plan.built[job].outputs)
        subjects[job.form] = dataclasses.replace(subjects[job.form], signature=signature)
    trials = [Trial(job, workload, subjects[job.form], out, context) for job in jobs]
    if settings.compile_only:
        return trials
    has_baselines = settings.baselines and target.has_baselines
    for baseline in target.baselines(workload) if has_baselines else ():
        if installed_version(baseline.library):
            job = Job(case, target.name, baseline.variant, {})
            trials.append(Trial(job, workload, trials[0].subject, out, context, baseline))
    try:
        require_memory(workload, has_baselines)
    except RowError as error:
        for trial in trials:
            trial.failure = trial.failure or error
    return trials


def count_compilers() -> int:
    return max(1, min(usable_cpu_count(), available_memory() // _COMPILE_BYTES))


def compile_trials(trials: Sequence[Trial], plan: RunPlan, context: Context) -> None:
    def compile_one(trial: Trial) -> None:
        if trial.job in plan.built:
            trial.adopt(plan.built[trial.job])
        else:
            trial.compile()
        if trial.has_folder and not trial.is_alive:
            write_reproducer(trial)

    with hold_host(context.report), ThreadPoolExecutor(count_compilers()) as pool:
        try:
            list(pool.map(compile_one, trials))
        except BaseException:
            # Otherwise the pool would wait for its compilers.
            context.processes.close()
            raise
