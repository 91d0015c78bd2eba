"""`ukbench.run`."""

import contextlib
import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from ..core.errors import UsageError
from ..core.files import open_for_reading
from ..diagnose.soak.drawing import require_drawable, with_soak_defaults
from ..diagnose.soak.soaking import SHRUNK_FOLDER, Soak
from ..gate.base_side import open_base
from ..matrix.kernels import Kernels
from ..matrix.selection import Selection
from ..remote.bundles.opening import bundle_named, open_bundle
from ..remote.cluster.connecting import connect
from ..results.file import COMPARISON_FILE, Results
from ..runner.folders import BASE_FOLDER, claim_folder, newest_folder
from ..runner.planning import open_plan
from ..runner.resuming import earlier_run, require_work_left
from ..runner.running import run_plan
from ..runner.side_by_side import (
    IreeDirs,
    parse_builds,
    parse_threads,
    with_builds,
    with_over,
    with_threads,
)
from ..toolchain.context import Report, open_context
from ..toolchain.settings import Settings
from ..workloads.cases import Cases
from .aliases import Names, PathLike


def run(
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
    baselines: bool = False,
    check_only: bool = False,
    compile_only: bool = False,
    seed: int = Settings.seed,
    check_runs: int | None = None,
    flakes: int | None = None,
    soak: int | str | None = None,
    budget: float = Settings.budget,
    loads: int | None = None,
    warmup: int | None = None,
    loops: int | None = None,
    cache: str | None = None,
    roofline: bool = True,
    dispatches: bool | None = None,
    threads: int | str | Sequence[int] | None = None,
    timeout: float = Settings.timeout,
    iree_dir: IreeDirs | None = None,
    over: str | None = None,
    peano_dir: PathLike | None = None,
    vitis_dir: PathLike | None = None,
    cache_dir: PathLike | None = None,
    rebuild: bool = False,
    tuning: bool = True,
    out: PathLike | None = None,
    mlir: PathLike | None = None,
    resume: bool = False,
    scheduler: str | None = None,
    base_ref: str | None = None,
    base_iree_dir: PathLike | None = None,
    time_unchanged: bool = False,
    progress: Report | None = None,
) -> Results:
    """Compile, check and time `cases`, or else the default suite. A failing row raises nothing.

    With `base_ref`, that commit's results are left in the folder `base-ref`, for `compare`.
    """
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
    one_build, builds = parse_builds(iree_dir)
    counts = parse_threads(threads)
    settings = Settings(
        baselines=baselines,
        check_only=check_only or (soak is not None and not compile_only),
        compile_only=compile_only,
        seed=seed,
        check_runs=check_runs,
        flakes=flakes,
        budget=budget,
        loads=loads,
        warmup=warmup,
        loops=loops,
        cache=cache,
        roofline=roofline,
        dispatches=dispatches,
        threads=max(counts, default=None),
        timeout=timeout,
        iree_dir=Path(one_build) if one_build else None,
        peano_dir=peano_dir,
        vitis_dir=vitis_dir,
        cache_dir=cache_dir,
        rebuild=rebuild,
        tuning=tuning,
    )
    if base_ref is None and (base_iree_dir or time_unchanged):
        raise UsageError("--base-iree-dir and --time-unchanged are for a run with --base-ref")
    base = None if base_ref is None else _BaseRef(base_ref, _path(base_iree_dir), time_unchanged)
    soaking = None if soak is None else Soak.parse(soak)
    if soaking:
        others: dict[str, object] = {"--mlir": mlir, "--resume": resume, "--scheduler": scheduler}
        others |= {"--base-ref": base_ref, "--baselines": baselines, "--shard": shard}
        others["a bundle"] = bundle_named(cases)
        if other := next(filter(others.get, others), None):
            raise UsageError(f"--soak and {other} exclude each other")
        selection = with_soak_defaults(selection)
    request = _Request(
        _path(out), _path(mlir), resume, scheduler, base, builds, counts, over, soaking
    )
    return _run(selection, settings, request, progress)


@dataclasses.dataclass(frozen=True)
class _BaseRef:
    ref: str
    iree_dir: Path | None
    time_unchanged: bool


class _Request(NamedTuple):
    out: Path | None
    module: Path | None
    resume: bool
    scheduler: str | None
    base_ref: _BaseRef | None
    builds: Mapping[str, Path]
    thread_counts: Sequence[int]
    over: str | None
    soak: Soak | None


def _path(given: PathLike | None) -> Path | None:
    return Path(given) if given else None


def _run(
    selection: Selection, settings: Settings, request: _Request, progress: Report | None
) -> Results:
    out, module, resume, scheduler, base_ref, builds, thread_counts, over, soak = request
    file = bundle_named(selection.cases)
    if is_newest := resume and not out:
        out = newest_folder()
    if file and (module or scheduler):
        raise UsageError(f"{file} runs as it is and where it is, without --mlir or --scheduler")
    if base_ref and (file or scheduler):
        raise UsageError(
            "--base-ref builds and times both sides here, so not a bundle or a cluster"
        )
    if (builds or thread_counts[1:]) and (file or base_ref or scheduler):
        what = "named builds" if builds else "several --threads"
        raise UsageError(f"{what} run only here, and without a bundle or --base-ref")
    if scheduler and over:
        raise UsageError("--over and --scheduler exclude each other")
    with contextlib.ExitStack() as stack:
        # The threads of a cluster's rows are those of its workers.
        own = dataclasses.replace(settings, threads=None) if scheduler else settings
        context = stack.enter_context(open_context(own, progress))
        context = dataclasses.replace(context, settings=settings)
        base = base_ref and stack.enter_context(
            open_base(base_ref.ref, selection, base_ref.iree_dir, context)
        )
        if file:
            stream = stack.enter_context(open_for_reading(file))
            plan, context = stack.enter_context(open_bundle(stream, str(file), selection, context))
        else:
            context.require_compiler()
            plan = stack.enter_context(open_plan(selection, module, context))
        plan = with_threads(with_builds(plan, builds, context), thread_counts)
        plan = plan if scheduler else with_over(plan, over, settings.baselines)
        spread = stack.enter_context(connect(scheduler, context)) if scheduler else None
        if soak:
            require_drawable(plan.jobs)
        # The gate may be all that is left.
        if is_newest and out and (not base or (out / COMPARISON_FILE).exists()):
            require_work_left(out, plan, context)
        earlier = earlier_run(out, plan, context) if resume and out else None
        inputs = [file] if file else plan.input_files
        also = [SHRUNK_FOLDER] * bool(soak)
        folder = stack.enter_context(claim_folder(out, context.report, inputs, also, resume))
        if not (base and base_ref):
            return run_plan(plan, folder, context, earlier, soak.evaluate if soak else spread)
        base.build(plan)
        if not base_ref.time_unchanged:
            plan = dataclasses.replace(plan, due_for_timing=base.due_for_timing)
        results = run_plan(plan, folder, context, earlier)
        base.finish(results, folder / BASE_FOLDER)
        return results
