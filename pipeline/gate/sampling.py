"""Times two binaries in turns, A B B A, in one fresh module load after another."""

import itertools
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from ..core.errors import RowError
from ..core.tensors import Signature
from ..executors import Executor, LoadRequest, LoadResult
from ..executors.pairing import LONG_CALL_S, Pace, fit_together, load_in_turns
from ..results.rows import FAILURES
from ..verify.checking import Verdict
from ..verify.datasets import Dataset
from .deciding import Load, Pairs
from .findings import Metric

# The calls of a load share its luck, so the budget is spread over about this many loads.
_LOADS = 12
_MAX_LOAD_S = 0.35
_MAX_TURNS = 16


class NewFailureError(Exception):
    """The newer binary was wrong, crashed or hung while it was timed."""


@dataclass(frozen=True)
class Entrant:
    executor: Executor
    dataset: Dataset
    signature: Signature
    # What a call took in its own run, if it was timed there, and else 0.
    stored_s: float


def sample_loads(entrants: Sequence[Entrant], is_cold: bool, budget_s: float) -> Iterator[Load]:
    """The base comes first in `entrants`."""
    executors = [each.executor for each in entrants]
    known = {each.dataset: set[Verdict]() for each in entrants}

    def load(index: int, requests: Sequence[LoadRequest], is_together: bool) -> list[LoadResult]:
        orders = [executors, executors[::-1]][:: -1 if index % 2 else 1]
        by_executor = dict(zip(executors, requests, strict=True))
        outcomes = load_in_turns(by_executor, itertools.cycle(orders), is_together)
        new = _passed(outcomes[executors[1]], is_new=True)
        results = [_passed(outcomes[executors[0]], is_new=False), new]
        for entrant, result in zip(entrants, results, strict=True):
            known[entrant.dataset].update(result.verdicts[:1])
        return results

    def requests(call_s: float, calls: int, turns: int = 1, warmup: int = 0) -> list[LoadRequest]:
        first = LoadRequest(
            entrants[0].dataset,
            calls * turns,
            warmup,
            timed=True,
            call_s=call_s,
            is_cold=is_cold,
            turns=turns,
            lead_in=pace_of(call_s).lead_in,
        )
        return [
            replace(first, dataset=x.dataset, known=frozenset(known[x.dataset])) for x in entrants
        ]

    def pace_of(call_s: float) -> Pace:
        return Pace.of(call_s, entrants[1].signature.nbytes, is_cold)

    signatures = [each.signature for each in entrants]
    is_same_work = len({(x.inputs, x.results, x.outputs) for x in signatures}) == 1
    # Each first runs alone, which shows what a call takes here, and how much memory it holds.
    stored_s = max(each.stored_s for each in entrants)
    results = load(1, requests(stored_s, 1 if stored_s > _MAX_LOAD_S / 20 else 3), False)
    call_s, is_together = _call_s(executors, results), fit_together(executors)
    if call_s > LONG_CALL_S:
        yield _paired(results, 1, is_same_work)
    for index in itertools.count():
        pace = pace_of(call_s)
        turns = _count_turns(call_s, pace, budget_s) if is_together else 1
        warmup = 0 if call_s > LONG_CALL_S else max(1, pace.lead_in, pace.calls // 2)
        results = load(index, requests(call_s, pace.calls, turns, warmup), is_together)
        call_s = _call_s(executors, results)
        yield _paired(results, turns, is_same_work)


def _passed(outcome: LoadResult | RowError, is_new: bool) -> LoadResult:
    if isinstance(outcome, LoadResult):
        wrong = next((each.mismatch for each in outcome.verdicts if each.mismatch), "")
        if not wrong:
            return outcome
        outcome = RowError("wrong", wrong)
    if is_new and outcome.status in FAILURES:
        raise NewFailureError(f"{outcome.status} when it was timed again: {outcome}")
    raise outcome


def _call_s(executors: Sequence[Executor], results: Sequence[LoadResult]) -> float:
    pairs = zip(executors, results, strict=True)
    return statistics.fmean(min(y.device_us) * x.runs_per_call / 1e6 for x, y in pairs)


def _count_turns(call_s: float, pace: Pace, budget_s: float) -> int:
    """Even, so that each side goes first equally often."""
    if call_s > LONG_CALL_S:
        return 1
    both_s = 2 * (pace.lead_in + pace.calls) * call_s
    turns = round(min(budget_s / _LOADS, _MAX_LOAD_S) / both_s / 2) * 2
    return min(max(turns, 2), _MAX_TURNS)


def _paired(results: Sequence[LoadResult], turns: int, is_same_work: bool) -> Load:
    times: dict[Metric, Pairs] = {"device wall": _pairs([x.device_us for x in results], turns)}
    phases = [each.host_phases_us for each in results if each.host_phases_us]
    if len(phases) == len(results):
        copies = [each.upload + each.read_back for each in phases]
        rest = [x.launch + x.wait - y.device_us[-1] for x, y in zip(phases, results, strict=True)]
        # Copying the same tensors is the same work, so a difference there is only noise.
        if is_same_work:
            copies = [statistics.fmean(copies)] * 2
        times["host total"] = [
            (one + copies[0] + rest[0], other + copies[1] + rest[1])
            for one, other in times["device wall"]
        ]
    cpu_us = [each.cpu_us for each in results]
    # Some sandboxes count CPU time in ticks, so that a call may seem to use none.
    has_cpu_times = all(min(each, default=0) > 0 for each in cpu_us)
    return Load(times, _pairs(cpu_us, turns) if has_cpu_times else ())


def _pairs(sides: Sequence[Sequence[float]], turns: int) -> Pairs:
    """The median of each turn."""
    size = len(sides[0]) // turns
    base, new = ([statistics.median(x[i * size :][:size]) for i in range(turns)] for x in sides)
    return [*zip(base, new, strict=True)]
