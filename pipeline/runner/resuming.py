"""What an interrupted run has finished, and whether this run may continue it."""

import contextlib
import dataclasses
import itertools
import os
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from ..core.errors import UsageError
from ..core.ownership import remove_if_ours
from ..matrix.identity import key_of
from ..matrix.jobs import Job
from ..results.file import RESULTS_FILE, Results, load_results
from ..results.rows import FAILURES, Row
from ..toolchain.context import Context
from .origins import given_sources
from .planning import RunPlan, plan_rows
from .provenance import empty_results
from .stages import RowPlan

# They change nothing in a row.
_FREE_SETTINGS = ("cache_dir", "rebuild", "timeout")


def earlier_run(out: Path, plan: RunPlan, context: Context) -> Results:
    header = replace(empty_results(context), **plan.selected)
    # A run that was stopped before its first row has left no file.
    if not (out / RESULTS_FILE).exists():
        context.report(f"{out} has no results, so this starts from the beginning")
        return header
    earlier = load_results(out)
    _require_same_run(earlier, header, plan.jobs)
    return earlier


def require_work_left(out: Path, plan: RunPlan, context: Context) -> None:
    """A complete run that the user did not name is only ever brought up to date."""
    if not (out / RESULTS_FILE).exists() or not (earlier := load_results(out)).complete:
        return
    stored = {key_of(row) for row in earlier.rows if row.role != "baseline"}
    is_same = stored == {key_of(job) for job in plan.jobs}
    quiet = dataclasses.replace(context, report=lambda _: None)
    if not (is_same and split_finished(earlier, plan, out, quiet)[1]):
        raise UsageError(f"the newest run, {out}, is complete")


def _require_same_run(earlier: Results, header: Results, jobs: Sequence[Job]) -> None:
    """Rows of two commits or machines in one file would be taken for one run's."""

    def aspects(results: Results) -> dict[str, object]:
        machine = {name: results.machine.get(name) for name in ("cpu", "features", "cpus_used")}
        settings = {
            f"--{x.replace('_', '-')}": y
            for x, y in results.settings.items()
            if x not in _FREE_SETTINGS
        }
        own = {"commit": results.commit, "--shard": results.shard, "--over": results.over_name}
        own["selection"] = str(results.sharded.get("set of rows")) if earlier.sharded else None
        own["runtime"] = results.runtime.get("id")
        return own | machine | results.tools | settings

    ours = aspects(header)
    for name, theirs in ({"--flakes": None} | aspects(earlier)).items():
        if ours.get(name) != theirs:
            change = f"{name} was {theirs!s:.80}, not {ours.get(name)!s:.80}"
            raise UsageError(f"cannot resume {earlier.folder}: its {change}")
    wanted = {key_of(job) for job in jobs}
    for row in earlier.rows:
        if row.role != "baseline" and key_of(row) not in wanted:
            raise UsageError(
                f"cannot resume {earlier.folder}: this selection lacks its {key_of(row)}"
            )


def split_finished(
    earlier: Results, plan: RunPlan, out: Path, context: Context
) -> tuple[list[Row], list[Job]]:
    """The rows of the groups that are whole and up to date, and the jobs of the rest."""
    by_group: dict[tuple[str, str], list[Row]] = {}
    for row in earlier.rows:
        by_group.setdefault((row.case, row.target), []).append(row)
    finished: list[Row] = []
    remaining = [job for jobs, _ in plan.unopened for job in jobs]
    for jobs in plan.opened_groups:
        found = by_group.get((jobs[0].case.id, jobs[0].target), [])
        if not {key_of(job) for job in jobs} <= {key_of(row) for row in found}:
            remaining += jobs
        elif changed := _changed_source(found, plan_rows(jobs, plan, out, context)):
            context.report(f"{jobs[0].case} runs again: {changed} is not as it was recorded")
            remaining += jobs
        else:
            finished += found
    return finished, remaining


def in_free_folders(jobs: Sequence[Job], out: Path) -> list[Job]:
    by_case = itertools.groupby(jobs, lambda job: job.case)
    return [job for _, own in by_case for job in _in_a_free_folder([*own], out)]


def _changed_source(rows: Sequence[Row], plans: Sequence[RowPlan]) -> str:
    stored = {key_of(row): row for row in rows}
    for plan in (each for each in plans if not each.baseline):
        row = stored[key_of(plan.job)]
        for name, digest in given_sources(plan).items():
            if row.sources.get(name) != digest:
                return name
        was_known = row.status == "known-failure" or row.unexpected_pass
        is_known = any(each.covers(plan.job) for each in plan.known_failures)
        if was_known != is_known and row.status in ("ok", "known-failure", *FAILURES):
            return "its known failure"
    return ""


def _in_a_free_folder(jobs: Sequence[Job], out: Path) -> list[Job]:
    """For the jobs of one case. Only a bare build is deleted; anything else stays where it is."""
    for attempt in itertools.count(1):
        moved = [dataclasses.replace(job, attempt=attempt) for job in jobs]
        for job in moved:
            remove_if_ours(out / job.folder)
        folder = (out / moved[0].folder).parent
        with contextlib.suppress(OSError):
            folder.rmdir()
        if not os.path.lexists(folder):
            break
    return moved
