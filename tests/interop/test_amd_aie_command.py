"""run.py with iree-amd-aie's command line, its test names and its results file."""

import csv
import json
import subprocess
import sys
from pathlib import Path

import pytest

import ukbench
from support import CHECKOUT, command
from support.npu import StandInMachine
from ukbench.interop.amd_aie.names import UpstreamTest

MATRIX = """
[suites.aie]
targets = ["npu1"]
cases = ["matmul M=128 N=128 K=128 dtype=bf16"]

[[suites.aie.groups]]
variants = ["off"]
configs = [{ rows = 1, cols = 1, call_replication = 100, repeats = 1 }]
cases = ["matmul M=32 N=32 K=32 dtype=bf16"]
"""
OFF = "matmul_128_128_128_bf16_f32_O3_npu1_4col_outline_ctrlpkt"
CHESS = "matmul_128_128_128_bf16_f32_O3_npu1_4col_outline_ukernel_chess_ctrlpkt"
CORE = "matmul_32_32_32_bf16_f32_O3_npu1_4col_callrepl_100_outline_ctrlpkt_benchmark"


def run_script(*arguments):
    Path("small.toml").write_text(MATRIX)
    line = [sys.executable, CHECKOUT / "build_tools/ci/run.py", "out", "build dir", *arguments]
    line += ["--peano_dir=peano", "--matrix=small.toml"]
    return subprocess.run(line, capture_output=True, text=True, check=False)


def selected(finished):
    return [line.split()[1] for line in finished.stderr.splitlines() if line.startswith("selected")]


@pytest.mark.parametrize("device", ["npu1", "npu4"])
def test_the_aie_suite_is_upstreams_tracked_tests(device):
    lines = csv.DictReader((CHECKOUT / "benchmarks/data/aie_timings.csv").read_text().splitlines())
    published = sorted(x["test"] for x in lines if (x["tier"], x["device"]) == ("A", device))
    for target in (device, f"{device}-sim"):
        jobs = ukbench.list_jobs(suite="aie", target=target)
        tests = [UpstreamTest.of(x.case, x.target, x.variant, x.config) for x in jobs]
        assert sorted(test.name(is_timed=True) for test in tests) == published
        assert not any(test.unnamed for test in tests)


def test_another_experiment_is_not_exported_under_a_tracked_name(monkeypatch, capsys):
    machine = StandInMachine(monkeypatch)
    machine.run("matmul M=128 N=128 K=128 dtype=bf16", ukernels="off", config={"cols": 2})
    assert command("export out --format iree-amd-aie -o a.json", capsys).status == 0
    (test,) = json.loads(Path("a.json").read_text())["tests"]
    assert (test["name"][:-9], test["n_cols"]) == (f"{OFF}_benchmark", "2")


def test_the_timing_step_writes_upstreams_results(monkeypatch, capsys):
    StandInMachine(monkeypatch)
    monkeypatch.setenv("GITHUB_SHA", "0123abc")
    grid = ["--amdxdna_n_core_rows=4", "--amdxdna_n_core_cols", "4", "--device_hal=amdxdna"]
    finished = run_script("--target_device=npu1_4col", *grid, "--tests=CorePerformance", "-v")
    assert (finished.returncode, selected(finished)) == (0, [CORE]), finished.stderr
    written = json.loads(Path("out/results_npu1.json").read_text())
    times = {"time_mean": "800.0", "time_mean_unit": "us", "total_ops": str(100 * 2 * 32**3)}
    assert written["tests"] == [{"name": CORE, **times, "n_cols": "1", "n_rows": "1"}]
    assert (written["commit_hash"], bool(written["cpu"])) == ("0123abc", True)
    assert command("export out --format iree-amd-aie -o again.json", capsys).status == 0
    assert json.loads(Path("again.json").read_text())["tests"] == written["tests"]
    assert command("export out --format iree-amd-aie -o out/results.json", capsys).status == 2

    # A later run must not leave these times looking like its own.
    assert run_script("--target_device=npu1_4col", "--do_not_run_aie").returncode == 0
    assert list(Path("out").rglob("results_npu1.json")) == [Path("out/earlier/1/results_npu1.json")]


def test_the_correctness_step_times_nothing(monkeypatch):
    machine = StandInMachine(monkeypatch, driver="xrt-lite")
    flags = "--aie_compilation_flags=--iree-amdaie-reprogram-dmas --iree-amdaie-stack-size=2048"
    options = ["--vitis_dir=vitis", "--xrt_lite_n_core_rows=4", "--xrt_dir=x", flags, "-vv"]
    finished = run_script("--target_device", "npu1_4col", "--skip_tests=Performance,Soak", *options)
    assert (finished.returncode, selected(finished)) == (0, [OFF, CHESS]), finished.stderr
    assert "warning: no test" not in finished.stderr
    rows = ukbench.load_results("out").rows
    assert [(row.status, row.build.flags[-1][-4:]) for row in rows] == [("ok", "2048")] * 2
    assert machine.calls("iree-benchmark-module") == []


def test_without_vitis_the_chess_tests_are_named_and_left_out(monkeypatch):
    StandInMachine(monkeypatch, npu=None)
    finished = run_script("--target_device=npu1_4col", "--do_not_run_aie", "--tests=Correctness")
    assert (finished.returncode, f"needs --vitis_dir: {CHESS}\n" in finished.stderr) == (0, True)
    assert [row.status for row in ukbench.load_results("out").rows] == ["compiled"]


def test_a_modelled_time_is_never_exported(capsys):
    finished = run_script("--target_device=npu1-sim", f"--tests={OFF}_benchmark")
    assert finished.returncode == 0
    assert [row.timing for row in ukbench.load_results("out").rows] == ["modelled"]
    assert list(Path("out").glob("results_*")) == []
    status, _, err = command("export out --format iree-amd-aie -o a.json", capsys)
    assert (status, "no time measured on npu1 or npu4" in err) == (2, True)


@pytest.mark.parametrize(
    ("arguments", "told"),
    [
        (["--target_device=npu1_4col"], "missing: device"),
        (["--target_device=xcvc1902"], "unknown --target_device 'xcvc1902'"),
        ([], "Missing option '--target_device'"),
        (["--target_device=npu1_4col", "--tests=Convolution"], "no test is selected"),
        (["--target_device=npu1_4col", "--tests=UKernel"], "every selected test needs Chess"),
        (["--target_device=npu1_4col", "--reset_npu_between_runs"], "reloads a kernel module"),
    ],
)
def test_a_run_that_cannot_test_anything_exits_2(arguments, told, monkeypatch):
    StandInMachine(monkeypatch, npu=None)
    finished = run_script(*arguments)
    assert (finished.returncode, told in finished.stderr) == (2, True), finished.stderr
