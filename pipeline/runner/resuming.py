"""What an interrupted run has finished, and whether this run may continue it."""

import shutil
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from ..core.errors import UsageError
from ..matrix.identity import key_of
from ..matrix.jobs import Job
from ..results.file import RESULTS_FILE, Results, load_results
from ..results.rows import Row
from ..toolchain.context import Context
from .planning import RunPlan
from .provenance import empty_results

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


def _require_same_run(earlier: Results, header: Results, jobs: Sequence[Job]) -> None:
    """Rows of two commits or machines in one file would be taken for one run's."""

    def aspects(results: Results) -> dict[str, object]:
        machine = {name: results.machine.get(name) for name in ("cpu", "features", "cpus_used")}
        settings = {
            f"--{x.replace('_', '-')}": y
            for x, y in results.settings.items()
            if x not in _FREE_SETTINGS
        }
        own = {"commit": results.commit, "--shard": results.shard}
        own["runtime"] = results.runtime.get("id")
        return own | machine | results.tools | settings

    ours = aspects(header)
    for name, theirs in aspects(earlier).items():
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
    earlier: Results, groups: Sequence[Sequence[Job]], out: Path
) -> tuple[list[Row], list[Job]]:
    """The rows of the groups that are whole, and the jobs of the rest, whose folders it clears."""
    by_group: dict[tuple[str, str], list[Row]] = {}
    for row in earlier.rows:
        by_group.setdefault((row.case, row.target), []).append(row)
    finished: list[Row] = []
    remaining: list[Job] = []
    for jobs in groups:
        found = by_group.get((jobs[0].case.id, jobs[0].target), [])
        if {key_of(job) for job in jobs} <= {key_of(row) for row in found}:
            finished += found
        else:
            remaining += jobs
    for job in remaining:
        shutil.rmtree(out / job.folder, ignore_errors=True)
    return finished, remaining
