"""Compiles a module with a user's iree-amd-aie build, as that project's own CI does."""

import dataclasses
import hashlib
import re
from dataclasses import dataclass
from pathlib import Path

from ...core.assets import render_mlir
from ...core.errors import RowError
from ...core.files import digest_file
from ...core.variants import Role
from ...ir.sources import Source, SourceModule
from ...results.rows import Build, Usage
from ...toolchain.context import Context
from ...workloads.base import Workload
from ...workloads.matmul import Matmul
from ..artifact import BINARY_FILE, LOG_FILE, REBUILT_BINARY, SOURCE_FILE, Artifact
from ..building import RECORD_AT_EACH_CALL, cached_artifact, compile_module, dump_folder
from ..compiler import Compiler, CompileRequest
from ..steps import BuildSteps
from ..user_flags import anchor_paths
from . import presence
from .devices import PROGRAM_BYTES, Device
from .evidence import program_sizes, ukernels_called
from .install import Install, find_install
from .options import KERNEL, RECONFIGURATION, Options, options_of
from .planning import Planner, caveats

TIMING_BINARY = "timing.vmfb"
REBUILT_TIMING_BINARY = "rebuilt-timing.vmfb"
# Chess takes minutes over what takes the CPU's compiler seconds.
_COMPILE_ALLOWANCE = 10


def needs_timing_binary(options: Options) -> bool:
    """Cores stop after one pass, so a second run of the checked binary would stall."""
    return options.repeats > 1 or options.kernel_calls != 1


@dataclass(frozen=True)
class NpuCompiler(Compiler):
    device: Device

    def module_for(self, workload: Workload, form: str | None) -> SourceModule:
        if not isinstance(workload, Matmul):
            return super().module_for(workload, form)
        text = render_mlir("aie/plugin_matmul", op=workload)
        signature = dataclasses.replace(workload.signature, outputs="allocated")
        return SourceModule(Source(text.encode(), workload=workload), signature)

    def compile(self, request: CompileRequest, context: Context) -> Artifact:
        options, role = options_of(self.device, request.config), request.variant.role
        will_run = not context.settings.compile_only
        planner = Planner(self.device, options, role)
        planner.require_options()
        self._require_possible(options, will_run or context.is_bundling)
        install = find_install(options.hal, context)
        self._require_present(install, options, role, will_run)
        patient = dataclasses.replace(
            context, settings=context.settings.allowing(_COMPILE_ALLOWANCE)
        )
        return _build(request.source, planner, install, request.folder, patient)

    def _require_possible(self, options: Options, will_run: bool) -> None:
        driven = {"cmd_chain": options.cmd_chain, "power_mode": options.power_mode}
        if options.hal == "xrt" and (name := next(filter(driven.get, driven), None)):
            raise RowError("unsupported", f"the xrt HAL has no flag for the option {name}")
        if will_run and options.hal == "xrt" and options.measures != KERNEL:
            raise RowError("unsupported", f"the xrt HAL cannot time a {options.measures} alone")
        if options.measures == RECONFIGURATION and not options.control_packets:
            raise RowError("unsupported", "only control packets reconfigure the NPU")
        if will_run and options.hal == "xrt" and options.repeats > 1:
            raise RowError(
                "unsupported", "the xrt HAL cannot repeat a kernel, so it needs repeats=1"
            )
        if will_run and (options.rows > options.device_rows or options.cols > options.device_cols):
            raise RowError(
                "unsupported",
                f"a module for {options.rows}x{options.cols} cores cannot run on a grid of "
                f"{options.device_rows}x{options.device_cols}; set rows and cols too",
            )

    def _require_present(
        self, install: Install, options: Options, role: Role, will_run: bool
    ) -> None:
        """Name whatever is missing now, since compiling may take minutes."""
        has_peano_ukernels = role == "builtin" and options.ukernel_compiler == "peano"
        needed = {
            "compiler": True,
            "runtime": will_run,
            "Peano": options.core_compiler == "peano" or has_peano_ukernels,
            "Chess": options.needs_chess(role),
        }
        missing = [f"{part} ({x})" for part, x in install.problems.items() if needed[part]]
        if will_run and (problem := presence.device_problem(self.device)):
            missing.append(f"device ({problem})")
        if missing:
            hint = "`ukbench doctor` says how to get it"
            if missing[0].startswith("device"):
                hint = "--compile-only needs none"
            raise RowError(
                "unavailable",
                f"missing: {'; '.join(missing)}. {hint}, and "
                f"{self.device.name}-sim runs on any machine",
            )


def _build(
    source: Source, planner: Planner, install: Install, folder: Path, context: Context
) -> Artifact:
    device, options, settings = planner.device, planner.options, context.settings
    user_flags, named_files = anchor_paths(options.flags)
    flags = [*_flags(source, planner, install), *user_flags]
    is_timed = context.is_bundling or not (settings.check_only or settings.compile_only)
    timing_flags = _timing_flags(options) if is_timed and needs_timing_binary(options) else []

    def build(steps: BuildSteps) -> Artifact:
        steps.write_source(source)
        called, sizes = _compile(flags, BINARY_FILE, REBUILT_BINARY, steps, context)
        if timing_flags:
            _compile([*flags, *timing_flags], TIMING_BINARY, REBUILT_TIMING_BINARY, steps, context)
        record = Build(
            flags=flags,
            device={"npu": device.plugin_name},
            binary_sha256=digest_file(folder / BINARY_FILE),
            code_bytes=sum(sizes),
            compile_s=steps.elapsed_s,
            timing_flags=timing_flags,
            timing_binary_sha256=digest_file(folder / TIMING_BINARY) if timing_flags else None,
        )
        return _describe(record, called, sizes, source, planner)

    inputs: list[object] = [
        hashlib.sha256(source.content).hexdigest(),
        flags,
        timing_flags,
        named_files,
    ]
    inputs += [
        planner.role,
        options.call_replication,
        options.measures,
        options.clock_ghz,
        install.fingerprint,
    ]
    try:
        return cached_artifact(folder, inputs, build, context)
    except RowError as error:
        log = (folder / LOG_FILE).read_text(errors="replace")
        raise _explained(error, log, source, planner) from None


def _flags(source: Source, planner: Planner, install: Install) -> list[str]:
    options, role = planner.options, planner.role
    # The plugin has two prefixes, and each flag only one of them.
    amdaie = {
        "target-device": planner.device.plugin_name,
        "tile-pipeline": options.pipeline,
        "lower-to-aie-pipeline": options.lowering,
        "device-hal": install.driver or ("xrt" if options.hal == "xrt" else None),
        "num-rows": options.rows,
        "num-cols": options.cols,
        "enable-ukernels": options.ukernel_set if role == "builtin" else "none",
        "enable-function-outlining": options.outline,
        "enable-control-packet": "true" if options.control_packets else None,
        # Control packets have only been tested together with a strategy.
        "packet-flow-strategy": options.packet_flow
        or ("auto" if options.control_packets else None),
        "stack-size": options.stack_bytes(role),
        "matmul-elementwise-fusion": "true" if _has_bias(source) else None,
    }
    amd_aie = {
        "install-dir": install.root,
        "peano-install-dir": install.peano,
        "vitis-install-dir": install.vitis,
        # The quotes are part of the value.
        "additional-peano-opt-flags": f'"-O{options.peano_level}"',
        "enable-chess": "true" if options.core_compiler == "chess" else None,
        # The plugin's default is Chess.
        "enable-chess-for-ukernel": int(options.ukernel_compiler == "chess"),
    }
    return [
        "--iree-hal-target-backends=amd-aie",
        *(f"--iree-amdaie-{name}={x}" for name, x in amdaie.items() if x is not None),
        *(f"--iree-amd-aie-{name}={x}" for name, x in amd_aie.items() if x is not None),
        "--iree-scheduling-optimize-bindings=false",
        *RECORD_AT_EACH_CALL,
    ]


def _has_bias(source: Source) -> bool:
    return isinstance(source.workload, Matmul) and source.workload.bias != "none"


def _timing_flags(options: Options) -> list[str]:
    replication = f"--iree-amdaie-call-replication={options.call_replication}"
    loop = "--iree-amdaie-enable-infinite-loop-around-core-block=true"
    return [loop, replication] if options.call_replication != 1 else [loop]


def _compile(
    flags: list[str], binary: str, rebuilt: str, steps: BuildSteps, context: Context
) -> tuple[list[str] | None, list[int]]:
    """Returns the ukernels that the cores call, and the size of each core's program."""
    steps.record(["iree-compile", SOURCE_FILE, *flags, "-o", rebuilt])
    with dump_folder(flags, steps) as dumps:
        dump = f"--iree-hal-dump-executable-files-to={dumps.absolute()}"
        compile_module(SOURCE_FILE, [*flags, dump], binary, steps, context)
        called, sizes = ukernels_called(dumps), program_sizes(dumps)
    if sizes and max(sizes) > PROGRAM_BYTES:
        message = f"a core's program is {max(sizes)} bytes, and its memory holds {PROGRAM_BYTES}"
        raise RowError("compile-error", message)
    return called, sizes


def _describe(
    record: Build, called: list[str] | None, sizes: list[int], source: Source, planner: Planner
) -> Artifact:
    matmuls = [name for name in called or () if name.startswith("matmul_")]
    is_builtin, count = planner.role == "builtin", planner.options.call_replication
    has_bf16_ukernel = any("bf16" in name for name in matmuls)
    if called is None:
        has_bf16_ukernel = is_builtin and b"bf16" in source.content
    second = f"timed on a second binary, {TIMING_BINARY}, whose cores loop forever"
    if count != 1:
        second += f" and call the kernel {count} times, so its own results are not checked"
    if planner.options.measures != KERNEL:
        second = f"its time is that of one {planner.options.measures}, in which no kernel runs"
    notes = {
        "the compiler dumped no IR, so its ukernels are not known": called is None,
        "the compiler dumped no ELF file, so its program memory is not known": not sizes,
        "the compiler used no matmul ukernel": is_builtin and called is not None and not matmuls,
        second: record.timing_flags,
    }
    usage = Usage(used=max(sizes, default=0), capacity=PROGRAM_BYTES)
    return Artifact(
        build=record,
        ukernels_used=called or [],
        ukernel_kind="tuned" if matmuls else None,
        arithmetic=planner.device.arithmetic(b"bf16" in source.content, has_bf16_ukernel),
        resources={"program memory": usage} if sizes else {},
        replication=planner.options.kernel_calls,
        core_peak_gflops=planner.core_peak_gflops(source.workload),
        is_reconfiguration=planner.options.measures == RECONFIGURATION,
        note="; ".join(text for text, holds in notes.items() if holds),
    )


def _explained(error: RowError, log: str, source: Source, planner: Planner) -> RowError:
    """The plugin's first diagnostic is often only that a tool failed."""
    if error.status != "compile-error":
        return error
    if stack := re.search(r"stack size of the core .*? is (\d+) bytes", log):
        message = f"a core needs a larger stack: --config stack_size={stack[1]}"
        return RowError(error.status, message)
    causes = caveats(source.workload, planner.options)
    if source.workload:
        try:
            planner.plan(source.workload)
        except RowError as refusal:
            causes = [refusal.message]
    hint = f" (the likely cause: {'; '.join(causes)})" if causes else ""
    return RowError(error.status, error.message + hint)
