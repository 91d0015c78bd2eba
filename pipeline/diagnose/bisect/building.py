"""Builds and checks the selected rows at a commit, of the user's repository or of IREE."""

import contextlib
import dataclasses
import shutil
import subprocess
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from ...core.errors import RowError, UsageError
from ...gate.base_process import BARELY_TIMED, BaseProcess, passed_on
from ...gate.checkout import Checkout
from ...matrix.identity import Identity, key_of
from ...matrix.jobs import Job
from ...matrix.selection import Selection
from ...matrix.tracked import parse_matrix, read_matrix_text
from ...results.file import Results
from ...runner.evaluation import evaluate
from ...runner.planning import open_plan
from ...runner.provenance import empty_results
from ...runner.rows import failed_rows
from ...toolchain.cache import Cache
from ...toolchain.context import Context
from ...toolchain.iree import Toolchain, find_toolchain, runtime_of
from ...workloads.imported import Model
from .commits import check_out

_TOOLS, _RUNTIME = ("iree-run-module", "iree-benchmark-module"), "runtime"
_LOG_LINES = 5


@dataclass(frozen=True)
class Builder(ABC):
    root: Path
    selection: Selection
    context: Context

    @abstractmethod
    def build(self, commit: str, only: Identity | None, calls: int | None, out: Path) -> Results:
        """`calls` is the number of checked ones. Raises RowError if the commit does not build."""

    def toolchain_of(self, results: Results) -> Toolchain:
        return self.context.toolchain


def _narrowed(jobs: Sequence[Job], only: Identity | None) -> list[Job]:
    """A commit may have changed the row's options in the matrix."""
    if only is None:
        return [*jobs]
    place = (only.case, only.target, only.variant)
    alike = [job for job in jobs if (job.case.id, job.target, job.variant.name) == place]
    if not alike:
        raise RowError("unavailable", "it has no such row")
    return [job for job in alike if key_of(job) == only] or alike[:1]


class RepositoryBuilder(Builder):
    """The matrix, the kernels and the models are those of the commit."""

    def build(self, commit: str, only: Identity | None, calls: int | None, out: Path) -> Results:
        options = passed_on(self.context) | BARELY_TIMED | ({"check_runs": calls} if calls else {})
        with tempfile.TemporaryDirectory(prefix="ukbench-") as name:
            scratch = Path(name).resolve()
            checkout = Checkout(self.root, commit, scratch / "tree")
            checkout.write()
            jobs = _narrowed(self._jobs(checkout), only)
            if any(isinstance(job.case.spec, Model) for job in jobs):
                checkout.write_submodules()
            parts = BaseProcess(checkout, scratch).run(jobs, options, out)
        rows = [
            row
            for own, found in parts
            for row in (
                failed_rows(own, found, (), self.context)
                if isinstance(found, RowError)
                else found.rows
            )
        ]
        return replace(empty_results(self.context), rows=rows)

    def _jobs(self, checkout: Checkout) -> list[Job]:
        matrix = self.selection.load_matrix()
        try:
            if (place := checkout.place_of(matrix.path)).is_file():
                matrix = parse_matrix(read_matrix_text(place), matrix.path)
            return self.selection.jobs(matrix)
        except UsageError as error:
            raise RowError("unavailable", str(error)) from None


@dataclass(frozen=True)
class IreeBuilder(Builder):
    """The cases are the user's present ones, and only IREE changes."""

    command: str
    # Where the command leaves IREE, from the clone.
    iree_dir: Path | None
    clone: Path

    def build(self, commit: str, only: Identity | None, calls: int | None, out: Path) -> Results:
        try:
            check_out(self.root, commit, self.clone)
        except UsageError as error:
            raise RowError("unavailable", str(error)) from None
        self._run_command(commit, out / "build.log")
        toolchain = self._find_toolchain()
        changes: dict[str, Any] = BARELY_TIMED | ({"check_runs": calls} if calls else {})
        context = dataclasses.replace(
            self.context,
            settings=dataclasses.replace(self.context.settings, **changes),
            toolchain=toolchain,
            # A launcher script may stay the same while the compiler behind it changes.
            cache=Cache(self.context.cache.folder, rebuild=True),
        )
        try:
            with open_plan(self.selection, None, context) as plan:
                plan = dataclasses.replace(plan, jobs=_narrowed(plan.jobs, only), known_failures=())
                rows = [row for group in evaluate(plan, out, context) for row in group]
        except UsageError as error:
            raise RowError("unavailable", str(error)) from None
        _keep_runtime(toolchain, out / _RUNTIME)
        results = replace(empty_results(context), rows=rows, folder=str(out))
        return replace(results, runtime=runtime_of(self.toolchain_of(results)))

    def toolchain_of(self, results: Results) -> Toolchain:
        """It only runs, since the next build replaces its compiler."""
        folder = Path(results.folder or "", _RUNTIME)
        return Toolchain(folder, folder / "iree-compile", "", "", is_bundled=False)

    def _run_command(self, commit: str, log: Path) -> None:
        processes = self.context.processes
        with log.open("wb") as file:
            outputs = {"stdout": file, "stderr": subprocess.STDOUT}
            environment = {"UKBENCH_COMMIT": commit}
            process = processes.start(
                ["sh", "-c", self.command], None, environment, cwd=self.clone, **outputs
            )
            try:
                status = process.wait()
            finally:
                processes.stop(process)
        if status:
            last = log.read_text(errors="replace").splitlines()[-_LOG_LINES:]
            raise RowError(
                "unavailable", "\n".join([f"--build exited with status {status}", *last])
            )

    def _find_toolchain(self) -> Toolchain:
        # IREE's own instructions build in ../iree-build.
        near = [self.clone, *sorted(self.clone.iterdir()), *sorted(self.clone.parent.iterdir())]
        for folder in [self.clone / self.iree_dir] if self.iree_dir else near:
            with contextlib.suppress(UsageError):
                return find_toolchain(folder, self.context.processes)
        where = self.iree_dir or "the checkout or a folder in or beside it; give --iree-dir"
        raise RowError("unavailable", f"--build left no working iree-compile in {where}")


def _keep_runtime(toolchain: Toolchain, folder: Path) -> None:
    """In a virtual environment, the tools in `bin` only launch the real ones."""
    folder.mkdir()
    packaged = toolchain.folder.parent.glob("lib/*/site-packages/iree/_runtime_libs")
    source = next(packaged, toolchain.folder)
    for name in (name for name in _TOOLS if (source / name).exists()):
        shutil.copy(source / name, folder)
