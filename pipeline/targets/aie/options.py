"""What a user can choose on an NPU. docs/aie.md describes each option."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass

from ...core.errors import UsageError
from ...core.parameters import Parameter, Values, boolean, choice, integer, number
from ...core.variants import Role
from ..user_flags import FLAGS
from .devices import L1_BYTES, Device

PIPELINES = PACK_PEEL, FOUR_LEVEL = ("pack-peel", "pack-peel-4-level-tiling")
# Of a convolution, and of a reduction or a softmax.
_OTHER_PIPELINES = ("conv-decompose", "general-copy")
LOWERINGS = OBJECT_FIFO, AIR = ("objectFifo", "air")
MEASURES = KERNEL, RECONFIGURATION, PDI_LOAD = ("kernel", "reconfiguration", "pdi_load")
UKERNEL_KINDS = ("matmul", "zero_fill", "trunci", "softmax")
# Peano's ukernels keep their accumulators on the stack.
_STACK_BYTES, _PEANO_UKERNEL_STACK_BYTES = 1024, 3072
_MAX_COUNT = 100_000


@dataclass(frozen=True, kw_only=True)
class Options:
    pipeline: str = PACK_PEEL
    lowering: str = OBJECT_FIFO
    rows: int
    cols: int
    peano_level: int = 3
    core_compiler: str = "peano"
    ukernel_compiler: str
    ukernel_set: str = "all"
    outline: str = "balanced"
    control_packets: bool = True
    packet_flow: str | None = None
    stack_size: int | None = None
    call_replication: int = 1
    repeats: int = 100
    measures: str = KERNEL
    clock_ghz: float
    # On hardware.
    hal: str = "amdxdna"
    device_rows: int
    device_cols: int
    cmd_chain: bool = False
    power_mode: str | None = None
    flags: Sequence[str] = ()
    # In a simulation.
    bandwidth_gbs: float | None = None

    def enables(self, kind: str) -> bool:
        return self.ukernel_set == "all" or kind in self.ukernel_set.split(",")

    def stack_bytes(self, role: Role) -> int:
        is_deep = role == "builtin" and self.ukernel_compiler == "peano"
        return self.stack_size or (_PEANO_UKERNEL_STACK_BYTES if is_deep else _STACK_BYTES)

    def calls_matmul_ukernel(self, role: Role) -> bool:
        return role == "builtin" and self.enables("matmul")

    @property
    def kernel_calls(self) -> int:
        """How often a timed run does the case's arithmetic."""
        return self.call_replication if self.measures == KERNEL else 0

    def needs_chess(self, role: Role) -> bool:
        return self.core_compiler == "chess" or (
            role == "builtin" and self.ukernel_compiler == "chess"
        )


def default_config(device: Device) -> Values:
    options = Options(
        rows=device.rows,
        cols=device.cols,
        device_rows=device.rows,
        device_cols=device.cols,
        ukernel_compiler=device.ukernel_compiler,
        clock_ghz=device.clock_ghz,
    )
    return {**asdict(options), "flags": []}


def options_of(device: Device, config: Values) -> Options:
    return Options(**{name: config.get(name, x) for name, x in default_config(device).items()})


def _ukernel_set(given: object) -> str:
    names = given if isinstance(given, list) else str(given).split(",")
    chosen = {*map(choice("ukernel", ("all", *UKERNEL_KINDS)), names)}
    if not chosen:
        raise UsageError("names no ukernel; the variant `off` has none")
    return "all" if "all" in chosen else ",".join(x for x in UKERNEL_KINDS if x in chosen)


def _peano_level(given: object) -> int:
    return integer(0, 3)(str(given).upper().removeprefix("-O").removeprefix("O"))


def shared_parameters(device: Device) -> tuple[Parameter, ...]:
    compiler = choice("compiler", ("peano", "chess"))
    pipelines = choice(
        "pipeline",
        (*PIPELINES, *_OTHER_PIPELINES),
        {"4-level": FOUR_LEVEL, "4-level-tiling": FOUR_LEVEL},
    )
    return (
        Parameter("pipeline", pipelines, ("tile_pipeline",)),
        Parameter("lowering", choice("lowering", LOWERINGS), ("lower_to_aie_pipeline",)),
        Parameter("rows", integer(1, device.rows), ("num_rows",)),
        Parameter("cols", integer(1, device.cols), ("num_cols", "columns")),
        Parameter("peano_level", _peano_level, ("peano_opt_level", "opt_level")),
        Parameter("core_compiler", compiler),
        Parameter("ukernel_compiler", compiler),
        Parameter("ukernel_set", _ukernel_set, takes_list=True),
        Parameter("outline", choice("outlining", ("balanced", "none", "all"))),
        Parameter("control_packets", boolean, ("ctrlpkt",)),
        Parameter("packet_flow", choice("strategy", ("none", "auto", "inputs", "outputs", "all"))),
        Parameter("stack_size", integer(1, L1_BYTES)),
        Parameter("call_replication", integer(0, _MAX_COUNT)),
        Parameter("repeats", integer(1, _MAX_COUNT), ("n_kernel_runs",)),
        Parameter("measures", choice("step", MEASURES)),
        Parameter("clock_ghz", number(0.1, 10), ("clock",)),
    )


def hardware_parameters(device: Device) -> tuple[Parameter, ...]:
    return (
        *shared_parameters(device),
        Parameter("hal", choice("HAL", ("amdxdna", "xrt"), {"xrt-lite": "amdxdna"})),
        Parameter("device_rows", integer(1, device.rows)),
        Parameter("device_cols", integer(1, device.cols)),
        Parameter("cmd_chain", boolean),
        Parameter("power_mode", choice("mode", ("default", "low", "medium", "high", "turbo"))),
        FLAGS,
    )


def simulation_parameters(device: Device) -> tuple[Parameter, ...]:
    return (
        *shared_parameters(device),
        Parameter("bandwidth_gbs", number(0.1, 10_000), ("bandwidth",)),
    )
