"""Tiles a matmul for the tensor cores, and splits K where its tiles would not fill the chip."""

from dataclasses import dataclass

from ...core.sizes import ceil_div
from ...core.tensors import TensorType
from ...ir.work.contraction import Contraction
from ...ir.work.interface import Interface, LeftToCompilerError
from ..rewriting import specialise
from .plan import CudaKernelPlan, Launch

FIRST_WITH_MMA = 80
_THREADS = 128
_TILE_K = 32
# Four stages of the largest tile take 80 KiB, and every chip from sm_80 on gives a block 99 KiB.
_STAGES = 4
_PADDING = 8
# This is an H100's count. It is used for every chip, so that one bundle serves them all.
_MULTIPROCESSORS = 132
# A shorter split would spend its time filling the stages, and writing its sums.
_MIN_SPLIT_STEPS = 8
_SUM = "_sum"


@dataclass(frozen=True)
class MatmulPlan(CudaKernelPlan):
    work: Contraction
    tile_m: int
    tile_n: int
    # The tiles of K in each split.
    split_steps: int

    @property
    def splits(self) -> int:
        return ceil_div(self.work.k, _TILE_K * self.split_steps)

    @property
    def name(self) -> str:
        split = f"_split{self.splits}" * (self.splits > 1)
        return f"ukbench_matmul_mma_{self.work.a.dtype}_{self.tile_m}x{self.tile_n}{split}"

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
        padded = (x * _TILE_K + _PADDING * (x if step == 1 else _TILE_K) for x, step in sides)
        return _STAGES * self.work.a.element.nbytes(sum(padded))

    @property
    def launches(self) -> list[Launch]:
        c, initial = self.work.c, ["initial"] * self.work.accumulate
        shape = (_count_tiles(self.work, self.tile_m, self.tile_n) * self.splits, _THREADS)
        if self.splits == 1:
            return [Launch("", ["a", "b", *initial], "c", c, *shape, self.shared_bytes)]
        parts = TensorType((self.splits * c.size,), c.dtype)
        return [
            Launch("", ["a", "b"], "parts", parts, *shape, self.shared_bytes),
            Launch(_SUM, ["parts", *initial], "c", c, ceil_div(c.size, _THREADS), _THREADS),
        ]

    def cuda_source(self, symbol: str) -> str:
        work = self.work
        macros = {
            "KERNEL_NAME": symbol,
            "SUM_NAME": symbol + _SUM,
            "IS_BF16": int(work.a.dtype == "bf16"),
            "ACCUMULATES": int(work.accumulate),
            "THREADS": _THREADS,
            "TILE_M": self.tile_m,
            "TILE_N": self.tile_n,
            "TILE_K": _TILE_K,
            "STAGES": _STAGES,
            "SHARED_BYTES": self.shared_bytes,
            "SPLITS": self.splits,
        }
        sizes = {"BATCH": work.batch, "M": work.m, "N": work.n, "K": work.k}
        for name, strides in zip(
            "ABC", (work.a_strides, work.b_strides, work.c_strides), strict=True
        ):
            sizes |= {f"{name}_{side.upper()}": x for side, x in strides._asdict().items()}
        return specialise("matmul.cu", macros, {**sizes, "SPLIT_STEPS": self.split_steps})


def plan_matmul(work: Contraction, capability: int) -> MatmulPlan:
    types = (work.a.dtype, work.b.dtype, work.c.dtype)
    if types not in (("bf16", "bf16", "f32"), ("f16", "f16", "f32")):
        raise LeftToCompilerError(
            "the CUDA ukernel takes bf16 or f16 to f32, not {} x {} to {}".format(*types)
        )
    if work.epilogue or work.panels:
        raise LeftToCompilerError("the CUDA ukernel has no epilogue, and reads no panels")
    if capability < FIRST_WITH_MMA:
        raise LeftToCompilerError(f"the CUDA ukernel needs sm_{FIRST_WITH_MMA}")
    tile_m, tile_n = (next((x for x in (32, 64) if side <= x), 128) for side in (work.m, work.n))
    # A narrower tile halves the splits, whose sums all pass through memory.
    if 2 * _count_tiles(work, tile_m, tile_n) <= _MULTIPROCESSORS:
        tile_n = min(tile_n, 64)
    steps, tiles = ceil_div(work.k, _TILE_K), _count_tiles(work, tile_m, tile_n)
    splits = max(min(_MULTIPROCESSORS // tiles, steps // _MIN_SPLIT_STEPS), 1)
    return MatmulPlan(work, tile_m, tile_n, ceil_div(steps, splits))


def _count_tiles(work: Contraction, tile_m: int, tile_n: int) -> int:
    return work.batch * ceil_div(work.m, tile_m) * ceil_div(work.n, tile_n)
