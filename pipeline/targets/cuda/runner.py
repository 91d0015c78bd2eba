"""Runs binaries and baselines on the first NVIDIA GPU."""

import dataclasses
from contextlib import AbstractContextManager

from ...core.errors import RowError
from ...core.parameters import Values
from ...core.tensors import Signature
from ...executors.base import Executor
from ...executors.resident import ResidentExecutor
from ...executors.resident_programs import ResidentBaseline, ResidentModule
from ...process.locks import hold_device
from ...results.formatting import format_bytes
from ...results.rows import Device
from ...toolchain.context import Context
from ...workloads.base import Baseline, Workload
from ..artifact import Artifact
from ..runner import Binary, DeviceRunner
from .bindings import BINDINGS_PACKAGE, CUPTI_PACKAGE, NVRTC_PACKAGE
from .clock import GpuClock
from .compiler import HOPPER_ONLY
from .gpu import find_gpu, require_gpu
from .plan import HOPPER

_DRIVER = "cuda"
_FIRST_DEVICE = "--cuda_default_index_from_mpi=false"


class CudaRunner(DeviceRunner):
    packages = (f"{BINDINGS_PACKAGE}>=13,<14", f"{CUPTI_PACKAGE}>=13,<14")
    baseline_arithmetic = "tensor-core"
    default_cache = "cold"
    has_baselines = True

    def executor(self, binary: Binary, context: Context) -> Executor:
        if reason := self.why_unrunnable(binary.artifact, context):
            raise RowError("unavailable", reason)
        _require_room(binary.signature, context)
        flags = (_FIRST_DEVICE, *binary.artifact.build.runtime_flags)
        program = ResidentModule(binary.path, _DRIVER, flags, binary.signature)
        return ResidentExecutor(program, GpuClock(), binary.signature, context)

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
        if HOPPER_ONLY in artifact.build.device.values() and gpu.capability != HOPPER:
            return f"wgmma runs only on sm_{HOPPER}, and the {gpu.name} is sm_{gpu.capability}"
        is_too_old = gpu.capability < int(arch.removeprefix("sm_"))
        return f"it is built for {arch}, and the {gpu.name} is sm_{gpu.capability}" * is_too_old

    def hold(self, context: Context) -> AbstractContextManager[None]:
        return hold_device("GPU", context.report)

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


def _require_room(signature: Signature, context: Context) -> None:
    if signature.nbytes > (gpu := require_gpu(context)).memory_bytes:
        needed, there = format_bytes(signature.nbytes), format_bytes(gpu.memory_bytes)
        raise RowError("unavailable", f"its buffers take {needed}, and the {gpu.name} has {there}")
