"""Tries candidates, and keeps the results folder of the latest one that fails in the same way."""

import contextlib
import dataclasses
import math
import os
import shutil
import tempfile
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from ...core.errors import RowError, UsageError
from ...core.tensors import Array
from ...importing.opening import open_cases
from ...matrix.jobs import Job
from ...results.rows import FAILURES, Row
from ...runner.evaluation import evaluate
from ...runner.planning import RunPlan
from ...runner.stages import Checked
from ...toolchain.context import Context
from ...verify.datasets import write_tensor
from ..symptoms import fails_alike
from .bug_report import write_files

Files = Mapping[str, bytes | Array | Path]

# A case that passes gets these calls before it is believed.
_PATIENT_CALLS = 100
# A candidate with the same rate of failure is then missed once in 150 times.
_EXPECTED_FAILURES, _MOST_CALLS = 5, 2000
_CRASH_ATTEMPTS = 3
# A candidate that takes so much longer than the original is taken to hang.
_PATIENCE, _LEAST_TIMEOUT_S = 5, 20


class OutOfTimeError(Exception):
    pass


@dataclass(frozen=True)
class Candidate:
    job: Job
    threads: int
    # What its case names, by path within its results folder.
    files: Files = field(default_factory=dict)


@dataclass(frozen=True)
class Attempt:
    candidate: Candidate
    row: Row
    folder: Path


def write_all(files: Files, folder: Path) -> None:
    for name, content in files.items():
        (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, bytes):
            path.write_bytes(content)
        elif isinstance(content, Path):
            os.link(content, path)
        else:
            write_tensor(path, content)


class Trials:
    """Raises UsageError if no job of the plan fails."""

    def __init__(self, plan: RunPlan, scratch: Path, time_limit_s: float, context: Context) -> None:
        self.plan, self.scratch, self.context = plan, scratch, context
        self._deadline = time.monotonic() + time_limit_s
        self._attempts, self.count = 1, 0
        self.original = self.best = self._first_failure()
        self.is_intermittent = self.original.row.intermittent

    def _first_failure(self) -> Attempt:
        given, rows = self.context.settings, []
        patient = not (given.check_runs or given.compile_only)
        for calls in (given.check_runs, *[_PATIENT_CALLS] * patient):
            self._set(check_runs=calls)
            for job in self.plan.jobs:
                self.context.report(f"checking {job.case} on {job.target}: {job.variant}")
                began = time.monotonic()
                attempt = self._run(Candidate(job, len(self.context.cpus)))
                if attempt.row.status in FAILURES:
                    self._first_s = time.monotonic() - began
                    return attempt
                rows.append(attempt.row)
                shutil.rmtree(attempt.folder)
        if ran := [row for row in rows if row.status in ("ok", "compiled")]:
            what = ran[0].case if len({row.case for row in rows}) == 1 else "every case"
            raise UsageError(f"{what} passes, so there is nothing to shrink")
        raise UsageError(f"{rows[0].case} is {rows[0].status}: {rows[0].message}")

    def calibrate(self) -> None:
        """Repeats the original, to find how many calls and runs it takes to show its failure."""
        row = self.original.row
        if row.status == "timeout":
            return
        limit_s = max(_PATIENCE * self._first_s, _LEAST_TIMEOUT_S)
        self._set(timeout=min(self.context.settings.timeout, limit_s))
        if row.status == "compile-error":
            self._set(check_only=False, compile_only=True)
        elif row.intermittent:
            rate = sum(x.wrong_calls for x in row.checks) / sum(x.calls for x in row.checks)
            calls = min(math.ceil(_EXPECTED_FAILURES / rate), _MOST_CALLS)
            self._set(check_runs=max(calls, self.context.settings.check_runs or 2))
            self._attempts = 2
        elif row.status == "run-error" and not self.fails(self.original.candidate):
            self._set(check_runs=_PATIENT_CALLS)
            self._attempts, self.is_intermittent = _CRASH_ATTEMPTS, True

    def _set(self, **changes: Any) -> None:
        settings = dataclasses.replace(self.context.settings, **changes)
        self.context = dataclasses.replace(self.context, settings=settings)

    def require_time(self) -> None:
        if time.monotonic() > self._deadline:
            raise OutOfTimeError

    def fails(self, candidate: Candidate) -> bool:
        """If it does, it is the new best."""
        for _ in range(self._attempts):
            self.require_time()
            try:
                attempt = self._run(candidate)
            except (UsageError, RowError):
                return False
            if is_alike := fails_alike(attempt.row, self.original.row):
                attempt, self.best = self.best, attempt
            if attempt is not self.original:
                shutil.rmtree(attempt.folder)
            if is_alike:
                return True
        return False

    def _run(self, candidate: Candidate) -> Attempt:
        self.count += 1
        folder, job = Path(tempfile.mkdtemp(dir=self.scratch)), candidate.job
        context = dataclasses.replace(self.context, cpus=self.context.cpus[: candidate.threads])
        if candidate.files:
            write_all(candidate.files, folder)
            job = dataclasses.replace(job, case=dataclasses.replace(job.case, root=folder))

        def on_failure(checked: Checked) -> None:
            write_files(checked, folder)

        with self._opened(job, bool(candidate.files), context) as plan:
            ((row,),) = evaluate(plan, folder, context, on_failure=on_failure)
        return Attempt(
            candidate, replace(row, message=row.message.replace(f"{folder}/", "")), folder
        )

    @contextlib.contextmanager
    def _opened(self, job: Job, has_files: bool, context: Context) -> Iterator[RunPlan]:
        """A known failure is shrunk as any other, so the plan has none."""
        if not has_files:
            yield dataclasses.replace(self.plan, jobs=[job], known_failures=())
            return
        with open_cases([job], dataclasses.replace(context, report=lambda _: None)) as programs:
            yield RunPlan([job], programs=programs, builds=self.plan.builds)
