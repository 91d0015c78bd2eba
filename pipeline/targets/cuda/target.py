"""The `cuda` target: its options, and how its artifacts and baselines run."""

import dataclasses
import re
from contextlib import AbstractContextManager
from pathlib import Path
from types import MappingProxyType

from ...core.errors import RowError, UsageError
from ...core.packages import installed_version
from ...core.parameters import Parameter, Values, integer
from ...core.tensors import Signature
from ...executors import Executor
from ...executors.resident import ResidentExecutor
from ...executors.resident_programs import ResidentBaseline, ResidentModule
from ...ir.sources import Source
from ...process.locks import hold_device
from ...results.formatting import format_bytes
from ...results.rows import Device
from ...toolchain.context import Context
from ...workloads import Baseline, Workload, find_op
from ..target import BINARY_FILE, Artifact, Target
from ..user_flags import FLAGS
from .clock import GpuClock
from .compiler import IREE_CAPABILITIES, compile_for_cuda, iree_capability
from .gpu import find_gpu, require_gpu
from .libraries import CUPTI_PACKAGE, NVRTC_PACKAGE

DEFAULT_BLOCK = 256
_BLOCKS = (128, DEFAULT_BLOCK, 512, 1024)
_DRIVER = "cuda"
_FIRST_DEVICE = "--cuda_default_index_from_mpi=false"
# For a machine with no GPU. Its PTX runs on every later chip.
_ASSUMED_CAPABILITY = 80


def _arch(given: object) -> str:
    text = str(given).lower()
    found = re.fullmatch(r"(?:sm_?)?([0-9]{1,2})\.?([0-9])[af]?", text)
    if text != "host" and (not found or int(found[1] + found[2]) < IREE_CAPABILITIES[0]):
        raise UsageError(f"must be host, or from sm_{IREE_CAPABILITIES[0]} on, such as sm_90")
    return f"sm_{int(found[1] + found[2])}" if found else text


def _block(given: object) -> int:
    if (threads := integer()(given)) not in _BLOCKS:
        raise UsageError(f"must be one of {', '.join(map(str, _BLOCKS))}")
    return threads


class CudaTarget(Target):
    name = "cuda"
    aliases = ("gpu", "nvidia")
    variants = ("off", "custom")
    options = (Parameter("arch", _arch, ("sm",)), Parameter("block", _block), FLAGS)
    defaults = MappingProxyType({"arch": "host", "block": DEFAULT_BLOCK, "flags": []})
    run_packages = (CUPTI_PACKAGE,)
    default_cache = "cold"
    has_baselines = True
    probe = "matmul M=128 N=128 K=128 dtype=f16"

    def why_unsupported(self, op: str, variant: str, runtime: str) -> str:
        if variant == "custom" and find_op(op).family not in ("matmul", "stream", "imported"):
            return "the CUDA ukernels are for matmul and STREAM"
        return self.why_lacking(variant, runtime)

    def own_context(self, context: Context) -> Context:
        cache = context.settings.cache or self.default_cache
        return dataclasses.replace(
            context, settings=dataclasses.replace(context.settings, cache=cache)
        )

    def why_absent(self, context: Context) -> str:
        return gpu if isinstance(gpu := find_gpu(context), str) else ""

    def why_unrunnable(self, artifact: Artifact, context: Context) -> str:
        if isinstance(gpu := find_gpu(context), str):
            return gpu
        arch, nvrtc = artifact.build.device["arch"], artifact.build.device.get("nvrtc", "0.0")
        if tuple(map(int, nvrtc.split(".")[:2])) > gpu.cuda:
            own = "{}.{}".format(*gpu.cuda)
            return (
                f"its ukernels are built by NVRTC {nvrtc}, and the driver is for CUDA {own}; "
                f"build them with '{NVRTC_PACKAGE}=={own}.*'"
            )
        is_too_old = gpu.capability < int(arch.removeprefix("sm_"))
        return f"it is built for {arch}, and the {gpu.name} is sm_{gpu.capability}" * is_too_old

    def build_key(self, context: Context) -> str:
        return str(iree_capability(self._capability("host", context)))

    def hold(self, context: Context) -> AbstractContextManager[None]:
        return hold_device("GPU", context.report)

    def compile(
        self,
        source: Source,
        variant: str,
        runtime: str,
        config: Values,
        folder: Path,
        context: Context,
    ) -> Artifact:
        if not context.settings.compile_only:
            require_gpu(context)
        options = {**self.defaults, **config}
        capability = self._capability(options["arch"], context)
        return compile_for_cuda(source, variant, runtime, capability, options, folder, context)

    def _capability(self, arch: str, context: Context) -> int:
        if arch != "host":
            return int(arch.removeprefix("sm_"))
        return _ASSUMED_CAPABILITY if isinstance(gpu := find_gpu(context), str) else gpu.capability

    def executor(
        self,
        artifact: Artifact,
        config: Values,
        folder: Path,
        signature: Signature,
        context: Context,
    ) -> Executor:
        if reason := self.why_unrunnable(artifact, context):
            raise RowError("unavailable", reason)
        _require_room(signature, context)
        flags = (_FIRST_DEVICE, *artifact.build.runtime_flags)
        program = ResidentModule(folder.absolute() / BINARY_FILE, _DRIVER, flags, signature)
        return ResidentExecutor(program, GpuClock(), signature, context)

    def baselines(self, workload: Workload) -> list[Baseline]:
        return workload.gpu_baselines()

    def baseline_executor(
        self, baseline: Baseline, signature: Signature, context: Context
    ) -> Executor:
        _require_room(signature, context)
        signature = dataclasses.replace(signature, results=baseline.results)
        program = ResidentBaseline(baseline, "cuda", signature)
        return ResidentExecutor(program, GpuClock(), signature, context)

    def cache_bytes(self, context: Context) -> int | None:
        return require_gpu(context).l2_bytes

    def measured_device(self, context: Context) -> Device | None:
        gpu = require_gpu(context)
        return Device(name=gpu.name, arch=f"sm_{gpu.capability}", peak_gbs=gpu.peak_gbs)

    def run_flags(self, config: Values, context: Context) -> list[str]:
        return [f"--device={_DRIVER}", _FIRST_DEVICE]

    def benchmark_flags(self, config: Values, context: Context) -> list[str]:
        """IREE's tool times the host's call, which is mostly overhead."""
        return []

    def describe(self, context: Context) -> dict[str, str]:
        gpu, missing = find_gpu(context), "missing: install ukbench[cuda]"
        facts = (
            {"device": f"missing: {gpu}"}
            if isinstance(gpu, str)
            else {
                "device": f"{gpu.name}, sm_{gpu.capability}",
                "memory": f"{format_bytes(gpu.memory_bytes)}, {format_bytes(gpu.l2_bytes)} of L2",
            }
        )
        packages = {"NVRTC": NVRTC_PACKAGE, "CUPTI": CUPTI_PACKAGE}
        return facts | {name: installed_version(x) or missing for name, x in packages.items()}


def _require_room(signature: Signature, context: Context) -> None:
    if signature.nbytes > (gpu := require_gpu(context)).memory_bytes:
        needed, there = format_bytes(signature.nbytes), format_bytes(gpu.memory_bytes)
        raise RowError("unavailable", f"its buffers take {needed}, and the {gpu.name} has {there}")
