"""The two chips. docs/ascend.md gives the source of each figure."""

from collections.abc import Mapping
from dataclasses import dataclass

from ...results.rows import LowerBound
from ...workloads import Workload

# The cube (the matrix unit) works on square "fractals" with this side.
FRACTAL = 16
# The size of each of the cube's operand buffers, L0A and L0B.
STAGING_BYTES = 64 << 10


@dataclass(frozen=True)
class Chip:
    name: str
    # The chip's name for bishengir-compile, and the library files that this links.
    compiler_target: str
    library_files: str
    # The tool that turns the compiler's IR into a device object.
    back_end: str
    cube_cores: int
    # The size in bytes of each of one core's buffers.
    buffers: Mapping[str, int]
    clock_ghz: float
    # The MACs of one cube core in a cycle, for the types that have a published figure.
    macs: Mapping[str, int]
    # Whether its vector cores run generated code on registers, and not the library's routines.
    has_registers: bool
    # Of one core's transfers, by their path.
    bytes_per_cycle: Mapping[str, float]
    # The tool that reads its IR.
    reader: str
    bandwidth_gbs: float = 1600

    @property
    def pipes_in_order(self) -> tuple[str, ...]:
        """Those between whose own work the compiler never puts a barrier."""
        return ("S", "M", "MTE1", *["V"] * self.has_registers)

    def lower_bound(self, workload: Workload) -> LowerBound:
        """The roofline's least time. Without a published compute rate, memory alone bounds it."""
        macs = self.macs.get(workload.signature.inputs[0].dtype) if workload.compute_type else None
        compute_us = macs and workload.flops / (2 * macs * self.cube_cores * self.clock_ghz * 1e3)
        memory_us = workload.traffic_bytes / self.bandwidth_gbs / 1e3
        return LowerBound(
            time_us=max(compute_us or 0, memory_us), compute_us=compute_us, memory_us=memory_us
        )


A2A3 = Chip(
    name="a2a3",
    compiler_target="Ascend910B1",
    library_files="meta_op.*ai[cv].bc",
    back_end="hivmc",
    cube_cores=24,
    buffers={"L1": 512 << 10, "L0C": 128 << 10, "UB": 192 << 10},
    clock_ghz=1.85,
    macs={"f16": 4096, "bf16": 4096, "f32": 1024, "i8": 8192},
    has_registers=False,
    # Published in GiB/s.
    bytes_per_cycle={
        path: rate * 2**30 / 1.85e9
        for path, rate in {
            "GM to UB": 100.9,
            "GM to L1": 135,
            "UB to GM": 188.46,
            "UB to UB": 1024,
            "L0C to GM": 70,
            "L1 to L0A": 441,
            "L1 to L0B": 220.5,
            "filling L1": 32,
        }.items()
    },
    reader="bishengir-opt",
)
A5 = Chip(
    name="a5",
    compiler_target="Ascend950PR_9599",
    library_files="meta_op.*.c310.bc",
    back_end="hivmc-a5",
    cube_cores=36,
    buffers={"L1": 512 << 10, "L0C": 256 << 10, "UB": 248 << 10},
    clock_ghz=1.65,
    macs={"f16": 4096, "bf16": 4096},
    has_registers=True,
    bytes_per_cycle={
        **dict.fromkeys(("GM to UB", "GM to L1", "L0C to GM", "filling L1"), 100),
        **dict.fromkeys(("L1 to L0A", "L1 to L0B", "UB to UB"), 256),
        **dict.fromkeys(("L0C to UB", "UB to L1"), 128),
        "UB to GM": 42,
    },
    reader="bishengir-opt-a5",
)
CHIPS = (A2A3, A5)
