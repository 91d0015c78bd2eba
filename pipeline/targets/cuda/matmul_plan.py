"""Tiles a matmul for the tensor cores, and splits K where its tiles would not fill the chip."""

from dataclasses import dataclass
from typing import NamedTuple

from ...core.sizes import ceil_div
from ...core.tensors import TensorType
from ...ir.work.contraction import Contraction
from ...ir.work.interface import Interface, LeftToCompilerError
from ..rewriting import specialise
from .plan import MULTIPROCESSORS, PADDING, CudaKernelPlan, Launch, require_tensor_cores

# A shorter split would spend its time filling the stages, and writing its sums.
_MIN_SPLIT_DEPTH = 256
_SUM = "_sum"


class Path(NamedTuple):
    name: str
    threads: int
    tile_k: int
    stages: int
    # K is split until there are about this many blocks.
    blocks: int


# Four stages of the largest tile take 80 KiB, and every chip from sm_80 on gives a block 99 KiB.
_MMA = Path("mma", 128, 32, 4, MULTIPROCESSORS)
# For up to 16 rows. It only streams B, and more blocks keep more loads going.
_DECODE = Path("decode", 128, 64, 4, 3 * MULTIPROCESSORS)
_WGMMA = Path("wgmma", 256, 64, 5, MULTIPROCESSORS)
_DECODE_ROWS = 16
# What aligning the stages for wgmma may skip.
_SWIZZLE_SLACK = 1024 - 16


@dataclass(frozen=True)
class MatmulPlan(CudaKernelPlan):
    work: Contraction
    path: Path
    tile_m: int
    tile_n: int
    # The tiles of K in each split.
    split_steps: int

    @property
    def splits(self) -> int:
        return ceil_div(self.work.k, self.path.tile_k * self.split_steps)

    @property
    def name(self) -> str:
        split = f"_split{self.splits}" * (self.splits > 1)
        tile = f"{self.tile_m}x{self.tile_n}"
        return f"ukbench_matmul_{self.path.name}_{self.work.a.dtype}_{tile}{split}"

    @property
    def is_hopper_only(self) -> bool:
        return self.path == _WGMMA

    @property
    def interface(self) -> Interface:
        work = self.work
        passed = ["a", "b", *["initial"] * work.accumulate, "c"]
        arguments = {"a": work.a, "b": work.b, "initial": work.c}
        return Interface(arguments, {"c": work.c}, passed, elementwise=["initial"])

    @property
    def shared_bytes(self) -> int:
        """The shared memory of all stages, with a tile's rows padded as operand.cuh pads them."""
        sides = ((self.tile_m, self.work.a_strides.column), (self.tile_n, self.work.b_strides.row))
        depth, padding = self.path.tile_k, PADDING * (not self.is_hopper_only)
        padded = (x * depth + padding * (x if step == 1 else depth) for x, step in sides)
        stage = self.work.a.element.nbytes(sum(padded))
        return self.path.stages * stage + _SWIZZLE_SLACK * self.is_hopper_only

    @property
    def launches(self) -> list[Launch]:
        c, initial = self.work.c, ["initial"] * self.work.accumulate
        threads = self.path.threads
        shape = (_count_tiles(self.work, self.tile_m, self.tile_n) * self.splits, threads)
        if self.splits == 1:
            return [Launch("", ["a", "b", *initial], "c", c, *shape, self.shared_bytes)]
        parts = TensorType((self.splits * c.size,), c.dtype)
        return [
            Launch("", ["a", "b"], "parts", parts, *shape, self.shared_bytes),
            Launch(_SUM, ["parts", *initial], "c", c, ceil_div(c.size, threads), threads),
        ]

    def cuda_source(self, symbol: str) -> str:
        work = self.work
        macros = {
            "KERNEL_NAME": symbol,
            "SUM_NAME": symbol + _SUM,
            "IS_BF16": int(work.a.dtype == "bf16"),
            "ACCUMULATES": int(work.accumulate),
            "USES_WGMMA": int(self.is_hopper_only),
            "THREADS": self.path.threads,
            "TILE_M": self.tile_m,
            "TILE_N": self.tile_n,
            "TILE_K": self.path.tile_k,
            "STAGES": self.path.stages,
            "SHARED_BYTES": self.shared_bytes,
            "SPLITS": self.splits,
        }
        sizes = {"BATCH": work.batch, "M": work.m, "N": work.n, "K": work.k}
        for name, strides in zip(
            "ABC", (work.a_strides, work.b_strides, work.c_strides), strict=True
        ):
            sizes |= {f"{name}_{side.upper()}": x for side, x in strides._asdict().items()}
        return specialise("matmul.cu", macros, {**sizes, "SPLIT_STEPS": self.split_steps})


def plan_matmul(work: Contraction, capability: int, uses_wgmma: bool = False) -> MatmulPlan:
    types = (work.a.dtype, work.b.dtype, work.c.dtype)
    if types not in (("bf16", "bf16", "f32"), ("f16", "f16", "f32")):
        raise LeftToCompilerError(
            "the CUDA ukernel takes bf16 or f16 to f32, not {} x {} to {}".format(*types)
        )
    if work.epilogue or work.panels:
        raise LeftToCompilerError("the CUDA ukernel has no epilogue, and reads no panels")
    require_tensor_cores(capability)
    path, *tile = _choose_tile(work, uses_wgmma)
    steps, most = ceil_div(work.k, path.tile_k), work.k // _MIN_SPLIT_DEPTH
    splits = max(min(path.blocks // _count_tiles(work, *tile), most), 1)
    return MatmulPlan(work, path, tile[0], tile[1], ceil_div(steps, splits))


def _choose_tile(work: Contraction, uses_wgmma: bool) -> tuple[Path, int, int]:
    if work.m <= _DECODE_ROWS:
        return _DECODE, _DECODE_ROWS, 64
    if uses_wgmma:
        return _WGMMA, 128, 128
    tile_m, tile_n = (next((x for x in (32, 64) if side <= x), 128) for side in (work.m, work.n))
    # A narrower tile halves the splits, whose sums all pass through memory.
    is_sparse = 2 * _count_tiles(work, tile_m, tile_n) <= MULTIPROCESSORS
    return _MMA, tile_m, min(tile_n, 64) if is_sparse else tile_n


def _count_tiles(work: Contraction, tile_m: int, tile_n: int) -> int:
    return work.batch * ceil_div(work.m, tile_m) * ceil_div(work.n, tile_n)
