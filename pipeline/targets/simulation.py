"""Runs a simulated target's modules on the host's CPU, in place of its device."""

from dataclasses import dataclass

from ..core.errors import RowError
from ..core.parameters import Values
from ..executors import Executor, WorkerExecutor
from ..executors.bindings import ModuleProgram
from ..ir.sources import Source
from ..results.rows import CheckLevel
from ..toolchain.context import Context
from ..workloads import Workload
from .cpu.runner import DRIVER, topology_flag
from .runner import Binary, DeviceRunner

# IREE's own frames, beside a workgroup's buffers.
_SPARE_STACK_BYTES = 256 << 10


def stack_flag(stack_bytes: int) -> str:
    """For iree-compile, which otherwise refuses the device's local buffers."""
    return f"--iree-llvmcpu-stack-allocation-limit={stack_bytes}"


def workload_of(source: Source, target: str) -> Workload:
    """For a compiler that plans from a case's parameters, and does not read its MLIR."""
    if source.workload is None:
        raise RowError(
            "unsupported",
            f"{target} plans a case, so it takes no MLIR file and does not model this one",
        )
    return source.workload


@dataclass
class SimulationRunner(DeviceRunner):
    checked: CheckLevel = "simulation"
    # The size of the device's local buffers, which live on a worker's stack here.
    stack_bytes: int = 0

    def executor(self, binary: Binary, context: Context) -> Executor:
        program = ModuleProgram(binary.path, DRIVER, self.runtime_flags(context), binary.signature)
        return WorkerExecutor(program, binary.signature, context)

    def run_flags(self, config: Values, context: Context) -> list[str]:
        return [f"--device={DRIVER}", *self.runtime_flags(context)]

    def benchmark_flags(self, config: Values, context: Context) -> list[str]:
        return []

    def runtime_flags(self, context: Context) -> tuple[str, ...]:
        stack_bytes = self.stack_bytes + _SPARE_STACK_BYTES
        return topology_flag(context), f"--task_worker_stack_size={stack_bytes}"
