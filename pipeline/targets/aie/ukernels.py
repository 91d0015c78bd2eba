"""Which ukernels iree-amd-aie has at fddfec1b, and which of them a tiling calls.

The plugin builds a symbol from the tile without asking if it exists, so any other fails to link.
"""

from dataclasses import dataclass

from .devices import Device
from .options import UKERNEL_KINDS, Options
from .tiling import RefusedError, RefusedShapeError, Tiling

# By device and compiler, then by kind and the type of the first operand.
_TILES = {
    ("npu1", "chess"): {
        ("matmul", "bf16"): "16x16x32 16x16x64 32x32x32 32x32x64 32x32x128 64x32x128 64x64x64",
        ("matmul", "i8"): "16x16x32 16x16x64 32x32x8 32x32x16 32x32x32 32x32x64 64x32x128 "
        "64x64x64 64x64x128",
        ("zero_fill", "f32"): "32x32",
        ("zero_fill", "i32"): "64x64",
    },
    ("npu4", "chess"): {
        ("matmul", "bf16"): "16x8x32 16x8x64 16x16x32 32x16x128 32x32x32 32x32x64 32x32x128 "
        "64x64x64",
        ("matmul", "i8"): "16x16x32 32x16x32 32x16x64 32x32x8 32x32x32 32x32x64 32x32x128 "
        "64x32x128 64x64x64 64x64x128",
        ("zero_fill", "i32"): "64x64",
        ("trunci", "i32"): "32x32 32x64 64x32 64x64",
    },
    ("npu4", "peano"): {
        ("matmul", "bf16"): "16x8x32 16x8x64 16x16x32 32x16x128 32x32x32 32x32x64 32x32x128",
        ("matmul", "i8"): "32x32x32 32x32x64 32x32x128 64x32x128 64x64x128",
        ("zero_fill", "f32"): "16x8 16x16 32x32",
        ("zero_fill", "i32"): "32x32 64x32 64x64",
        ("trunci", "i32"): "32x32 64x32 64x64",
    },
}


@dataclass(frozen=True)
class Ukernel:
    kind: str
    dtype: str
    tile: str
    # As the plugin spells it.
    symbol: str


def require_ukernel_compiler(device: Device, options: Options) -> None:
    if (device.name, options.ukernel_compiler) not in _TILES:
        raise RefusedError(
            f"{device.name} has no ukernels for {options.ukernel_compiler}, only for "
            f"{device.ukernel_compiler}"
        )


def ukernels_for(tiling: Tiling, device: Device, options: Options) -> list[Ukernel]:
    require_ukernel_compiler(device, options)
    called = [each for each in _called(tiling) if options.enables(each.kind)]
    if options.enables("matmul") and (tiling.op.transpose_a or tiling.op.transpose_b):
        raise RefusedError("the matmul ukernels take no transposed operand")
    tiles = _TILES[device.name, options.ukernel_compiler]
    missing = [x for x in called if x.tile not in tiles.get((x.kind, x.dtype), "").split()]
    if not missing:
        return called
    first = missing[0]
    cause = (
        f"{device.name} has no {options.ukernel_compiler} {first.kind} ukernel for {first.dtype}"
    )
    if existing := tiles.get((first.kind, first.dtype)):
        cause += f" {first.tile}, only {existing.replace(' ', ', ')}"
    if first.kind != "matmul":
        rest = [x for x in UKERNEL_KINDS if x in {each.kind for each in {*called} - {*missing}}]
        cause += f" (ukernel_set={','.join(rest)} leaves it to generated code)" if rest else ""
    raise (RefusedShapeError if existing else RefusedError)(cause)


def _called(tiling: Tiling) -> list[Ukernel]:
    op, core, (m, n, k) = tiling.op, tiling.core, tiling.instruction
    face = f"{core.m}x{core.n}"
    # A symbol has the tile as M x N x K, but the instruction as m x k x n.
    matmul = f"matmul_{op.dtype}_{op.dtype}_{op.acc}_{core}_{m}x{k}x{n}"
    called = [
        Ukernel("matmul", op.dtype, str(core), matmul),
        Ukernel("zero_fill", op.acc, face, f"zero_fill_{op.acc}_{face}"),
    ]
    if op.out == "i8" and op.bias == "none":
        called.append(Ukernel("trunci", op.acc, face, f"trunci_i32_i8_{face}"))
    return called
