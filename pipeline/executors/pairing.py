"""Loads several rows at once, and has them take turns of a call or a few."""

import contextlib
import itertools
import math
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from ..core.errors import RowError
from ..process.host import available_memory
from .base import Executor, LoadRequest, LoadResult, finish

# A change of turns costs a few hundred microseconds, so short calls go several to a turn.
_TURN_S = 0.002
# A shorter call would show the waking of its process, and the other row's data in its caches.
_SHORT_CALL_S = 0.005
# So would a call that reads this fast. Either gets an untimed call first in each turn.
_MEMORY_BOUND_BYTES_PER_S = 1.5e9
# Beyond about this much, a row evicts its own data.
_CACHED_BYTES = 64 << 20
# Less than this is back after one call.
_SMALL_BYTES = 1 << 20
# A last-level cache gives up the other row's data slowly, over about this many passes. That shows
# in a call that reads this fast.
_REFILL_CALLS, _REFILL_S, _CACHE_BOUND_BYTES_PER_S = 8, 0.01, 10e9
_MEMORY_SHARE = 0.5
# Beside a call this long, the page faults of a first call do not show, so it needs no warm-up.
LONG_CALL_S = 0.5

Outcomes = dict[Executor, LoadResult | RowError]


@dataclass(frozen=True)
class Pace:
    """The calls of one turn."""

    lead_in: int
    calls: int

    @classmethod
    def of(cls, call_s: float, moved_bytes: int, is_cold: bool) -> "Pace":
        if is_cold:
            return cls(0, 1)
        call_s = max(call_s, 1e-6)
        is_memory_bound = min(moved_bytes, _CACHED_BYTES) > _MEMORY_BOUND_BYTES_PER_S * call_s
        lead_in = int(call_s < _SHORT_CALL_S or is_memory_bound)
        if max(_SMALL_BYTES, _CACHE_BOUND_BYTES_PER_S * call_s) < moved_bytes <= _CACHED_BYTES:
            lead_in = min(_REFILL_CALLS, math.ceil(_REFILL_S / call_s))
        return cls(lead_in, max(math.ceil(_TURN_S / call_s), 1 + lead_in))


def fit_together(executors: Sequence[Executor]) -> bool:
    """If they do not, each load is a single turn, and ends before the next begins."""
    return sum(each.footprint_bytes for each in executors) < _MEMORY_SHARE * available_memory()


def load_in_turns(
    requests: Mapping[Executor, LoadRequest],
    orders: Iterator[Sequence[Executor]],
    is_together: bool,
) -> Outcomes:
    """One load of each. `orders` says who goes when, in each pass over them.

    A row that fails may take the others' process with it, so their load then starts again.
    """
    if is_together and len(hosts := _hosts([*requests])) > len({*hosts.values()}):
        shared = _attempt(requests, hosts, orders, is_together)
        crashed = {x: each for x, each in shared.items() if isinstance(each, RowError)}
        if not crashed and not any(
            isinstance(x, LoadResult) and x.is_tainted for x in shared.values()
        ):
            return shared
    else:
        crashed = {}
    # One row may have damaged another's memory. Apart, only the culprit fails.
    outcomes: Outcomes = {x: error for x, error in crashed.items() if error.status == "timeout"}
    while pending := {x: request for x, request in requests.items() if x not in outcomes}:
        outcomes |= _attempt(pending, {}, orders, is_together)
    # A crash that does not come again has still happened.
    return outcomes if any(map(_has_failed, outcomes.values())) else outcomes | crashed


def _has_failed(outcome: LoadResult | RowError) -> bool:
    return isinstance(outcome, RowError) or any(each.mismatch for each in outcome.verdicts)


def _hosts(executors: Sequence[Executor]) -> dict[Executor, Executor]:
    first: dict[Hashable, Executor] = {}
    return {x: first.setdefault(x.shared_runtime, x) for x in executors if x.shared_runtime}


def _attempt(
    requests: Mapping[Executor, LoadRequest],
    hosts: Mapping[Executor, Executor],
    orders: Iterator[Sequence[Executor]],
    is_together: bool,
) -> Outcomes:
    outcomes: Outcomes = {}
    passes = max(request.turns for request in requests.values())
    with contextlib.ExitStack() as stack:
        loads = {
            x: stack.enter_context(contextlib.closing(x.turns(request, hosts.get(x))))
            for x, request in requests.items()
        }
        try:
            for index, order in enumerate(itertools.islice(orders, passes)):
                for executor in filter(requests.__contains__, order):
                    if not is_together:
                        outcomes[executor] = finish(loads[executor])
                    elif _has_turn(index, passes, requests[executor].turns):
                        next(loads[executor])
            for executor in [each for each in loads if each not in outcomes]:
                outcomes[executor] = finish(loads[executor])
        except RowError as error:
            outcomes[executor] = error
    return outcomes


def _has_turn(index: int, passes: int, turns: int) -> bool:
    """A row with fewer turns has them spread over the load, so that drift meets all alike."""
    return any((2 * turn + 1) * passes // (2 * turns) == index for turn in range(turns))
