"""Faults that others have reported, where no test of a single part covers the outcome.

Any other such test is beside its part. Each names its report: `grep -r github.com/ tests`.
"""

import contextlib
import platform
import shutil
from pathlib import Path

import numpy as np
import pytest

import ukbench
from support import QUICK, SMALL, check
from support.gpu import LAUNCH_US, StandInGpu
from support.turns import record_turns
from ukbench.executors import resident
from ukbench.executors.base import LoadRequest, finish
from ukbench.targets import TARGETS
from ukbench.verify.datasets import create_dataset

MLP = """
func.func @main(%x: tensor<?x?x8192xf32>, %w: tensor<8192x3072xf32>, %y: tensor<?x?x3072xf32>)
    -> tensor<?x?x3072xf32> {
  %0 = linalg.contract indexing_maps = [affine_map<(b, m, n, k) -> (b, m, k)>,
      affine_map<(b, m, n, k) -> (k, n)>, affine_map<(b, m, n, k) -> (b, m, n)>]
      ins(%x, %w : tensor<?x?x8192xf32>, tensor<8192x3072xf32>)
      outs(%y : tensor<?x?x3072xf32>) -> tensor<?x?x3072xf32>
  return %0 : tensor<?x?x3072xf32>
}"""


@pytest.mark.full
def test_a_dynamic_llama_mlp_passes_at_o3():
    """https://github.com/iree-org/iree/issues/24876"""
    Path("mlp.mlir").write_text(MLP)
    case = "mlp.mlir inputs=[1x1x8192,_,1x1x3072]"
    options = {"compile_flags": ["--iree-opt-level=O3"], "check_runs": 2}
    row = check(case, ukernels="custom", **options)["custom"]
    assert (row.status, row.rewrite.taken) == ("ok", 1), row.message
    assert {"--iree-opt-data-tiling=true", "--iree-opt-level=O3"} <= {*row.build.flags}


def test_fused_attention_with_heads_of_256_passes_in_custom_and_is_caught_in_off():
    """https://github.com/iree-org/iree/issues/23277

    The crash is gone in IREE 3.14, but the code is wrong. When a release mends that, remove the
    known cause from the op too.
    """
    case = "attention Sq=3 Sk=4 D=256"
    # So that every machine checks the same code.
    config = {"form": "fused", "cpu": "generic"}
    off, custom = check(case, ukernels="off,custom", config=config, check_runs=2).values()
    assert custom.status == "ok"
    if platform.machine() != "x86_64":
        pytest.skip("IREE's fault is known only on x86-64")
    assert (off.status, "miscompiles" in off.message) == ("wrong", True)


def test_a_gpu_time_names_its_method_and_holds_only_the_kernels(monkeypatch):
    """https://github.com/iree-org/iree/issues/17012. Eight times the K takes a second launch."""
    cases = "matmul M=24 N=16 K=[65,520] dtype=f16"
    StandInGpu(monkeypatch).learn(cases)
    rows = ukbench.run(cases, target="cuda", ukernels="custom", out="out", **QUICK).rows
    assert [row.time_us for row in rows] == [LAUNCH_US, 2 * LAUNCH_US]
    for row in rows:
        assert ("CUPTI" in row.engine, row.host_total_us > row.time_us) == (True, True)
        # That tool would count allocation and launch, and give the row a second kind of time.
        assert "iree-benchmark-module" not in Path("out", row.folder, "reproduce.sh").read_text()


class LazyDevice(contextlib.nullcontext):
    """A program and its clock. A call is only queued, and a wait takes 1 us for each FLOP."""

    method = "timed by its own count"

    def __init__(self, op):
        super().__init__(self)
        self.op, self.now_us, self.queued = op, 0, 0

    def start(self):
        return "a lazy device"

    def load(self):
        return self

    def write_storage(self, storage):
        self.results = storage

    def write_inputs(self, inputs):
        self.inputs = inputs
        self.now_us += 1e6

    def call(self):
        self.queued += 1

    def wait(self):
        if self.queued:
            self.results = [np.matmul(*self.inputs)]
        self.now_us, self.queued = self.now_us + self.queued * self.op.flops, 0

    def settle(self, is_cold):
        self.wait()

    def span_us(self, call):
        began = self.now_us
        call()
        return self.now_us - began

    def read_results(self):
        return self.results


@pytest.mark.parametrize("depth", [4, 32])
def test_a_device_time_waits_for_completion_and_grows_with_the_work(depth, monkeypatch):
    """https://github.com/iree-org/iree/issues/17012"""
    monkeypatch.setattr(resident, "limit_time", lambda _: None)
    op = ukbench.parse_case(f"matmul M=4 N=4 K={depth}").workload
    device = LazyDevice(op)
    request = LoadRequest(create_dataset(op, "integers", 0, Path("data")), calls=3, timed=True)
    load = finish(resident.run_load(device, device, op.signature, request, 0))
    assert (load.device_us, load.verdicts[0].mismatch) == ([op.flops] * 3, "")


def test_a_rate_from_the_cache_is_not_called_memorys(monkeypatch):
    """https://github.com/meta-pytorch/tritonbench/pull/519"""
    monkeypatch.setattr(TARGETS["cpu"].runner, "cache_bytes", lambda *_: 4 << 20)
    cases = "stream kernel=copy size=1MiB,16MiB"
    small, large = ukbench.run(cases, ukernels="off", roofline=False, out="out", **QUICK).rows
    assert (small.cache, small.fits_in_cache) == ("warm", True)
    assert "this is not memory's bandwidth" in small.message
    assert (large.cache, large.fits_in_cache, large.message) == ("warm", False, "")


def test_the_gate_times_the_two_binaries_in_turns(monkeypatch):
    """https://github.com/NVIDIA/warp/issues/1142"""
    ukbench.run(SMALL, ukernels="off", roofline=False, out="base", **QUICK)
    shutil.copytree("base", "new")
    turns = record_turns(monkeypatch)
    ukbench.compare("base", "new", retime_identical=True, budget=0.01, threshold=900)
    # Each first runs alone.
    sides = [Path(x.name).relative_to(Path.cwd()).parts[0] for x in turns[2:]]
    assert len({x.pid for x in turns[2:]}) == 1
    assert sides[:8] == ["base", "new", "new", "base", "new", "base", "base", "new"]
