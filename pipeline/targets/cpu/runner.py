"""Runs binaries and baselines on the host's CPU."""

import contextlib
import platform
from collections.abc import Mapping
from dataclasses import replace

from ...core.errors import RowError
from ...core.parameters import Values
from ...core.tensors import Signature
from ...executors import Executor, ToolsExecutor, WorkerExecutor
from ...executors.bindings import ModuleProgram
from ...executors.library import BaselineProgram
from ...executors.tools import Profiled
from ...process.host import cache_bytes, cpu_digest, cpu_identity
from ...toolchain.context import Context
from ...verify.datasets import Dataset
from ...workloads import Baseline, Workload
from ..artifact import Artifact
from ..runner import Binary, DeviceRunner
from .linux_features import listed_features
from .processor import Processor, host_processor
from .user.guarding import find_fault

DRIVER = "local-task"


def topology_flag(context: Context) -> str:
    return f"--task_topology_cpu_ids={','.join(map(str, context.cpus))}"


class CpuRunner(DeviceRunner):
    is_host = True
    has_baselines = True

    def executor(self, binary: Binary, context: Context) -> Executor:
        if reason := self.why_unrunnable(binary.artifact, context):
            raise RowError("unavailable", f"{reason}; --compile-only builds it without running it")
        if not context.toolchain.is_bundled:
            return self._tools(binary, context)
        program = ModuleProgram(binary.path, DRIVER, (topology_flag(context),), binary.signature)
        return WorkerExecutor(program, binary.signature, context)

    def _tools(self, binary: Binary, context: Context) -> ToolsExecutor:
        flags = self.run_flags(binary.config, context)
        return ToolsExecutor(binary.path, flags, binary.signature, context)

    def run_flags(self, config: Values, context: Context) -> list[str]:
        return [f"--device={DRIVER}", topology_flag(context)]

    def why_unrunnable(self, artifact: Artifact, context: Context) -> str:
        wanted = Processor.from_record(artifact.build.device)
        if context.toolchain.compiles:
            return wanted.why_not_on(host_processor(context))
        if artifact.build.host_cpu == cpu_digest():
            return ""
        features = listed_features(wanted.features, cpu_identity()[1])
        return wanted.why_not_on(Processor("host", platform.machine(), features))

    def find_fault(self, binary: Binary, context: Context) -> str:
        return find_fault(binary.folder, context)

    def baselines(self, workload: Workload) -> list[Baseline]:
        return workload.baselines()

    def baseline_executor(
        self, baseline: Baseline, signature: Signature, context: Context
    ) -> Executor:
        program = BaselineProgram(baseline, context.cpus, signature.updates)
        return WorkerExecutor(program, replace(signature, results=baseline.results), context)

    def cache_bytes(self, context: Context) -> int | None:
        return cache_bytes(context.cpus)

    def profile(
        self,
        binary: Binary,
        dataset: Dataset,
        call_s: float,
        context: Context,
        environment: Mapping[str, str],
    ) -> Profiled:
        with contextlib.closing(self._tools(binary, context)) as tools:
            return tools.profile(dataset, call_s, environment)
