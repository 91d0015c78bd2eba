"""A matmul kernel, specialised for one contraction's sizes and strides."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Self

from ...core.dynamic import is_dynamic
from ...core.sizes import ceil_div
from ...core.tensors import TensorType
from ...core.variants import KernelParameters
from ...ir.work.contraction import Contraction, Strides
from ...ir.work.interface import Interface, LeftToCompilerError
from ..rewriting import c_size, specialise
from .epilogues import epilogue_macros, epilogue_name, epilogue_of, epilogue_operands
from .families import Family
from .matmul_blocking import (
    Blocking,
    Kernel,
    count_blocks,
    default_blocking,
    default_kernel,
    depth_group,
    fit_blocking,
    oriented,
    possible_kernels,
    reads_a_in_place,
    suits_panels,
    tiles_of,
    work_of,
)
from .plan import ALL_ROWS, Launch, Packing, TunablePlan, read_sizes, scaled


@dataclass(frozen=True)
class MatmulPlan(TunablePlan):
    contraction: Contraction
    family: Family
    threads: int
    kernel: Kernel
    blocking: Blocking
    # With a dynamic M, those that it takes.
    rows: range = ALL_ROWS
    is_spaced = True

    @property
    def _work(self) -> Contraction:
        """The contraction as the kernel sees it, which for `columns` is transposed."""
        return oriented(self.contraction, self.kernel)

    @property
    def name(self) -> str:
        types = self.contraction.a.dtype + epilogue_name(self.contraction)
        tile = f"{self.blocking.tile_m}x{self.blocking.tile_n}"
        return f"ukbench_matmul_{self.kernel}_{types}_{tile}_{self.family.name}"

    @property
    def workgroups(self) -> int:
        return count_blocks(self._work, self.blocking)

    @property
    def launch(self) -> Launch:
        return Launch(self.threads, work_of(self.contraction), self.workgroups)

    @property
    def interface(self) -> Interface:
        work = self._work
        types = {"a": work.a, "b": work.b, "initial": work.c}
        order = ("b", "a", "initial") if work.swapped else types
        arguments = {name: types[name] for name in order}
        further, result = epilogue_operands(work), epilogue_of(work).result
        arguments |= further
        # C is passed in place of an operand that the kernel does not read.
        passed = ["a", "b", "c", "initial" if work.accumulate else "c", *further]
        return Interface(arguments, {"c": result}, passed, ["initial"] * (result == work.c))

    @property
    def packings(self) -> Mapping[str, Packing]:
        if self.kernel != "prepacked":
            return {}
        work, tile = self.contraction, self.blocking.tile_n
        group, is_by_column = depth_group(work, self.family), work.b_strides.row == 1
        matrix = (work.n, work.k) if is_by_column else (work.k, work.n)
        panels = (ceil_div(work.n, tile), ceil_div(work.k, group), tile, group)
        types = (TensorType(shape, work.b.dtype) for shape in (matrix, panels))
        return {"b": Packing(next(types), next(types), [0, 1] if is_by_column else [1, 0])}

    @property
    def problem(self) -> str:
        work = self.contraction
        marks = {
            "transpose_a": work.a_strides.column != 1,
            "transpose_b": work.b_strides.column != 1,
            "blocked": work.panels,
            "accumulate": work.accumulate,
            "constant_b": work.b_is_weight,
        }
        sizes = f"matmul {work.a.dtype} B={work.batch} M={work.m} N={work.n} K={work.k}"
        return " ".join([sizes, *filter(marks.__getitem__, marks)])

    @property
    def parameters(self) -> KernelParameters:
        return {"kernel": self.kernel, **self.blocking._asdict()}

    def adjusted(self, parameters: KernelParameters) -> Self | None:
        sizes = read_sizes(parameters, Blocking._fields)
        for kernel in possible_kernels(self.contraction):
            if sizes and kernel == parameters.get("kernel"):
                blocking = fit_blocking(Blocking(*sizes), self.contraction, kernel, self.family)
                return replace(self, kernel=kernel, blocking=blocking) if blocking else None
        return None

    def changes(self) -> Iterator[KernelParameters]:
        work, family, blocking = self.contraction, self.family, self.blocking
        for kernel in possible_kernels(work):
            yield {
                "kernel": kernel,
                **default_blocking(work, kernel, family, self.threads)._asdict(),
            }
        for tile_m, tile_n in tiles_of(work, self.kernel, family):
            yield {"tile_m": tile_m, "tile_n": tile_n}
        # A wider and shallower block of B takes the same room in the cache.
        yield {"block_n": blocking.block_n * 2, "block_k": ceil_div(blocking.block_k, 2)}
        yield {"block_n": ceil_div(blocking.block_n, 2), "block_k": blocking.block_k * 2}
        yield from scaled(
            {name: getattr(blocking, name) for name in ("block_k", "block_n", "block_m")}
        )

    def c_source(self, symbol: str) -> str:
        work = self._work
        if packing := self.packings.get("b"):
            # A panel that starts at column n then starts n times this stride into the packed B.
            _, steps, _, group = packing.packed.shape
            work = replace(work, b_strides=Strides(0, 1, steps * group))
        in_place = reads_a_in_place(self.contraction, self.kernel, self.blocking, self.family)
        macros = {
            "KERNEL_NAME": symbol,
            f"INPUT_{work.a.dtype.upper()}": "",
            "VECTOR_BYTES": self.family.vector_bytes,
            "DEPTH_GROUP": depth_group(work, self.family),
            **self.launch_macros(),
            **product_macros(work, self.blocking, self.rows),
            "MANY_STREAMS": int(self.family.many_streams),
            "NEAR_PREFETCH_BYTES": self.family.near_prefetch_bytes,
            **panel_macros(work),
            "A_IN_PLACE": int(in_place),
        }
        source = "packed" if self.kernel == "columns" else self.kernel
        return specialise(f"matmul_{source}.c", macros, {})


def product_macros(work: Contraction, blocking: Blocking, rows: range) -> dict[str, object]:
    """Those of matmul.h for the problem, its blocks and its epilogue."""
    any_rows = len(rows) > 1 and (is_dynamic(work.m) or rows != ALL_ROWS)
    sizes = {
        "BATCH": 0 if is_dynamic(work.batch) else work.batch,
        "SIZE_M": blocking.block_m if any_rows else rows[0] if len(rows) == 1 else work.m,
        "SIZE_N": 0 if is_dynamic(work.n) else work.n,
        "SIZE_K": 0 if is_dynamic(work.k) else work.k,
        **{f"CALL_{name.upper()}": getattr(work, name) for name in ("batch", "m", "n", "k")},
        "FEWEST_ROWS": rows[0],
        "MOST_ROWS": rows[-1],
        **{name.upper(): value for name, value in blocking._asdict().items()},
    }
    layouts = (
        ("A", "MK", work.a_strides),
        ("B", "KN", work.b_strides),
        ("C", "MN", work.c_strides),
    )
    for operand, sides, strides in layouts:
        for side, stride in zip(("BATCH", *sides), strides, strict=True):
            sizes[f"{operand}_STRIDE_{side}"] = stride
    return {
        **{name: c_size(size) for name, size in sizes.items()},
        "A_ALONG_K": int(work.a_strides.column == 1),
        "B_ALONG_N": int(work.b_strides.column == 1),
        "ANY_ROWS": int(any_rows),
        "ACCUMULATE": int(work.accumulate),
        **epilogue_macros(work),
    }


def panel_macros(work: Contraction) -> dict[str, object]:
    return (
        {f"PANEL_{name.upper()}": f"{x}ul" for name, x in work.panels._asdict().items()}
        if work.panels
        else {}
    )


def along_n(work: Contraction, family: Family) -> Contraction:
    """The work as the kernels take it. Raises LeftToCompilerError if none does."""
    # The kernels accumulate only in each type's default accumulator.
    if work.a.dtype != work.b.dtype or work.c.dtype not in work.a.element.accumulators[:1]:
        raise LeftToCompilerError(
            f"there is no ukernel for {work.a.dtype} x {work.b.dtype} summed in {work.c.dtype}"
        )
    # The kernels vectorise along N, so that must be C's long, contiguous side.
    if work.panels and not suits_panels(work.panels, family):
        raise LeftToCompilerError("its blocks along N do not suit a tile")
    if work.c_strides.row == 1 and (work.c_strides.column != 1 or work.n < work.m):
        work = work.transposed()
    if work.c_strides.column != 1 or 1 not in work.a_strides[1:] or 1 not in work.b_strides[1:]:
        raise LeftToCompilerError("the batch is an operand's innermost dimension")
    return work


def plan_matmul(work: Contraction, family: Family, threads: int) -> MatmulPlan:
    work = along_n(work, family)
    kernel = default_kernel(work, family, threads)
    return MatmulPlan(
        work, family, threads, kernel, default_blocking(work, kernel, family, threads)
    )
