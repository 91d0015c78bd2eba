"""The kernels that measure the roofline's ceilings."""

from dataclasses import dataclass

from ...core.assets import render_mlir
from ...core.tensors import TensorType
from ...ir.work.interface import Interface
from ...ir.work.task import Task
from ..rewriting import specialise
from .families import Family
from .plan import CpuKernelPlan

# For each probe: its input type in vector.h, and the macro for any instruction of its own.
_PEAKS = {
    "peak_f32": ("F32",),
    "peak_i32": ("I32",),
    "peak_i8": ("I8",),
    "peak_f64": ("F32", "PEAK_F64"),
    "peak_bf16": ("F32", "PEAK_BF16"),
}
PROBE_TASKS = (*_PEAKS, "read")


@dataclass(frozen=True)
class ProbePlan(CpuKernelPlan):
    task: str
    # The input, which has a row for each workgroup.
    values: TensorType
    # The number of products for a peak probe, and of passes for the read probe.
    count: int
    family: Family

    is_spaced = True

    @property
    def name(self) -> str:
        return f"ukbench_{self.task}_{self.family.name}"

    @property
    def workgroups(self) -> int:
        return self.values.shape[0]

    @property
    def interface(self) -> Interface:
        totals = TensorType((self.workgroups,), "i32")
        return Interface(
            {"values": self.values.of("i32")}, {"totals": totals}, ["values", "totals"]
        )

    def definition_mlir(self) -> str:
        types = {"argument": self.values, "result": self.interface.results["totals"]}
        return render_mlir("workloads/probe", **types, kernel=self.task, numbers={})

    def c_source(self, symbol: str) -> str:
        dtype, *marks = _PEAKS.get(self.task, ("I32",))
        macros = {
            "KERNEL_NAME": symbol,
            "VECTOR_BYTES": self.family.vector_bytes,
            "DEPTH_GROUP": self.family.depth_group(dtype.lower()),
            **dict.fromkeys([f"INPUT_{dtype}", *marks], ""),
        }
        if self.task == "read":
            sizes = {"BLOCK": self.values.shape[1], "PASSES": self.count}
            return specialise("probe_read.c", macros, sizes)
        # The probe keeps as many independent sums as the registers hold, to hide the latency.
        has_32_registers = self.family.vector_bytes == 64 or self.family.architecture == "aarch64"
        sizes = {"PRODUCTS": self.count, "SUMS": 24 if has_32_registers else 12}
        return specialise("probe_peak.c", macros, sizes)


def plan_probe(task: Task, family: Family, threads: int) -> ProbePlan:
    attribute = "passes" if task.name == "read" else "products"
    values, count = next(iter(task.arguments), ""), dict(task.numbers).get(attribute)
    if not isinstance(values, TensorType) or len(values.shape) != 2 or not isinstance(count, int):
        raise task.signature_mismatch
    if task.name != "read" and values.shape[1] != 2:
        raise task.signature_mismatch
    plan = ProbePlan(task.name, values, count, family)
    task.require(plan.interface, attribute)
    return plan
