"""One row on its way from a job to a verdict and a time."""

import dataclasses
import math
import shutil
import statistics
from collections.abc import Callable
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from ..core.errors import RowError, Status
from ..core.tensors import Outputs
from ..executors import Executor, LoadRequest, LoadResult
from ..importing.opened import NOT_INDEPENDENT, UserProgram
from ..ir.sources import SourceModule
from ..matrix.jobs import Job
from ..results.formatting import describe_rewrite, format_bytes
from ..results.rows import Check, DispatchTime, Phases, Row, Samples
from ..targets import Artifact, find_target
from ..targets.target import SOURCE_FILE
from ..toolchain.context import Context
from ..verify.checking import Verdict
from ..verify.datasets import Dataset
from ..workloads import OPS, Baseline, Workload
from ..workloads.base import Arithmetic

_TUNED = ". Its kernel is tuned; --no-tuning builds the default one"


@dataclasses.dataclass(frozen=True)
class Built:
    """What came of compiling a job on another machine."""

    outcome: Artifact | RowError
    folder: Path | None
    outputs: Outputs


class Trial:
    """A step that fails sets `failure`, and the row gets no time."""

    def __init__(
        self,
        job: Job,
        workload: Workload,
        subject: SourceModule,
        out: Path,
        context: Context,
        baseline: Baseline | None = None,
    ) -> None:
        self.job, self.workload, self.subject, self.baseline = job, workload, subject, baseline
        self.folder = out / job.folder
        self.has_folder = False
        self.target = find_target(job.target)
        reason = (
            "" if baseline else self.target.why_unsupported(job.case.op, job.variant, job.runtime)
        )
        self.failure = RowError("unsupported", reason) if reason else None
        # The data of the first wrong call, or else of the latest one.
        self.dataset: Dataset | None = None
        # The fastest call so far, from which the timing is planned.
        self.call_s: float | None = None
        self.context = context
        self._artifact: Artifact | None = None
        self._executor: Executor | None = None
        self._engine: str | None = None
        self._verdicts: dict[str, list[Verdict]] = {}
        self._timed: list[tuple[LoadRequest, LoadResult]] = []
        self._dispatch_times: list[DispatchTime] = []

    @property
    def is_alive(self) -> bool:
        return self.failure is None

    @property
    def arithmetic(self) -> Arithmetic:
        return self._artifact.arithmetic if self._artifact else "ieee"

    @property
    def run_flags(self) -> list[str]:
        own = self._artifact.build.runtime_flags if self._artifact else []
        return [*self.target.run_flags(self.job.config, self.context), *own]

    @property
    def can_run(self) -> bool:
        return self._executor is not None

    def _attempt(self, step: Callable[[], None]) -> None:
        if self.is_alive:
            try:
                step()
            except RowError as error:
                self.failure = error

    def compile(self) -> None:
        def step() -> None:
            job = self.job
            self.folder.mkdir(parents=True)
            try:
                self._artifact = self.target.compile(
                    self.subject.source,
                    job.variant,
                    job.runtime,
                    job.config,
                    self.folder,
                    self.context,
                )
            finally:
                self.has_folder = any(self.folder.iterdir())
                if not self.has_folder:
                    self.folder.rmdir()

        if self.baseline is None:
            self._attempt(step)

    def adopt(self, built: Built) -> None:
        """In place of compiling."""
        if built.folder:
            shutil.copytree(built.folder, self.folder)
            self.has_folder = True
        if isinstance(built.outcome, RowError):
            self.failure = built.outcome
        else:
            self._artifact = built.outcome

    def as_built(self) -> Built:
        outcome = self.failure or self._artifact
        assert outcome is not None
        folder = self.folder if self.has_folder else None
        return Built(outcome, folder, self.subject.signature.outputs)

    def start(self) -> None:
        def step() -> None:
            signature, context = self.subject.signature, self.context
            if self.baseline:
                self._executor = self.target.baseline_executor(self.baseline, signature, context)
            elif self._artifact:
                self._executor = self.target.executor(
                    self._artifact, self.job.config, self.folder, signature, context
                )

        self._attempt(step)

    def load(self, request: LoadRequest) -> LoadResult | None:
        """Run one load, and fail the row if any of its calls was wrong."""
        if self._executor is None:
            return None
        if self.is_alive:
            self.dataset = request.dataset
        if self.baseline and not self.baseline.signed_zeros:
            lenient = dataclasses.replace(request.dataset, signed_zeros=False)
            request = dataclasses.replace(request, dataset=lenient)
        try:
            load = self._executor.load(request)
        except RowError as error:
            self.failure = self.failure or error
            self.close()
            return None
        self._engine = load.engine
        if load.device_us:
            fastest_s = min(load.device_us) * self._executor.runs_per_call / 1e6
            self.call_s = min(fastest_s, self.call_s or math.inf)
        fill = request.dataset.fill
        verdicts = self._verdicts.setdefault(fill, [])
        verdicts += load.verdicts
        if wrong := [verdict for verdict in verdicts if verdict.mismatch]:
            calls = f"{len(wrong)} of {len(verdicts)} calls"
            how = f"intermittent, in {calls}" if len(wrong) < len(verdicts) else f"in {calls}"
            cause = self.workload.known_cause(self.job.form, self.job.variant)
            parts = (f"{how} on {fill} data: {wrong[0].mismatch}", cause)
            self.failure = RowError("wrong", ". ".join(filter(None, parts)))
            return None
        return load

    def keep_samples(self, request: LoadRequest, load: LoadResult) -> None:
        self._timed.append((request, load))

    def time_dispatches(self) -> None:
        if self.is_alive and self._artifact and self.dataset:
            try:
                self._dispatch_times = self.target.dispatch_times(
                    self.folder,
                    self.subject.signature,
                    self.dataset,
                    self.call_s or 0,
                    self.context,
                )
            except RowError as error:
                self.context.report(f"{self.job.variant} has no times for its dispatches: {error}")

    def close(self) -> None:
        if self._executor is not None:
            output, self._executor = self._executor.close(), None
            if output and self.has_folder:
                (self.folder / "run.log").write_text(output, encoding="utf-8")

    def row(self) -> Row:
        job, artifact, workload = self.job, self._artifact, self.workload
        checks = [_summarise(fill, verdicts) for fill, verdicts in self._verdicts.items()]
        allocates = self.baseline is not None and self.baseline.allocates
        row = replace(
            bare_row(job, self.context, **self._outcome()),
            checked=self.target.checked if checks else None,
            checks=checks,
            intermittent=any(0 < check.wrong_calls < check.calls for check in checks),
            flops=workload.flops,
            bytes=workload.signature.nbytes,
            outputs="allocated" if allocates else self.subject.signature.outputs,
            engine=self._engine,
            reference=workload.reference_kind,
            folder=job.folder if self.has_folder else None,
        )
        if artifact:
            row = replace(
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
        return self._with_time(row) if row.status == "ok" else row

    def _with_time(self, row: Row) -> Row:
        artifact = self._artifact
        if self._timed:
            flags = self.target.benchmark_flags(self.job.config, self.context) if artifact else []
            row = replace(_with_samples(row, self._timed), run_flags=flags)
            row = replace(self._with_bandwidth(row), dispatch_times=self._dispatch_times)
        elif artifact and (model := artifact.estimate) and not self.context.settings.check_only:
            row = replace(row, timing="modelled", time_us=model.total_us, model=model)
        flops = row.flops * (artifact.replication if artifact else 1)
        return replace(row, gflops=flops / row.time_us / 1e3) if flops and row.time_us else row

    def _with_bandwidth(self, row: Row) -> Row:
        traffic = self.workload.traffic_bytes
        capacity = self.target.cache_bytes(self.context)
        fits = traffic <= capacity if capacity else None
        is_misleading = fits and row.cache == "warm" and self.workload.measures_bandwidth
        note = f"its {format_bytes(traffic)} fit in the cache, so this is not memory's bandwidth"
        return replace(
            row,
            gbs=traffic / (row.time_us or math.inf) / 1e3,
            fits_in_cache=fits,
            device=self.target.measured_device(self.context),
            message="; ".join(filter(None, [row.message, note if is_misleading else ""])),
        )

    def _outcome(self) -> dict[str, Any]:
        if self.failure:
            is_tuned = bool(self._artifact and self._artifact.build.tuned)
            message = self._in_own_terms(self.failure.message) + _TUNED * is_tuned
            return {"status": self.failure.status, "message": message}
        notes = [self._in_own_terms(self._artifact.note) if self._artifact else ""]
        if isinstance(self.workload, UserProgram) and self._artifact and self._artifact.rewrite:
            notes.insert(0, describe_rewrite(self._artifact.rewrite))
        if not self._verdicts:
            return {"status": "compiled", "message": "; ".join(filter(None, ["not run", *notes]))}
        notes += [NOT_INDEPENDENT] * (self.workload.reference_kind == "iree")
        return {"status": "ok", "message": "; ".join(filter(None, notes))}

    def _in_own_terms(self, message: str) -> str:
        """A user's file is compiled as source.mlir, with the lines that it had."""
        path = self.subject.source.path if isinstance(self.workload, UserProgram) else None
        return message.replace(SOURCE_FILE, str(path)) if path else message


def bare_row(job: Job, context: Context, status: Status, message: str) -> Row:
    target = find_target(job.target)
    return Row(
        case=job.case.id,
        op=job.case.op,
        params=dict(job.case.params),
        family=OPS[job.case.op].family if job.case.op in OPS else None,
        target=job.target,
        variant=job.variant,
        runtime=job.runtime,
        threads=target.threads(context),
        cache=(target.checked == "binary" and context.settings.cache) or target.default_cache,
        config=dict(job.config),
        status=status,
        message=message,
    )


def _summarise(fill: str, verdicts: list[Verdict]) -> Check:
    return Check(
        fill=fill,
        calls=len(verdicts),
        wrong_calls=sum(bool(verdict.mismatch) for verdict in verdicts),
        max_error=max(verdict.max_error for verdict in verdicts),
        max_share_of_bound=max(verdict.max_share_of_bound for verdict in verdicts),
        relative_error=max(verdict.relative_error for verdict in verdicts),
    )


def _with_samples(row: Row, timed: list[tuple[LoadRequest, LoadResult]]) -> Row:
    request = timed[0][0]
    phases = [load.host_phases_us for _, load in timed if load.host_phases_us is not None]
    samples = Samples(
        fill=request.dataset.fill,
        seed=request.dataset.seed,
        warmup=request.warmup,
        device_us=[load.device_us for _, load in timed],
        host_total_us=[each.total for each in phases],
        host_phases_us=phases,
    )
    return replace(
        row,
        timing="measured",
        time_us=statistics.median(samples.load_medians_us),
        host_total_us=statistics.median(samples.host_total_us) if samples.host_total_us else None,
        host_phases_us=_median_phases(phases) if phases else None,
        samples=samples,
    )


def _median_phases(phases: list[Phases]) -> Phases:
    names = Phases.__struct_fields__
    return Phases(**{name: statistics.median(getattr(x, name) for x in phases) for name in names})
