"""Lowers a plan to MLIR and C that run it on the host, and builds them."""

from dataclasses import dataclass
from pathlib import Path

from ...core.assets import UKERNELS, render_mlir
from ...core.files import digest_files
from ...core.packages import installed_version
from ...core.tensors import TensorType
from ...toolchain.context import Context
from ...workloads import Workload
from ...workloads.base import Arithmetic
from ..artifact import SOURCE_FILE, Artifact
from ..building import cached_artifact
from ..cpu.compiler import run_compiler
from ..cpu.families import Family, choose_family
from ..cpu.kernels import build_kernels
from ..cpu.plan import EXECUTABLE_FORMATS
from ..cpu.processor import device_flags, resolve_processor
from ..rewriting import specialise
from ..steps import BuildSteps
from .devices import Device
from .planning import ArrayPlan, Product
from .tiling import Tiling
from .ukernels import Ukernel

# The prefix keeps a simulated ukernel from being mistaken for the plugin's own.
_PREFIX = "ukbench_sim_"


@dataclass(frozen=True)
class Operand:
    """A matrix, or a batch of them, in a flat buffer. Strides are in elements."""

    tensor: TensorType
    batch_stride: int
    tile_strides: tuple[int, int]
    element_strides: tuple[int, int]
    # How many batch indices in a row read the same matrix.
    reuse: int = 1

    @property
    def memref(self) -> str:
        return f"memref<{self.tensor.size}x{self.tensor.dtype}>"

    def address(self, batch: str, *indices: str) -> str:
        """An affine expression in the batch, the tile's row and column, and the element's."""
        names = (f"{batch} floordiv {self.reuse}" if self.reuse > 1 else batch, *indices)
        strides = (self.batch_stride, *self.tile_strides, *self.element_strides)
        return " + ".join(f"{name} * {x}" for name, x in zip(names, strides, strict=True))


@dataclass(frozen=True)
class Executable:
    """What the template needs to know of a product."""

    name: str
    tiling: Tiling
    batch: int
    operands: dict[str, Operand]
    # The symbol for each kind of ukernel that it calls.
    calls: dict[str, str]
    executable_format: str


def arithmetic_of(plan: ArrayPlan, device: Device) -> Arithmetic:
    called = {(x.kind, x.dtype) for product in plan.products for x in product.ukernels}
    types = {x for each in plan.products for x in (each.tiling.op.dtype, each.tiling.op.out)}
    return device.arithmetic("bf16" in types, ("matmul", "bf16") in called)


def build_simulation(
    workload: Workload,
    plan: ArrayPlan,
    device: Device,
    stack_flag: str,
    folder: Path,
    context: Context,
) -> Artifact:
    processor = resolve_processor(device_flags("host"), context)
    family = choose_family(processor.architecture, processor.features)
    executables = [_executable(product, family) for product in plan.products]
    text = render_mlir(f"aie/{workload.name}", op=workload, products=executables)
    sources = {
        _PREFIX + ukernel.symbol: _c_source(ukernel, product.tiling, arithmetic_of(plan, device))
        for product in plan.products
        for ukernel in product.ukernels
    }
    flags = [*device_flags("host"), stack_flag]

    def build(steps: BuildSteps) -> Artifact:
        (folder / SOURCE_FILE).write_text(text, encoding="utf-8")
        build_kernels(sources, family, UKERNELS / "aie", steps)
        return run_compiler(SOURCE_FILE, flags, processor, steps, context)

    kernels = digest_files(UKERNELS, UKERNELS.glob("aie/*"))
    inputs = [text, sources, kernels, processor.record(), installed_version("ziglang")]
    return cached_artifact(folder, inputs, build, context)


def _executable(product: Product, family: Family) -> Executable:
    batch = product.tiling.op.B * product.launches
    return Executable(
        product.name,
        product.tiling,
        batch,
        _operands(product.tiling, batch, product.b_reuse),
        {ukernel.kind: _PREFIX + ukernel.symbol for ukernel in product.ukernels},
        EXECUTABLE_FORMATS[family.architecture],
    )


def _operands(tiling: Tiling, batch: int, b_reuse: int) -> dict[str, Operand]:
    op, (m, n, k) = tiling.op, tiling.core

    def matrix(
        dtype: str, shape: tuple[int, int], tile: tuple[int, int], by_columns: bool, reuse: int = 1
    ) -> Operand:
        """`by_columns` is a transposed matrix, or one whose blocks run down its columns."""
        (rows, cols), (tile_rows, tile_cols) = shape, tile
        if op.layout == "blocked":
            block, elements = tile_rows * tile_cols, (tile_cols, 1)
            tiles = (block, rows * tile_cols) if by_columns else (tile_rows * cols, block)
        else:
            elements = (1, rows) if by_columns else (cols, 1)
            tiles = (tile_rows * elements[0], tile_cols * elements[1])
        tensor = TensorType((batch // reuse, rows, cols), dtype)
        return Operand(tensor, rows * cols, tiles, elements, reuse)

    is_blocked = op.layout == "blocked"
    biases = {
        "none": {},
        "row": {"bias": Operand(TensorType((op.N,), op.acc), 0, (0, n), (0, 1))},
        "full": {"bias": matrix(op.acc, (op.M, op.N), (m, n), False)},
    }
    return {
        "a": matrix(op.dtype, (op.M, op.K), (m, k), op.transpose_a),
        "b": matrix(op.dtype, (op.K, op.N), (k, n), op.transpose_b or is_blocked, b_reuse),
        **biases[op.bias],
        "result": matrix(op.out, (op.M, op.N), (m, n), is_blocked),
    }


def _c_source(ukernel: Ukernel, tiling: Tiling, arithmetic: Arithmetic) -> str:
    macros = {"SYMBOL": _PREFIX + ukernel.symbol}
    sizes = {"TILE_M": tiling.core.m, "TILE_N": tiling.core.n}
    if ukernel.kind == "matmul":
        operands = arithmetic if arithmetic == "bfp16" else ukernel.dtype
        macros[f"OPERANDS_{operands.upper()}"] = ""
        step = tiling.instruction
        sizes |= {"TILE_K": tiling.core.k, "STEP_N": step.n, "STEP_K": step.k}
    return specialise(f"{ukernel.kind}.c", macros, sizes)
