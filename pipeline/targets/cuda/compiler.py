"""Compiles MLIR for a GPU, through the cache, and records what the binary holds."""

import contextlib
import re
import shutil
from collections.abc import Mapping
from functools import partial

from msgspec.structs import replace

from ...core.assets import UKERNELS
from ...core.errors import RowError
from ...core.files import digest_file
from ...core.packages import installed_version
from ...core.runtimes import PREBUILT
from ...ir.sources import KEEP_F64
from ...process.child import Child
from ...process.processes import describe_exit
from ...results.rows import Build
from ...toolchain.context import Context
from ..artifact import BINARY_FILE, REBUILT_BINARY, SOURCE_FILE, Artifact
from ..building import RECORD_AT_EACH_CALL, cached_artifact, compile_module, dump_folder
from ..compiler import Compiler, CompileRequest
from ..rewriting import (
    LOWERED_FILE,
    keep_kernel_source,
    lower,
    search_flags,
    source_key,
    what_was_left,
)
from ..steps import BuildSteps
from ..user_flags import anchor_paths
from .gpu import find_gpu, require_gpu
from .libraries import NVRTC_PACKAGE
from .matmul_plan import FIRST_WITH_MMA
from .nvrtc import build_ptx, find_nvrtc
from .plan import CudaKernelPlan
from .planning import plan_kernel

# The compute capabilities that IREE targets. The driver translates PTX for any later chip.
IREE_CAPABILITIES = (60, 70, 75, 80, 86, 89)
# What a machine with no GPU builds for. That PTX runs on every later chip.
_ASSUMED_CAPABILITY = 80
_HOPPER, _SMALL_BLACKWELL = 90, 120
_OUR_KERNELS = re.compile(rb"\.entry\s+(ukbench_\w+)")
_COUNTS = {"registers": r"Used (\d+) registers", "spilled bytes": r"(\d+) bytes spill stores"}


def iree_capability(capability: int) -> int:
    """The nearest of IREE's targets. From sm_90 on, one whose shared memory limit also fits."""
    if capability >= _HOPPER:
        return 86 if capability >= _SMALL_BLACKWELL else 80
    return max(each for each in IREE_CAPABILITIES if each <= max(capability, IREE_CAPABILITIES[0]))


class CudaCompiler(Compiler):
    def compile(self, request: CompileRequest, context: Context) -> Artifact:
        if not context.settings.compile_only:
            require_gpu(context)
        return _compile(request, _capability(request.config["arch"], context), context)

    def build_key(self, context: Context) -> str:
        return str(iree_capability(_capability("host", context)))


def _capability(arch: str, context: Context) -> int:
    if arch != "host":
        return int(arch.removeprefix("sm_"))
    return _ASSUMED_CAPABILITY if isinstance(gpu := find_gpu(context), str) else gpu.capability


def _compile(request: CompileRequest, capability: int, context: Context) -> Artifact:
    source, config, role = request.source, request.config, request.variant.role
    used = iree_capability(capability)
    extra_flags, named_files = anchor_paths(config["flags"])
    flags = [
        "--iree-hal-target-device=cuda",
        f"--iree-cuda-target=sm_{used}",
        # The runtime would replay a recorded command buffer on a stream, never as a graph.
        *RECORD_AT_EACH_CALL,
        *[KEEP_F64] * source.keeps_f64,
        *extra_flags,
        *search_flags(source),
    ]
    inputs: list[object] = [source_key(source), "cuda", role, flags, named_files]
    if role == "custom":
        find_nvrtc()
        inputs += [config["block"], installed_version(NVRTC_PACKAGE)]

    def build(steps: BuildSteps) -> Artifact:
        steps.write_source(source)
        if role != "custom":
            return _run_compiler(SOURCE_FILE, flags, used, steps, context)
        choose = partial(plan_kernel, capability=used, block=config["block"])
        rewrite, plans = lower(source, "cuda", choose, steps, context)
        counts = _build_kernels(plans, min(used, FIRST_WITH_MMA), steps, context)
        module = LOWERED_FILE if plans else SOURCE_FILE
        artifact = _run_compiler(module, flags, used, steps, context)
        nvrtc = {"nvrtc": str(installed_version(NVRTC_PACKAGE))} if plans else {}
        record = replace(artifact.build, device=artifact.build.device | nvrtc)
        note = what_was_left(rewrite)
        return replace(artifact, build=record, note=note, rewrite=rewrite, counts=counts)

    artifact = cached_artifact(request.folder, inputs, build, context)
    fallback = f"built for sm_{used}, since IREE has no sm_{capability}" * (used != capability)
    runtime_flags = [f"--cuda_use_streams={str(request.runtime != PREBUILT).lower()}"]
    return replace(
        artifact,
        build=replace(artifact.build, runtime_flags=runtime_flags),
        note="; ".join(filter(None, [artifact.note, fallback])),
    )


def _build_kernels(
    plans: Mapping[str, CudaKernelPlan], capability: int, steps: BuildSteps, context: Context
) -> dict[str, int]:
    """Leaves SYMBOL.ptx beside its source. Returns the most that any kernel needs, by ptxas."""
    if not plans:
        return {}
    folder, logs = steps.folder.absolute(), ""
    shutil.copytree(UKERNELS / "cuda", folder / "ukernels")
    child = Child(context.processes, "NVRTC", "compile-error", preload=[__name__])
    with contextlib.closing(child):
        for symbol, plan in plans.items():
            name, options = f"{symbol}.cu", ["-std=c++17", f"-arch=sm_{capability}", "-Iukernels"]
            rebuild = ["nvcc", "--ptx", *options, name]
            keep_kernel_source(name, plan.cuda_source(symbol), [rebuild], steps)
            arguments = (find_nvrtc(), folder / name, folder / "ukernels", capability)
            timeout_s = context.settings.timeout
            ptx, log = child.call(timeout_s, build_ptx, *arguments)
            steps.log(f"NVRTC {installed_version(NVRTC_PACKAGE)}: {name}\n{log}\n")
            if ptx is None:
                raise RowError("compile-error", describe_exit("NVRTC", 1, log))
            (folder / f"{symbol}.ptx").write_bytes(ptx)
            logs += log
    found = {name: re.findall(pattern, logs) for name, pattern in _COUNTS.items()}
    shared = max(launch.shared_bytes for plan in plans.values() for launch in plan.launches)
    counts = {name: max(map(int, numbers)) for name, numbers in found.items() if numbers}
    return counts | {"shared bytes": shared}


def _run_compiler(
    module: str, flags: list[str], capability: int, steps: BuildSteps, context: Context
) -> Artifact:
    steps.record(["iree-compile", module, *flags, "-o", REBUILT_BINARY])
    with dump_folder(flags, steps) as dumps:
        dump = f"--iree-hal-dump-executable-binaries-to={dumps.name}"
        compile_module(module, [*flags, dump], BINARY_FILE, steps, context)
        code_bytes = sum(path.stat().st_size for path in dumps.glob("*.ptx"))
    binary = steps.folder / BINARY_FILE
    # The binary holds its PTX as text.
    used = sorted({name.decode() for name in _OUR_KERNELS.findall(binary.read_bytes())})
    record = Build(
        flags=flags,
        device={"arch": f"sm_{capability}"},
        binary_sha256=digest_file(binary),
        code_bytes=code_bytes,
        compile_s=steps.elapsed_s,
    )
    return Artifact(build=record, ukernels_used=used, ukernel_kind="tuned" if used else None)
