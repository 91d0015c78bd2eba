"""How long a plan would take on its device. docs/aie-simulation.md explains each term."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from msgspec import Struct

from ...core.dtypes import ELEMENT_TYPES
from ...results.rows import LowerBound
from .devices import Device
from .options import Options
from .planning import ArrayPlan, Product, Softmax

_PAGE_BYTES = 4096
# A channel moves 32 bits in a cycle. A column has two each way, and a core one for each operand.
_CHANNEL_BYTES = 4
_COLUMN_CHANNELS = 2
_ROUND_TRIP_US = 66
# The time to create a hardware context, which every call needs without control packets.
_CONTEXT_US = 75_000


@dataclass(frozen=True)
class _Published:
    """Figures that are read or derived from publications, and stay out of the fit."""

    reconfigure_us: float
    # The cycles to load and store one element of the accumulator, in each call of a kernel.
    accumulator_cycles: float
    # The MACs in a cycle of the best hand-tuned kernel for each type.
    best_rates: Mapping[str, float]
    # The type that the rates are fitted on.
    fitted_dtype: str
    # The time of the plugin's softmax ukernel on the whole array, for _SOFTMAX_ELEMENTS.
    softmax_us: float


_SOFTMAX_ELEMENTS = 8192 * 1024
_PUBLISHED = {
    "npu1": _Published(679, 0.30, {"bf16": 112.6, "i8": 192}, "bf16", 2502),
    "npu4": _Published(90, 0.25, {"bf16": 158.1, "i8": 384}, "i8", 1407),
}


class Parameters(Struct, frozen=True):
    """The parameters of the model that are fitted to published timings."""

    # The DRAM bandwidth of each device.
    bandwidth_gbs: dict[str, float]
    # The cost of each run of contiguous bytes that a DMA moves, and of each page that it enters.
    run_ns: float
    page_ns: float
    # The rate of a kernel's inner loop, by device and by what built the kernel.
    macs_per_cycle: dict[str, float]


@dataclass(frozen=True)
class Cost:
    compute_us: float
    dma_us: float
    fixed_us: float
    # The total is less than the sum of the parts, since compute and DMA overlap.
    total_us: float
    dma_bytes: int


class NoFigureError(Exception):
    """Nothing that has been published supports a time."""


def least_time(
    macs: int, dtype: str, read: int, written: int, device: Device, options: Options
) -> LowerBound:
    """At every core's peak, and with every channel to and from memory full. Nothing is fitted."""
    cycles_per_us, peak = 1e3 * options.clock_ghz, device.peak_macs.get(dtype)
    compute_us = macs / (peak * options.rows * options.cols) / cycles_per_us if peak else None
    width = options.cols * _COLUMN_CHANNELS * _CHANNEL_BYTES
    memory_us = max(read, written) / width / cycles_per_us
    return LowerBound(
        time_us=max(compute_us or 0, memory_us), compute_us=compute_us, memory_us=memory_us
    )


def lower_bound(plan: ArrayPlan, device: Device, options: Options) -> LowerBound:
    """Of the plan's matmuls, with the bytes that their tilings move."""
    macs = read = written = 0
    for product in plan.products:
        tiling = product.tiling
        *inputs, result = _transfers(product, tiling.op.B * math.prod(tiling.array_grid))
        macs += product.launches * tiling.op.flops // 2 * options.call_replication
        read += product.launches * sum(each.size for each in inputs)
        written += product.launches * result.size
    return least_time(macs, plan.products[0].tiling.op.dtype, read, written, device, options)


def kernel_name(product: Product, device: Device, options: Options) -> str:
    if any(ukernel.kind == "matmul" for ukernel in product.ukernels):
        return f"{device.name} ukernel"
    level = f" -O{options.peano_level}" if options.core_compiler == "peano" else ""
    return f"{device.name} {options.core_compiler}{level}"


@dataclass(frozen=True)
class TimeModel:
    device: Device
    options: Options
    parameters: Parameters

    @property
    def bandwidth_gbs(self) -> float:
        return self.options.bandwidth_gbs or self.parameters.bandwidth_gbs[self.device.name]

    def cost(self, plan: ArrayPlan) -> Cost:
        parts = [self._product_cost(product) for product in plan.products]
        parts += [self._softmax_cost(plan.softmax)] if plan.softmax else []
        has_packets = self.options.control_packets
        setup_us = _PUBLISHED[self.device.name].reconfigure_us if has_packets else _CONTEXT_US
        # Repeats share one set-up, unless another module comes between them.
        setup_us *= len(parts) if len(parts) > 1 else 1 / self.options.repeats
        return Cost(
            sum(part.compute_us for part in parts),
            sum(part.dma_us for part in parts),
            sum(part.fixed_us for part in parts) + setup_us,
            sum(part.total_us for part in parts) + setup_us,
            sum(part.dma_bytes for part in parts),
        )

    def _microseconds(self, cycles: float) -> float:
        return cycles / self.options.clock_ghz / 1e3

    def _product_cost(self, product: Product) -> Cost:
        tiling, op, core = product.tiling, product.tiling.op, product.tiling.core
        array_tiles = op.B * math.prod(tiling.array_grid)
        grids = zip(tiling.core_grid, tiling.busy_grid, strict=True)
        passes = math.prod(math.ceil(tiles / cores) for tiles, cores in grids)
        calls = array_tiles * passes * tiling.k_steps
        compute_us = self._microseconds(calls * self._call_cycles(product))

        transfers = list(_transfers(product, array_tiles))
        total_bytes = sum(each.size for each in transfers)
        column_gbs = _COLUMN_CHANNELS * _CHANNEL_BYTES * self.options.clock_ghz
        dram_ns = total_bytes / min(self.bandwidth_gbs, tiling.cols * column_gbs)
        dram_ns += self.parameters.run_ns * sum(each.runs for each in transfers)
        dram_ns += self.parameters.page_ns * sum(each.pages for each in transfers)
        operand_bytes = ELEMENT_TYPES[op.dtype].nbytes(max(core.m, core.n) * core.k)
        dma_us = max(dram_ns / 1e3, self._microseconds(calls * operand_bytes / _CHANNEL_BYTES))

        # Double buffering hides the shorter of the two, except for one array tile's worth.
        total_us = max(compute_us, dma_us) + min(compute_us, dma_us) / array_tiles + _ROUND_TRIP_US
        count = product.launches
        return Cost(
            count * compute_us,
            count * dma_us,
            count * _ROUND_TRIP_US,
            count * total_us,
            count * total_bytes,
        )

    def _call_cycles(self, product: Product) -> float:
        if not self.options.call_replication:
            return 0
        published, dtype = _PUBLISHED[self.device.name], product.tiling.op.dtype
        if dtype not in published.best_rates:
            raise NoFigureError(f"{dtype} has no vector code, and none is published for it")
        kernel = kernel_name(product, self.device, self.options)
        if kernel not in self.parameters.macs_per_cycle:
            raise NoFigureError(f"none is published for generated code ({kernel})")
        m, n, k = product.tiling.core
        cycles = m * n * (published.accumulator_cycles + k / self.parameters.macs_per_cycle[kernel])
        # Another type is taken to come as near to the best kernel as the fitted one does.
        cycles *= published.best_rates[published.fitted_dtype] / published.best_rates[dtype]
        return cycles * self.options.call_replication

    def _softmax_cost(self, softmax: Softmax) -> Cost:
        device, options = self.device, self.options
        power = options.rows * options.cols * options.clock_ghz
        power /= device.rows * device.cols * device.clock_ghz
        published_us = _PUBLISHED[device.name].softmax_us - _ROUND_TRIP_US
        compute_us = published_us * softmax.elements / _SOFTMAX_ELEMENTS / power
        size = softmax.elements * softmax.element_bytes
        dma_us = size / self.bandwidth_gbs / 1e3
        total_us = max(compute_us, dma_us) + _ROUND_TRIP_US
        return Cost(compute_us, dma_us, _ROUND_TRIP_US, total_us, size)


@dataclass(frozen=True)
class _Transfer:
    """A DMA of `size` bytes, in contiguous runs of `run` bytes that start `stride` bytes apart."""

    size: int
    run: int
    stride: int

    @property
    def runs(self) -> float:
        return self.size / self.run

    @property
    def pages(self) -> float:
        return self.runs * max(min(self.stride, _PAGE_BYTES), self.run) / _PAGE_BYTES


def _transfers(product: Product, array_tiles: int) -> Iterator[_Transfer]:
    """The DMAs between DRAM and the memory tiles. Each array tile reads its A and its B again."""
    op, array, (m, n, k) = product.tiling.op, product.tiling.array, product.tiling.core
    a_runs = (m, op.M) if op.transpose_a else (array.k, op.K)
    b_runs = (array.k, op.K) if op.transpose_b else (n, op.N)
    c_runs = (n, op.N)
    if op.layout == "blocked":
        a_runs, b_runs, c_runs = (m * k, m * k), (k * n, k * n), (m * n, m * n)
    bias_rows = {"none": 0, "row": 1, "full": array.m}[op.bias]
    for dtype, elements, (run, stride) in (
        (op.dtype, array.m * op.K, a_runs),
        (op.dtype, array.n * op.K, b_runs),
        (op.acc, bias_rows * array.n, c_runs),
        (op.out, array.m * array.n, c_runs),
    ):
        nbytes = ELEMENT_TYPES[dtype].nbytes
        yield _Transfer(nbytes(array_tiles * elements), nbytes(run), nbytes(stride))
