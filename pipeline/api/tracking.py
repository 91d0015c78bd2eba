"""The functions that list a selection, and that start and edit a matrix."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ..core.errors import UsageError
from ..importing.opening import require_readable
from ..importing.tracking.programs import read_program
from ..importing.tracking.sources import is_program, read_shapes
from ..importing.tracking.transformer import Usage
from ..matrix.adding import Addition, Candidate, add_to_matrix
from ..matrix.kernels import Kernels
from ..matrix.removing import Removal, remove_from_matrix
from ..matrix.selection import Selection, split_list
from ..matrix.starting import Setup, set_up
from ..toolchain.context import Report, open_context
from ..toolchain.settings import Settings
from ..workloads.cases import Case, Cases, expand_cases, require_intended
from ..workloads.imported import Imported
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
    flag_sets: str | Sequence[str] = (),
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
        flag_sets=flag_sets,
        shard=shard,
    )
    return [
        ListedJob(job.case, job.target, job.variant.name, job.config, job.runtime)
        for job in selection.jobs(selection.load_matrix())
    ]


def add_cases(
    cases: Cases | None = None,
    *,
    from_file: PathLike | Sequence[PathLike] = (),
    suite: str = "default",
    matrix: PathLike | None = None,
    shapes: bool = False,
    dtype: str | None = None,
    tokens: int | None = None,
    context: int | None = None,
    batch: int | None = None,
    progress: Report | None = None,
) -> Addition:
    """Track cases in a matrix file, keeping its comments and its layout."""
    files = [*map(str, [from_file] if isinstance(from_file, str | os.PathLike) else from_file)]
    if not cases and not files:
        raise UsageError("name the cases to add, or a file with --from")
    sizes = {"tokens": tokens, "context": context, "batch": batch}
    given = {name: size for name, size in sizes.items() if size is not None}
    if (given or dtype) and all(map(is_program, files)):
        raise UsageError("--dtype, --tokens, --context and --batch are for a config.json or a CSV")
    typed = expand_cases(cases or ())
    require_intended(typed)
    found = [read_shapes(Path(x), Usage(dtype, **given)) for x in files if not is_program(x)]
    programs = expand_cases([*filter(is_program, files)]) + typed * shapes
    for case in programs:
        with open_context(Settings().allowing(case.spec.time_allowance), progress) as own:
            found.append(read_program(case, own))
    if not shapes:
        _require_readable(typed, progress)
        found.insert(0, ([*map(Candidate, typed)], []))
    candidates = [each for own_cases, _ in found for each in own_cases]
    addition = add_to_matrix(candidates, suite, Path(matrix) if matrix else None)
    return replace(addition, left_out=tuple(line for _, lines in found for line in lines))


def _require_readable(cases: Sequence[Case], progress: Report | None) -> None:
    """A file that cannot be read would stop every later run of its suite."""
    if files := [case for case in cases if isinstance(case.spec, Imported)]:
        with open_context(Settings(), progress) as context:
            context.require_compiler()
            for case in files:
                require_readable(case, context)


def remove_cases(
    cases: Cases | None = None,
    *,
    suite: Names = (),
    keyword: str = "",
    matrix: PathLike | None = None,
) -> Removal:
    """Stop tracking cases, keeping the matrix's comments and its layout."""
    if not cases and not keyword.strip():
        raise UsageError("name the cases to remove, or choose them with -k")
    path = Path(matrix) if matrix else None
    return remove_from_matrix(expand_cases(cases or ()), keyword, split_list(suite), path)


def init(
    *, workflow: bool | None = None, action: str | None = None, all_suites: bool = False
) -> Setup:
    """Start a tracked.toml in the current folder. No file is overwritten."""
    return set_up(bool(workflow or action), action, all_suites)
