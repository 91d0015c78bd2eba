"""Turns what the stages found into the rows of results.json."""

import math
import statistics
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from ..core.errors import RowError, Status
from ..importing.opened import UserProgram
from ..matrix.jobs import Job
from ..matrix.known_failures import KnownFailure, apply_known_failures
from ..results.columns import BUILD, Aspects
from ..results.formatting import describe_rewrite, format_bytes
from ..results.rows import CORE_SHARE, RECONFIGURE, Phases, Row, Samples
from ..results.speedups import with_comparisons
from ..targets import Artifact, find_target
from ..targets.artifact import SOURCE_FILE
from ..toolchain.context import Context
from ..toolchain.iree import runtime_of
from ..workloads import OPS
from .flakes import describe_flakes
from .stages import Checked, RowPlan, Timed

_IMPORT_LOG = "import.log"
_TUNED = ". Its kernel is tuned; --no-tuning builds the default one"


def finish_rows(group: Sequence[Timed], over: Aspects) -> list[Row]:
    """The rows of one group, with their speed-ups over each other."""
    return with_comparisons([*map(row_of, group)], over)


def failed_rows(
    jobs: Sequence[Job], error: RowError, known_failures: Sequence[KnownFailure], context: Context
) -> list[Row]:
    """For jobs that failed before they could be planned."""
    rows = ((_bare_row(job, context, error.status, error.message), job) for job in jobs)
    return [apply_known_failures(row, job, known_failures) for row, job in rows]


def keep_log(error: RowError, job: Job, out: Path) -> RowError:
    """For a case that could not be opened, whose rows get no folders."""
    if not error.log:
        return error
    log = Path(job.folder).with_name(_IMPORT_LOG)
    (out / log).parent.mkdir(parents=True, exist_ok=True)
    (out / log).write_text(error.log, encoding="utf-8", errors="replace")
    return RowError(error.status, f"{error.message} (the log is {log} in the results)")


def row_of(timed: Timed) -> Row:
    checked, plan, artifact = timed.checked, timed.checked.plan, timed.checked.compiled.artifact
    allocates = plan.baseline is not None and plan.baseline.allocates
    level = (artifact and artifact.checked) or plan.target.runner.checked
    row = replace(
        _bare_row(plan.job, plan.context, *_outcome(checked)),
        checked=level if checked.checks else None,
        checks=[*checked.checks],
        intermittent=checked.is_intermittent,
        flops=plan.workload.flops,
        bytes=plan.workload.signature.nbytes,
        outputs="allocated" if allocates else plan.module.signature.outputs,
        engine=checked.engine,
        reference=plan.workload.reference_kind,
        sources=checked.compiled.sources,
        folder=plan.job.folder if checked.compiled.has_folder else None,
    )
    if flakes := checked.flakes:
        message = "; ".join(filter(None, [row.message, describe_flakes(flakes)]))
        row = replace(row, flakes=flakes, message=message)
    if BUILD in plan.job.config:
        toolchain = plan.context.toolchain
        row = replace(row, iree={"version": toolchain.version, **runtime_of(toolchain)})
    row = _with_artifact(row, artifact) if artifact else row
    row = _with_time(row, timed) if row.status == "ok" else row
    return apply_known_failures(row, plan.job, plan.known_failures)


def _bare_row(job: Job, context: Context, status: Status, message: str) -> Row:
    runner = find_target(job.target).runner
    return Row(
        case=job.case.id,
        op=job.case.op,
        params=dict(job.case.params),
        labels=job.case.labels,
        family=OPS[job.case.op].family if job.case.op in OPS else None,
        target=job.target,
        variant=job.variant.name,
        role=job.variant.role,
        runtime=job.runtime,
        threads=runner.threads(context),
        cache=runner.cache_mode(context.settings),
        config=dict(job.config),
        status=status,
        message=message,
    )


def _outcome(checked: Checked) -> tuple[Status, str]:
    plan, artifact = checked.plan, checked.compiled.artifact
    if failure := checked.failure:
        is_tuned = bool(artifact and artifact.build.tuned)
        return failure.status, _naming_users_file(failure.message, plan) + _TUNED * is_tuned
    notes = [_naming_users_file(artifact.note, plan) if artifact else "", plan.workload.pitfall]
    if isinstance(plan.workload, UserProgram) and artifact and artifact.rewrite:
        notes.insert(0, describe_rewrite(artifact.rewrite))
    if not checked.checks:
        return "compiled", "; ".join(filter(None, ["not run", *notes]))
    if isinstance(plan.workload, UserProgram):
        notes.append(plan.workload.reference_remark)
    if checked.other_sizes:
        notes.append(f"also checked at {', '.join(checked.other_sizes)}")
    return "ok", "; ".join(filter(None, notes))


def _naming_users_file(message: str, plan: RowPlan) -> str:
    """A user's file is compiled as source.mlir, with the same line numbers."""
    path = plan.module.source.path if isinstance(plan.workload, UserProgram) else None
    return message.replace(SOURCE_FILE, str(path)) if path else message


def _with_artifact(row: Row, artifact: Artifact) -> Row:
    return replace(
        row,
        build=artifact.build,
        ukernels_used=artifact.ukernels_used,
        ukernel_kind=artifact.ukernel_kind,
        rewrite=artifact.rewrite,
        arithmetic=artifact.arithmetic,
        plan=artifact.plan,
        resources=artifact.resources,
        counts=artifact.counts,
        lower_bound=artifact.lower_bound,
    )


def _with_time(row: Row, timed: Timed) -> Row:
    plan, artifact = timed.checked.plan, timed.checked.compiled.artifact
    if timed.samples:
        runner = plan.target.runner
        row = replace(
            _with_bandwidth(_with_samples(row, timed.samples), plan),
            run_flags=runner.benchmark_flags(plan.job.config, plan.context) if artifact else [],
            dispatch_times=[*timed.dispatch_times],
        )
    elif artifact and (model := artifact.estimate) and not plan.context.settings.check_only:
        row = replace(row, timing="modelled", time_us=model.total_us, model=model)
    flops = row.flops * (artifact.replication if artifact else 1)
    row = replace(row, gflops=flops / row.time_us / 1e3) if flops and row.time_us else row
    return replace(row, figures=_figures(row, artifact)) if artifact else row


def _figures(row: Row, artifact: Artifact) -> dict[str, float]:
    if artifact.is_reconfiguration and row.time_us:
        return {RECONFIGURE: row.time_us}
    peak = artifact.core_peak_gflops
    return {CORE_SHARE: 100 * row.gflops / peak} if peak and row.gflops else {}


def _with_samples(row: Row, samples: Samples) -> Row:
    return replace(
        row,
        timing="measured",
        time_us=statistics.median(samples.load_medians_us),
        host_total_us=statistics.median(samples.host_total_us) if samples.host_total_us else None,
        host_phases_us=_median_phases(samples.host_phases_us) if samples.host_phases_us else None,
        samples=samples,
    )


def _median_phases(phases: list[Phases]) -> Phases:
    names = Phases.__struct_fields__
    return Phases(**{name: statistics.median(getattr(x, name) for x in phases) for name in names})


def _with_bandwidth(row: Row, plan: RowPlan) -> Row:
    traffic, runner = plan.workload.traffic_bytes, plan.target.runner
    capacity = runner.cache_bytes(plan.context)
    fits = traffic <= capacity if capacity else None
    is_misleading = fits and row.cache == "warm" and plan.workload.measures_bandwidth
    note = f"its {format_bytes(traffic)} fit in the cache, so this is not memory's bandwidth"
    return replace(
        row,
        gbs=traffic / (row.time_us or math.inf) / 1e3,
        fits_in_cache=fits,
        device=runner.measured_device(plan.context),
        message="; ".join(filter(None, [row.message, note if is_misleading else ""])),
    )
