"""Repeats a row's call until a rare failure would have shown, and estimates its rate."""

import itertools
import math
import tempfile
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ..core.errors import RowError
from ..executors import LoadRequest
from ..results.rows import Flakes
from ..verify.datasets import Dataset, create_dataset
from .session import Session
from .stages import Checked

# The chance of missing a flake of the rate that the user names.
_MISS = 0.01
# Some flakes come with a load, and some build up within one. So half the calls are spread over
# short loads, and the rest make one long load.
_CALLS_PER_LOAD = 25
# With these, the interval is within a factor of 1.5 of the rate.
_ENOUGH_FAILURES = 30
_REPORT_S = 10


def calls_to_catch(one_in: int) -> int:
    return math.ceil(math.log(_MISS) / math.log1p(-1 / one_in))


def rate_interval(failures: int, calls: int) -> tuple[float, float]:
    """Clopper and Pearson's, at 95%."""
    # Imported here, so that other commands do not wait for SciPy.
    from scipy.special import betaincinv

    low = betaincinv(failures, calls - failures + 1, 0.025) if failures else 0
    high = betaincinv(failures + 1, calls - failures, 0.975) if failures < calls else 1
    return float(low), float(high)


def describe_flakes(flakes: Flakes) -> str:
    (low, high), counted = flakes.interval, f"{flakes.failures} of {flakes.calls:,} repeats failed"
    if not flakes.failures:
        return f"{counted}, so under 1 in {math.floor(1 / high):,} does (95%)"
    rate, most, least = (
        f"{1 / x:,.{x > 0.1:d}f}" for x in (flakes.failures / flakes.calls, high, low)
    )
    return f"{counted}: 1 in {rate} (95%: 1 in {least} to 1 in {most})"


def count_flakes(row: Checked, session: Session) -> Checked:
    one_in, artifact = row.plan.context.settings.flakes, row.compiled.artifact
    has_run = not row.failure or row.failure.status in ("wrong", "run-error")
    if not (one_in and artifact and has_run) or row.compiled.failure:
        return row
    workload, seed = row.plan.workload, row.plan.context.settings.seed
    scratch = Path(tempfile.mkdtemp(dir=session.scratch))
    try:
        # Two in turn, so that a result left over from the call before is wrong.
        datasets = [
            create_dataset(workload, fill, seed + i, scratch / str(i), artifact.arithmetic)
            for i, fill in enumerate((workload.fills[0], workload.fills[-1]))
        ]
    except RowError:
        return row
    calls = calls_to_catch(one_in)
    row.plan.context.report(f"repeating {row.plan.job.variant} up to {calls:,} times")
    repeated = _repeated(row, datasets, calls, session)
    if repeated.failure:
        return repeated
    return replace(repeated, dataset=row.dataset, verdicts=row.verdicts)


def _repeated(row: Checked, datasets: Sequence[Dataset], due: int, session: Session) -> Checked:
    is_poisoned = row.plan.module.signature.outputs == "caller-owned"
    calls, failures, report_at = 0, 0, time.monotonic() + _REPORT_S
    for dataset in itertools.cycle(datasets):
        if not session.can_run(row):
            session.start(row.compiled)
        if calls >= due or failures >= _ENOUGH_FAILURES or not session.can_run(row):
            break
        before = _counts(row)
        is_long = 2 * calls >= due and not failures
        count = min(due if is_long else _CALLS_PER_LOAD if is_poisoned else 1, due - calls)
        row, _ = session.load(row, LoadRequest(dataset, count))
        made, wrong = (x - y for x, y in zip(_counts(row), before, strict=True))
        # A load that crashes tells nothing of its other calls.
        has_crashed = not session.can_run(row)
        calls, failures = calls + made + has_crashed, failures + wrong + has_crashed
        if time.monotonic() > report_at:
            row.plan.context.report(f"{failures} of {calls:,} repeats have failed so far")
            report_at = time.monotonic() + _REPORT_S
        if row.failure and row.failure.status == "timeout":
            break
    if not calls:
        return row
    interval = rate_interval(failures, calls)
    return replace(row, flakes=Flakes(calls=calls, failures=failures, interval=interval))


def _counts(row: Checked) -> tuple[int, int]:
    return sum(x.calls for x in row.checks), sum(x.wrong_calls for x in row.checks)
