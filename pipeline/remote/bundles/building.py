"""Compiles a plan into a bundle."""

import dataclasses
import importlib.metadata
import itertools
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import msgspec
from msgspec.structs import replace

from ...core.errors import RowError
from ...importing.opened import UserProgram
from ...matrix.jobs import Job
from ...results.file import Results
from ...results.rows import Row
from ...runner.compiling import compile_rows, count_compilers
from ...runner.planning import RunPlan, plan_rows
from ...runner.provenance import empty_results
from ...runner.rows import failed_rows, row_of
from ...runner.stages import Checked, Precompiled, Timed
from ...targets import find_target
from ...toolchain.context import Context
from ...workloads.cases import Case
from .archive import pack
from .manifest import FILE_NAME, Entry, Manifest
from .programs import save_program

_COMPILERS = ("iree-base-compiler", "ziglang")


def write_bundle(plan: RunPlan, file: BinaryIO, context: Context) -> Results:
    """Returns the rows as far as compiling takes them."""
    settings = dataclasses.replace(context.settings, compile_only=True, check_only=False)
    context = dataclasses.replace(context, settings=settings, is_bundling=True)
    header = replace(empty_results(context), complete=True, **plan.selected)
    with tempfile.TemporaryDirectory(prefix="ukbench-") as name:
        folder = Path(name)
        plan, programs = _with_programs(plan, folder, context)
        compiled = {job: (built, row) for job, built, row in _compile(plan, folder, context)}
        entries = [_entry(x, compiled[x][0], programs.get(x.case), plan) for x in plan.jobs]
        manifest = Manifest(
            commit=header.commit,
            edited_files=header.edited_files,
            tools=header.tools,
            runtime=runtime_version(context),
            needs_iree_dir=not context.toolchain.is_bundled,
            threads=len(context.cpus),
            suites=header.suites,
            shard=header.shard,
            sharded=header.sharded,
            entries=entries,
            kernels={x.variant.name: x.variant.kernel for x in plan.jobs if x.variant.kernel},
        )
        (folder / FILE_NAME).write_bytes(msgspec.json.encode(manifest))
        (folder / "requirements.txt").write_text("".join(f"{x}\n" for x in _needs(plan)))
        pack(folder, file)
    return replace(header, rows=[replace(compiled[x][1], folder=None) for x in plan.jobs])


def runtime_version(context: Context) -> str:
    is_pips = context.toolchain.is_bundled
    return importlib.metadata.version("iree-base-runtime") if is_pips else context.toolchain.version


def _needs(plan: RunPlan) -> list[str]:
    """The packages that ukbench needs to run the bundle."""
    requirements = importlib.metadata.requires("ukbench") or ()
    light = [x for x in requirements if "extra ==" not in x and not x.startswith(_COMPILERS)]
    targets = dict.fromkeys(job.target for job in plan.jobs)
    return light + [package for x in targets for package in find_target(x).runner.packages]


def _with_programs(
    plan: RunPlan, folder: Path, context: Context
) -> tuple[RunPlan, dict[Case, str]]:
    opened, programs = dict(plan.programs), {}
    for index, (case, program) in enumerate(plan.programs.items()):
        try:
            if isinstance(program, UserProgram):
                save_program(program, folder / f"programs/{index}", context.settings.seed)
                programs[case] = f"programs/{index}"
        except RowError as error:
            opened[case] = error
    return dataclasses.replace(plan, programs=opened), programs


def _compile(
    plan: RunPlan, folder: Path, context: Context
) -> Iterator[tuple[Job, Precompiled, Row]]:
    for jobs, error in plan.unopened:
        for job, row in zip(
            jobs, failed_rows(jobs, error, plan.known_failures, context), strict=True
        ):
            yield job, Precompiled(error, None, "allocated"), row
    groups, batch_size = plan.opened_groups, count_compilers()
    for first in range(0, len(groups), batch_size):
        context.report(f"[{first + 1}/{len(groups)}] compiling")
        planned = [plan_rows(x, plan, folder, context) for x in groups[first : first + batch_size]]
        for each in itertools.chain(*compile_rows(planned, context)):
            outcome, own = each.failure or each.artifact, each.plan.folder
            assert outcome is not None
            outputs = each.plan.module.signature.outputs
            built = Precompiled(outcome, own if each.has_folder else None, outputs)
            yield each.plan.job, built, row_of(Timed(Checked.before_any_call(each)))


def _entry(job: Job, built: Precompiled, program: str | None, plan: RunPlan) -> Entry:
    outcome = built.outcome
    return Entry(
        op=job.case.op,
        params=dict(job.case.params),
        target=job.target,
        variant=job.variant.name,
        runtime=job.runtime,
        config=dict(job.config),
        outputs=built.outputs,
        artifact=None if isinstance(outcome, RowError) else outcome,
        failure=(outcome.status, outcome.message) if isinstance(outcome, RowError) else None,
        folder=job.folder if built.folder else None,
        program=program,
        known_failures=[(x.error, x.reason) for x in plan.known_failures if x.covers(job)],
    )


def holds_binaries(results: Results) -> bool:
    """Whether a bundle of these rows is worth writing. A shard may be empty."""
    return any(row.status == "compiled" for row in results.rows) or results.exit_status() == 0
