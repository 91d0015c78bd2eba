"""Shrinks until nothing more can go, and leaves the best case in a results folder."""

import dataclasses
import shutil
import tempfile
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from ...core.errors import RowError, UsageError
from ...process.processes import Processes
from ...results.file import Results, write_results
from ...results.rows import Row
from ...runner.folders import claim_folder
from ...runner.planning import RunPlan
from ...runner.provenance import empty_results
from ...toolchain.context import Context
from ...workloads import Workload
from . import bug_report, programs
from .cases import ParameterShrinker, shrink_options
from .trials import OutOfTimeError, Trials

Ending = Literal["smallest", "time limit", "interrupted"]


class Shrunk(Struct, frozen=True, kw_only=True):
    original: Row
    # It has one row. Its case names files from the results folder.
    results: Results
    ended: Ending
    trials: int
    is_intermittent: bool
    # Of a file or a model: the ops that it had, and those that are left.
    ops_before: int | None = None
    ops: Sequence[str] = ()
    # None if the failure came before there was a module to compile.
    bug_report: str | None = None
    # Whether the report's script fails here. None if it was not tried.
    script_fails: bool | None = None


def shrink_plan(plan: RunPlan, out: Path, time_limit_s: float, context: Context) -> Shrunk:
    with tempfile.TemporaryDirectory(prefix="ukbench-") as scratch:
        trials = Trials(plan, Path(scratch), time_limit_s, context)
        context.report(f"{trials.original.row.status}: {trials.original.row.message}")
        names = (bug_report.FOLDER, programs.FOLDER)
        with claim_folder(out, context.report, plan.input_files, names) as folder:
            ended, program = _search(trials)
            # An interrupt has closed the first.
            with closing(Processes()) as processes:
                own = dataclasses.replace(trials.context, processes=processes)
                shrunk = _finish(trials, ended, folder, own)
    if program is None:
        return shrunk
    return replace(shrunk, ops_before=len(program.first_ops), ops=program.ops)


def _search(trials: Trials) -> tuple[Ending, programs.ProgramShrinker | None]:
    program = None
    try:
        trials.calibrate()
        shrinker: ParameterShrinker | programs.ProgramShrinker | None = None
        if isinstance(trials.best.candidate.job.case.spec, Workload) and not trials.plan.module:
            shrinker = ParameterShrinker(trials)
        else:
            try:
                shrinker = program = programs.ProgramShrinker(trials)
            except (RowError, UsageError) as error:
                trials.context.report(f"its ops cannot be taken apart: {error}")
        # A step may open the way for one that was tried before it.
        before = None
        while trials.best is not before:
            before = trials.best
            if shrinker:
                shrinker.shrink()
            shrink_options(trials)
    except OutOfTimeError:
        return "time limit", program
    except KeyboardInterrupt:
        return "interrupted", program
    return "smallest", program


def _finish(trials: Trials, ended: Ending, out: Path, context: Context) -> Shrunk:
    best = trials.best
    for path in best.folder.iterdir():
        shutil.move(path, out)
    context = dataclasses.replace(context, cpus=context.cpus[: best.candidate.threads])
    results = replace(empty_results(context, out), complete=True, rows=[best.row], folder=str(out))
    write_results(results, out)
    report, shown = out / bug_report.FOLDER, None
    if report.is_dir():
        bug_report.write_text(report, results, None)
        if ended != "interrupted":
            shown = bug_report.try_script(report, context)
            bug_report.write_text(report, results, shown)
    return Shrunk(
        original=trials.original.row,
        results=results,
        ended=ended,
        trials=trials.count,
        is_intermittent=trials.is_intermittent,
        bug_report=str(report) if report.is_dir() else None,
        script_fails=shown and shown[0],
    )
