"""The one interface behind which anything runs."""

import math
from abc import ABC, abstractmethod
from collections.abc import Generator, Hashable, Sequence
from dataclasses import dataclass

from ..results.rows import Phases
from ..verify.checking import Verdict
from ..verify.datasets import Dataset


@dataclass(frozen=True)
class LoadRequest:
    """One module load: a new device, new threads and new buffers, and some calls on them."""

    dataset: Dataset
    calls: int
    warmup: int = 0
    timed: bool = False
    # No further call starts after this long.
    budget_s: float = math.inf
    # What one call took before, for back ends that can only limit a whole load's time.
    call_s: float = 0.0
    # Whether the caches are emptied before each call.
    is_cold: bool = False
    # The calls are made in this many turns, between which other rows take theirs.
    turns: int = 1
    # Untimed calls that open each turn after the first, which the warm-up opens.
    lead_in: int = 0
    # Verdicts on this data that are already known, which spare the comparison.
    known: frozenset[Verdict] = frozenset()

    @property
    def turn_sizes(self) -> list[tuple[int, int]]:
        """The untimed calls of each turn, and the timed ones that follow them."""
        ends = [self.calls * turn // self.turns for turn in range(self.turns + 1)]
        return [
            (self.lead_in if turn else self.warmup, ends[turn + 1] - ends[turn])
            for turn in range(self.turns)
        ]


@dataclass(frozen=True)
class LoadResult:
    # Launch to completion, for each timed call.
    device_us: list[float]
    # The last call with its upload and read-back, where the back end can time that.
    host_phases_us: Phases | None
    # One for each call whose outputs could be seen.
    verdicts: list[Verdict]
    # What ran it: a library and its kernel, or an IREE runtime.
    engine: str
    # Whether a wrong result came from shared inputs that some row had written to.
    is_tainted: bool = False
    # What each timed call used on all of the host's threads, if that is where it computes.
    cpu_us: Sequence[float] = ()


# A module load. It pauses after each of its turns, and unloads when resumed after the last.
Turns = Generator[None, None, LoadResult]


def finish(turns: Turns) -> LoadResult:
    try:
        while True:
            next(turns)
    except StopIteration as end:
        result: LoadResult = end.value
        return result


class Executor(ABC):
    # The memory that it holds while it is loaded. Infinite if it cannot pause between turns.
    footprint_bytes: float = math.inf
    # Executors that have the same one can load on one device, and on the same buffers.
    shared_runtime: Hashable | None = None

    @property
    def runs_per_call(self) -> int:
        """A device that repeats its kernel in each timed call reports the mean of those runs."""
        return 1

    @abstractmethod
    def turns(self, request: LoadRequest, host: "Executor | None" = None) -> Turns:
        """Load it, in the process of `host` if given, which has the same `shared_runtime`.

        Raises RowError if the program crashes, hangs or cannot be loaded.
        """

    def load(self, request: LoadRequest) -> LoadResult:
        """One module load, with nothing between its turns."""
        return finish(self.turns(request))

    @abstractmethod
    def close(self) -> str:
        """Release everything, and return what the program printed."""
