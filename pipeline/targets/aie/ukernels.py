"""Which ukernels iree-amd-aie has at fddfec1b, and which of them a tiling calls.

The plugin builds a symbol from the tile without asking if it exists, so any other fails to link.
"""

from dataclasses import dataclass

from ...workloads.matmul import Matmul
from .devices import Device
from .options import Options
from .tiling import RefusedError, RefusedShapeError, Tiling, is_transposed

# The tiles that have a ukernel: by device and compiler, then by kind and the type of the first
# operand.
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
    # The symbol's name in the plugin.
    symbol: str


def has_ukernels(device: Device, options: Options) -> bool:
    return (device.name, options.ukernel_compiler) in _TILES


def require_kinds(op: Matmul, device: Device, options: Options) -> None:
    """Refuse an op that needs a kind of ukernel that the plugin lacks at every size."""
    if op.has_batch and _kinds(op, options):
        raise RefusedError(
            "the ukernels take no batch, whose tiles have rank 7 (AMDAIELowerToUKernels.cpp:78)"
        )
    kinds = _kinds(op, options)
    tiles = _TILES[device.name, options.ukernel_compiler]
    if missing := [kind for kind, dtype in kinds.items() if (kind, dtype) not in tiles]:
        raise RefusedError(_describe_missing(device, options, kinds, missing))


def ukernels_for(tiling: Tiling, device: Device, options: Options) -> list[Ukernel]:
    kinds, tiles = _kinds(tiling.op, options), _TILES[device.name, options.ukernel_compiler]
    called = [_ukernel(kind, dtype, tiling) for kind, dtype in kinds.items()]
    if missing := [x for x in called if x.tile not in tiles[x.kind, x.dtype].split()]:
        first = missing[0]
        sizes = f" {first.tile}, only {tiles[first.kind, first.dtype].replace(' ', ', ')}"
        raise RefusedShapeError(
            _describe_missing(device, options, kinds, [x.kind for x in missing], sizes)
        )
    return called


def _kinds(op: Matmul, options: Options) -> dict[str, str]:
    """The kinds of ukernel that a matmul calls, each with the type of its first operand."""
    kinds = {"matmul": op.dtype, "zero_fill": op.acc}
    if is_transposed(op):
        del kinds["matmul"]
    if op.out == "i8" and op.bias == "none" and op.multiplier == 1:
        kinds["trunci"] = op.acc
    return {kind: dtype for kind, dtype in kinds.items() if options.enables(kind)}


def _describe_missing(
    device: Device, options: Options, kinds: dict[str, str], missing: list[str], sizes: str = ""
) -> str:
    kind, others = missing[0], ",".join(each for each in kinds if each not in missing)
    cause = (
        f"{device.name} has no {options.ukernel_compiler} {kind} ukernel for {kinds[kind]}{sizes}"
    )
    has_remedy = others and kind != "matmul"
    return f"{cause} (ukernel_set={others} leaves it to generated code)" if has_remedy else cause


def _ukernel(kind: str, dtype: str, tiling: Tiling) -> Ukernel:
    core, (m, n, k) = tiling.core, tiling.instruction
    if kind == "matmul":
        # A symbol has the tile as M x N x K, but the instruction as m x k x n.
        symbol = f"matmul_{dtype}_{dtype}_{tiling.op.acc}_{core}_{m}x{k}x{n}"
        return Ukernel(kind, dtype, str(core), symbol)
    face, types = f"{core.m}x{core.n}", "i32_i8" if kind == "trunci" else dtype
    return Ukernel(kind, dtype, face, f"{kind}_{types}_{face}")
