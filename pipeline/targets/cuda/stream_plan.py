"""STREAM's kernels on a GPU."""

from dataclasses import dataclass

from ...core.assets import render_mlir
from ...core.sizes import ceil_div
from ...core.tensors import TensorType
from ...ir.work.interface import Interface
from ...ir.work.task import Task
from ..cpu.stream_plan import STREAM_DTYPES
from ..rewriting import specialise
from .plan import CudaKernelPlan, Launch

_THREAD_BYTES = 16


@dataclass(frozen=True)
class StreamPlan(CudaKernelPlan):
    kernel: str
    buffer: TensorType
    scalar: float
    threads: int

    @property
    def operands(self) -> list[str]:
        return ["a", "b"] if self.kernel in ("add", "triad") else ["a"]

    @property
    def name(self) -> str:
        return f"ukbench_stream_{self.kernel}_{self.buffer.dtype}_block_{self.threads}"

    @property
    def interface(self) -> Interface:
        arguments = dict.fromkeys(self.operands, self.buffer)
        return Interface(arguments, {"c": self.buffer}, [*self.operands, "c"])

    @property
    def launches(self) -> list[Launch]:
        blocks = ceil_div(self.buffer.nbytes, _THREAD_BYTES * self.threads)
        return [Launch("", self.operands, "c", self.buffer, blocks, self.threads)]

    def definition_mlir(self) -> str:
        return render_mlir("tasks/stream", kernel=self.kernel, type=self.buffer, scalar=self.scalar)

    def cuda_source(self, symbol: str) -> str:
        macros = {
            "KERNEL_NAME": symbol,
            "ELEMENT": self.buffer.element.c_name,
            "THREADS": self.threads,
            "ADDS": len(self.operands) - 1,
            **({"SCALAR": self.scalar.hex()} if self.kernel in ("scale", "triad") else {}),
        }
        return specialise("stream.cu", macros, {"COUNT": self.buffer.size})


def plan_stream(task: Task, threads: int) -> StreamPlan:
    buffer, scalar = next(iter(task.results), None), float(dict(task.numbers).get("scalar", 0))
    if not buffer or buffer.dtype not in STREAM_DTYPES:
        raise task.signature_mismatch
    plan = StreamPlan(task.name.removeprefix("stream_"), buffer, scalar, threads)
    task.require(plan.interface, "scalar")
    return plan
