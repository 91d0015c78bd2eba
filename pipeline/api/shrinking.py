"""`ukbench.shrink`."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from ..diagnose.shrink.shrinking import Shrunk, shrink_plan
from ..matrix.kernels import Kernels
from ..matrix.selection import Selection
from ..runner.planning import open_plan
from ..toolchain.context import Report, open_context
from ..toolchain.settings import Settings, require_seconds
from ..workloads.cases import Cases
from .aliases import Names, PathLike

DEFAULT_TIME_LIMIT = 600.0


def shrink(
    cases: Cases | None = None,
    *,
    out: PathLike,
    time_limit: float = DEFAULT_TIME_LIMIT,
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
    mlir: PathLike | None = None,
    compile_only: bool = False,
    seed: int = Settings.seed,
    check_runs: int | None = None,
    threads: int | None = None,
    timeout: float = Settings.timeout,
    iree_dir: PathLike | None = None,
    peano_dir: PathLike | None = None,
    vitis_dir: PathLike | None = None,
    cache_dir: PathLike | None = None,
    rebuild: bool = False,
    tuning: bool = True,
    progress: Report | None = None,
) -> Shrunk:
    """Shrink the first row that fails. On Ctrl-C it returns the best case so far.

    Raises UsageError if no row fails.
    """
    require_seconds("--time-limit", time_limit)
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
    settings = Settings(
        check_only=not compile_only,
        compile_only=compile_only,
        seed=seed,
        check_runs=check_runs,
        threads=threads,
        timeout=timeout,
        iree_dir=iree_dir,
        peano_dir=peano_dir,
        vitis_dir=vitis_dir,
        cache_dir=cache_dir,
        rebuild=rebuild,
        tuning=tuning,
    )
    with open_context(settings, progress) as context:
        context.require_compiler()
        with open_plan(selection, Path(mlir) if mlir else None, context) as plan:
            return shrink_plan(plan, Path(out), time_limit, context)
