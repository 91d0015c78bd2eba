"""Models when each piece of a trace's work runs. A pipe does one at a time, as early as it may."""

from collections import defaultdict, deque
from collections.abc import Iterable

from .trace import ALL, CUBE, SCALAR, Barrier, Event, Flag, Pipe, Set, Wait, Work

# For each pipe, the cycles at which it starts and ends being busy.
Spans = dict[Pipe, list[tuple[float, float]]]


# In cycles, as pypto's simulator has them (PipeSimulatorFast.cpp at 883e7dfb).
_READ_LATENCY, _WRITE_LATENCY = 1400, 300


def _latency(work: Work) -> int:
    """From when its pipe is free for more, until it is complete. The scalar unit has a cache."""
    reads, writes = (any(x.memory.is_global for x in each) for each in (work.reads, work.writes))
    return (_READ_LATENCY * reads + _WRITE_LATENCY * writes) * (work.pipe.name != SCALAR)


def place_in_time(trace: Iterable[Event]) -> Spans | None:
    """The trace must be well synchronised. None if some of its work has no published rate."""
    spans: Spans = defaultdict(list)
    free, complete = defaultdict[Pipe, float](float), defaultdict[Pipe, float](float)
    raised: dict[Flag, deque[float]] = defaultdict(deque)
    for event in trace:
        pipe, scalar = event.pipe, Pipe(event.pipe.core, SCALAR)
        now = max(free[pipe], free[scalar])
        complete[pipe] = max(complete[pipe], now)
        match event:
            case Work(cycles=None):
                return None
            case Work(cycles=cycles) if cycles is not None:
                free[pipe] = now + cycles
                complete[pipe] = max(complete[pipe], free[pipe] + _latency(event))
                spans[pipe].append((now, free[pipe]))
            case Set(flag=flag):
                # The fixpipe follows the cube block by block.
                is_early = flag.is_unit and pipe.name == CUBE
                raised[flag].append(spans[pipe][-1][0] if is_early else complete[pipe])
            case Wait(flag=flag):
                free[pipe] = max(now, raised[flag].popleft())
            case Barrier() if pipe.name == ALL:
                own = (each for each in complete if each.core == pipe.core)
                free[scalar] = max(max(complete[each], free[each]) for each in own)
            case Barrier():
                free[pipe] = complete[pipe]
    return spans
