"""The matmul task of a graph, which reads its tiles where they lie in the graph's tensors."""

from dataclasses import dataclass

from ...core.assets import render_mlir
from ...core.tensors import TensorType
from ...ir.work.contraction import from_loops
from ...ir.work.interface import Interface, ValueType
from ...ir.work.task import Task
from ..rewriting import specialise
from .families import Family
from .matmul_plan import MatmulPlan, plan_matmul
from .plan import CpuKernelPlan

TILE_TASKS = ("tile_products", "tile_products_into")


@dataclass(frozen=True)
class TilesPlan(CpuKernelPlan):
    matmul: MatmulPlan
    # The tensor that holds all the graph's tiles.
    whole: TensorType
    in_place: bool
    family: Family

    @property
    def name(self) -> str:
        return f"{self.matmul.name}_task"

    @property
    def workgroups(self) -> int:
        return self.matmul.workgroups

    @property
    def interface(self) -> Interface:
        arguments: dict[str, ValueType] = dict.fromkeys(
            "abc" if self.in_place else "ab", self.whole
        )
        result = self.whole if self.in_place else self.matmul.contraction.c
        return Interface({**arguments, "first": "index"}, {"c": result}, ["a", "b", "first", "c"])

    def definition_mlir(self) -> str:
        part = self.matmul.contraction.c
        return render_mlir("tasks/tiles", whole=self.whole, part=part, in_place=self.in_place)

    def c_source(self, symbol: str) -> str:
        macros = {"TASK_NAME": symbol, "IN_PLACE": int(self.in_place)}
        return self.matmul.c_source(f"{symbol}_tiles") + specialise("tile_products.c", macros, {})


def plan_tiles(task: Task, family: Family, threads: int) -> TilesPlan:
    whole, in_place = next(iter(task.arguments), ""), task.name == "tile_products_into"
    if not isinstance(whole, TensorType) or len(whole.shape) != 3 or len(task.results) != 1:
        raise task.signature_mismatch
    tiles = dict(task.numbers).get("tiles") if in_place else next(iter(task.results[0].shape), 0)
    _, rows, columns = whole.shape
    if whole.dtype != "f32" or rows != columns or not isinstance(tiles, int) or tiles < 1:
        raise task.signature_mismatch
    part = TensorType((tiles, rows, columns), "f32")
    work = from_loops([part] * 3, [[0, 1, 3], [0, 3, 2], [0, 1, 2]], accumulate=False)
    plan = TilesPlan(plan_matmul(work, family, threads), whole, in_place, family)
    task.require(plan.interface, *["tiles"] * in_place)
    return plan
