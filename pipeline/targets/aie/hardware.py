"""The `npu1` and `npu4` targets: a user's iree-amd-aie build, on the NPU of this machine."""

import dataclasses
from contextlib import AbstractContextManager
from pathlib import Path

from ...core.assets import render_mlir
from ...core.errors import RowError
from ...core.parameters import Values
from ...core.tensors import Signature
from ...executors import Executor
from ...ir.sources import Source, SourceModule
from ...process.locks import hold_device
from ...toolchain.context import Context
from ...workloads import Op, Workload, find_op
from ...workloads.imported import MlirFile
from ...workloads.matmul import Matmul
from ..target import REBUILT_BINARY, Artifact
from . import presence
from .base import AieTarget
from .compiler import REBUILT_TIMING_BINARY, compile_for_npu, needs_timing_binary
from .devices import Device
from .install import REMEDIES, Install, find_install
from .options import Options, hardware_parameters, options_of
from .planning import Planner
from .runner import NpuExecutor, batch_flag, device_flags, repeat_flags

# Chess takes minutes over what takes the CPU's compiler seconds.
_COMPILE_ALLOWANCE = 10


class AieHardware(AieTarget):
    def __init__(self, device: Device) -> None:
        super().__init__(device, hardware_parameters(device))
        self.name, self.aliases = device.name, (device.plugin_name,)

    def why_unsupported(self, op: str, variant: str, runtime: str) -> str:
        if op not in (Matmul.name, MlirFile.name):
            lacks = "has no attention" if "attention" in op else "compiles no graph of mixed ops"
            if find_op(op).family not in ("attention", "graph", "imported"):
                return "ukbench drives iree-amd-aie only for matmul and for MLIR files"
            return f"iree-amd-aie {lacks}, so only matmul runs on the NPU"
        return super().why_unsupported(op, variant, runtime)

    def implied_config(self, op: Op, config: Values) -> Values:
        once = {"repeats": 1} if config.get("hal") == "xrt" else {}
        return {**super().implied_config(op, config), **once}

    def subject(self, workload: Workload, form: str | None) -> SourceModule:
        if not isinstance(workload, Matmul):
            return super().subject(workload, form)
        text = render_mlir("aie/plugin_matmul", op=workload)
        signature = dataclasses.replace(workload.signature, outputs="allocated")
        return SourceModule(Source(text.encode(), workload=workload), signature)

    def compile(
        self,
        source: Source,
        variant: str,
        runtime: str,
        config: Values,
        folder: Path,
        context: Context,
    ) -> Artifact:
        options = options_of(self.device, config)
        will_run = not context.settings.compile_only
        planner = Planner(self.device, options, variant)
        planner.require_options()
        self._require_possible(options, will_run or context.is_bundling)
        install = find_install(options.hal, context)
        self._require_present(install, options, variant, will_run)
        patient = dataclasses.replace(
            context, settings=context.settings.allowing(_COMPILE_ALLOWANCE)
        )
        return compile_for_npu(source, planner, install, folder, patient)

    def _require_possible(self, options: Options, will_run: bool) -> None:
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
        self, install: Install, options: Options, variant: str, will_run: bool
    ) -> None:
        """Before a compile that may take minutes."""
        has_peano_ukernels = variant == "builtin" and options.ukernel_compiler == "peano"
        needed = {
            "compiler": True,
            "runtime": will_run,
            "Peano": options.core_compiler == "peano" or has_peano_ukernels,
            "Chess": options.needs_chess(variant),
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
                f"missing: {'; '.join(missing)}. {hint}, and {self.name}-sim runs on any machine",
            )

    def why_absent(self, context: Context) -> str:
        return presence.device_problem(self.device)

    def hold(self, context: Context) -> AbstractContextManager[None]:
        return hold_device("NPU", context.report)

    def executor(
        self,
        artifact: Artifact,
        config: Values,
        folder: Path,
        signature: Signature,
        context: Context,
    ) -> Executor:
        options = options_of(self.device, config)
        limit = presence.locked_memory_limit()
        if limit is not None and limit < signature.nbytes:
            context.report(f"warning: `ulimit -l` is {limit >> 10} KiB, less than the buffers lock")
        return NpuExecutor(
            folder.absolute(), _driver(options, context), options, signature, context
        )

    def run_flags(self, config: Values, context: Context) -> list[str]:
        options = options_of(self.device, config)
        return device_flags(_driver(options, context), options)

    def benchmark_flags(self, config: Values, context: Context) -> list[str]:
        options = options_of(self.device, config)
        has_second = needs_timing_binary(options)
        if has_second and context.settings.check_only:
            return []
        return [
            f"--module={REBUILT_TIMING_BINARY if has_second else REBUILT_BINARY}",
            *self.run_flags(config, context),
            *repeat_flags(_driver(options, context), options),
            batch_flag(options),
        ]

    def describe(self, context: Context) -> dict[str, str]:
        install = find_install("amdxdna", context)
        found = {
            "compiler": context.toolchain.version,
            "runtime": install.driver and f"driver {install.driver}",
            "Peano": install.peano,
            "Chess": install.vitis,
        }
        facts = {part: str(x) for part, x in found.items() if x}
        facts |= {part: f"missing: {x}; {REMEDIES[part]}" for part, x in install.problems.items()}
        problem = presence.device_problem(self.device)
        facts["device"] = f"missing: {problem}" if problem else self.device.products
        if not problem and (limit := presence.locked_memory_limit()) is not None:
            facts["locked memory"] = f"{limit >> 10} KiB; larger cases need `ulimit -l unlimited`"
        return facts


def _driver(options: Options, context: Context) -> str:
    return find_install(options.hal, context).driver or options.hal
