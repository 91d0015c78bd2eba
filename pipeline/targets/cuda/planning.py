"""Picks the CUDA kernel for each kind of work that the rewrite finds."""

from ...ir.work.attention import Attention
from ...ir.work.contraction import Contraction
from ...ir.work.interface import LeftToCompilerError
from ...ir.work.kinds import Dynamic, Work
from ...ir.work.quantised import QuantisedContraction
from ...ir.work.task import Task
from ..cpu.stream_plan import STREAM_TASKS
from .attention_plan import PAGED_TASK, plan_attention, plan_paged
from .matmul_plan import plan_matmul
from .plan import MAX_BLOCKS, CudaKernelPlan
from .stream_plan import plan_stream


def plan_kernel(work: Work, capability: int, block: int, uses_wgmma: bool) -> CudaKernelPlan:
    plan: CudaKernelPlan
    if isinstance(work, Contraction):
        plan = plan_matmul(work, capability, uses_wgmma)
    elif isinstance(work, Attention):
        plan = plan_attention(work, capability)
    elif isinstance(work, Task) and work.name == PAGED_TASK:
        plan = plan_paged(work, capability)
    elif isinstance(work, Task) and work.name in STREAM_TASKS:
        plan = plan_stream(work, block)
    elif isinstance(work, Dynamic):
        raise LeftToCompilerError("it has dynamic sizes")
    elif isinstance(work, QuantisedContraction):
        raise LeftToCompilerError("no CUDA ukernel reads quantised weights")
    else:
        raise LeftToCompilerError("the CUDA ukernels are for matmul, fused attention and STREAM")
    if any(launch.blocks > MAX_BLOCKS for launch in plan.launches):
        raise LeftToCompilerError(f"it needs more than the {MAX_BLOCKS} blocks of a grid")
    return plan
