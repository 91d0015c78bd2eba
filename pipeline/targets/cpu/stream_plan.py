"""STREAM's kernels, and how their buffers are split among the threads."""

from dataclasses import dataclass

from ...core.assets import render_mlir
from ...core.sizes import ceil_div, round_up
from ...core.tensors import TensorType
from ...ir.work.interface import Interface
from ...ir.work.task import Task
from ..rewriting import specialise
from .families import Family
from .plan import CpuKernelPlan

STREAM_TASKS = ("stream_copy", "stream_scale", "stream_add", "stream_triad")
STREAM_DTYPES = ("f32", "f64")
# From this size on, the buffers outgrow a core's caches, so C is written with non-temporal stores.
_BYPASS_FROM_BYTES = 64 << 20
# Streaming this much takes about as long as waking another worker.
_BYTES_PER_THREAD = 128 << 10
# Blocks this short let other workers take over the share of one that is held up.
_MAX_BLOCK_BYTES = 4 << 20
_PAGE_BYTES = 4096


@dataclass(frozen=True)
class StreamPlan(CpuKernelPlan):
    kernel: str
    buffer: TensorType
    scalar: float
    passes: int
    threads: int
    family: Family

    is_spaced = True

    @property
    def operands(self) -> str:
        return "ab" if self.kernel in ("add", "triad") else "a"

    @property
    def bypasses_cache(self) -> bool:
        return (len(self.operands) + 1) * self.buffer.nbytes >= _BYPASS_FROM_BYTES

    @property
    def block(self) -> int:
        size = self.buffer.nbytes
        threads = min(self.threads, ceil_div(size * self.passes, _BYTES_PER_THREAD))
        # With several passes, each thread gets one block: a smaller block would be measured in a
        # faster cache than the whole buffer fits in.
        count = threads if self.passes > 1 else round_up(ceil_div(size, _MAX_BLOCK_BYTES), threads)
        return self.buffer.element.count_in(round_up(ceil_div(size, count), _PAGE_BYTES))

    @property
    def name(self) -> str:
        stores = "_nontemporal" * self.bypasses_cache
        return f"ukbench_stream_{self.kernel}_{self.buffer.dtype}{stores}_{self.family.name}"

    @property
    def workgroups(self) -> int:
        return ceil_div(self.buffer.size, self.block)

    @property
    def interface(self) -> Interface:
        arguments = dict.fromkeys(self.operands, self.buffer)
        return Interface(arguments, {"c": self.buffer}, ["a", self.operands[-1], "c"])

    def definition_mlir(self) -> str:
        return render_mlir("tasks/stream", kernel=self.kernel, type=self.buffer, scalar=self.scalar)

    def c_source(self, symbol: str) -> str:
        macros = {
            "KERNEL_NAME": symbol,
            "ELEMENT": self.buffer.element.c_name,
            "VECTOR_BYTES": self.family.vector_bytes,
            "ADDS": len(self.operands) - 1,
            "BYPASSES": int(self.bypasses_cache),
            **({"SCALAR": self.scalar.hex()} if self.kernel in ("scale", "triad") else {}),
        }
        sizes = {"COUNT": self.buffer.size, "BLOCK": self.block, "PASSES": self.passes}
        return specialise("stream.c", macros, sizes)


def plan_stream(task: Task, family: Family, threads: int) -> StreamPlan:
    buffer, numbers = next(iter(task.results), None), dict(task.numbers)
    passes, scalar = numbers.get("passes", 1), float(numbers.get("scalar", 0))
    if not buffer or buffer.dtype not in STREAM_DTYPES or not isinstance(passes, int) or passes < 1:
        raise task.signature_mismatch
    plan = StreamPlan(task.name.removeprefix("stream_"), buffer, scalar, passes, threads, family)
    task.require(plan.interface, "scalar", *numbers.keys() & {"passes"})
    return plan
