"""A history as it is read: its runs in order, and a series for each figure of each row."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from ..matrix.identity import Identity


@dataclass(frozen=True)
class Run:
    commit: str | None
    # In UTC. Empty for an imported run that has no date.
    created: str


@dataclass(frozen=True, eq=False)
class Series:
    row: Identity
    machine: str
    timing: Literal["measured", "modelled"] | None
    # One of the names that `metrics_of` gives.
    metric: str
    # Ascending places in `History.runs`. A run that is not here is a gap.
    runs: NDArray[np.int64]
    values: NDArray[np.float64]


@dataclass(frozen=True)
class History:
    runs: list[Run]
    series: list[Series]


@dataclass(frozen=True)
class Step:
    """A lasting change. `run` is the place in `History.runs` of the first run after it."""

    series: Series
    run: int
    before: float
    after: float
