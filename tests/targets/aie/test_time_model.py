"""The time model against the published timings. These times are arithmetic, not measurements."""

import runpy

import pytest
from msgspec.structs import astuple

import ukbench
from support import CHECKOUT
from ukbench.targets.aie.calibration import estimate_time, load_calibration
from ukbench.targets.aie.devices import DEVICES
from ukbench.targets.aie.options import options_of
from ukbench.targets.aie.planning import Planner
from ukbench.targets.aie.time_model import NoFigureError

TRACKED = [
    f"matmul M={m} N={n} K={k}"
    for m, n, k in [(512, 512, 4096), (512, 4096, 512), (4096, 512, 512)]
]
BF16, I8 = f"{TRACKED[1]} dtype=bf16", f"{TRACKED[1]} dtype=i8"


@pytest.fixture(scope="module")
def script():
    return runpy.run_path(str(CHECKOUT / "benchmarks/aie_time_model.py"))


def estimate(name, case, variant="builtin", **config):
    device = DEVICES[name]
    options = options_of(device, config)
    plan = Planner(device, options, variant).plan(ukbench.parse_case(case).workload)
    return estimate_time(plan, device, options)


def test_held_out_shapes_meet_the_goal(script):
    errors = script["held_out_errors"]([x for x in script["read_runs"]() if x.tier == "A"])
    held_out = script["of_device"](errors, "npu1")
    assert len(held_out) == 19 and script["median_error"](held_out) <= 0.1


def test_a_device_whose_model_loses_to_a_guess_gets_only_a_bound():
    score = load_calibration().scores["npu4"]
    assert score.model > score.guess
    (row,) = ukbench.run("matmul M=N=K=64 dtype=i8", target="npu4-sim", ukernels="off").rows
    assert (row.time_us, row.lower_bound.time_us > 0) == (None, True)


def test_no_published_time_is_below_its_bound(script):
    assert min(map(min, script["times_over_bounds"](script["read_runs"]()).values())) > 1


def test_the_stored_calibration_is_what_the_data_gives(script):
    runs = [x for x in script["read_runs"]() if x.tier == "A"]
    fresh, stored = script["calibrate"](script["read_runs"]()), load_calibration()
    assert fresh.regions == stored.regions
    for name in DEVICES:
        assert astuple(fresh.scores[name]) == pytest.approx(astuple(stored.scores[name]), abs=0.01)
        assert fresh.bands[name] == pytest.approx(stored.bands[name], abs=0.011)
    for run in runs:
        assert run.error(fresh.parameters) == pytest.approx(run.error(stored.parameters), abs=0.01)
        if run.device.name == "npu1":
            assert not estimate_time(run.plan, run.device, run.options).extrapolated


@pytest.mark.parametrize("shape", TRACKED)
def test_npu1s_ukernel_is_faster_on_the_tracked_shapes_as_published(shape):
    off, on = (estimate("npu1", f"{shape} dtype=bf16", variant) for variant in ("off", "builtin"))
    assert on.total_us < off.total_us
    assert (off.limit, on.limit, on.extrapolated) == ("dma", "dma", False)


def test_clock_and_bandwidth_move_their_own_terms():
    usual = estimate("npu1", BF16)
    slow, wide = estimate("npu1", BF16, clock_ghz=0.8), estimate("npu1", BF16, bandwidth_gbs=50)
    assert slow.compute_us == pytest.approx(2 * usual.compute_us)
    assert (wide.compute_us, wide.dma_us < usual.dma_us) == (usual.compute_us, True)
    # A and B once for each 128 of the other side, and C once.
    assert usual.dma_bytes == 512 * 4096 * (512 * 2 * 2 // 128 + 4)


def test_each_limit_is_reached():
    assert estimate("npu1", BF16, "off", rows=1, cols=1).limit == "compute"
    assert estimate("npu1", "matmul M=128 N=128 K=128 dtype=bf16").limit == "fixed"
    assert estimate("npu1", BF16, control_packets=False, repeats=1).fixed_us > 70_000


@pytest.mark.parametrize(
    ("device", "case", "config"),
    [
        ("npu1", I8, {"ukernel_set": "matmul"}),
        ("npu1", "attention S=512 D=128 dtype=bf16", {}),
        ("npu1", "matmul M=4096 N=4096 K=4096 dtype=bf16", {}),
        ("npu1", f"{TRACKED[0]} dtype=bf16", {"pipeline": "pack-peel-4-level-tiling"}),
        ("npu1", BF16, {"cols": 2}),
        ("npu1", BF16, {"repeats": 1}),
        ("npu1", f"{BF16} transpose_b=true", {"ukernel_set": "zero_fill"}),
        ("npu1", BF16, {"clock_ghz": 1.024}),
    ],
)
def test_outside_the_data_there_is_no_band(device, case, config):
    model = estimate(device, case, **config)
    assert (model.extrapolated, model.band_us, bool(model.outside_data)) == (True, None, True)


@pytest.mark.parametrize(
    ("device", "case", "config"),
    [
        ("npu4", I8, {}),
        ("npu1", f"{TRACKED[0]} dtype=f32", {}),
        ("npu1", "bgemm case=Bgemm64", {}),
        ("npu1", BF16, {"peano_level": 0}),
        ("npu1", BF16, {"core_compiler": "chess"}),
    ],
)
def test_without_any_figure_there_is_no_time(device, case, config):
    with pytest.raises(NoFigureError):
        estimate(device, case, "off", **config)
