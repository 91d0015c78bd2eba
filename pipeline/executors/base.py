"""The one interface behind which anything runs."""

import math
from abc import ABC, abstractmethod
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


@dataclass(frozen=True)
class LoadResult:
    # Launch to completion, for each call after the warm-up.
    device_us: list[float]
    # The last call with its upload and read-back, where the back end can time that.
    host_phases_us: Phases | None
    # One for each call whose outputs could be seen.
    verdicts: list[Verdict]
    # What ran it: a library and its kernel, or an IREE runtime.
    engine: str


class Executor(ABC):
    @property
    def runs_per_call(self) -> int:
        """A device that repeats its kernel in each timed call reports the mean of those runs."""
        return 1

    @abstractmethod
    def load(self, request: LoadRequest) -> LoadResult:
        """Raises RowError if the program crashes, hangs or cannot be loaded."""

    @abstractmethod
    def close(self) -> str:
        """Release everything, and return what the program printed."""
