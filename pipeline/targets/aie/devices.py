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
    # The compiler that builds the ukernels by default.
    ukernel_compiler: str
    # How its bf16 ukernels multiply.
    bf16_arithmetic: Arithmetic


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
    ukernel_compiler="chess",
    bf16_arithmetic="ieee",
)
NPU4 = Device(
    name="npu4",
    plugin_name="npu4",
    products="Strix or Krackan",
    rows=4,
    cols=8,
    clock_ghz=1.8,
    instructions=dict.fromkeys(NPU1.instructions, Tile(8, 8, 8)),
    ukernel_compiler="peano",
    bf16_arithmetic="bfp16",
)
DEVICES = {device.name: device for device in (NPU1, NPU4)}
