"""What a run is to do, settled before anything is compiled or written."""

import contextlib
import dataclasses
import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..core.errors import RowError, UsageError
from ..core.forms import without_form
from ..importing.opened import UserProgram
from ..importing.opening import open_cases
from ..ir.reader import signature_of
from ..ir.sources import SourceModule, read_source
from ..matrix.jobs import Job
from ..matrix.known_failures import KnownFailure
from ..matrix.selection import Selection
from ..process.locks import hold_host
from ..toolchain.context import Context
from ..workloads.cases import Case
from ..workloads.imported import Imported
from .rows import Built


@dataclass(frozen=True)
class RunPlan:
    jobs: Sequence[Job]
    known_failures: Sequence[KnownFailure]
    # A user's module, in place of the generated one.
    subject: SourceModule | None = None
    # The fields of the results that say what was selected.
    selected: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    # For each case that names a file.
    opened: Mapping[Case, UserProgram | RowError] = dataclasses.field(default_factory=dict)
    # For each job that was compiled elsewhere.
    built: Mapping[Job, Built] = dataclasses.field(default_factory=dict)

    @property
    def groups(self) -> list[list[Job]]:
        """The jobs of one case on one target are timed together."""
        return [list(x) for _, x in itertools.groupby(self.jobs, lambda j: (j.case, j.target))]


@contextlib.contextmanager
def open_plan(selection: Selection, mlir: Path | None, context: Context) -> Iterator[RunPlan]:
    matrix = selection.load_matrix()
    selected = {
        "matrix": str(matrix.path.absolute()),
        "suites": selection.suite_names,
        "shard": selection.canonical_shard,
    }
    plan = RunPlan(selection.jobs(matrix), matrix.known_failures, selected=selected)
    if mlir is not None:
        yield _with_module(plan, mlir, context)
        return
    with open_cases(plan.jobs, context) as opened:
        yield dataclasses.replace(plan, opened=opened)


def _with_module(plan: RunPlan, mlir: Path, context: Context) -> RunPlan:
    chosen = {job.case for job in plan.jobs}
    if any(isinstance(case.spec, Imported) for case in chosen):
        raise UsageError("--mlir stands in for a generated module, not for a file's own")
    if len(chosen) != 1:
        raise UsageError(f"--mlir stands in for one case, but {len(chosen)} are selected")
    source = read_source(mlir)
    with hold_host(context.report):
        signature = signature_of(source, chosen.pop().workload.signature, context)
    source = dataclasses.replace(source, keeps_f64=signature.has_f64)
    marked = [
        dataclasses.replace(job, config={**without_form(job.config), "mlir": mlir.name})
        for job in plan.jobs
    ]
    # The matrix's known failures are those of the generated module.
    return RunPlan(list(dict.fromkeys(marked)), (), SourceModule(source, signature), plan.selected)
