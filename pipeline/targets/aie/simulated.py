"""The `npu1-sim` and `npu4-sim` targets: the plan runs on the host, and its time is modelled."""

from dataclasses import dataclass

from msgspec.structs import replace

from ...core.errors import RowError
from ...core.parameters import Values
from ...core.variants import Role, Variant
from ...process.host import available_memory
from ...results.rows import Usage
from ...toolchain.context import Context
from ...workloads import Workload
from ..artifact import Artifact
from ..compiler import Compiler, CompileRequest
from ..simulation import SimulationRunner, stack_flag, workload_of
from .base import AieTarget
from .calibration import estimate_time, load_calibration
from .devices import L1_BYTES, MEMORY_TILE_BYTES, Device
from .options import KERNEL, Options, options_of, simulation_parameters
from .planning import PLANNED_OPS, ArrayPlan, Planner, caveats
from .simulation import arithmetic_of, build_simulation
from .time_model import NoFigureError, lower_bound

# Attention's dots, scores and weights are whole tensors on the host.
_BYTES_PER_SCORE = 16


class SimulatedAie(AieTarget):
    runner = SimulationRunner("simulation", stack_bytes=L1_BYTES)

    def __init__(self, device: Device) -> None:
        super().__init__(device, simulation_parameters(device))
        self.name = f"{device.name}-sim"
        self.aliases = (f"{device.name}sim", f"{device.plugin_name}-sim")
        self.compiler = SimulationCompiler(device)

    def why_op_unsupported(self, op: str, variant: Variant) -> str:
        if op not in PLANNED_OPS:
            return f"the AIE planner takes only {', '.join(PLANNED_OPS)}"
        if (op, variant.role) == ("bgemm", "builtin"):
            return f"bgemm is f32, for which {self.device.name} has no ukernel"
        return ""

    def why_refused(self, op: Workload, variant: Variant, config: Values) -> str:
        try:
            Planner(self.device, options_of(self.device, config), variant.role).plan(op)
        except RowError as error:
            return error.message
        return ""

    def describe(self, context: Context) -> dict[str, str]:
        device = self.device
        calibration = load_calibration()
        model = f"{calibration.parameters.bandwidth_gbs[device.name]:.1f} GB/s"
        model = model if calibration.scores[device.name].is_trusted else "only a lower bound"
        return {
            "simulates": f"{device.name} ({device.products}), {device.rows}x{device.cols} cores",
            "time model": f"{device.clock_ghz} GHz, {model}; nothing runs on an NPU",
        }


@dataclass(frozen=True)
class SimulationCompiler(Compiler):
    device: Device

    def compile(self, request: CompileRequest, context: Context) -> Artifact:
        workload = workload_of(request.source, f"{self.device.name}-sim")
        config, role, folder = request.config, request.variant.role, request.folder
        if config.get("form") == "fused":
            raise RowError("unsupported", "the plugin has no fused attention")
        options = options_of(self.device, config)
        planner = Planner(self.device, options, role)
        plan = planner.plan(workload)
        if not context.settings.compile_only:
            _require_memory(plan)
        artifact = build_simulation(
            workload, plan, self.device, stack_flag(L1_BYTES), folder, context
        )
        notes, estimate, bound = (
            [*caveats(workload, options), *_notes(plan, options, role)],
            None,
            None,
        )
        if options.measures != KERNEL:
            notes.append(f"no time: the simulation does not model a {options.measures}")
        else:
            try:
                estimate = estimate_time(plan, self.device, options)
            except NoFigureError as error:
                bound = lower_bound(plan, self.device, options)
                notes.append(f"only a bound on its time: {error}")
        return replace(
            artifact,
            ukernel_kind=None,
            arithmetic=arithmetic_of(plan, self.device),
            plan=_stages(plan),
            resources=_resources(plan, options.stack_bytes(role)),
            estimate=estimate,
            lower_bound=bound,
            replication=options.kernel_calls,
            core_peak_gflops=planner.core_peak_gflops(workload),
            note="; ".join(notes),
        )


def _require_memory(plan: ArrayPlan) -> None:
    needed, free = (
        _BYTES_PER_SCORE * (plan.softmax.elements if plan.softmax else 0),
        available_memory(),
    )
    if needed > free:
        raise RowError(
            "unavailable",
            f"its scores need about {needed / 2**30:,.1f} GiB of memory; "
            f"{free / 2**30:.1f} GiB is free",
        )


def _notes(plan: ArrayPlan, options: Options, role: Role) -> list[str]:
    count = options.call_replication
    kinds = {ukernel.kind for product in plan.products for ukernel in product.ukernels}
    notes = {
        "it uses no matmul ukernel": role == "builtin" and "matmul" not in kinds,
        f"checked with one call of the kernel, and modelled with {count}": count != 1,
    }
    return [text for text, holds in notes.items() if holds]


def _stages(plan: ArrayPlan) -> list[dict[str, str | int]]:
    return [
        {
            "stage": product.name,
            "instruction": str(product.tiling.instruction),
            "core_tile": str(product.tiling.core),
            "array_tile": str(product.tiling.array),
            "cores": "{}x{}".format(*product.tiling.busy_grid),
            "launches": product.launches,
        }
        for product in plan.products
    ]


def _resources(plan: ArrayPlan, stack_bytes: int) -> dict[str, Usage]:
    tilings = [product.tiling for product in plan.products]
    l1_bytes = max(
        *(each.l1_bytes for each in tilings), plan.softmax.l1_bytes if plan.softmax else 0
    )
    fullest = max(tilings, key=lambda each: each.l2_bytes / each.cols)
    return {
        "L1": Usage(used=l1_bytes + stack_bytes, capacity=L1_BYTES),
        "memory tiles": Usage(used=fullest.l2_bytes, capacity=fullest.cols * MEMORY_TILE_BYTES),
    }
