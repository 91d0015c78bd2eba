"""The two NPUs. docs/aie-simulation.md gives the source of each figure."""

from collections.abc import Mapping
from dataclasses import dataclass

from ...core.sizes import Tile
from ...workloads.base import Arithmetic

L1_BYTES = 64 << 10
MEMORY_TILE_BYTES = 512 << 10
PROGRAM_BYTES = 16 << 10


@dataclass(frozen=True)
class Device:
    name: str
    # The device's name for --iree-amdaie-target-device.
    plugin_name: str
    products: str
    rows: int
    cols: int
    clock_ghz: float
    # The matrix instruction's tile, by the types of the operands and of the sums.
    instructions: Mapping[tuple[str, str], Tile]
    # The types whose matmul the plugin can generate vector code for.
    vectorised: tuple[str, ...]
    # Of one core, in a cycle. npu4's for bf16 is that of block floating point.
    peak_macs: Mapping[str, int]
    # Whether the plugin can lower a transpose, and a narrowing to bf16.
    shuffles_and_narrows: bool
    # A small case that upstream's tests show to work, with and without ukernels.
    smoke_case: str
    # The compiler that builds the ukernels by default.
    ukernel_compiler: str
    # How its bf16 ukernels multiply.
    bf16_arithmetic: Arithmetic

    def arithmetic(self, has_bf16: bool, has_bf16_ukernel: bool) -> Arithmetic:
        """Other floats are computed in software, as IEEE 754 says."""
        return self.bf16_arithmetic if has_bf16_ukernel else "truncating" if has_bf16 else "ieee"


# The plugin looks a float instruction up by its width alone, so f16 is packed as bf16 is.
NPU1 = Device(
    name="npu1",
    plugin_name="npu1_4col",
    products="Phoenix or Hawk Point",
    rows=4,
    cols=4,
    clock_ghz=1.6,
    instructions={
        ("bf16", "f32"): Tile(4, 4, 8),
        ("f16", "f32"): Tile(4, 4, 8),
        ("i8", "i32"): Tile(4, 8, 8),
    },
    vectorised=("bf16", "i8"),
    peak_macs={"bf16": 128, "i8": 256},
    shuffles_and_narrows=True,
    smoke_case="matmul M=256 N=256 K=256 dtype=bf16",
    ukernel_compiler="chess",
    bf16_arithmetic="truncating",
)
NPU4 = Device(
    name="npu4",
    plugin_name="npu4",
    products="Strix or Krackan",
    rows=4,
    cols=8,
    clock_ghz=1.8,
    instructions=dict.fromkeys(NPU1.instructions, Tile(8, 8, 8)),
    vectorised=("i8",),
    peak_macs={"bf16": 512, "i8": 512},
    shuffles_and_narrows=False,
    smoke_case="matmul M=512 N=512 K=512 dtype=i8",
    ukernel_compiler="peano",
    bf16_arithmetic="bfp16",
)
DEVICES = {device.name: device for device in (NPU1, NPU4)}
