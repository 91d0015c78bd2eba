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
    # The chip's name for bishengir-compile, and its architecture's name in that compiler's library
    # files.
    compiler_target: str
    architecture: str
    # The tool that turns the compiler's IR into a device object.
    back_end: str
    cube_cores: int
    # The size in bytes of each of one core's buffers.
    buffers: Mapping[str, int]
    clock_ghz: float
    # The MACs of one cube core in a cycle, for the types that have a published figure.
    macs: Mapping[str, int]
    bandwidth_gbs: float = 1600

    def lower_bound(self, workload: Workload) -> LowerBound:
        """The roofline's least time. Without a published compute rate, memory alone bounds it."""
        macs = self.macs.get(workload.signature.inputs[0].dtype)
        compute_us = macs and workload.flops / (2 * macs * self.cube_cores * self.clock_ghz * 1e3)
        memory_us = workload.traffic_bytes / self.bandwidth_gbs / 1e3
        return LowerBound(
            time_us=max(compute_us or 0, memory_us), compute_us=compute_us, memory_us=memory_us
        )


A2A3 = Chip(
    name="a2a3",
    compiler_target="Ascend910B1",
    architecture="c220",
    back_end="hivmc",
    cube_cores=24,
    buffers={"L1": 512 << 10, "L0C": 128 << 10, "UB": 192 << 10},
    clock_ghz=1.85,
    macs={"f16": 4096, "bf16": 4096, "f32": 1024, "i8": 8192},
)
A5 = Chip(
    name="a5",
    compiler_target="Ascend950PR_9599",
    architecture="c310",
    back_end="hivmc-a5",
    cube_cores=36,
    buffers={"L1": 512 << 10, "L0C": 256 << 10, "UB": 248 << 10},
    clock_ghz=1.65,
    macs={"f16": 4096, "bf16": 4096},
)
CHIPS = (A2A3, A5)
