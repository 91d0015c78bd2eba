"""The base of a run with --base-ref: all of it is built, and only what differs is run."""

import contextlib
import dataclasses
import os
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from ..core.errors import RowError, UsageError
from ..importing.opened import UserProgram
from ..matrix.identity import Identity, key_of
from ..matrix.jobs import Job
from ..matrix.known_failures import apply_known_failures
from ..matrix.rules import Rule
from ..matrix.selection import Selection
from ..matrix.tracked import Matrix, parse_matrix, read_matrix_text
from ..results.file import Results, write_results
from ..results.rows import FAILURES, Row
from ..runner.planning import RunPlan, with_own_module
from ..runner.provenance import empty_results
from ..runner.rows import failed_rows, row_of
from ..runner.stages import Checked, Compiled, RowPlan, Timed
from ..targets.user_flags import named_files
from ..toolchain.context import Context
from ..toolchain.iree import find_toolchain, runtime_of
from ..workloads.imported import Model
from .base_process import BARELY_TIMED, BaseProcess, passed_on
from .checkout import Checkout, find_commit
from .findings import SHARED_CODE
from .pairing import is_same_build

_SHARED_DATA = "is not in git, so both sides used it as it is now."


@contextlib.contextmanager
def open_base(
    ref: str, selection: Selection, iree_dir: Path | None, context: Context
) -> Iterator["Base"]:
    root, commit = find_commit(ref)
    with tempfile.TemporaryDirectory(prefix="ukbench-") as name:
        scratch = Path(name).resolve()
        checkout = Checkout(root, commit, scratch / "tree")
        checkout.write()
        yield Base(ref, BaseProcess(checkout, scratch), selection, iree_dir, context)


class Base:
    def __init__(
        self,
        ref: str,
        process: BaseProcess,
        selection: Selection,
        iree_dir: Path | None,
        context: Context,
    ) -> None:
        self._ref, self._process, self._checkout = ref, process, process.checkout
        self._selection, self._context = selection, context
        self._options = passed_on(context)
        if iree_dir:
            self._options["iree_dir"] = str(iree_dir.expanduser().absolute())
        self._shares_iree = iree_dir is None
        if iree_dir:
            find_toolchain(iree_dir, context.processes)
        self._header = empty_results(context)
        self._runtime = runtime_of(context.toolchain)["id"]
        self._notes: list[str] = []
        self._is_whole = True
        self._own_matrix = selection.load_matrix()
        self._matrix = self._load_matrix()
        self._jobs: list[Job] = []
        self._rows: dict[Identity, Row] = {}

    def _load_matrix(self) -> Matrix:
        """Its cases name the user's files, as those of today's matrix do."""
        own = self._own_matrix
        if not (place := self._checkout.place_of(own.path)).is_file():
            self._notes.append(f"The base has no {own.path.name}, so it ran today's.")
            return own
        try:
            return parse_matrix(read_matrix_text(place), own.path)
        except UsageError as error:
            self._notes.append(f"The base's matrix cannot be read, so it ran today's: {error}")
            return own

    def build(self, plan: RunPlan) -> None:
        self._jobs = self._select(plan)
        if plan.module and (path := plan.module.source.path):
            if (place := self._checkout.place_of(path)).exists():
                self._options["mlir"] = str(place)
                self._jobs = with_own_module(self._jobs, path)
            self._note_borrowed([path, *map(path.with_name, plan.module.source.objects)])
        for job in self._jobs:
            self._note_borrowed([*job.case.files[:1], *named_files(job.config.get("flags", ()))])
            self._note_borrowed(job.variant.kernel.paths if job.variant.kernel else [])
            self._note_borrowed(job.case.files[1:], _SHARED_DATA)
        for case, program in plan.programs.items():
            if isinstance(case.spec, Model):
                self._checkout.write_submodules()
            elif isinstance(program, UserProgram):
                objects = program.module_for(None).source.objects
                self._note_borrowed([*map(case.files[0].with_name, objects)])
        if self._shares_iree and (iree_dir := self._options.get("iree_dir")):
            self._note_borrowed([Path(iree_dir)])
        self._context.report(f"building the base, {self._checkout.commit[:10]}")
        options = {**self._options, "compile_only": True, "check_only": False}
        built = self._run(self._jobs, options, self._process.scratch / "built")
        self._rows = {key_of(row): replace(row, folder=None) for row in built}

    def _select(self, plan: RunPlan) -> list[Job]:
        """A shard takes the cases that it has today, wherever the base would have dealt them."""
        selection = self._selection
        known = {name.lower() for name in self._matrix.suites}
        suites = [name for name in selection.suite_names if name.lower() in known]
        if not suites and selection.cases is None:
            return []
        try:
            jobs = dataclasses.replace(selection, suite=suites).jobs_of_all_shards(self._matrix)
        except UsageError as error:
            self._notes.append(f"The base has none of these rows: {error}")
            return []
        ours = {job.case for job in plan.jobs}
        tracked = {job.case for job in selection.jobs_of_all_shards(self._own_matrix)}
        lists_removed = (selection.canonical_shard or "1/1").startswith("1/")
        return [
            job
            for job in jobs
            if (job.case in ours or (lists_removed and job.case not in tracked))
            and all(self._checkout.place_of(file).exists() for file in _named_by(job))
        ]

    def _note_borrowed(self, paths: Sequence[Path], remark: str = SHARED_CODE) -> None:
        for path in paths:
            place = self._checkout.place_of(path)
            if place.is_relative_to(self._checkout.tree) and self._checkout.is_borrowed(place):
                self._notes.append(f"{os.path.relpath(path)} {remark}")

    def _run(self, jobs: Sequence[Job], options: dict[str, Any], out: Path) -> list[Row]:
        try:
            parts = self._process.run(jobs, options, out) if jobs else []
        except RowError as error:
            self._is_whole = False
            last_line = (error.log or error.message).strip().rpartition("\n")[2]
            self._notes.append(f"The base did not run: {last_line}")
            return []
        rows = []
        for own, results in parts:
            if isinstance(results, RowError):
                rows += failed_rows(own, results, (), self._context)
            else:
                self._header = results
                rows += results.rows
        by_key, known = {key_of(job): job for job in jobs}, self._matrix.known_failures
        return [
            apply_known_failures(x, by_key[key_of(x)], known) if key_of(x) in by_key else x
            for x in rows
        ]

    def _differs(self, row: Row) -> bool:
        before = self._rows.get(key_of(row))
        is_same_runtime = self._header.runtime.get("id") == self._runtime
        return not (before and is_same_runtime and is_same_build(before, row))

    def due_for_timing(self, group: Sequence[Compiled]) -> list[RowPlan]:
        """The rows that differ or come under a new rule, and those that they are held against."""
        rows = [row_of(Timed(Checked.before_any_call(each))) for each in group]
        floors = [rule for rule in self._own_matrix.rules if _needs_times(rule)]
        fresh = [rule for rule in floors if rule not in self._matrix.rules]
        due = [
            row
            for row in rows
            if row.build and (self._differs(row) or any(rule.covers(row) for rule in fresh))
        ]
        ratios = [rule for rule in floors if rule.min_speedup or "speedup" in rule.require]
        is_all_due = any(rule.covers(row) for rule in ratios for row in rows)
        return [
            compiled.plan
            for compiled, row in zip(group, rows, strict=True)
            if row in due or (due and (is_all_due or row.role == "baseline"))
        ]

    def finish(self, new: Results, out: Path) -> None:
        """Check the rows that the gate will need, and write the base's results to `out`."""
        due = [x for x in new.rows if x.role != "baseline"]
        due = [x for x in due if self._differs(x) or x.status in FAILURES]
        keys = {*map(key_of, due)}
        # A row with no equal in the base is compared with one that it replaces.
        replacing = {(x.case, x.target) for x in due if key_of(x) not in self._rows}
        kept = {*map(key_of, new.rows)}
        jobs = [
            job
            for job in self._jobs
            if key_of(job) in keys
            or (key_of(job) not in kept and (job.case.id, job.target) in replacing)
        ]
        out.mkdir()
        if jobs and self._is_whole and not self._context.settings.compile_only:
            self._context.report(f"checking {len(jobs)} of the base's rows")
            checked = self._run(jobs, self._options | BARELY_TIMED, out)
            self._rows |= {key_of(row): row for row in checked}
        failed = {x.case: x.message for x in self._rows.values() if x.status in FAILURES}
        self._notes += [f"In the base, {case} failed: {why:.300}" for case, why in failed.items()]
        results = replace(
            self._header,
            complete=self._is_whole,
            commit=self._checkout.commit,
            edited_files={},
            matrix=None,
            suites=new.suites,
            base_ref=self._ref,
            notes=[*dict.fromkeys(self._notes)],
            rows=[*self._rows.values()],
        )
        write_results(results, out)


def _needs_times(rule: Rule) -> bool:
    return bool(rule.min_speedup or rule.min_percent_of_peak or rule.require)


def _named_by(job: Job) -> list[Path]:
    kernel = job.variant.kernel
    return [*job.case.files, *([Path(kernel.root, kernel.main)] if kernel else [])]
