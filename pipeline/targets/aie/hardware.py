"""The `npu1` and `npu4` targets: a user's iree-amd-aie build, on the NPU of this machine."""

from ...core.parameters import Values
from ...core.variants import Variant
from ...toolchain.context import Context
from ...workloads import Op, find_op
from ...workloads.imported import MlirFile
from ...workloads.matmul import Matmul
from . import presence
from .base import AieTarget
from .compiler import NpuCompiler
from .devices import Device
from .install import REMEDIES, find_install
from .options import hardware_parameters
from .runner import NpuRunner


class AieHardware(AieTarget):
    def __init__(self, device: Device) -> None:
        super().__init__(device, hardware_parameters(device))
        self.name, self.aliases = device.name, (device.plugin_name,)
        self.compiler, self.runner = NpuCompiler(device), NpuRunner(device)

    def why_op_unsupported(self, op: str, variant: Variant) -> str:
        if op not in (Matmul.name, MlirFile.name):
            lacks = "has no attention" if "attention" in op else "compiles no graph of mixed ops"
            if find_op(op).family not in ("attention", "graph", "imported"):
                return "ukbench drives iree-amd-aie only for matmul and for MLIR files"
            return f"iree-amd-aie {lacks}, so only matmul runs on the NPU"
        return ""

    def implied_config(self, op: Op, config: Values) -> Values:
        once = {"repeats": 1} if config.get("hal") == "xrt" else {}
        return {**super().implied_config(op, config), **once}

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
