"""A grouped matmul: one of the matmul kernels, on blocks whose rows show only at the call."""

from dataclasses import dataclass, replace

from ...core.assets import render_mlir
from ...core.sizes import ceil_div, round_up
from ...core.tensors import TensorType
from ...ir.work.contraction import Contraction, Strides
from ...ir.work.interface import Interface
from ...ir.work.task import Task
from ...workloads.grouped_matmul.problem import GROUPED_DTYPES, GroupedProblem
from .families import Family
from .matmul_blocking import Kernel, default_blocking
from .matmul_plan import MatmulPlan
from .plan import CpuKernelPlan

GROUPED_TASKS = ("grouped_matmul",)
# Up to this many rows for each expert on average, its weights are read in place.
_FEW_ROWS = 12
# The kernel has code for each height of a tile, up to this.
_MAX_TILE_M = 8


@dataclass(frozen=True)
class GroupedPlan(CpuKernelPlan):
    op: GroupedProblem
    # Its batch is the most blocks of rows that the groups can make.
    matmul: MatmulPlan
    family: Family
    is_spaced = True

    @property
    def name(self) -> str:
        return self.matmul.name.replace("matmul", "grouped", 1)

    @property
    def workgroups(self) -> int:
        return self.matmul.workgroups

    @property
    def interface(self) -> Interface:
        signature = self.op.signature
        arguments = dict(zip(("a", "b", "ends"), signature.inputs, strict=True))
        return Interface(arguments, {"c": signature.results[0]}, [*arguments, "c"])

    def definition_mlir(self) -> str:
        return render_mlir("tasks/grouped", op=self.op)

    def c_source(self, symbol: str) -> str:
        sizes = f"#define EXPERTS {self.op.E}ul\n#define TOTAL_ROWS {self.op.M}ul\n"
        return f'{sizes}#define ENTRY_POINT "matmul_grouped.h"\n{self.matmul.c_source(symbol)}'


def plan_grouped(task: Task, family: Family, threads: int) -> GroupedPlan:
    op = _read_problem(task)
    (a, b, _), (c,) = op.signature.inputs, op.signature.results
    active = min(op.E, op.M)
    mean = ceil_div(op.M, active)
    kernel: Kernel = "packed" if mean > _FEW_ROWS else "dots" if op.transpose_b else "rows"
    # Routing is uneven, and an expert with a second block has its weights read twice.
    rows = min(op.M, max(2 * mean, 4))
    weights = Strides(op.N * op.K, *((1, op.K) if op.transpose_b else (op.N, 1)))
    strides = (Strides(0, op.K, 1), weights, Strides(0, op.N, 1))
    work = Contraction(active, rows, op.N, op.K, a, b, c, *strides, accumulate=False)
    blocking = default_blocking(work, kernel, replace(family, matrix_tile=None), threads)
    if blocking.tile_m > _MAX_TILE_M:
        blocking = blocking._replace(
            tile_m=family.tile_m, block_m=round_up(blocking.block_m, family.tile_m)
        )
    blocks = active + (op.M - active) // blocking.block_m
    work = replace(work, batch=blocks, m=blocking.block_m)
    matmul = MatmulPlan(work, family, threads, kernel, blocking, range(1, work.m + 1))
    plan = GroupedPlan(op, matmul, family)
    task.require(plan.interface, "transpose_b")
    return plan


def _read_problem(task: Task) -> GroupedProblem:
    is_transposed = bool(dict(task.numbers).get("transpose_b"))
    match task.arguments, task.results:
        case (TensorType((m, k), dtype), TensorType((experts, _, _)), _), (TensorType((_, n)),):
            if dtype in GROUPED_DTYPES and min(experts, m, n, k) > 0:
                return GroupedProblem(experts, m, n, k, dtype, is_transposed)
    raise task.signature_mismatch
