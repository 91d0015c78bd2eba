"""The values that the stages of a run hand on: RowPlan, Compiled, Checked, Timed.

Each holds the one before it. A row that fails keeps its `failure`, and later stages pass it on.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ..core.errors import RowError
from ..core.tensors import Outputs
from ..ir.sources import SourceModule
from ..matrix.jobs import Job
from ..matrix.known_failures import KnownFailure
from ..results.rows import Check, DispatchTime, Flakes, Samples
from ..targets import Artifact, Target, find_target
from ..targets.runner import Binary
from ..toolchain.context import Context
from ..verify.checking import Verdict
from ..verify.datasets import Dataset
from ..workloads import Baseline, Workload


@dataclass(frozen=True)
class Precompiled:
    """What came of compiling a job on another machine."""

    outcome: Artifact | RowError
    folder: Path | None
    outputs: Outputs


# Compared by identity, so that it can be a key.
@dataclass(frozen=True, eq=False)
class RowPlan:
    """All that it takes to produce one row."""

    job: Job
    workload: Workload
    module: SourceModule
    folder: Path
    # With the settings and the toolchain that hold for this row.
    context: Context
    # Set if a library does the work, in which case nothing is compiled.
    baseline: Baseline | None = None
    precompiled: Precompiled | None = None
    known_failures: Sequence[KnownFailure] = ()
    # Why the row cannot run at all, such as too little memory.
    failure: RowError | None = None

    @property
    def target(self) -> Target:
        return find_target(self.job.target)


@dataclass(frozen=True)
class Compiled:
    plan: RowPlan
    # None for a baseline, and if compiling failed.
    artifact: Artifact | None = None
    failure: RowError | None = None
    # Digests of what it was made from.
    sources: dict[str, str] = field(default_factory=dict)

    @property
    def has_folder(self) -> bool:
        return self.plan.folder.is_dir()

    @property
    def binary(self) -> Binary | None:
        plan, artifact = self.plan, self.artifact
        if artifact is None:
            return None
        return Binary(artifact, plan.job.config, plan.folder, plan.module.signature)


@dataclass(frozen=True)
class Checked:
    """What the calls so far have shown. Timed calls are checked too, and add to it."""

    compiled: Compiled
    failure: RowError | None
    # One for each fill.
    checks: tuple[Check, ...] = ()
    # The data of the first wrong call, or else of the latest call.
    dataset: Dataset | None = None
    first_mismatch: str = ""
    # The different verdicts that calls on `dataset` have had.
    verdicts: frozenset[Verdict] = frozenset()
    # The fastest call, from which the timing is scheduled.
    call_s: float | None = None
    engine: str | None = None
    # The other dynamic sizes that it has passed at, such as M=0.
    other_sizes: tuple[str, ...] = ()
    flakes: Flakes | None = None

    @classmethod
    def before_any_call(cls, compiled: Compiled) -> "Checked":
        return cls(compiled, compiled.failure)

    @property
    def plan(self) -> RowPlan:
        return self.compiled.plan

    @property
    def is_intermittent(self) -> bool:
        """Whether the input that it failed on has also given another output."""
        is_flaky = bool(self.flakes and 0 < self.flakes.failures < self.flakes.calls / 2)
        return is_flaky or (bool(self.first_mismatch) and len(self.verdicts) > 1)


@dataclass(frozen=True)
class Timed:
    checked: Checked
    # None if the row was not timed.
    samples: Samples | None = None
    dispatch_times: tuple[DispatchTime, ...] = ()


# Told of a row as soon as it fails, so that an interrupted run can still report it.
OnFailure = Callable[[Checked], None]
