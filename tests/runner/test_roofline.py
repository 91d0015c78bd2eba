"""No test here judges a time: the ceilings that rows are held to are given."""

import os
import time
from pathlib import Path

import pytest
from msgspec.structs import replace

import ukbench
from support import OTHER_IREE, QUICK, SMALL, command
from support.records import made_up_row
from ukbench.executors import worker
from ukbench.executors.base import LoadRequest, finish
from ukbench.executors.library import BaselineProgram
from ukbench.runner import running
from ukbench.runner.roofline.ceilings import Ceilings
from ukbench.runner.roofline.placing import with_roofline
from ukbench.toolchain.context import open_context
from ukbench.toolchain.settings import Settings
from ukbench.verify.datasets import create_dataset

pytestmark = pytest.mark.roofline


class GivenCeilings:
    """100 GFLOP/s, 10 GB/s from memory and 50 from the cache; `gain` times that afresh."""

    memory_sweep = 1 << 28

    def __init__(self, gain=1, feature=None):
        self.gain, self.feature = gain, feature

    def gflops(self, dtype, afresh=False):
        return 100 * self.gain**afresh

    def gbs(self, working_set, afresh=False):
        return 50 if working_set <= 1 << 25 else 10

    def unprobed_feature(self, dtype):
        return self.feature


def placed(case, time_us, ceilings=None, **fields):
    case = ukbench.parse_case(case)
    row = made_up_row(
        case=case.id,
        op=case.op,
        params={},
        target="cpu",
        variant="off",
        threads=2,
        config={},
        status="ok",
        timing="measured",
        time_us=time_us,
        fits_in_cache=case.workload.traffic_bytes <= 1 << 25,
    )
    return with_roofline(replace(row, **fields), case.workload, ceilings or GivenCeilings())


@pytest.mark.parametrize(
    ("case", "cache", "limit", "percent"),
    [
        ("matmul M=500 N=500 K=500", "warm", "compute", 25),
        ("stream kernel=copy size=40MB", "warm", "memory", 80),
        ("stream kernel=copy size=1MB", "warm", "cache", 0.4),
        ("stream kernel=copy size=1MB", "cold", "memory", 2),
        # Memory could not feed it, but the cache can.
        ("matmul M=10 N=1000 K=1000", "warm", "compute", 2),
    ],
)
def test_the_share_is_of_the_limit_that_binds(case, cache, limit, percent):
    roofline = placed(case, 10_000, cache=cache).roofline
    assert (roofline.limit, roofline.percent) == (limit, pytest.approx(percent))


def test_a_rate_above_the_ceiling_is_a_fault_unless_something_explains_it():
    case = "matmul M=500 N=500 K=500"
    row = placed(case, 2000)
    assert (row.roofline.is_fault, "a fault of measurement: 125%" in row.message) == (True, True)
    quieter = placed(case, 2000, GivenCeilings(gain=1.5))
    assert (quieter.roofline.is_fault, quieter.message) == (False, "")
    with_amx = placed(case, 2000, GivenCeilings(feature="amx_bf16"))
    assert (with_amx.roofline.is_fault, "amx_bf16" in with_amx.message) == (False, True)


def test_work_that_the_compiler_folds_away_is_flagged(capsys):
    """https://github.com/libxsmm/tpp-mlir/pull/602. The call only returns a constant."""
    Path("splat.mlir").write_text("""
      !t = tensor<1024x2048xf32>
      !c = tensor<1024x1024xf32>
      func.func @f(%x: tensor<4xf32>) -> (tensor<4xf32>, tensor<f32>) {
        %ones = arith.constant dense<1.0> : !t
        %zeros = arith.constant dense<0.0> : !c
        %0 = linalg.contract indexing_maps = [affine_map<(m, n, k) -> (m, k)>,
            affine_map<(m, n, k) -> (n, k)>, affine_map<(m, n, k) -> (m, n)>]
            ins(%ones, %ones : !t, !t) outs(%zeros : !c) -> !c
        %1 = tensor.extract_slice %0[0, 0] [1, 1] [1, 1] : !c to tensor<f32>
        return %x, %1 : tensor<4xf32>, tensor<f32>
      }""")
    (row,) = ukbench.run("splat.mlir", ukernels="off", out="out", check_runs=2, **QUICK).rows
    assert (row.status, row.roofline.is_fault) == ("ok", True), row.message


def test_every_measured_row_is_placed_and_drawn(capsys):
    line = f"run {SMALL} maximum n=999 --ukernels off --baselines --loads 2 --loops 2 --out out"
    outcome = command(f"{line} --reports", capsys)
    rows = ukbench.load_results("out").rows
    assert (outcome.status, "of limit" in outcome.out) == (0, True)
    for row in rows:
        roofline = row.roofline
        rates = [row.gbs / max(roofline.memory_gbs, roofline.working_set_gbs or 0)]
        rates += [row.gflops / roofline.peak_gflops] if row.op == "matmul" else []
        assert roofline.percent == pytest.approx(100 * max(rates))
    page = Path("out/report.html").read_text()
    assert (page.count("<circle"), "GFLOP/s</textPath>" in page) == (len(rows), True)


def test_a_ceiling_is_measured_once_a_day():
    lines = []
    with open_context(Settings(cache_dir="cache"), lines.append) as context:
        first, again = Ceilings(context).gflops("f64"), Ceilings(context).gflops("f64")
        assert (first, len(lines)) == (again, 1)
        (file,) = Path("cache/ceilings").iterdir()
        os.utime(file, (0, time.time() - 25 * 3600))
        Ceilings(context).gflops("f64")
        file.write_text("damaged")
        Ceilings(context).gflops("f64")
    assert lines == [f"measuring a ceiling: peak instruction=f64 threads={len(context.cpus)}"] * 3


def test_cold_rows_say_so_and_are_not_compared_with_warm_ones(capsys):
    """https://github.com/meta-pytorch/tritonbench/pull/519"""
    options = {"ukernels": "off", "roofline": False, **QUICK}
    case = "stream kernel=copy size=1MiB"
    (warm,), (cold,) = (ukbench.run(case, cache=x, out=x, **options).rows for x in ("warm", "cold"))
    assert (warm.cache, cold.cache, cold.status, cold.message) == ("warm", "cold", "ok", "")
    (finding,) = ukbench.compare("warm", "cold").findings
    assert (finding.outcome, finding.message) == ("not compared", "different caches: warm and cold")
    (row,) = ukbench.run(case, cache="cold", iree_dir=OTHER_IREE, out="tools", **options).rows
    assert (row.status, "cannot empty the caches" in row.message) == ("unsupported", True)


def test_the_eviction_comes_before_every_call_and_is_in_no_time(monkeypatch, tmp_path):
    """https://github.com/meta-pytorch/tritonbench/pull/519. Only the eviction moves this clock."""
    op, clock = ukbench.parse_case("stream kernel=copy size=64").workload, []
    monkeypatch.setattr(worker, "evict", clock.append)
    monkeypatch.setattr(worker, "limit_time", lambda _: None)
    monkeypatch.setattr(worker.time, "perf_counter_ns", lambda: 10**9 * len(clock))
    request = LoadRequest(
        create_dataset(op, "integers", 0, tmp_path), 3, 1, timed=True, is_cold=True
    )
    program = BaselineProgram(op.baselines()[0], (), {})
    load = finish(worker.run_load(program, op.signature, (7,), request, 10))
    assert (clock, load.device_us, load.host_phases_us.total) == ([(7,)] * 4, [0] * 3, 0)


def test_a_ceiling_from_a_busy_moment_of_this_very_run_is_measured_again(monkeypatch):
    rates = iter([100.0, 200.0])
    monkeypatch.setattr(Ceilings, "_measure", lambda *_: next(rates))
    with open_context(Settings(cache_dir="cache")) as context:
        ceilings = Ceilings(context)
        seen = [ceilings.gflops("f64", afresh) for afresh in (False, False, True, True, False)]
    assert seen == [100, 100, 200, 200, 200]


def test_the_rows_of_a_case_share_a_ceiling_that_was_measured_again(monkeypatch):
    class Stale(GivenCeilings):
        """So low that only the fastest row is above it, until it is measured afresh."""

        peak = None

        def gflops(self, dtype, afresh=False):
            self.peak = 1e6 if afresh else self.peak
            return self.peak

        def gbs(self, working_set, afresh=False):
            return 1e9

    def with_planted_times(*arguments):
        for rows in evaluate(*arguments):
            ceilings.peak = rows[0].flops / 50 / 1e3
            yield [replace(row, time_us=us) for row, us in zip(rows, (100.0, 10.0), strict=True)]

    ceilings, evaluate = Stale(), running.evaluate
    monkeypatch.setattr(running, "Ceilings", lambda _: ceilings)
    monkeypatch.setattr(running, "evaluate", with_planted_times)
    rows = ukbench.run(SMALL, ukernels="off,custom", **QUICK).rows
    assert [row.roofline.peak_gflops for row in rows] == [1e6, 1e6]
