"""A kernel for quantised weights, specialised for one contraction's sizes and formats."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal, Self

from ...core.dynamic import is_dynamic
from ...core.sizes import ceil_div, round_up
from ...core.variants import KernelParameters
from ...ir.work.interface import Interface, LeftToCompilerError
from ...ir.work.quantised import Format, QuantisedContraction, Stored
from ..rewriting import specialise
from .epilogues import epilogue_name, epilogue_of, epilogue_operands
from .families import Family
from .matmul_blocking import Blocking, count_blocks
from .matmul_plan import product_macros
from .plan import ALL_ROWS, MAX_SCRATCH_LANES, Launch, TunablePlan, even_block, read_sizes, scaled
from .quantised_panels import Panels, c_float, choose_chunk, factor_macros

QuantisedKernel = Literal["integers", "floats", "expanded"]

# Up to this many rows for each lane, converting the codes for every tile beats expanding them.
_FEW_ROWS_PER_LANE = 1.5
# The staged rows of A take at most this much of L2.
_STAGED_BYTES = 256 << 10
_MAX_BLOCK_M, _MAX_BLOCK_N = 264, 1024
# This many multiply-adds take about as long as waking another worker.
_WORK_PER_THREAD = 1 << 20


@dataclass(frozen=True)
class QuantisedPlan(TunablePlan):
    work: QuantisedContraction
    panels: Panels
    family: Family
    threads: int
    kernel: QuantisedKernel
    blocking: Blocking
    # With a dynamic M, those that it takes.
    rows: range = ALL_ROWS
    is_spaced = True

    @property
    def name(self) -> str:
        product, tile = self.work.product, f"{self.blocking.tile_m}x{self.blocking.tile_n}"
        types = f"{product.a.dtype}_i{self.work.weights.bits}{epilogue_name(product)}"
        return f"ukbench_quantised_{self.kernel}_{types}_{tile}_{self.family.name}"

    @property
    def workgroups(self) -> int:
        return count_blocks(self.work.product, self.blocking)

    @property
    def launch(self) -> Launch:
        product = self.work.product
        rows = 4 * product.m if is_dynamic(product.m) else max(product.m, 4)
        return Launch(self.threads, rows * product.n * product.k, self.workgroups, _WORK_PER_THREAD)

    @property
    def _a_scales(self) -> Stored | float:
        return self.work.activations.scales if self.work.activations else 1

    @property
    def interface(self) -> Interface:
        product, is_packed = self.work.product, self.work.product.b_is_weight
        further, result = epilogue_operands(product), epilogue_of(product).result
        arguments = {"a": product.a, "initial": product.c, **further}
        if isinstance(self._a_scales, Stored):
            arguments["a_scales"] = self._a_scales.tensor
        stored = {name: part.tensor for name, part in self.work.weights.parts.items()}
        arguments |= {"codes": self.panels.packed} if is_packed else stored
        # C is passed in place of an operand that the kernel does not read.
        read = arguments.keys() - ["initial"] * (not product.accumulate)
        optional = ("initial", *further, "a_scales", "codes", "scales", "zeros")
        passed = ["a", "c", *(name if name in read else "c" for name in optional)]
        elementwise = ["initial"] * (result == product.c)
        packer = self.panels if is_packed else None
        return Interface(arguments, {"c": result}, passed, elementwise, packer)

    @property
    def problem(self) -> str:
        product, weights = self.work.product, self.work.weights
        marks = {
            "zero_points": isinstance(weights.shifts, Stored),
            "constant_b": product.b_is_weight,
        }
        sizes = f"M={product.m} N={product.n} K={product.k} chunk={self.panels.chunk}"
        return " ".join(
            [f"quantised {product.a.dtype} i{weights.bits}", sizes, *filter(marks.get, marks)]
        )

    @property
    def parameters(self) -> KernelParameters:
        return {"kernel": self.kernel, **self.blocking._asdict()}

    def adjusted(self, parameters: KernelParameters) -> Self | None:
        sizes = read_sizes(parameters, Blocking._fields)
        for kernel in _possible_kernels(self.work):
            if sizes and kernel == parameters.get("kernel"):
                return replace(self, kernel=kernel)._fitted(Blocking(*sizes))
        return None

    def changes(self) -> Iterator[KernelParameters]:
        for kernel in _possible_kernels(self.work):
            yield {"kernel": kernel, **replace(self, kernel=kernel)._default_blocking()._asdict()}
        for tile_m, tile_n in self._tiles():
            yield {"tile_m": tile_m, "tile_n": tile_n}
        yield from scaled({x: getattr(self.blocking, x) for x in ("block_n", "block_m", "block_k")})

    def _tiles(self) -> list[tuple[int, int]]:
        """The first is the default."""
        family, rows = self.family, self.work.product.m
        if self.kernel == "expanded":
            return [(family.tile_m, family.tile_n), *family.tiles]
        is_wide = family.tile_registers >= 24
        shapes = [(6, 4), (8, 3), (4, 4), (8, 2)] if is_wide else [(4, 2), (3, 3), (5, 2), (8, 1)]
        # One or two rows need more columns to hide a multiply-add's latency.
        shapes = [(2, 8 if is_wide and self.kernel == "floats" else 4)] * (rows <= 2) + shapes
        # Even heights leave no last tile that is too short to hide an instruction's latency.
        return [
            (ceil_div(rows, ceil_div(rows, m)), vectors * family.lanes) for m, vectors in shapes
        ]

    def _default_blocking(self) -> Blocking:
        product, (tile_m, tile_n) = self.work.product, self._tiles()[0]
        threads = min(self.threads, ceil_div(self.launch.work, _WORK_PER_THREAD))
        if self.kernel == "expanded":
            most, block_k = _MAX_BLOCK_M, self.family.block_steps
        else:
            most = max(
                _STAGED_BYTES // product.k // (4 if self.kernel == "floats" else 1), 4 * tile_m
            )
            block_k = product.k
        block_m = even_block(product.m, min(most, _MAX_BLOCK_M), tile_m)
        blocks_m = ceil_div(product.m, block_m)
        blocks_n = round_up(
            ceil_div(product.n, _MAX_BLOCK_N), threads // math.gcd(threads, blocks_m)
        )
        return Blocking(block_m, ceil_div(product.n, blocks_n), block_k, tile_m, tile_n)

    def _fitted(self, wanted: Blocking) -> Self | None:
        product, chunk = self.work.product, self.panels.chunk
        if (wanted.tile_m, wanted.tile_n) not in self._tiles():
            return None

        def even(size: int, block: int, multiple: int) -> int:
            return even_block(size, round_up(block, multiple), multiple)

        is_whole = self.kernel != "expanded"
        blocking = wanted._replace(
            block_m=even(product.m, wanted.block_m, wanted.tile_m),
            block_n=even(product.n, wanted.block_n, wanted.tile_n),
            block_k=product.k
            if is_whole
            else even(product.k, wanted.block_k, math.lcm(chunk, self.family.lanes)),
        )
        lanes = (blocking.block_m + blocking.tile_n * (not is_whole)) * blocking.block_k
        lanes //= 2 if self.kernel == "integers" else 1
        lanes += blocking.block_m * blocking.block_n * (not is_whole)
        spare = self.panels.panel_bytes * blocking.tile_n // self.family.vector_bytes
        fits = lanes + spare * (not product.b_is_weight) <= 2 * MAX_SCRATCH_LANES
        return replace(self, blocking=blocking) if fits else None

    def c_source(self, symbol: str) -> str:
        product, scales = self.work.product, self._a_scales
        macros = {
            "KERNEL_NAME": symbol,
            f"INPUT_{'F32' if self.work.activations else product.a.dtype.upper()}": "",
            **self.panels.macros(),
            **({"CODES_ELEMENT": 1} if product.b_is_weight else {}),
            **factor_macros("A_SCALE", scales, product.m, product.k),
            "HAS_A_SCALES": int(isinstance(scales, Stored)),
            "A_SCALE": c_float(1 if isinstance(scales, Stored) else scales),
            "A_SCALES_ELEMENT": scales.tensor.element.nbytes(1)
            if isinstance(scales, Stored)
            else 0,
            "A_ELEMENT": product.a.element.nbytes(1),
            "IS_PACKED": int(product.b_is_weight),
            "ROUNDS_WEIGHTS": int(not self.work.weights.is_exact),
            **self.launch_macros(),
            **product_macros(product, self.blocking, self.rows),
            "A_IN_PLACE": 0,
        }
        return specialise(f"quantised_{self.kernel}.c", macros, {})


def _possible_kernels(work: QuantisedContraction) -> list[QuantisedKernel]:
    if work.activations:
        return ["integers"]
    return ["floats", "expanded"] if 1 in work.product.a_strides[1:] else ["floats"]


def _require_integers(weights: Format, activations: Format) -> None:
    is_plain = activations.codes.kind == "i8" and activations.zeros == 0
    is_whole = isinstance(weights.zeros, Stored) or (
        weights.zeros % 1 == 0 and abs(weights.zeros) < 256
    )
    if not (is_plain and is_whole and weights.is_exact and activations.is_exact):
        raise LeftToCompilerError("its operands cannot be multiplied as integers")


def plan_quantised(work: QuantisedContraction, family: Family, threads: int) -> QuantisedPlan:
    product, weights = work.product, work.weights
    if work.activations:
        _require_integers(weights, work.activations)
    formats = [weights, *filter(None, [work.activations])]
    chunk = choose_chunk(formats, product.k, 32 if work.activations else 32 // weights.bits)
    panels = Panels(weights, product.n, product.k, chunk, family)
    if not (product.b_is_weight or panels.has_quick_packing):
        raise LeftToCompilerError(
            "weights that are no constants must lie along K or N, with each row starting on a byte"
        )
    kernels = _possible_kernels(work)
    is_tall = product.m > (_FEW_ROWS_PER_LANE * family.lanes if weights.is_exact else family.tile_m)
    for kernel in kernels[:: -1 if is_tall else 1]:
        plan = QuantisedPlan(work, panels, family, threads, kernel, Blocking(1, 1, 1, 1, 1))
        if fitted := plan._fitted(plan._default_blocking()):
            return fitted
    raise LeftToCompilerError(f"K={product.k} is too long for the ukernels' scratch memory")
