"""run.py with iree-amd-aie's command line, its test names and its results file."""

import csv
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import ukbench
from support import CHECKOUT, command, full
from support.npu import StandInMachine
from ukbench.interop.amd_aie.catalogue import other_tests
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


def upstream(*arguments, **options):
    line = [sys.executable, CHECKOUT / "build_tools/ci/cpu_comparison/run.py", *arguments]
    return subprocess.run(line, capture_output=True, text=True, check=False, **options)


def statuses(finished):
    lines = (line.split() for line in finished.stdout.splitlines())
    return [x[0] for x in lines if len(x) > 1 and Path("out", x[1].rstrip(":")).stem in ALL]


ALL = {test.name for device in ("npu1", "npu4") for test in other_tests(device)}


@pytest.mark.parametrize(
    ("options", "count"),
    [
        # Counted from Tests() in iree-amd-aie's run.py at fddfec1b.
        ([], 136),
        (["--tests=Performance"], 34),
        (["--tests=MultipleDispatches,air"], 20),
        (["--target_device=npu1_4col"], 91),
        (["out", "iree", "--target_device=npu4"], 45),
        (["--target_device=npu4", "--tests=Peano", "--skip_tests=Performance"], 10),
    ],
)
def test_it_lists_upstreams_tests(options, count):
    names = upstream("--list_tests", *options).stdout.splitlines()
    assert len({*names}) == len(names) == count


def test_a_build_on_the_python_path_does_not_hide_our_iree():
    Path("packages/iree").mkdir(parents=True)
    Path("packages/iree/__init__.py").write_text("raise ImportError('another build')")
    environment = {**os.environ, "PYTHONPATH": str(Path("packages").absolute())}
    finished = upstream("out", "-", "--target_device=cpu", "--tests=Reduction", env=environment)
    assert (finished.returncode, statuses(finished)) == (0, ["ok"]), finished.stderr


def test_the_programs_pass_on_the_cpu_and_a_simulation_says_that_it_lacks_them():
    tests = "--tests=MultipleDispatches,Convolution,ReprogramDmas"
    assert statuses(upstream("out", "-", "--target_device=cpu", tests)) == ["ok"] * 22
    rows = ukbench.load_results("out").rows
    assert {row.reference for row in rows} == {"numpy"} and len(rows) == 8
    finished = upstream("out", "-", "--target_device=npu1-sim", tests)
    assert statuses(finished) == ["ok"] + ["unsupported"] * 11
    assert "reprogram_dma_ctrlpkt: simulated without its flags" in finished.stdout


def test_a_chain_is_checked_and_only_benchmarks_are_timed(monkeypatch):
    machine = StandInMachine(monkeypatch, "RyzenAI-npu4")
    chain = "three_matmuls_OneCore_npu4_cmd_chain_ctrlpkt"
    load = "matmul_1024_1024_1024_i32_i32_npu4_pdi_load_only_benchmark"
    options = ["--target_device=npu4", "--peano_dir=peano", f"--tests={chain},{load}"]
    finished = upstream("out", "build dir", *options)
    assert (finished.returncode, statuses(finished)) == (0, ["ok"] * 2), finished.stderr
    assert any("--amdxdna_cmd_chain=1" in call for call in machine.calls("iree-run-module"))
    # run.py:2434, for the benchmark of PDI loads.
    counts = {"--amdxdna_n_kernel_runs=0", "--amdxdna_n_pdi_loads=100", "--batch_size=100"}
    assert {counts <= {*call} for call in machine.calls("iree-benchmark-module")} == {True}
    assert Path("out", chain, "module.vmfb").exists()
    # What performance_summarizer.py looks for.
    assert re.findall(r"Performance benchmark: (\S+)", finished.stdout) == [load]
    assert re.findall(r"real_time_mean +(\S+) (\w+)", finished.stdout) == [("3000.0", "us")]
    assert json.loads(Path("out/results_npu4.json").read_text())["tests"][0]["name"] == load


@full
@pytest.mark.parametrize(("device", "count"), [("cpu", 136), ("npu1-sim", 77), ("npu4-sim", 35)])
def test_all_of_upstreams_tests_run(device, count):
    finished = upstream("out", "-", f"--target_device={device}")
    assert (finished.returncode, len(re.findall("^ok ", finished.stdout, re.M))) == (0, count)
