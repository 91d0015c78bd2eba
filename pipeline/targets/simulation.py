"""A target whose rows run on the host's CPU, in place of a device."""

import dataclasses
from pathlib import Path
from typing import ClassVar

from ..core.errors import RowError
from ..core.parameters import Values
from ..core.tensors import Signature
from ..executors import Executor, WorkerExecutor
from ..executors.bindings import ModuleProgram
from ..ir.sources import Source
from ..toolchain.context import Context
from ..toolchain.iree import bundled_toolchain
from ..workloads import Workload
from .cpu.target import DRIVER, topology_flag
from .target import BINARY_FILE, Artifact, Target

# IREE's own frames, beside a workgroup's buffers.
_SPARE_STACK_BYTES = 256 << 10


class HostedTarget(Target):
    # A device's local buffers live on a worker's stack.
    stack_bytes: ClassVar[int]

    @property
    def stack_flag(self) -> str:
        return f"--iree-llvmcpu-stack-allocation-limit={self.stack_bytes}"

    def workload_of(self, source: Source) -> Workload:
        if source.workload is None:
            raise RowError("unsupported", f"{self.name} plans a case, so it takes no MLIR file")
        return source.workload

    def own_context(self, context: Context) -> Context:
        """--iree-dir names a build for `cpu`, or for real hardware."""
        return dataclasses.replace(context, toolchain=bundled_toolchain())

    def executor(
        self,
        artifact: Artifact,
        config: Values,
        folder: Path,
        signature: Signature,
        context: Context,
    ) -> Executor:
        binary, flags = folder.absolute() / BINARY_FILE, self._runtime_flags(context)
        program = ModuleProgram(binary, DRIVER, flags, signature)
        return WorkerExecutor(program, signature, context)

    def run_flags(self, config: Values, context: Context) -> list[str]:
        return [f"--device={DRIVER}", *self._runtime_flags(context)]

    def benchmark_flags(self, config: Values, context: Context) -> list[str]:
        return []

    def _runtime_flags(self, context: Context) -> tuple[str, ...]:
        stack_bytes = self.stack_bytes + _SPARE_STACK_BYTES
        return topology_flag(context), f"--task_worker_stack_size={stack_bytes}"
