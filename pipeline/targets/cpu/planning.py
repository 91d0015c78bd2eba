"""Picks the CPU kernel for each kind of work that the rewrite finds."""

from ...lowering.attention import Attention
from ...lowering.contraction import Contraction
from ...lowering.kernel import LeftToCompilerError
from ...lowering.work import Work
from .attention_plan import plan_attention
from .families import Family
from .matmul_plan import plan_matmul
from .paged_plan import PAGED_TASKS, plan_paged
from .plan import Plan
from .tiles_plan import TILE_TASKS, plan_tiles


def plan_kernel(work: Work, family: Family, threads: int) -> Plan:
    if isinstance(work, Contraction):
        return plan_matmul(work, family, threads)
    if isinstance(work, Attention):
        return plan_attention(work, family, threads)
    if work.name in PAGED_TASKS:
        return plan_paged(work, family, threads)
    if work.name in TILE_TASKS:
        return plan_tiles(work, family, threads)
    names = ", ".join([*PAGED_TASKS, *TILE_TASKS])
    raise LeftToCompilerError(f"there is no ukernel {work.name!r}; there are {names}")
