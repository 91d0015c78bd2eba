"""The device, the processes and the scratch files that a group of rows holds while it runs."""

import contextlib
import math
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from ..core.errors import RowError
from ..executors import Executor, LoadRequest, LoadResult, pairing
from ..results.rows import Check
from ..verify.checking import Verdict
from ..verify.datasets import Dataset
from .reproducer import write_reproducer
from .stages import Checked, Compiled, OnFailure, RowPlan

_RUN_LOG = "run.log"

# There is no result if any call was wrong or did not finish.
Loaded = tuple[Checked, LoadResult | None]


class Session:
    """Every call of a row goes through it, so no output goes unchecked."""

    def __init__(self, scratch: Path, on_failure: OnFailure) -> None:
        self.scratch, self._on_failure = scratch, on_failure
        self._executors: dict[RowPlan, Executor] = {}
        # Of the variants. A baseline may give its results in another type.
        self._known: dict[Dataset, set[Verdict]] = {}
        self.failed: dict[RowPlan, Checked] = {}

    def start(self, compiled: Compiled) -> Checked:
        row, plan = Checked.before_any_call(compiled), compiled.plan
        if row.failure:
            return row
        runner, context = plan.target.runner, plan.context
        try:
            if plan.baseline:
                signature = plan.module.signature
                self._executors[plan] = runner.baseline_executor(plan.baseline, signature, context)
            elif binary := compiled.binary:
                self._executors[plan] = runner.executor(binary, context)
        except RowError as error:
            return self.fail(row, error)
        return row

    def can_run(self, row: Checked) -> bool:
        """A row that gave a wrong result still can. One that crashed cannot."""
        return row.plan in self._executors

    def load(self, row: Checked, request: LoadRequest) -> Loaded:
        """Run one module load, in the row's own process."""
        try:
            outcome: LoadResult | RowError = self._executors[row.plan].load(
                self._fitted(request, row)
            )
        except RowError as error:
            outcome = error
        return self._record(row, request, outcome)

    def fit_together(self, plans: Iterable[RowPlan]) -> bool:
        return pairing.fit_together([self._executors[plan] for plan in plans])

    def load_in_turns(
        self,
        loads: Sequence[tuple[Checked, LoadRequest]],
        orders: Iterator[Sequence[RowPlan]],
        is_together: bool,
    ) -> list[Loaded]:
        """Run one module load of each row."""
        executors = {row.plan: self._executors[row.plan] for row, _ in loads}
        outcomes = pairing.load_in_turns(
            {executors[row.plan]: self._fitted(request, row) for row, request in loads},
            ([executors[plan] for plan in order if plan in executors] for order in orders),
            is_together,
        )
        return [self._record(x, request, outcomes[executors[x.plan]]) for x, request in loads]

    def _fitted(self, request: LoadRequest, row: Checked) -> LoadRequest:
        if not (baseline := row.plan.baseline):
            return replace(request, known=frozenset(self._known.get(request.dataset, ())))
        signed_zeros = request.dataset.signed_zeros and baseline.signed_zeros
        return replace(request, dataset=replace(request.dataset, signed_zeros=signed_zeros))

    def _record(self, row: Checked, request: LoadRequest, result: LoadResult | RowError) -> Loaded:
        if not row.failure and row.dataset != request.dataset:
            row = replace(row, dataset=request.dataset, verdicts=frozenset())
        if isinstance(result, RowError):
            self.stop(row.plan)
            return self.fail(row, row.failure or result), None
        if not (row.plan.baseline or request.timed):
            self._known.setdefault(request.dataset, set()).update(result.verdicts)
        row = _with_verdicts(replace(row, engine=result.engine), request.dataset.fill, result)
        if row.dataset == request.dataset:
            row = replace(row, verdicts=row.verdicts.union(result.verdicts))
        if result.device_us:
            fastest_s = min(result.device_us) * self._executors[row.plan].runs_per_call / 1e6
            row = replace(row, call_s=min(fastest_s, row.call_s or math.inf))
        return (self.fail(row, _wrong(row)), None) if row.first_mismatch else (row, result)

    def fail(self, row: Checked, error: RowError) -> Checked:
        self.failed[row.plan] = row = replace(row, failure=error)
        self._on_failure(row)
        return row

    def close(self) -> None:
        for plan in list(self._executors):
            self.stop(plan)

    def stop(self, plan: RowPlan) -> None:
        output = self._executors.pop(plan).close()
        if output and plan.folder.is_dir():
            (plan.folder / _RUN_LOG).write_text(output, encoding="utf-8")


@contextlib.contextmanager
def open_session(
    group: Sequence[Compiled], on_failure: OnFailure = lambda _: None
) -> Iterator[Session]:
    plan = group[0].plan
    will_run = not plan.context.settings.compile_only and not all(x.failure for x in group)
    with (
        tempfile.TemporaryDirectory(prefix="ukbench-") as scratch,
        plan.target.runner.hold(plan.context) if will_run else contextlib.nullcontext(),
        contextlib.closing(Session(Path(scratch), on_failure)) as session,
    ):
        try:
            yield session
        except BaseException:
            # The data is about to be deleted, and an interrupted run keeps its failed rows.
            for row in session.failed.values():
                write_reproducer(row)
            raise


def _with_verdicts(row: Checked, fill: str, result: LoadResult) -> Checked:
    if not (verdicts := result.verdicts):
        return row
    checks = {check.fill: check for check in row.checks}
    zero = Check(fill=fill, calls=0, wrong_calls=0, max_error=0.0, max_share_of_bound=0.0)
    before, mismatches = checks.get(fill, zero), [x.mismatch for x in verdicts if x.mismatch]
    checks[fill] = Check(
        fill=fill,
        calls=before.calls + len(verdicts),
        wrong_calls=before.wrong_calls + len(mismatches),
        max_error=max(before.max_error, *(x.max_error for x in verdicts)),
        max_share_of_bound=max(
            before.max_share_of_bound, *(x.max_share_of_bound for x in verdicts)
        ),
        relative_error=max(before.relative_error or 0.0, *(x.relative_error for x in verdicts)),
    )
    first_mismatch = row.first_mismatch or next(iter(mismatches), "")
    return replace(row, checks=(*checks.values(),), first_mismatch=first_mismatch)


def _wrong(row: Checked) -> RowError:
    wrong, job = [each for each in row.checks if each.wrong_calls], row.plan.job
    check = next((x for x in wrong if row.dataset and x.fill == row.dataset.fill), wrong[0])
    calls = f"in {check.wrong_calls} of {check.calls} calls"
    how = f"intermittent, {calls}" if row.is_intermittent else calls
    cause = row.plan.workload.known_cause(job.form, job.variant.role)
    parts = (f"{how} on {check.fill} data: {row.first_mismatch}", cause)
    return RowError("wrong", ". ".join(filter(None, parts)))
