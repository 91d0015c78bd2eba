"""What `make test-gpu` runs, on the stand-in driver and with small bundles."""

import subprocess
import sys
from pathlib import Path

import pytest

import ukbench
from support import CHECKOUT
from support.gpu import StandInGpu

TRIAD = "stream kernel=triad size=65536 dtype=f32"


def run_script(monkeypatch, minutes, edit=("", "")):
    options = {"target": "cuda", "ukernels": "custom"}
    ukbench.bundle(TRIAD, output="cuda-checks.ukb", **options)
    ukbench.bundle([TRIAD, "matmul M=8 N=8 K=8", "attention S=8 D=8"], output="cuda.ukb", **options)
    StandInGpu(monkeypatch, capability=80).learn(TRIAD, edit)
    script = [sys.executable, CHECKOUT / "benchmarks/cuda_on_gpu.py", ".", f"--minutes={minutes}"]
    return subprocess.run(script, check=False).returncode, Path("figures.md").read_text()


@pytest.mark.full
def test_a_wrong_kernel_fails_it_and_gets_no_figure(monkeypatch):
    status, text = run_script(monkeypatch, 5, ("b + a", "b - a"))
    assert (status, text.count(f"`{TRIAD}` custom is wrong"), "| `stream" in text) == (1, 2, False)


@pytest.mark.full
def test_it_writes_the_figures_the_misses_and_the_false_alarms(monkeypatch):
    _, text = run_script(monkeypatch, 2)
    for part in ("| 7.00 us | - | - | 0% |", "under 90% of the peak", "needs sm_90", "0 false"):
        assert part in text
    # This PyTorch has no CUDA.
    assert "torch is unavailable" in text


def test_it_stops_at_its_time_and_says_so(monkeypatch):
    status, text = run_script(monkeypatch, 0.02)
    assert (status, "The time ran out" in text) == (1, True)


@pytest.mark.full
@pytest.mark.parametrize("suite", ["cuda-checks", "cuda", "cuda-hopper"])
def test_its_suites_compile_and_spill_nothing(suite):
    results = ukbench.run(suite=suite, compile_only=True, out="out")
    assert {row.status for row in results.rows} == {"compiled"}
    assert {x.counts["spilled bytes"] for x in results.rows if x.variant == "custom"} == {0}
