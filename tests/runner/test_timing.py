import os
import statistics
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import ukbench
from support import QUICK, SMALL, check, check_module
from support.planted import planted_module
from support.turns import record_turns
from ukbench.core.stats import balanced_orders
from ukbench.executors import WorkerExecutor
from ukbench.executors.pairing import Pace
from ukbench.process import host
from ukbench.runner.scheduling import Schedule, plan_schedule
from ukbench.toolchain.settings import Settings


@given(st.floats(1e-7, 100), st.floats(0.1, 30), st.integers(1, 10**9), st.booleans())
def test_a_row_keeps_to_its_budget_or_to_its_fewest_calls(call_s, budget, moved, is_together):
    pace = Pace.of(call_s, moved, is_cold=False) if is_together else None
    schedule = plan_schedule(call_s, pace, Settings(budget=budget))
    untimed = schedule.warmup + (schedule.turns - 1) * schedule.lead_in
    calls = schedule.loads * (untimed + schedule.calls)
    assert calls * call_s <= budget or (schedule.loads <= 3 and schedule.calls == 1)
    assert 1 <= schedule.turns <= (schedule.calls if is_together else 1)


def test_schedules():
    def schedule(call_s, moved=0, **settings):
        return plan_schedule(call_s, Pace.of(call_s, moved, False), Settings(**settings))

    assert schedule(0.01) == Schedule(loads=10, warmup=1, calls=3, turns=3)
    assert schedule(0.01, 50 << 20, budget=1) == Schedule(12, 1, calls=5, turns=2, lead_in=1)
    assert schedule(2) == Schedule(loads=3, warmup=0, calls=1)
    assert schedule(30) == Schedule(loads=1, warmup=0, calls=1)
    assert schedule(30, loads=4, warmup=5, loops=6) == Schedule(4, 5, 6, turns=6)


def test_rows_take_turns_in_balanced_order_on_fresh_loads(monkeypatch):
    monkeypatch.setattr(Pace, "of", lambda *_: Pace(lead_in=1, calls=1))
    turns = record_turns(monkeypatch)
    rows = check(check_only=False, loads=6, loops=3, warmup=2, check_runs=10)
    places = [[*rows].index(turn.name.rpartition("-")[2]) for turn in turns]
    orders = 2 * balanced_orders(3)
    assert places == [x for load in range(6) for order in orders[load:][:3] for x in order]
    for row in rows.values():
        samples = row.samples
        assert ([*map(len, samples.device_us)], samples.warmup) == ([3] * 6, 2)
        assert row.time_us == statistics.median(map(statistics.median, samples.device_us))
        assert row.gflops == pytest.approx(2 * 24 * 20 * 36 / row.time_us / 1e3)
        for calls, total in zip(samples.device_us, samples.host_total_us, strict=True):
            assert total > calls[-1]
        assert row.checks[1].calls == 5 + 6 * (2 + 3 + 2)
    calls = zip(rows["off"].samples.device_us, rows["custom"].samples.device_us, strict=True)
    ratios = [statistics.median(x / y for x, y in zip(*load, strict=True)) for load in calls]
    speedup = rows["custom"].speedup
    assert min(ratios) <= speedup.ratio <= max(ratios)
    assert speedup.interval[0] <= speedup.ratio <= speedup.interval[1]
    assert rows["off"].speedup is None


def test_timed_operands_are_random_arguments():
    """https://github.com/libxsmm/tpp-mlir/pull/602"""
    row = check("matmul M=256 N=256 K=256", ukernels="off", check_only=False, seed=7, **QUICK)[
        "off"
    ]
    assert (row.samples.fill, row.samples.seed) == ("real", 7)
    folder = Path("out", row.folder)
    assert "dense<" not in (folder / "source.mlir").read_text()
    assert "--input=256x256xf32=@../data-real-7/input1.bin" in (folder / "reproduce.sh").read_text()
    assert len(set((folder.parent / "data-real-7/input1.bin").read_bytes())) == 256


def test_threads_hold_for_every_variant_and_baseline(monkeypatch):
    seen, load = [], WorkerExecutor.load

    def spy(self, request):
        loaded = load(self, request)
        tasks = Path(f"/proc/{self._child._process.pid}/task").iterdir()
        seen.extend(
            (frozenset(os.sched_getaffinity(int(t.name))), os.sched_getscheduler(int(t.name)))
            for t in tasks
        )
        return loaded

    monkeypatch.setattr(WorkerExecutor, "load", spy)
    case = "matmul M=200 N=200 K=200 dtype=bf16"
    rows = check(case, ukernels="custom", threads=1, baselines=True, check_only=False, **QUICK)
    assert list(rows) == ["custom", "numpy", "torch", "torch-native"]
    assert {(row.case, row.status, row.threads, row.timing) for row in rows.values()} == {
        (case, "ok", 1, "measured")
    }
    assert set(seen) == {(frozenset(host.choose_cpus(1)), os.SCHED_BATCH)}
    assert os.sched_getscheduler(0) == os.SCHED_OTHER


@pytest.mark.full
def test_an_epilogue_does_not_hide_the_native_i8_baseline():
    rows = check("matmul M=40 N=33 K=70 dtype=i8 bias=row out=i8", ukernels="off", baselines=True)
    assert rows["torch-native"].status == "ok"


def test_baselines_allocate_when_the_module_does(monkeypatch):
    monkeypatch.setattr("ukbench.runner.planning.installed_version", lambda name: name == "numpy")
    check_module(
        planted_module(SMALL, caller_owned=False), baselines=True, check_only=False, **QUICK
    )
    rows = ukbench.load_results("out").rows
    assert [(row.variant, row.status, row.outputs) for row in rows] == [
        ("off", "ok", "allocated"),
        ("numpy", "ok", "allocated"),
    ]
    assert rows[1].speedup.loads == 2


def test_threads_stay_on_one_numa_node_and_off_shared_cores(tmp_path, monkeypatch):
    for cpu in range(12):
        folder = tmp_path / f"cpu{cpu}"
        (folder / f"node{cpu % 6 // 3}").mkdir(parents=True)
        (folder / "topology").mkdir()
        (folder / "topology/thread_siblings_list").write_text(f"{cpu % 6},{cpu % 6 + 6}")
    monkeypatch.setattr(host, "_CPUS", tmp_path)
    monkeypatch.setattr(host.cgroups, "_PROCESS", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(12)) - {0, 6})
    assert host.choose_cpus(None) == (3, 4, 5)
    assert host.choose_cpus(4) == (3, 4, 5, 9)
    with pytest.raises(ukbench.UsageError, match="1 to 6"):
        host.choose_cpus(7)
    monkeypatch.setattr(host.cgroups, "cpu_quota", lambda: 2.5)
    assert host.choose_cpus(None) == (3, 4)


@pytest.mark.parametrize("case", ["matmul B=2 M=9 N=33 K=300", "matmul4d M=64 N=32 K=128"])
@pytest.mark.sampled
def test_onnx_runtime_is_a_baseline_for_i8_and_is_exact(case):
    options = {"ukernels": "off", "baselines": True, "check_only": True, "check_runs": 2}
    rows = ukbench.run(f"{case} dtype=i8", out="out", **options).rows
    assert [row.status for row in rows if row.variant == "onnxruntime"] == ["ok"]


@pytest.mark.parametrize(
    ("call_s", "mib", "lead_in"),
    [(5e-4, 16, 8), (4e-3, 60, 3), (4e-5, 0.2, 1), (4e-3, 16, 1), (0.01, 256, 1), (0.02, 16, 0)],
)
def test_a_row_that_lives_in_the_last_level_cache_refills_it_in_each_turn(call_s, mib, lead_in):
    schedule = plan_schedule(call_s, Pace.of(call_s, int(mib * 2**20), False), Settings())
    assert schedule.lead_in == lead_in <= schedule.warmup
