"""What a run is to do, settled before anything is compiled or written."""

import contextlib
import dataclasses
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..core.errors import RowError, UsageError
from ..core.forms import without_form
from ..core.packages import installed_version
from ..core.variants import Variant
from ..importing.opened import UserProgram
from ..importing.opening import open_cases
from ..ir.reader import signature_of
from ..ir.sources import SourceModule, read_source
from ..matrix.jobs import Job
from ..matrix.known_failures import KnownFailure
from ..matrix.selection import Selection
from ..matrix.sharding import describe_jobs
from ..process.locks import hold_host
from ..results.columns import BUILD, THREADS
from ..targets import find_target
from ..toolchain.context import Context
from ..toolchain.iree import Toolchain
from ..toolchain.settings import Settings
from ..workloads import WORKLOADS, Workload
from ..workloads.cases import Case
from ..workloads.imported import Imported
from ..workloads.memory import require_memory
from ..workloads.op import Op
from .stages import Compiled, Precompiled, RowPlan


def _every_row(group: Sequence[Compiled]) -> list[RowPlan]:
    return [row.plan for row in group]


@dataclass(frozen=True)
class RunPlan:
    jobs: Sequence[Job]
    known_failures: Sequence[KnownFailure] = ()
    # A user's module, in place of the generated one.
    module: SourceModule | None = None
    # The fields of the results that say what was selected.
    selected: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    # For each case that is not generated from its parameters: its program, or why it has none.
    programs: Mapping[Case, Workload | RowError] = dataclasses.field(default_factory=dict)
    # For each job that was compiled elsewhere.
    precompiled: Mapping[Job, Precompiled] = dataclasses.field(default_factory=dict)
    # The builds of IREE that jobs name in their config.
    builds: Mapping[str, Toolchain] = dataclasses.field(default_factory=dict)
    # What single jobs have in place of the run's settings.
    own_settings: Mapping[Job, Mapping[str, Any]] = dataclasses.field(default_factory=dict)
    # Picks the rows of a group that are to be timed.
    due_for_timing: Callable[[Sequence[Compiled]], list[RowPlan]] = _every_row

    def workload_of(self, case: Case) -> Workload:
        """Raises RowError for a file that could not be opened."""
        if isinstance(program := self.programs.get(case), RowError):
            raise program
        return program or case.workload

    @property
    def input_files(self) -> list[Path]:
        """The matrix, the user's module and kernels, and the files that the cases name."""
        own = [self.selected.get("matrix"), self.module and self.module.source.path]
        cases = {job.case for job in self.jobs}
        kernels = {x.variant.name: x.variant.kernel for x in self.jobs if x.variant.kernel}
        own += [path for kernel in kernels.values() for path in kernel.paths]
        return [*(Path(x) for x in own if x), *(file for case in cases for file in case.files)]

    @property
    def unopened(self) -> list[tuple[list[Job], RowError]]:
        """The groups whose file could not be opened, each with the cause."""
        found = ((jobs, self.programs.get(jobs[0].case)) for jobs in self.groups)
        return [(jobs, error) for jobs, error in found if isinstance(error, RowError)]

    @property
    def opened_groups(self) -> list[list[Job]]:
        return [x for x in self.groups if not isinstance(self.programs.get(x[0].case), RowError)]

    @property
    def groups(self) -> list[list[Job]]:
        """The jobs of one case on one target are timed together."""
        return [list(x) for _, x in itertools.groupby(self.jobs, lambda j: (j.case, j.target))]


@contextlib.contextmanager
def open_plan(selection: Selection, mlir: Path | None, context: Context) -> Iterator[RunPlan]:
    matrix = selection.load_matrix()
    jobs = selection.jobs_of_all_shards(matrix)
    selected = {
        "matrix": str(matrix.path.absolute()),
        "suites": selection.suite_names,
        "shard": selection.canonical_shard,
        "sharded": describe_jobs(jobs) if selection.shard else {},
    }
    plan = RunPlan(selection.share_of(jobs), matrix.known_failures, selected=selected)
    if mlir is not None:
        yield _with_module(plan, mlir, context)
        return
    with open_cases(plan.jobs, context) as programs:
        yield dataclasses.replace(plan, programs=programs)


def _with_module(plan: RunPlan, mlir: Path, context: Context) -> RunPlan:
    chosen = {job.case for job in plan.jobs}
    if any(isinstance(case.spec, Imported) for case in chosen):
        raise UsageError("--mlir stands in for a generated module, not for a file's own")
    if len(chosen) != 1:
        raise UsageError(f"--mlir stands in for one case, but {len(chosen)} are selected")
    source = read_source(mlir)
    with hold_host(context.report):
        workload = chosen.pop().workload
        outputs = signature_of(source, workload.declared, context).outputs
    signature = dataclasses.replace(workload.signature, outputs=outputs)
    source = dataclasses.replace(source, keeps_f64=signature.has_f64)
    # The matrix's known failures are those of the generated module.
    jobs = with_own_module(plan.jobs, mlir)
    return RunPlan(jobs, (), SourceModule(source, signature), plan.selected)


def with_own_module(jobs: Sequence[Job], mlir: Path) -> list[Job]:
    marked = (
        dataclasses.replace(job, config={**without_form(job.config), "mlir": mlir.name})
        for job in jobs
    )
    return [*dict.fromkeys(marked)]


def plan_rows(jobs: Sequence[Job], plan: RunPlan, out: Path, context: Context) -> list[RowPlan]:
    """The rows of one group: one for each job, and then the baselines."""
    case, target = jobs[0].case, find_target(jobs[0].target)
    workload = plan.workload_of(case)
    op = case.spec if isinstance(workload, UserProgram) else workload
    context = target.context_for(context)
    context = dataclasses.replace(context, settings=_settings_for(op, context.settings))
    modules = _modules(jobs, workload, plan)
    rows = [
        RowPlan(
            job,
            workload,
            modules[job.form],
            out / job.folder,
            _context_of(job, plan, context),
            precompiled=plan.precompiled.get(job),
            known_failures=plan.known_failures,
            failure=_unsupported(job),
        )
        for job in jobs
    ]
    if context.settings.compile_only:
        return rows
    has_baselines = context.settings.baselines and target.runner.has_baselines
    counts = dict.fromkeys(job.config.get(THREADS) for job in jobs)
    for baseline in target.runner.baselines(workload) if has_baselines else ():
        for count in counts if installed_version(baseline.library) else ():
            variant = Variant(baseline.variant, "baseline")
            job = Job(case, target.name, variant, {THREADS: count} if count else {})
            own = _context_of(job, plan, context)
            rows.append(RowPlan(job, workload, rows[0].module, out / job.folder, own, baseline))
    try:
        require_memory(workload, has_baselines)
    except RowError as error:
        return [dataclasses.replace(x, failure=x.failure or _refusal(x) or error) for x in rows]
    return rows


def _refusal(row: RowPlan) -> RowError | None:
    """A rule of the target's own says more than that the host lacks the memory."""
    job = row.job
    reason = row.target.why_refused(row.workload, job.variant, job.config)
    return RowError("unsupported", reason) if reason else None


def _context_of(job: Job, plan: RunPlan, context: Context) -> Context:
    toolchain = plan.builds.get(job.config.get(BUILD, ""), context.toolchain)
    cpus = context.cpus[: job.config.get(THREADS)]
    settings = dataclasses.replace(context.settings, **plan.own_settings.get(job, {}))
    return dataclasses.replace(context, toolchain=toolchain, cpus=cpus, settings=settings)


def _settings_for(op: Op, settings: Settings) -> Settings:
    dispatches = op.times_dispatches if settings.dispatches is None else settings.dispatches
    return dataclasses.replace(settings.allowing(op.time_allowance), dispatches=dispatches)


def _unsupported(job: Job) -> RowError | None:
    target = find_target(job.target)
    reason = target.why_unsupported(job.case.op, job.variant, job.runtime)
    if (
        not reason
        and job.case.op in WORKLOADS
        and (lacking := job.case.spec.needs - target.provides)
    ):
        reason = f"{target.name} takes no {' and no '.join(sorted(lacking))}"
        reason += "; give constant=false" * (lacking == {"constant weights"})
    return RowError("unsupported", reason) if reason else None


def _modules(
    jobs: Sequence[Job], workload: Workload, plan: RunPlan
) -> dict[str | None, SourceModule]:
    """The module for each form. The variants that share a form compile the same MLIR."""
    compiler = find_target(jobs[0].target).compiler
    modules = {}
    for form in {job.form for job in jobs}:
        if isinstance(workload, UserProgram):
            modules[form] = workload.module_for(form)
        else:
            modules[form] = plan.module or compiler.module_for(workload, form)
    for job in filter(plan.precompiled.__contains__, jobs):
        module, outputs = modules[job.form], plan.precompiled[job].outputs
        signature = dataclasses.replace(module.signature, outputs=outputs)
        modules[job.form] = dataclasses.replace(module, signature=signature)
    return modules
