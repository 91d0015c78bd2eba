"""`ukbench.tune`."""

from collections.abc import Callable, Mapping, Sequence

from ..core.runtimes import PREBUILT
from ..core.variants import CUSTOM
from ..matrix.selection import Selection
from ..runner.planning import open_plan
from ..targets import HOST
from ..toolchain.context import Report, open_context
from ..toolchain.settings import Settings
from ..tuning.searching import Tuned, tune_case
from ..workloads.cases import Cases
from .aliases import Names, PathLike

DEFAULT_TUNING_BUDGET = 60.0


def tune(
    cases: Cases | None = None,
    *,
    budget: float = DEFAULT_TUNING_BUDGET,
    suite: Names = (),
    keyword: str = "",
    matrix: PathLike | None = None,
    config: Mapping[str, object] | None = None,
    compile_flags: str | Sequence[str] = (),
    threads: int | None = None,
    timeout: float = Settings.timeout,
    cache_dir: PathLike | None = None,
    progress: Report | None = None,
    finished: Callable[[Tuned], None] = lambda _: None,
) -> list[Tuned]:
    """Search each case's CPU ukernels for `budget` seconds, and store what wins."""
    selection = Selection(
        cases=cases,
        target=HOST.name,
        ukernels=CUSTOM.name,
        runtime=PREBUILT,
        suite=suite,
        keyword=keyword,
        matrix=matrix,
        config=config or {},
        compile_flags=compile_flags,
    )
    settings = Settings(
        budget=budget,
        check_runs=2,
        dispatches=False,
        threads=threads,
        timeout=timeout,
        cache_dir=cache_dir,
    )
    with open_context(settings, progress) as context:
        context.require_compiler()
        with open_plan(selection, None, context) as plan:
            outcomes = []
            for index, job in enumerate(plan.jobs):
                context.report(f"[{index + 1}/{len(plan.jobs)}] tuning {job.case} on {job.target}")
                outcomes.append(tune_case(job, plan, budget, context))
                finished(outcomes[-1])
    return outcomes
