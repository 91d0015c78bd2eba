"""Fits a row's module loads, turns and calls into its budget."""

from dataclasses import dataclass

from ..executors.pairing import LONG_CALL_S, Pace
from ..toolchain.settings import Settings

_MIN_LOADS, _ENOUGH_LOADS, _MAX_LOADS = 3, 8, 12
# More calls on one load would say little: they share its threads and its pages.
_MAX_CALLS = 100
# Emptying the caches takes some milliseconds each time.
_MAX_COLD_CALLS = 10
# The median of this many calls bears one that was disturbed.
_ENOUGH_CALLS = 3
_WARMUP_SHARE = 0.1
# An interval is worth going over the budget for, but not by this factor.
_MAX_OVERRUN = 40


@dataclass(frozen=True)
class Schedule:
    loads: int
    # For each load.
    warmup: int
    calls: int
    turns: int = 1
    lead_in: int = 0


def plan_schedule(call_s: float, pace: Pace | None, settings: Settings) -> Schedule:
    """A slow row first gets fewer calls, and then fewer loads. With no `pace`, a load is one turn.

    A user who sets both counts has left the budget nothing to decide.
    """
    affordable = int(settings.budget / max(call_s, 1e-9))
    wanted = settings.loads or min(
        max(affordable // (1 + _ENOUGH_CALLS), _ENOUGH_LOADS), _MAX_LOADS
    )
    per_load = min(
        affordable // wanted, _MAX_COLD_CALLS if settings.cache == "cold" else _MAX_CALLS
    )
    lead_in, per_turn = (pace.lead_in, pace.calls) if pace else (0, per_load + 1)
    warmup = settings.warmup
    if warmup is None:
        warmup = 0 if call_s > LONG_CALL_S else max(1, lead_in, int(per_load * _WARMUP_SHARE))
    left = per_load - warmup
    calls = settings.loops or max(1, left - max(left - 1, 0) // (per_turn + lead_in) * lead_in)
    turns = max(1, calls // per_turn) if pace else 1
    loads = wanted
    if not (settings.loads and settings.loops):
        is_very_slow = call_s > max(LONG_CALL_S, _MAX_OVERRUN * settings.budget / _MIN_LOADS)
        each = warmup + calls + (turns - 1) * lead_in
        loads = min(max(affordable // each, 1 if is_very_slow else _MIN_LOADS), wanted)
    return Schedule(loads, warmup, calls, turns, lead_in)
