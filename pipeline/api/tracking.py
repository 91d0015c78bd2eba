"""`ukbench.list_jobs` and `ukbench.add_cases`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..core.errors import UsageError
from ..importing.model import shapes_of
from ..importing.opening import require_readable
from ..matrix.adding import Addition, add_to_matrix
from ..matrix.kernels import Kernels
from ..matrix.selection import Selection
from ..toolchain.context import Report, open_context
from ..toolchain.settings import Settings
from ..workloads.cases import Case, Cases, expand_cases, require_intended
from ..workloads.imported import Imported, Model
from .aliases import Names, PathLike


@dataclass(frozen=True)
class ListedJob:
    """A row that `run` would make."""

    case: Case
    target: str
    variant: str
    config: Mapping[str, Any] = field(hash=False)
    runtime: str


def list_jobs(
    cases: Cases | None = None,
    *,
    suite: Names = (),
    keyword: str = "",
    matrix: PathLike | None = None,
    target: Names = (),
    ukernels: Names = (),
    kernels: Kernels = (),
    runtime: Names = (),
    config: Mapping[str, object] | None = None,
    compile_flags: str | Sequence[str] = (),
    shard: str | None = None,
) -> list[ListedJob]:
    """The rows that `run` would make, apart from its baselines."""
    selection = Selection(
        cases=cases,
        suite=suite,
        keyword=keyword,
        matrix=matrix,
        target=target,
        ukernels=ukernels,
        kernels=kernels,
        runtime=runtime,
        config=config or {},
        compile_flags=compile_flags,
        shard=shard,
    )
    return [
        ListedJob(job.case, job.target, job.variant.name, job.config, job.runtime)
        for job in selection.jobs(selection.load_matrix())
    ]


def add_cases(
    cases: Cases,
    *,
    suite: str = "default",
    matrix: PathLike | None = None,
    shapes: bool = False,
    progress: Report | None = None,
) -> Addition:
    """Track cases in a matrix file, keeping its comments and its layout."""
    chosen = expand_cases(cases)
    require_intended(chosen)
    if shapes:
        chosen = [shape for case in chosen for shape in _shapes(case, progress)]
    elif files := [case for case in chosen if isinstance(case.spec, Imported)]:
        # One that cannot be read would stop every later run of its suite.
        with open_context(Settings(), progress) as context:
            context.require_compiler()
            for case in files:
                require_readable(case, context)
    return add_to_matrix(chosen, suite, Path(matrix) if matrix else None)


def _shapes(case: Case, progress: Report | None) -> list[Case]:
    if not isinstance(op := case.spec, Model):
        raise UsageError(f"--shapes takes a model, as in model.py:build, not {case}")
    with open_context(Settings().allowing(op.time_allowance), progress) as context:
        return shapes_of(op, case.root, context)
