"""A whole run: evaluates a plan, and keeps results.json current as it goes."""

import dataclasses
import functools
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from msgspec.structs import replace

from ..matrix.identity import Identity, key_of
from ..results.file import Results, write_results
from ..results.rows import Row
from ..targets import HOST, TARGETS, find_target
from ..toolchain.context import Context
from ..toolchain.iree import bundled_toolchain
from .evaluation import evaluate
from .planning import RunPlan
from .provenance import empty_results
from .resuming import in_free_folders, split_finished
from .roofline.ceilings import Ceilings
from .roofline.placing import with_roofline
from .rows import row_of
from .stages import Checked, Timed

# Saving takes longer as rows pile up, so it is held to this share of the run's time.
_SAVING_SHARE = 0.02

# Yields the rows of each group as it is finished, here or on a cluster.
Evaluator = Callable[[RunPlan, Path, Context], Iterator[list[Row]]]


class Interrupted(KeyboardInterrupt):
    """Ctrl-C, with the rows that were finished. They are already written."""

    def __init__(self, results: Results) -> None:
        super().__init__()
        self.results = results


def run_plan(
    plan: RunPlan,
    out: Path,
    context: Context,
    earlier: Results | None = None,
    evaluator: Evaluator | None = None,
) -> Results:
    """With `earlier`, it runs only what that interrupted run had not finished."""
    header = replace(empty_results(context, out), folder=str(out), **plan.selected)
    places = {(jobs[0].case.id, jobs[0].target): index for index, jobs in enumerate(plan.groups)}
    _warn_of_missing_baselines(plan, header, context)
    rows: list[Row] = []
    if earlier:
        rows, remaining = split_finished(earlier, plan, out, context)
        edits = (earlier.edited_files if rows else {}) | header.edited_files
        header = replace(header, created=earlier.created, edited_files=edits)
        plan = dataclasses.replace(plan, jobs=in_free_folders(remaining, out))
        context.report(f"resuming after {len(rows)} rows")
    if edited := [*header.edited_files]:
        names = ", ".join(edited[:3]) + f" and {len(edited) - 3} more" * (len(edited) > 3)
        context.report(f"the tree has uncommitted edits ({names}), so this is {header.revision}")
    save_after = 0.0
    try:
        for finished in (evaluator or _evaluate_here)(plan, out, context):
            rows += finished
            if rows and (began := time.monotonic()) >= save_after:
                write_results(replace(header, rows=rows), out)
                save_after = began + (time.monotonic() - began) / _SAVING_SHARE
        header = replace(header, complete=True)
        rows.sort(key=lambda row: places.get((row.case, row.target), len(places)))
    except KeyboardInterrupt:
        raise Interrupted(replace(header, rows=rows)) from None
    finally:
        context.processes.close()
        if rows or (header.shard and header.complete):
            write_results(replace(header, rows=rows), out)
    return replace(header, rows=rows)


def _warn_of_missing_baselines(plan: RunPlan, header: Results, context: Context) -> None:
    if not context.settings.baselines:
        return
    able = [name for name, target in TARGETS.items() if target.runner.has_baselines]
    if not any(job.target in able for job in plan.jobs):
        context.report(
            f"baselines run on {' and '.join(able)}, so they are left out; "
            f"add {HOST.name} to --target"
        )
    elif "torch" not in header.tools:
        context.report("PyTorch is not installed, so its baselines are left out")


def _evaluate_here(plan: RunPlan, out: Path, context: Context) -> Iterator[list[Row]]:
    """Adds the roofline. On Ctrl-C, it yields the rows of unfinished groups that have failed."""
    ceilings = functools.cache(
        lambda n: Ceilings(dataclasses.replace(context, cpus=context.cpus[:n]))
    )
    # The ceilings come from probes, which have to be compiled.
    has_ceilings = context.settings.roofline and bundled_toolchain().compiles
    failed: dict[Identity, Checked] = {}

    def remember(row: Checked) -> None:
        failed[key_of(row.plan.job)] = row

    cases = {job.case.id: job.case for job in plan.jobs}
    try:
        for rows in evaluate(plan, out, context, context.report, remember):
            is_timed = any(row.samples for row in rows)
            if has_ceilings and is_timed and find_target(rows[0].target).runner.is_host:
                workload = plan.workload_of(cases[rows[0].case])
                # The fastest first: if it has a ceiling measured again, the others get the new one.
                for index in sorted(range(len(rows)), key=lambda i: rows[i].time_us or 0):
                    rows[index] = with_roofline(
                        rows[index], workload, ceilings(rows[index].threads)
                    )
            for row in rows:
                failed.pop(key_of(row), None)
            yield rows
    except KeyboardInterrupt:
        yield [row_of(Timed(row)) for row in failed.values()]
        raise
