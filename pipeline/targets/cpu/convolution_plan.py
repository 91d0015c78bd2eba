"""The kernels for convolutions and poolings, and the one that packs their weights."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Self

from ...core.sizes import ceil_div, round_up
from ...core.tensors import TensorType
from ...core.variants import KernelParameters
from ...ir.work.convolution import Axis, Convolution
from ...ir.work.interface import Interface, LeftToCompilerError
from ..rewriting import specialise
from .convolution_blocking import (
    Runs,
    convolution_blocking,
    convolution_tiles,
    depthwise_blocking,
    runs_of,
)
from .epilogues import epilogue_macros, epilogue_name, epilogue_of, epilogue_operands
from .families import Family
from .matmul_blocking import Blocking
from .plan import (
    MAX_SCRATCH_LANES,
    CpuKernelPlan,
    Launch,
    Staging,
    TunablePlan,
    even_block,
    read_sizes,
    scaled,
)

# With fewer filters and channels than this in a group, nearly every lane would be idle.
_FEWEST_LANES = 4
# A multiply-add of a depthwise kernel takes about as long as so many of a matmul's.
_DEPTHWISE_COST = 4


@dataclass(frozen=True)
class FilterPanels(CpuKernelPlan):
    """Packs weights, which for a depthwise convolution count as one group of many filters."""

    work: Convolution
    tile_n: int
    depth_group: int
    family: Family

    @property
    def name(self) -> str:
        return f"ukbench_pack_filters_{self.work.image.dtype}_{self.family.name}"

    @property
    def workgroups(self) -> int:
        return self.work.groups * ceil_div(self.work.filters, self.tile_n)

    @property
    def packed(self) -> TensorType:
        steps = self.work.taps * ceil_div(self.work.channels, self.depth_group)
        return TensorType((self.workgroups, steps, self.tile_n), self.work.c.dtype)

    @property
    def interface(self) -> Interface:
        assert self.work.weights is not None
        return Interface(
            {"weights": self.work.weights}, {"packed": self.packed}, ["weights", "packed"]
        )

    def c_source(self, symbol: str) -> str:
        work = self.work
        macros = {
            "KERNEL_NAME": symbol,
            f"INPUT_{work.image.dtype.upper()}": "",
            "VECTOR_BYTES": self.family.vector_bytes,
            "DEPTH_GROUP": self.depth_group,
        }
        sizes = {"FILTERS": work.filters, "CHANNELS": work.channels, "TILE_N": self.tile_n}
        sizes |= {"TAPS_Y": work.rows.taps, "TAPS_X": work.columns.taps}
        sizes |= {f"STRIDE_{x.upper()}": y for x, y in work.weight_strides._asdict().items()}
        return specialise("convolution_pack.c", macros, sizes)


def _panels(work: Convolution, tile_n: int, depth_group: int, family: Family) -> FilterPanels:
    """It forgets what the packing does not depend on, so that layers can share its kernel."""
    rows, columns = (Axis(taps=axis.taps) for axis in (work.rows, work.columns))
    image, c = (TensorType((), each.dtype) for each in (work.image, work.c))
    own = replace(work, batch=1, rows=rows, columns=columns, image=image, c=c, epilogue=None)
    return FilterPanels(own, tile_n, depth_group, family)


def _interface(work: Convolution, panels: FilterPanels | None) -> Interface:
    further = epilogue_operands(work)
    weights = {"weights": panels.packed} if panels else {}
    arguments = {"image": work.image, **further, **weights}
    passed = ["image", *further, "weights" if panels else "c", "c"]
    return Interface(arguments, {"c": epilogue_of(work).result}, passed, packer=panels)


def _described(work: Convolution) -> str:
    """For a kernel's name, so that a profile tells a network's layers apart."""
    window, outputs = (f"{x}x{y}" for x, y in [*zip(work.rows, work.columns, strict=True)][2:0:-1])
    channels = f"{work.groups * work.channels}_to_{outputs}x{work.groups * work.filters}"
    return f"{window}x{channels}_{work.image.dtype}{epilogue_name(work)}"


def _window_sizes(work: Convolution, rows: Axis, columns: Axis) -> dict[str, int]:
    """Also those of C."""
    filters = work.groups * work.filters
    sizes = {"BATCH": work.batch, "SIZE_M": work.pixels, "ACCUMULATE": 0}
    sizes |= {"C_STRIDE_BATCH": work.pixels * filters, "C_STRIDE_M": filters, "C_STRIDE_N": 1}
    for side, axis in (("Y", rows), ("X", columns)):
        values = {**axis._asdict(), "is_padded": int(axis.is_padded)}
        sizes |= {f"{name.upper()}_{side}": value for name, value in values.items()}
    return sizes


@dataclass(frozen=True)
class ConvolutionPlan(TunablePlan):
    work: Convolution
    family: Family
    threads: int
    # Its block_k counts runs.
    blocking: Blocking
    is_spaced = True

    @property
    def _runs(self) -> Runs:
        return runs_of(self.work, self.family)

    @property
    def name(self) -> str:
        types = _described(self.work)
        return (
            f"ukbench_conv_{types}_{self.blocking.tile_m}x{self.blocking.tile_n}_{self.family.name}"
        )

    @property
    def workgroups(self) -> int:
        work, blocking = self.work, self.blocking
        blocks = ceil_div(work.pixels, blocking.block_m) * ceil_div(work.filters, blocking.block_n)
        return work.batch * work.groups * blocks

    @property
    def launch(self) -> Launch:
        work = self.work
        return Launch(self.threads, work.c.size * work.taps * work.channels, self.workgroups)

    @property
    def interface(self) -> Interface:
        group = self.family.depth_group(self.work.image.dtype)
        return _interface(self.work, _panels(self.work, self.blocking.tile_n, group, self.family))

    @property
    def stagings(self) -> Mapping[str, Staging]:
        staging = self._runs.staging
        return {} if staging.source == staging.result else {"image": staging}

    @property
    def problem(self) -> str:
        work = self.work
        axes = ("x".join(map(str, axis)) for axis in (work.rows, work.columns))
        sizes = f"N={work.batch} G={work.groups} C={work.channels} F={work.filters}"
        return " ".join([f"conv {work.image.dtype}", sizes, *axes])

    @property
    def parameters(self) -> KernelParameters:
        return self.blocking._asdict()

    def adjusted(self, parameters: KernelParameters) -> Self | None:
        work, sizes = self.work, read_sizes(parameters, Blocking._fields)
        if not sizes or (*sizes[3:],) not in convolution_tiles(work, self.family):
            return None
        block_m, block_n, block_k, tile_m, tile_n = sizes
        blocking = Blocking(
            even_block(work.pixels, round_up(block_m, tile_m), tile_m),
            even_block(work.filters, round_up(block_n, tile_n), tile_n),
            even_block(self._runs.total, block_k, 1),
            tile_m,
            tile_n,
        )
        fits = blocking.block_m * blocking.block_n <= MAX_SCRATCH_LANES
        return replace(self, blocking=blocking) if fits else None

    def changes(self) -> Iterator[KernelParameters]:
        for tile_m, tile_n in convolution_tiles(self.work, self.family):
            yield {"tile_m": tile_m, "tile_n": tile_n}
        yield from scaled({x: getattr(self.blocking, x) for x in ("block_m", "block_n", "block_k")})

    def c_source(self, symbol: str) -> str:
        work, runs = self.work, self._runs
        macros = {
            "KERNEL_NAME": symbol,
            f"INPUT_{work.image.dtype.upper()}": "",
            "VECTOR_BYTES": self.family.vector_bytes,
            "DEPTH_GROUP": self.family.depth_group(work.image.dtype),
            **self.launch_macros(),
            **epilogue_macros(work),
        }
        sizes = _window_sizes(work, runs.rows, runs.columns)
        sizes |= {name.upper(): value for name, value in self.blocking._asdict().items()}
        sizes |= {"SIZE_N": work.filters, "SIZE_K": runs.total, "CALL_K": runs.total}
        sizes |= {"RUN_STEPS": runs.steps, "TAP_RUNS": runs.per_tap, "GROUPS": work.groups}
        sizes |= {"GROUP_LANES": runs.group_lanes, "PIXEL_LANES": work.groups * runs.group_lanes}
        sizes["IMAGE_ELEMENT"] = runs.staging.result.element.nbytes(1)
        return specialise("convolution.c", macros, sizes)


@dataclass(frozen=True)
class DepthwisePlan(CpuKernelPlan):
    work: Convolution
    family: Family
    threads: int
    is_spaced = True

    @property
    def _work(self) -> int:
        return _DEPTHWISE_COST * self.work.c.size * self.work.taps

    @property
    def _blocking(self) -> Blocking:
        return depthwise_blocking(self.work, self._work, self.family, self.threads)

    @property
    def name(self) -> str:
        work = self.work
        kind = "depthwise" if work.weights else f"pool_{work.combiner}"
        return f"ukbench_{kind}_{_described(work)}_{self.family.name}"

    @property
    def workgroups(self) -> int:
        work, blocking = self.work, self._blocking
        tiles = work.rows.outputs * ceil_div(work.columns.outputs, blocking.tile_m)
        return (
            work.batch * ceil_div(tiles, blocking.block_m) * ceil_div(work.groups, blocking.block_n)
        )

    @property
    def launch(self) -> Launch:
        return Launch(self.threads, self._work, self.workgroups)

    @property
    def interface(self) -> Interface:
        work, strides = self.work, self.work.weight_strides
        wide = replace(
            work,
            groups=1,
            filters=work.groups,
            weight_strides=strides._replace(filter=strides.group),
        )
        panels = _panels(wide, self.family.lanes, 1, self.family) if work.weights else None
        return _interface(work, panels)

    def c_source(self, symbol: str) -> str:
        work, blocking = self.work, self._blocking
        columns, tile = work.columns, blocking.tile_m
        inner = columns._replace(outputs=(columns.outputs - 1) // tile * tile)
        has_wide_edges = columns.padding > tile * columns.stride
        macros = {
            "KERNEL_NAME": symbol,
            f"INPUT_{work.image.dtype.upper()}": "",
            f"COMBINES_{work.combiner.upper()}": "",
            "VECTOR_BYTES": self.family.vector_bytes,
            "HAS_WIDE_EDGES": int(has_wide_edges or inner.reach > columns.padding + columns.pixels),
            **self.launch_macros(),
            **epilogue_macros(work),
        }
        sizes = _window_sizes(work, work.rows, columns)
        sizes |= {name.upper(): value for name, value in blocking._asdict().items()}
        sizes |= {"SIZE_N": work.groups, "SIZE_K": 1, "CALL_K": 1}
        return specialise("depthwise.c", macros, sizes)


def plan_convolution(work: Convolution, family: Family, threads: int) -> CpuKernelPlan:
    image, weights = work.image, work.weights or work.image
    if image.dtype != weights.dtype or work.c.dtype not in image.element.accumulators[:1]:
        raise LeftToCompilerError(
            f"there is no ukernel for {image.dtype} x {weights.dtype} summed in {work.c.dtype}"
        )
    if max(work.groups if work.is_depthwise else 0, work.filters, work.channels) < _FEWEST_LANES:
        raise LeftToCompilerError(f"it has fewer than {_FEWEST_LANES} channels to work on at once")
    if work.is_depthwise:
        return DepthwisePlan(work, family, threads)
    return ConvolutionPlan(work, family, threads, convolution_blocking(work, family, threads))
