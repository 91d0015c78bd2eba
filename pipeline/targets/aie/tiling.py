"""Tiles a matmul by the rules of iree-amd-aie at fddfec1b, and refuses what it could not build.

The rules are those of ParameterSetting::create and AMDAIETileSizeSelectionUtils.cpp.
"""

from dataclasses import dataclass

from ...core.dtypes import ELEMENT_TYPES
from ...core.sizes import Tile, halvings
from ...core.variants import Role
from ...workloads.matmul import Matmul
from .devices import L1_BYTES, MEMORY_TILE_BYTES, Device
from .options import FOUR_LEVEL, OBJECT_FIFO, PIPELINES, Options

_MIN_SIDE, _MAX_SIDE = 16, 128
# Where the types have no instruction, the sides are packed by their divisors up to these.
_SCALAR_PACKING = Tile(4, 4, 8)
# Generated code has a fixed step along K, and twice that in the 4-level pipeline.
_GENERATED_K = 32
# Every operand is double-buffered.
_BUFFERS = 2


class RefusedError(Exception):
    """The compiler would not build this, at any size."""


class RefusedShapeError(RefusedError):
    """The compiler would not build this, but might at another size."""


@dataclass(frozen=True)
class Tiling:
    op: Matmul
    instruction: Tile
    # One core's tile of C, and its step along K.
    core: Tile
    # What the memory tiles hold at once.
    array: Tile
    rows: int
    cols: int

    @property
    def core_grid(self) -> tuple[int, int]:
        """The core tiles in an array tile."""
        return self.array.m // self.core.m, self.array.n // self.core.n

    @property
    def array_grid(self) -> tuple[int, int]:
        return self.op.M // self.array.m, self.op.N // self.array.n

    @property
    def k_steps(self) -> int:
        return self.op.K // self.core.k

    @property
    def busy_grid(self) -> tuple[int, int]:
        return min(self.core_grid[0], self.rows), min(self.core_grid[1], self.cols)

    @property
    def l1_bytes(self) -> int:
        return _l1_bytes(self.op, self.core)

    @property
    def l2_bytes(self) -> int:
        return _buffer_bytes(self.op, self.array)


def largest_factor(size: int, limit: int, multiple: int = 1) -> int:
    """The largest factor of `size` up to `limit`, preferring one that `multiple` divides."""
    factors = [each for each in range(1, min(size, limit) + 1) if size % each == 0]
    return max([each for each in factors if each % multiple == 0] or factors)


def choose_tiling(op: Matmul, device: Device, options: Options, role: Role) -> Tiling:
    _require_lowering(op, options)
    _require_vector_code(op, device, options.calls_matmul_ukernel(role) and not is_transposed(op))
    instruction = _instruction(op, device)
    fitting = _largest_in_l1(op, instruction)
    is_four_level = options.pipeline == FOUR_LEVEL
    array_m = largest_factor(op.M, options.rows * fitting.m, fitting.m)
    array_n = largest_factor(op.N, options.cols * fitting.n, fitting.n)
    core = Tile(
        _share(array_m, options.rows, instruction.m, "M", "rows"),
        _share(array_n, options.cols, instruction.n, "N", "cols"),
        min(_GENERATED_K * (2 if is_four_level else 1), op.K)
        if role == "off"
        else largest_factor(op.K, fitting.k),
    )
    array = Tile(array_m, array_n, core.k)
    if is_four_level:
        array = _largest_in_l2(op, core, options.cols * MEMORY_TILE_BYTES)
    if op.M0 and op.N0 and op.K0:
        core = Tile(op.M0, op.N0, op.K0)
        array = Tile(array.m // core.m * core.m, array.n // core.n * core.n, op.K)
    tiling = Tiling(op, instruction, core, array, options.rows, options.cols)
    _require_whole_tiles(tiling)
    _require_room(tiling, options.stack_bytes(role))
    return tiling


def _require_lowering(op: Matmul, options: Options) -> None:
    if options.pipeline not in PIPELINES or options.lowering != OBJECT_FIFO:
        name = options.lowering if options.pipeline in PIPELINES else options.pipeline
        raise RefusedError(f"the planner does not model the pipeline {name}")
    if op.transpose_a and op.transpose_b:
        raise RefusedError("the compiler takes one transposed operand, not both")
    if op.transpose_a and op.dtype == "i8":
        raise RefusedError("the compiler cannot lower the transpose of an i8 A")
    if op.layout == "blocked" and options.pipeline != FOUR_LEVEL:
        raise RefusedError(f"only pipeline={FOUR_LEVEL} takes blocked operands")


def is_transposed(op: Matmul) -> bool:
    """No ukernel matches such a matmul, so its code is generated (AMDAIELowerToUKernels.cpp:99)."""
    return op.transpose_a or op.transpose_b


def _require_vector_code(op: Matmul, device: Device, has_ukernel: bool) -> None:
    """By VectorToAIEVecConversions.cpp:107-126, and the asserts of AIEVecToLLVM.cpp:476 and 744."""
    has_instruction = (op.dtype, op.acc) in device.instructions
    if op.out == "f16" != op.acc or (has_instruction and op.dtype == "f16"):
        raise RefusedError("the compiler has no vector code for f16")
    if has_instruction and not has_ukernel and op.dtype not in device.vectorised:
        raise RefusedError(
            f"the compiler generates no {op.dtype} matmul for {device.name}; only its ukernels, "
            "in `builtin`, have one, and they take no transpose"
        )
    lacks = {"narrow to bf16": op.out == "bf16", "transpose": has_instruction and is_transposed(op)}
    if not device.shuffles_and_narrows and (step := next(filter(lacks.get, lacks), None)):
        raise RefusedError(f"the compiler can {step} only for npu1")


def _instruction(op: Matmul, device: Device) -> Tile:
    sizes = (op.M, op.N, op.K)
    instruction = device.instructions.get((op.dtype, op.acc))
    if instruction is None:
        return Tile(*map(largest_factor, sizes, _SCALAR_PACKING))
    for name, size, part in zip("MNK", sizes, instruction, strict=True):
        if size % part:
            raise RefusedShapeError(
                f"{name}={size} is not a multiple of {part}: the {op.dtype} instruction is "
                f"{instruction}, and the compiler does not pad"
            )
    return instruction


def _buffer_bytes(op: Matmul, tile: Tile) -> int:
    operands = ELEMENT_TYPES[op.dtype].nbytes((tile.m + tile.n) * tile.k)
    return _BUFFERS * (operands + ELEMENT_TYPES[op.out].nbytes(tile.m * tile.n))


def _l1_bytes(op: Matmul, tile: Tile) -> int:
    """A core's buffers in bytes. An epilogue needs one more for the sums, and a bias another."""
    extra = op.has_epilogue + (op.bias != "none")
    return _buffer_bytes(op, tile) + extra * ELEMENT_TYPES[op.acc].nbytes(tile.m * tile.n)


def _largest_in_l1(op: Matmul, instruction: Tile) -> Tile:
    sizes = (op.M, op.N, op.K)
    start = Tile(*map(largest_factor, sizes, [_MAX_SIDE] * 3, instruction))

    def fits(tile: Tile) -> bool:
        sides = zip(sizes, tile, instruction, strict=True)
        is_whole = all(size % side == side % part == 0 for size, side, part in sides)
        return is_whole and _l1_bytes(op, tile) < L1_BYTES

    return next(filter(fits, halvings(start, _MIN_SIDE)), Tile(_MIN_SIDE, _MIN_SIDE, _MIN_SIDE))


def _share(side: int, cores: int, instruction: int, name: str, option: str) -> int:
    """One core's share of a side. A side that does not split into instructions stays whole."""
    if side < cores:
        raise RefusedShapeError(
            f"the array tile has {side} along {name}, too few for {option}={cores}"
        )
    return side // cores if side // cores % instruction == 0 else side


def _largest_in_l2(op: Matmul, core: Tile, capacity: int) -> Tile:
    best = tile = Tile(core.m, core.n, op.K)
    while tile.m <= op.M and tile.n <= op.N:
        if op.M % tile.m == op.N % tile.n == 0 and _buffer_bytes(op, tile) <= capacity:
            best = tile
        grows_m = 2 * tile.m <= op.M and (2 * tile.n > op.N or tile.n >= tile.m)
        tile = tile._replace(m=2 * tile.m) if grows_m else tile._replace(n=2 * tile.n)
    return best


def _require_whole_tiles(tiling: Tiling) -> None:
    op = tiling.op
    sides = zip(
        "MNK", (op.M, op.N, op.K), tiling.array, tiling.core, tiling.instruction, strict=True
    )
    for name, size, array, core, instruction in sides:
        if not array or size % array or array % core:
            raise RefusedShapeError(
                f"the compiler picks the core tile {tiling.core}, and tiles of {core} do not "
                f"cover {name}={size} evenly"
            )
        if core % instruction:
            raise RefusedShapeError(
                f"the compiler picks the core tile {tiling.core}, which is not made of whole "
                f"{tiling.instruction} instructions"
            )


def _require_room(tiling: Tiling, stack_bytes: int) -> None:
    if tiling.l1_bytes + stack_bytes > L1_BYTES:
        raise RefusedShapeError(
            f"the core tile {tiling.core} needs {tiling.l1_bytes} bytes of L1 beside a stack of "
            f"{stack_bytes}, and a core has {L1_BYTES}"
        )
    if tiling.l2_bytes > tiling.cols * MEMORY_TILE_BYTES:
        raise RefusedShapeError(
            f"the array tile {tiling.array} needs {tiling.l2_bytes} bytes, and the memory tiles "
            f"have {tiling.cols * MEMORY_TILE_BYTES}"
        )
