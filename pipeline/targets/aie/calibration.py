"""The fitted parameters of the time model, where its data lies, and how far off it has been.

benchmarks/aie_time_model.py writes calibration.json.
"""

import math
from functools import cache
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct

from ...results.rows import Estimate
from .devices import Device
from .options import Options
from .planning import ArrayPlan, Product
from .time_model import NoFigureError, Parameters, TimeModel, kernel_name

CALIBRATION_FILE = Path(__file__).with_name("calibration.json")
_GOAL = 0.1


class Region(Struct, frozen=True):
    """The published runs on one grid of one device."""

    kinds: list[str]
    # The least and the most of M, N, K and their product.
    smallest: list[int]
    largest: list[int]


class Score(Struct, frozen=True):
    """Median errors on shapes that were left out of the fit."""

    model: float
    # Of guessing the median time of the other shapes.
    guess: float
    # Of the larger of the arithmetic at the peak, and the tensors' bytes at a fitted bandwidth.
    roofline: float

    @property
    def is_trusted(self) -> bool:
        return self.model <= min(_GOAL, self.guess, self.roofline)


class Calibration(Struct, frozen=True):
    parameters: Parameters
    regions: dict[str, Region]
    # For each device, the least and the most that a published time was of its prediction.
    bands: dict[str, tuple[float, float]]
    scores: dict[str, Score]


@cache
def load_calibration() -> Calibration:
    return msgspec.json.decode(CALIBRATION_FILE.read_bytes(), type=Calibration)


def region_of(product: Product, device: Device) -> str:
    return "{} on {}x{} cores".format(device.name, *product.tiling.busy_grid)


def kind_of(product: Product, device: Device, options: Options) -> str:
    """All that sets a run apart in the model, other than its size and its grid."""
    op = product.tiling.op
    traits = {
        "batched": op.B > 1,
        "blocked": op.layout == "blocked",
        "transpose_a": op.transpose_a,
        "transpose_b": op.transpose_b,
        "biased": op.bias != "none",
    }
    kernel = kernel_name(product, device, options).removeprefix(f"{device.name} ")
    parts = [f"{op.dtype} to {op.out}", *(name for name, holds in traits.items() if holds)]
    parts += [options.pipeline, kernel if options.call_replication else "no compute"]
    parts += [f"core tile {product.tiling.core}", f"repeats={options.repeats}"]
    parts += ["replicated calls"] * (options.call_replication > 1)
    parts += ["no control packets"] * (not options.control_packets)
    return ", ".join(parts)


def extent_of(product: Product) -> list[int]:
    op = product.tiling.op
    return [op.M, op.N, op.K, math.prod((op.M, op.N, op.K))]


def estimate_time(plan: ArrayPlan, device: Device, options: Options) -> Estimate:
    """Raises NoFigureError where nothing supports one."""
    calibration = load_calibration()
    if not (score := calibration.scores[device.name]).is_trusted:
        raise NoFigureError(
            f"on {device.name} the model errs by {score.model:.0%} and a guess by {score.guess:.0%}"
        )
    model = TimeModel(device, options, calibration.parameters)
    cost = model.cost(plan)
    parts: dict[Literal["compute", "dma", "fixed"], float] = {
        "compute": cost.compute_us,
        "dma": cost.dma_us,
        "fixed": cost.fixed_us,
    }
    outside = _why_outside(plan, device, options, calibration)
    low, high = (cost.total_us * end for end in calibration.bands[device.name])
    return Estimate(
        total_us=cost.total_us,
        compute_us=cost.compute_us,
        dma_us=cost.dma_us,
        fixed_us=cost.fixed_us,
        limit=max(parts, key=parts.__getitem__),
        dma_bytes=cost.dma_bytes,
        clock_ghz=options.clock_ghz,
        bandwidth_gbs=model.bandwidth_gbs,
        band_us=None if outside else (low, high),
        extrapolated=bool(outside),
        outside_data=outside,
    )


def _why_outside(
    plan: ArrayPlan, device: Device, options: Options, calibration: Calibration
) -> str:
    if len(plan.products) > 1 or plan.products[0].launches > 1:
        return "the published runs are single matmuls"
    if options.clock_ghz != device.clock_ghz or options.bandwidth_gbs:
        return "the published runs have another clock or bandwidth"
    (product,) = plan.products
    name, kind = region_of(product, device), kind_of(product, device, options)
    region = calibration.regions.get(name)
    if region is None:
        return f"no run is published for {name}"
    if kind not in region.kinds:
        return f"no run is published for {kind}"
    sizes = zip(region.smallest, extent_of(product), region.largest, strict=True)
    is_within = all(low <= size <= high for low, size, high in sizes)
    return "" if is_within else "its size is outside those of the published runs"
