"""The `cpu` target: its options, and how its artifacts and baselines run."""

import contextlib
import platform
import re
from dataclasses import replace
from pathlib import Path
from types import MappingProxyType

from ...core.errors import RowError, UsageError
from ...core.parameters import Parameter, Values, boolean, choice
from ...core.tensors import Signature
from ...executors import Executor, ToolsExecutor, WorkerExecutor
from ...executors.bindings import ModuleProgram
from ...executors.library import BaselineProgram
from ...ir.sources import Source
from ...process.host import cache_bytes, cpu_digest, cpu_identity
from ...results.rows import DispatchTime
from ...toolchain.context import Context
from ...verify.datasets import Dataset
from ...workloads import Baseline
from ..target import BINARY_FILE, Artifact, Target
from ..user_flags import FLAGS
from .compiler import compile_for_cpu, device_flags
from .families import FAMILY_NAMES, choose_family
from .linux_features import listed_features
from .processor import Processor, resolve_processor

DRIVER = "local-task"


def _cpu_name(given: object) -> str:
    if not re.fullmatch(r"[\w.-]+", str(given)):
        raise UsageError("must be host, generic or one of LLVM's CPU names, such as znver4")
    return str(given).lower()


class CpuTarget(Target):
    name = "cpu"
    aliases = ("llvm-cpu", "host")
    options = (
        Parameter("cpu", _cpu_name),
        Parameter("data_tiling", boolean),
        Parameter("family", choice("ukernel family", ("auto", *FAMILY_NAMES))),
        FLAGS,
    )
    defaults = MappingProxyType({"cpu": "host", "data_tiling": True, "family": "auto", "flags": []})
    has_baselines = True
    has_roofline = True
    probe = "matmul M=40 N=40 K=40 dtype=f32"

    def compile(
        self,
        source: Source,
        variant: str,
        runtime: str,
        config: Values,
        folder: Path,
        context: Context,
    ) -> Artifact:
        options = {**self.defaults, **config}
        return compile_for_cpu(source, variant, runtime, options, folder, context)

    def executor(
        self,
        artifact: Artifact,
        config: Values,
        folder: Path,
        signature: Signature,
        context: Context,
    ) -> Executor:
        if reason := self.why_unrunnable(artifact, context):
            raise RowError("unavailable", f"{reason}; --compile-only builds it without running it")
        binary = folder.absolute() / BINARY_FILE
        if not context.toolchain.is_bundled:
            return ToolsExecutor(binary, self.run_flags(config, context), signature, context)
        program = ModuleProgram(binary, DRIVER, (topology_flag(context),), signature)
        return WorkerExecutor(program, signature, context)

    def why_unrunnable(self, artifact: Artifact, context: Context) -> str:
        wanted = Processor.from_record(artifact.build.device)
        if context.toolchain.compiles:
            return wanted.why_not_on(_host(context))
        if artifact.build.host_cpu == cpu_digest():
            return ""
        features = listed_features(wanted.features, cpu_identity()[1])
        return wanted.why_not_on(Processor("host", platform.machine(), features))

    def build_key(self, context: Context) -> str:
        return f"{cpu_digest()} {len(context.cpus)}"

    def baseline_executor(
        self, baseline: Baseline, signature: Signature, context: Context
    ) -> Executor:
        program = BaselineProgram(baseline, context.cpus, signature.updates)
        return WorkerExecutor(program, replace(signature, results=baseline.results), context)

    def dispatch_times(
        self, folder: Path, signature: Signature, dataset: Dataset, call_s: float, context: Context
    ) -> list[DispatchTime]:
        tools = ToolsExecutor(folder / BINARY_FILE, self.run_flags({}, context), signature, context)
        with contextlib.closing(tools):
            return tools.dispatch_times(dataset, call_s)

    def cache_bytes(self, context: Context) -> int | None:
        return cache_bytes(context.cpus)

    def threads(self, context: Context) -> int:
        return len(context.cpus)

    def run_flags(self, config: Values, context: Context) -> list[str]:
        return [f"--device={DRIVER}", topology_flag(context)]

    def describe(self, context: Context) -> dict[str, str]:
        threads = f"{len(context.cpus)}, on CPUs {', '.join(map(str, context.cpus))}"
        if not context.toolchain.compiles:
            return {"processor": cpu_identity()[0], "threads": threads}
        host = _host(context)
        try:
            family = choose_family(host.architecture, host.features).name
        except RowError as error:
            family = error.message
        return {
            "processor": f"{cpu_identity()[0]}; to LLVM, {host.name}",
            "threads": threads,
            "ukernel family": family,
        }


def _host(context: Context) -> Processor:
    return resolve_processor(device_flags("host"), context)


def topology_flag(context: Context) -> str:
    return f"--task_topology_cpu_ids={','.join(map(str, context.cpus))}"
