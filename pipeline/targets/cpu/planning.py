"""Picks the CPU kernel for each kind of work that the rewrite finds."""

from collections.abc import Callable, Mapping

from ...core.variants import KernelParameters
from ...ir.work.attention import Attention
from ...ir.work.contraction import Contraction
from ...ir.work.interface import LeftToCompilerError
from ...ir.work.kinds import Work
from ...ir.work.task import Task
from .attention_plan import plan_attention
from .families import Family
from .matmul_plan import plan_matmul
from .paged_plan import PAGED_TASKS, plan_paged
from .plan import CpuKernelPlan, TunablePlan
from .probe_plan import PROBE_TASKS, plan_probe
from .stream_plan import STREAM_TASKS, plan_stream
from .tiles_plan import TILE_TASKS, plan_tiles

_TASKS: dict[str, Callable[[Task, Family, int], CpuKernelPlan]] = {
    **dict.fromkeys(PAGED_TASKS, plan_paged),
    **dict.fromkeys(TILE_TASKS, plan_tiles),
    **dict.fromkeys(STREAM_TASKS, plan_stream),
    **dict.fromkeys(PROBE_TASKS, plan_probe),
}


def plan_tuned_kernel(
    work: Work, family: Family, threads: int, tunings: Mapping[str, KernelParameters]
) -> CpuKernelPlan:
    plan = plan_kernel(work, family, threads)
    if isinstance(plan, TunablePlan) and plan.problem in tunings:
        return plan.adjusted(tunings[plan.problem]) or plan
    return plan


def plan_kernel(work: Work, family: Family, threads: int) -> CpuKernelPlan:
    if isinstance(work, Contraction):
        return plan_matmul(work, family, threads)
    if isinstance(work, Attention):
        return plan_attention(work, family, threads)
    if work.name not in _TASKS:
        names = ", ".join(_TASKS)
        raise LeftToCompilerError(f"there is no ukernel {work.name!r}; there are {names}")
    return _TASKS[work.name](work, family, threads)
