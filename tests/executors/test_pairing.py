"""Rows that take turns: what they share, and that one's fault costs no other."""

import itertools
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import ukbench
from support import OTHER_IREE, SMALL, stand_in_toolchain
from support.planted import planted_module
from support.turns import record_turns
from ukbench.core.stats import ratio_in_load
from ukbench.executors import LoadRequest, bindings, pairing, worker
from ukbench.executors.base import finish
from ukbench.executors.bindings import ModuleProgram
from ukbench.executors.tools import ToolsExecutor
from ukbench.process.child import limit_time
from ukbench.verify.datasets import create_dataset

IN_TURNS = {"loads": 2, "loops": 4, "warmup": 1, "check_runs": 2, "out": "out"}


@pytest.fixture(autouse=True)
def a_call_to_a_turn(monkeypatch):
    monkeypatch.setattr(pairing.Pace, "of", lambda *_: pairing.Pace(lead_in=1, calls=1))


def test_modules_share_a_process_and_a_library_has_its_own(monkeypatch):
    monkeypatch.setattr("ukbench.runner.planning.installed_version", lambda name: name == "numpy")
    turns = record_turns(monkeypatch)
    ukbench.run(SMALL, ukernels="off,custom", baselines=True, **IN_TURNS)
    pids = {Path(turn.name).name: turn.pid for turn in turns}
    assert pids["cpu-off"] == pids["cpu-custom"] != pids["numpy"]
    assert len(turns) == 3 * 2 * 4


def test_modules_share_a_device_and_buffers_only_while_they_are_loaded_together():
    (row,) = ukbench.run(SMALL, ukernels="off", compile_only=True, out="out").rows
    op = ukbench.parse_case(SMALL).workload
    program = ModuleProgram(Path("out", row.folder, "module.vmfb"), "local-sync", (), op.signature)
    data = [
        create_dataset(op, "real", seed, Path(name))
        for name, seed in zip("abc", (0, 0, 1), strict=True)
    ]
    loads = [worker.run_load(program, op.signature, (), LoadRequest(x, 1), 60) for x in data]
    try:
        for load in loads:
            next(load)
        first, same_data, other_data = worker._in_use
        assert first is same_data is not other_data
        assert len({id(each.device) for each in bindings._loaded}) == 1
        assert [finish(load).verdicts[0].mismatch for load in loads] == [""] * 3
    finally:
        limit_time(0)
    assert worker._in_use == bindings._loaded == []


def test_rows_that_do_not_fit_in_memory_together_are_loaded_one_by_one(monkeypatch):
    monkeypatch.setattr(pairing, "available_memory", lambda: 1 << 20)
    turns = record_turns(monkeypatch)
    rows = ukbench.run(SMALL, ukernels="off,custom", **IN_TURNS).rows
    assert (len(turns), len({turn.pid for turn in turns})) == (2 * 2, 2)
    assert [[*map(len, row.samples.device_us)] for row in rows] == [[4, 4]] * 2


@pytest.mark.parametrize(
    ("fault", "status"),
    [("*(volatile float *)8 = 0", "run-error"), ("*(float *)a = 1e6", "wrong")],
)
def test_a_fault_in_a_shared_load_costs_only_its_own_row(fault, status, monkeypatch):
    # Its checks make one call in a load, so the fault first shows in the timing.
    store = f"c[m * N + n] = sum; if (calls == 3 && m + n == M + N - 2) {fault}"
    Path("faulty.mlir").write_text(planted_module(SMALL, store=store))
    module = ukbench.run(SMALL, ukernels="off", mlir="faulty.mlir", compile_only=True, out="built")
    faulty, executor = Path("built", module.rows[0].folder, "module.vmfb"), ModuleProgram.__init__

    def swapped(program, binary, *rest):
        executor(
            program, faulty.absolute() if binary.parent.name == "cpu-builtin" else binary, *rest
        )

    monkeypatch.setattr(ModuleProgram, "__init__", swapped)
    rows = ukbench.run(SMALL, **IN_TURNS).rows
    assert [row.status for row in rows] == ["ok", status, "ok"]
    assert rows[2].speedup.loads == 2


def test_a_builds_tools_stay_warm_through_their_turns(monkeypatch):
    # A tool blocks once its log fills the pipe, so no delay lets it run out of this many.
    monkeypatch.setattr("ukbench.executors.tools._calls_lost_to_a_pause", lambda _: 3000)
    log = Path("starts").absolute()
    build = stand_in_toolchain(Path("build"), benchmark_module=f'echo "$@" >> {log}')
    rows = ukbench.run(SMALL, ukernels="off,custom", iree_dir=build, threads=1, **IN_TURNS).rows
    assert [[*map(len, row.samples.device_us)] for row in rows] == [[4, 4]] * 2
    # Once a call's time is learned, each row's tool starts once for each load.
    are_paused = ["--v=2" in start for start in log.read_text().splitlines()]
    assert are_paused[are_paused.index(True) :] == [True] * (2 * 2)


def test_a_slow_first_call_of_a_builds_tool_does_not_pass_for_the_time_of_a_call(monkeypatch):
    reported, estimates = ToolsExecutor._reported_times, []
    monkeypatch.setattr(
        ToolsExecutor, "_reported_times", lambda *x: [9000.0] + [50.0] * (len(reported(*x)) - 1)
    )
    monkeypatch.setattr(pairing.Pace, "of", lambda call_s, *_: estimates.append(call_s))
    ukbench.run(SMALL, ukernels="off", iree_dir=OTHER_IREE, **IN_TURNS)
    assert estimates == [pytest.approx(50e-6)]


def test_a_crash_of_a_tool_between_its_turns_is_named():
    # Later than any call that learns its time.
    store = "c[m * N + n] = sum; if (calls == 11) *(volatile float *)8 = 0"
    Path("faulty.mlir").write_text(planted_module(SMALL, store=store))
    options = {"ukernels": "off", "mlir": "faulty.mlir", "iree_dir": OTHER_IREE, **IN_TURNS}
    (row,) = ukbench.run(SMALL, **options).rows
    assert (row.status, "killed by SIGSEGV" in row.message) == ("run-error", True), row.message


@given(st.integers(1, 50), st.data())
def test_every_turn_of_a_row_gets_a_pass(passes, data):
    turns = data.draw(st.integers(1, passes))
    assert sum(pairing._has_turn(index, passes, turns) for index in range(passes)) == turns


@given(st.lists(st.floats(1, 100), min_size=1, max_size=20), st.integers(1, 4))
def test_drift_within_a_load_leaves_the_ratio_as_it_is(drift, calls_to_a_turn):
    faster = [*itertools.chain.from_iterable([each] * calls_to_a_turn for each in drift)]
    assert ratio_in_load([3 * each for each in drift], faster) == pytest.approx(3)
