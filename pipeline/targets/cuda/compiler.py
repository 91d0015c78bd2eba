"""Compiles MLIR for a GPU, through the cache, and records what the binary holds."""

import contextlib
import re
import shutil
import tempfile
from collections.abc import Mapping
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from ...core.assets import UKERNELS
from ...core.errors import RowError
from ...core.files import digest_file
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
from .graphs import MAX_CONCURRENT, ONE_AT_A_TIME, most_concurrent, schedule_flags
from .nvrtc import build_ptx, nvrtc_version
from .plan import FIRST_WITH_MMA, HOPPER, CudaKernelPlan
from .planning import plan_kernel

# The compute capabilities that IREE targets. The driver translates PTX for any later chip.
IREE_CAPABILITIES = (60, 70, 75, 80, 86, 89)
# What a machine with no GPU builds for. That PTX runs on every later chip.
_ASSUMED_CAPABILITY = 80
_SMALL_BLACKWELL = 120
# NVRTC 13 builds for nothing older.
_FIRST_WITH_NVRTC = 75
HOPPER_ONLY = f"sm_{HOPPER}a"
_OUR_KERNELS = re.compile(rb"\.entry\s+(ukbench_\w+)")
_COUNTS = {"registers": r"Used (\d+) registers", "spilled bytes": r"(\d+) bytes spill stores"}


def iree_capability(capability: int) -> int:
    """The nearest of IREE's targets. From sm_90 on, one whose shared memory limit also fits."""
    if capability >= HOPPER:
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
        if used < _FIRST_WITH_NVRTC:
            raise RowError("unsupported", f"the CUDA ukernels need sm_{_FIRST_WITH_NVRTC} or later")
        inputs += [config["block"], config["mma"], nvrtc_version()]

    def build(steps: BuildSteps) -> Artifact:
        steps.write_source(source)
        if role != "custom":
            return _run_compiler(SOURCE_FILE, flags, used, steps, context)
        uses_wgmma = config["mma"] == "wgmma"
        choose = partial(plan_kernel, capability=used, block=config["block"], uses_wgmma=uses_wgmma)
        rewrite, plans = lower(source, "cuda", choose, steps, context)
        counts = _build_kernels(plans, min(used, FIRST_WITH_MMA), steps, context)
        module = LOWERED_FILE if plans else SOURCE_FILE
        artifact = _run_compiler(module, flags, used, steps, context)
        device = artifact.build.device | ({"nvrtc": nvrtc_version()} if plans else {})
        if any(plan.is_hopper_only for plan in plans.values()):
            device["ukernel_arch"] = HOPPER_ONLY
        record = replace(artifact.build, device=device)
        note = "; ".join(filter(None, [what_was_left(rewrite), artifact.note]))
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
            name, arch = f"{symbol}.cu", HOPPER_ONLY if plan.is_hopper_only else f"sm_{capability}"
            rebuild = ["nvcc", "--ptx", "-std=c++17", f"-arch={arch}", "-Iukernels", name]
            keep_kernel_source(name, plan.cuda_source(symbol), [rebuild], steps)
            timeout_s = context.settings.timeout
            ptx, log = child.call(timeout_s, build_ptx, folder / name, folder / "ukernels", arch)
            steps.log(f"NVRTC {nvrtc_version()}: {name}\n{log}\n")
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
    try:
        code_bytes, concurrent = _build_module(module, flags, steps, context)
        # The user's own choice of schedule stands.
        is_wide = concurrent > MAX_CONCURRENT and ONE_AT_A_TIME.partition("=")[0] not in str(flags)
        if is_wide:
            flags = [*flags, ONE_AT_A_TIME]
            code_bytes, _ = _build_module(module, flags, steps, context)
    finally:
        steps.record(["iree-compile", module, *flags, "-o", REBUILT_BINARY])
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
    note = f"its dispatches take turns: a graph runs {MAX_CONCURRENT} at once, not {concurrent}"
    return Artifact(
        build=record,
        arithmetic="tensor-core",
        note=note * is_wide,
        ukernels_used=used,
        ukernel_kind="tuned" if used else None,
    )


def _build_module(
    module: str, flags: list[str], steps: BuildSteps, context: Context
) -> tuple[int, int]:
    """Returns the size of its PTX, and the most commands that it runs at once."""
    with dump_folder(flags, steps) as dumps, tempfile.TemporaryDirectory() as schedule:
        own = [f"--iree-hal-dump-executable-binaries-to={dumps.name}"]
        # The user's own dumps of the IR would be diverted.
        own += [] if any("mlir-print-ir" in flag for flag in flags) else schedule_flags(schedule)
        compile_module(module, [*flags, *own], BINARY_FILE, steps, context)
        code_bytes = sum(path.stat().st_size for path in dumps.glob("*.ptx"))
        return code_bytes, most_concurrent(Path(schedule))
