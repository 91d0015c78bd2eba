"""Checks a trace's synchronisation, by vector clocks over all the pipes of all its cores.

One piece of work happens before another only through flags and barriers. Even on one pipe, a later
piece may overtake an earlier one, unless that pipe keeps its order.
"""

from collections import Counter, defaultdict, deque
from collections.abc import Collection, Iterable

from .errors import FaultError
from .memory import Memory, Memref
from .trace import ALL, SCALAR, Barrier, Event, Flag, Pipe, Set, Wait, Work

# For each pipe, how many of its pieces of work are known to be complete.
Clock = dict[Pipe, int]


def _join(clock: Clock, other: Clock) -> None:
    clock.update({pipe: count for pipe, count in other.items() if count > clock.get(pipe, 0)})


def _place(event: Event) -> str:
    return f"{event.op} on {event.pipe}"


class _Checker:
    def __init__(self, in_order: Collection[str]) -> None:
        self._in_order = in_order
        self._issued = Counter[Pipe]()
        self._clocks: dict[Pipe, Clock] = defaultdict(dict)
        self.raised: dict[Flag, deque[tuple[Set, Clock]]] = defaultdict(deque)
        # By memory and whether they write, then by pipe: the latest access of each memref.
        self._accesses: dict[tuple[Memory, bool], dict[Pipe, dict[Memref, tuple[int, Work]]]] = (
            defaultdict(lambda: defaultdict(dict))
        )

    def _clock(self, pipe: Pipe) -> Clock:
        """The scalar unit issues to a pipe only after all that it has itself waited for."""
        _join(self._clocks[pipe], self._clocks[Pipe(pipe.core, SCALAR)])
        return self._clocks[pipe]

    def _drained(self, pipe: Pipe) -> Clock:
        return {**self._clock(pipe), pipe: self._issued[pipe]}

    def work(self, work: Work) -> None:
        pipe = work.pipe
        clock = self._drained(pipe) if pipe.name in self._in_order else self._clock(pipe)
        accesses = [*((x, False) for x in work.reads), *((x, True) for x in work.writes)]
        for memref, writes in accesses:
            for wrote in (True, False) if writes else (True,):
                if found := self._unordered(memref, wrote, clock):
                    verbs = ["writes" if each else "reads" for each in (writes, wrote)]
                    raise FaultError(
                        f"a race: {_place(work)} {verbs[0]} {memref}, and nothing orders that "
                        f"after {_place(found[1])}, which {verbs[1]} {found[0]}"
                    )
        self._issued[pipe] += 1
        for memref, writes in accesses:
            latest = self._accesses[memref.memory, writes][pipe]
            latest.pop(memref, None)
            latest[memref] = self._issued[pipe], work

    def _unordered(self, memref: Memref, wrote: bool, clock: Clock) -> tuple[Memref, Work] | None:
        for pipe, latest in self._accesses[memref.memory, wrote].items():
            for other, (number, work) in reversed(latest.items()):
                if number <= clock.get(pipe, 0):
                    break
                if other.overlaps(memref):
                    return other, work
        return None

    def set(self, event: Set) -> None:
        raised = self.raised[event.flag]
        if raised and not event.flag.counts:
            raise FaultError(
                f"a flag is left set: {_place(event)} sets {event.flag.name}, which nothing has "
                f"awaited since {_place(raised[0][0])}"
            )
        raised.append((event, self._drained(event.pipe)))

    def wait(self, event: Wait) -> None:
        if not (raised := self.raised[event.flag]):
            raise FaultError(
                f"a wait can never end: {_place(event)} waits for {event.flag.name}, "
                "which is not set"
            )
        _join(self._clocks[event.pipe], raised.popleft()[1])

    def barrier(self, event: Barrier) -> None:
        core, name = event.pipe
        if name != ALL:
            self._clocks[event.pipe] = self._drained(event.pipe)
            return
        for pipe in [each for each in self._clocks if each.core == core]:
            _join(self._clocks[Pipe(core, SCALAR)], self._drained(pipe))


def check_synchronisation(trace: Iterable[Event], in_order: Collection[str]) -> None:
    """Raises FaultError for the first race, wait that can never end, or flag that is left set."""
    checker = _Checker(in_order)
    for event in trace:
        getattr(checker, type(event).__name__.lower())(event)
    for flag, raised in checker.raised.items():
        if raised and not flag.is_unit:
            raise FaultError(
                f"a flag is left set: {_place(raised[0][0])} sets {flag.name}, "
                "and nothing awaits it"
            )
