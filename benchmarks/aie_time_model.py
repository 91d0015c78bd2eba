"""Fits the AIE time model to published timings, and validates it by leaving out each shape.

    python benchmarks/aie_time_model.py            # print the parameters and the errors
    python benchmarks/aie_time_model.py --write    # also update calibration.json

data/aie_timings.csv holds medians over the CI runs of nod-ai/iree-amd-aie, from the history files
on its gh-pages branch at 1ba11348. Tier A is the tests alive in June 2026, over all runs since July
2025. Tier B is tests that were dropped in May 2025, over their last six runs; it is never fitted.

data/aie_other_timings.csv holds times of other software on the same devices, each with its source.
Their tilings are their own, so they test only the lower bound.
"""

import argparse
import csv
import math
import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec
import numpy as np
from scipy.optimize import least_squares

import ukbench
from ukbench.core.variants import STANDARD_VARIANTS
from ukbench.targets import find_target
from ukbench.targets.aie import calibration
from ukbench.targets.aie.devices import DEVICES, Device
from ukbench.targets.aie.options import Options, options_of
from ukbench.targets.aie.planning import ArrayPlan, Planner
from ukbench.targets.aie.time_model import (
    Parameters,
    TimeModel,
    kernel_name,
    least_time,
    lower_bound,
)

DATA = Path(__file__).with_name("data") / "aie_timings.csv"
OTHERS = DATA.with_name("aie_other_timings.csv")

Shape = tuple[int, int, int]


@dataclass(frozen=True)
class Run:
    tier: str
    test: str
    device: Device
    options: Options
    plan: ArrayPlan
    time_us: float

    @property
    def shape(self) -> Shape:
        op = self.plan.products[0].tiling.op
        return op.M, op.N, op.K

    @property
    def is_single_core(self) -> bool:
        return bool(self.options.rows * self.options.cols == 1)

    @property
    def tensor_bytes(self) -> int:
        return self.plan.products[0].tiling.op.signature.nbytes

    def error(self, parameters: Parameters) -> float:
        """Of the modelled time, as a share of the published one."""
        cost = TimeModel(self.device, self.options, parameters).cost(self.plan)
        return float(cost.total_us / self.time_us - 1)


def read_runs() -> list[Run]:
    runs = []
    for line in csv.DictReader(DATA.read_text().splitlines()):
        device = DEVICES[line["device"]]
        given = [pair.partition("=")[::2] for pair in line["config"].split()]
        options = options_of(device, find_target(f"{device.name}-sim").parse_config(given))
        # Tier B ran before the list of zero_fill tiles was cut. The model times only the matmul.
        role = STANDARD_VARIANTS[line["variant"]].role
        planner = Planner(device, replace(options, ukernel_set="matmul"), role)
        plan = planner.plan(ukbench.parse_case(line["case"]).workload)
        runs.append(Run(line["tier"], line["test"], device, options, plan, float(line["time_us"])))
    return runs


def fit(runs: Sequence[Run]) -> Parameters:
    """Least squares on the logarithms of the times. A kernel's rate needs a single-core run."""
    alone = (run for run in runs if run.is_single_core)
    kernels = sorted({kernel_name(x.plan.products[0], x.device, x.options) for x in alone})

    def unpack(numbers: Iterable[float]) -> Parameters:
        values = iter(numbers)
        bandwidths = {name: next(values) for name in DEVICES}
        return Parameters(
            bandwidths, next(values), next(values), {x: next(values) for x in kernels}
        )

    def residuals(logarithms: Sequence[float]) -> list[float]:
        parameters = unpack(np.exp(logarithms))
        return [math.log1p(run.error(parameters)) for run in runs]

    start = np.log([30] * len(DEVICES) + [1, 1] + [100] * len(kernels))
    # More digits would differ between machines, and mean nothing.
    return unpack([float(f"{x:.3g}") for x in np.exp(least_squares(residuals, start).x)])


def held_out_errors(runs: Sequence[Run]) -> dict[tuple[str, Shape], list[float]]:
    """A shape is left out on both devices at once, since they share parameters."""
    errors: dict[tuple[str, Shape], list[float]] = {}
    for shape in {run.shape for run in runs if not run.is_single_core}:
        parameters = fit([run for run in runs if run.is_single_core or run.shape != shape])
        for run in runs:
            if run.shape == shape and not run.is_single_core:
                errors.setdefault((run.device.name, shape), []).append(run.error(parameters))
    return dict(sorted(errors.items()))


def of_device(errors: dict[tuple[str, Shape], list[float]], name: str) -> list[float]:
    return [error for (device, _), each in errors.items() if device == name for error in each]


def median_error(errors: Sequence[float]) -> float:
    return statistics.median(map(abs, errors))


def rival_errors(runs: Sequence[Run], name: str) -> tuple[list[float], list[float]]:
    """Of the guess and of the roofline, each of which sees only the device's other shapes."""
    own = [run for run in runs if run.device.name == name and not run.is_single_core]
    guesses, rooflines = [], []
    for run in own:
        others = [each for each in own if each.shape != run.shape]
        guesses.append(statistics.median(each.time_us for each in others) / run.time_us - 1)
        rate = statistics.median(each.tensor_bytes / each.time_us for each in others)
        compute_us = lower_bound(run.plan, run.device, run.options).compute_us or 0
        rooflines.append(max(compute_us, run.tensor_bytes / rate) / run.time_us - 1)
    return guesses, rooflines


def times_over_bounds(runs: Sequence[Run]) -> dict[str, list[float]]:
    """Each published time as a multiple of its lower bound, by device and software."""
    ratios: dict[str, list[float]] = {}
    for run in runs:
        bound = lower_bound(run.plan, run.device, run.options)
        ratios.setdefault(f"{run.device.name}, iree-amd-aie", []).append(
            run.time_us / bound.time_us
        )
    for line in csv.DictReader(OTHERS.read_text().splitlines()):
        device, op = DEVICES[line["device"]], ukbench.parse_case(line["case"]).workload
        options = options_of(device, {name: int(line[name]) for name in ("rows", "cols")})
        sizes = (
            sum(x.nbytes for x in each) for each in (op.signature.inputs, op.signature.results)
        )
        bound = least_time(
            op.flops // 2, op.params["dtype"], next(sizes), next(sizes), device, options
        )
        name = f"{device.name}, {line['software']}"
        ratios.setdefault(name, []).append(float(line["time_us"]) / bound.time_us)
    return dict(sorted(ratios.items()))


def calibrate(published: Sequence[Run]) -> calibration.Calibration:
    runs = [run for run in published if run.tier == "A"]
    members: dict[str, list[Run]] = {}
    for run in runs:
        members.setdefault(calibration.region_of(run.plan.products[0], run.device), []).append(run)
    regions = {}
    for name, group in members.items():
        kinds = {calibration.kind_of(x.plan.products[0], x.device, x.options) for x in group}
        extents = np.array([calibration.extent_of(run.plan.products[0]) for run in group])
        ends = extents.min(axis=0).tolist(), extents.max(axis=0).tolist()
        regions[name] = calibration.Region(sorted(kinds), *ends)
    parameters, errors, bands = fit(runs), held_out_errors(runs), {}
    for name in DEVICES:
        # A band spans every error that has been seen, held out or not.
        seen = [run.error(parameters) for run in published if run.device.name == name]
        ratios = [1 / (1 + error) for error in (*seen, *of_device(errors, name))]
        bands[name] = (math.floor(100 * min(ratios)) / 100, math.ceil(100 * max(ratios)) / 100)
    scores = {
        name: calibration.Score(
            *(
                round(median_error(x), 3)
                for x in (of_device(errors, name), *rival_errors(runs, name))
            )
        )
        for name in DEVICES
    }
    return calibration.Calibration(parameters, regions, bands, scores)


def print_line(device: str, what: str, errors: Sequence[float]) -> None:
    spread = f"{min(errors):+.0%} to {max(errors):+.0%}"
    print(f"| {device} | {what} | {len(errors)} | {median_error(errors):.1%} | {spread} |")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--write", action="store_true", help="Update calibration.json.")
    is_writing = parser.parse_args().write
    runs = read_runs()
    fitted = [run for run in runs if run.tier == "A"]
    result, errors = calibrate(runs), held_out_errors(fitted)
    text = msgspec.json.format(msgspec.json.encode(result), indent=1)
    if is_writing:
        calibration.CALIBRATION_FILE.write_bytes(text + b"\n")
    print(result.parameters, f"bands: {result.bands}", "", sep="\n")
    print("| Device | Left out (M, N, K) | Rows | Median error | Range |\n|---|---|---|---|---|")
    for name in DEVICES:
        for (device, shape), each in errors.items():
            if device == name:
                print_line(name, ", ".join(map(str, shape)), each)
        print_line(name, "all", of_device(errors, name))
        for rival, each in zip(("guess", "roofline"), rival_errors(fitted, name), strict=True):
            print_line(name, f"all, by the {rival}", each)
    print_line("npu4", "tier B", [x.error(result.parameters) for x in runs if x.tier == "B"])
    print(
        "\n| Device, software | Times | Over their bound: least | Median | Most |",
        "|---" * 5 + "|",
        sep="\n",
    )
    for name, ratios in times_over_bounds(runs).items():
        figures = (f"{x(ratios):.1f}x" for x in (min, statistics.median, max))
        print(f"| {name} | {len(ratios)} | {' | '.join(figures)} |")


if __name__ == "__main__":
    main()
