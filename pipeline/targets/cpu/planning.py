"""Picks the CPU kernel for each kind of work that the rewrite finds."""

import re
from collections.abc import Callable, Mapping
from typing import get_args

from ...core.errors import UsageError
from ...core.parameters import Parameter, Values, choice, integer
from ...core.variants import KernelParameters
from ...ir.work.attention import Attention
from ...ir.work.contraction import Contraction
from ...ir.work.convolution import Convolution
from ...ir.work.interface import LeftToCompilerError
from ...ir.work.kinds import Dynamic, Work
from ...ir.work.quantised import QuantisedContraction
from ...ir.work.rowwise import Rowwise
from ...ir.work.task import Task
from ..paged_tasks import PAGED_TASKS
from .attention_plan import plan_attention
from .attention_tiling import Tiling
from .convolution_plan import plan_convolution
from .dynamic_plan import plan_dynamic
from .families import Family
from .grouped_plan import GROUPED_TASKS, plan_grouped
from .matmul_blocking import Kernel
from .matmul_plan import plan_matmul
from .paged_plan import plan_paged
from .plan import CpuKernelPlan, TunablePlan
from .probe_plan import PROBE_TASKS, plan_probe
from .quantised_plan import QuantisedKernel, plan_quantised
from .rowwise_plan import plan_rowwise
from .stream_plan import STREAM_TASKS, plan_stream
from .tiles_plan import TILE_TASKS, plan_tiles


def _tile(given: object) -> str:
    if not re.fullmatch(r"[1-9][0-9]{0,2}x[1-9][0-9]{0,2}", text := str(given).lower()):
        raise UsageError("must be rows x columns, as in 6x64")
    return text


# What `tune` searches, as options of the target. Ascend's options have the names tile_m and tile_n.
KERNEL_OPTIONS = (
    Parameter("kernel", choice("matmul kernel", (*get_args(Kernel), *get_args(QuantisedKernel)))),
    Parameter("tile", _tile),
    *(Parameter(x, integer()) for x in ("block_m", "block_n", "block_k", *Tiling._fields, "heads")),
)


def parameters_by_hand(config: Values) -> KernelParameters:
    given = {x.name: config[x.name] for x in KERNEL_OPTIONS if x.name in config}
    if tile := given.pop("tile", None):
        given["tile_m"], given["tile_n"] = map(int, tile.split("x"))
    return given


_TASKS: dict[str, Callable[[Task, Family, int], CpuKernelPlan]] = {
    **dict.fromkeys(PAGED_TASKS, plan_paged),
    **dict.fromkeys(TILE_TASKS, plan_tiles),
    **dict.fromkeys(GROUPED_TASKS, plan_grouped),
    **dict.fromkeys(STREAM_TASKS, plan_stream),
    **dict.fromkeys(PROBE_TASKS, plan_probe),
}


def plan_tuned_kernel(
    work: Work,
    family: Family,
    threads: int,
    tunings: Mapping[str, KernelParameters],
    by_hand: KernelParameters,
) -> CpuKernelPlan:
    plan = plan_kernel(work, family, threads)
    if not isinstance(plan, TunablePlan):
        return plan
    if plan.problem in tunings:
        return plan.adjusted(tunings[plan.problem]) or plan
    return plan.set_by_hand(by_hand)


def plan_kernel(work: Work, family: Family, threads: int) -> CpuKernelPlan:
    if isinstance(work, Contraction):
        return plan_matmul(work, family, threads)
    if isinstance(work, QuantisedContraction):
        return plan_quantised(work, family, threads)
    if isinstance(work, Attention):
        return plan_attention(work, family, threads)
    if isinstance(work, Convolution):
        return plan_convolution(work, family, threads)
    if isinstance(work, Rowwise):
        return plan_rowwise(work, family, threads)
    if isinstance(work, Dynamic):
        return plan_dynamic(work, family, threads)
    if work.name not in _TASKS:
        names = ", ".join(_TASKS)
        raise LeftToCompilerError(f"there is no ukernel {work.name!r}; there are {names}")
    return _TASKS[work.name](work, family, threads)
