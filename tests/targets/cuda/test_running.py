"""IREE's real CUDA runtime on a stand-in driver, with our kernels emulated and a made-up clock."""

import json
import time
from pathlib import Path

import pytest

import ukbench
from support import command, full
from support.gpu import LAUNCH_US, StandInGpu
from ukbench.executors.base import LoadRequest, finish
from ukbench.executors.resident import run_load
from ukbench.executors.resident_programs import ResidentBaseline
from ukbench.matrix.identity import machine_class
from ukbench.targets.cuda.clock import Activity, device_ns
from ukbench.verify.datasets import create_dataset

SPLIT = "matmul M=24 N=16 K=520 dtype=bf16"
TRIAD = "stream kernel=triad size=65536 dtype=f32"
QUICK = {
    "target": "cuda",
    "ukernels": "custom",
    "loads": 2,
    "loops": 2,
    "warmup": 0,
    "check_runs": 2,
}


@pytest.fixture
def gpu(monkeypatch):
    return StandInGpu(monkeypatch)


def test_a_call_is_checked_and_timed_on_the_device_in_both_runtimes(gpu):
    gpu.learn(SPLIT)
    results = ukbench.run(SPLIT, runtime="prebuilt,streamed", out="out", **QUICK)
    for row in results.rows:
        assert (row.status, row.checked, row.cache) == ("ok", "binary", "cold"), row.message
        # Two launches. Neither the sweep of L2 nor a copy is among them.
        assert row.time_us == 2 * LAUNCH_US < row.host_total_us
        assert "CUPTI" in row.engine
        assert "since IREE has no sm_90" in row.message
        assert machine_class(results, row).endswith("Stand-in GPU")
    log = gpu.take_log()
    name = results.rows[0].ukernels_used[0]
    for how in ("graph", "stream"):
        assert [how, name, "2", "128", "20480"] in log
        assert [how, f"{name}_sum", "3", "128", "0"] in log
    assert log.count(["fill", str(2 << 16)]) == 2 * 2 * 2
    assert ukbench.compare("out", "out", retime_identical=True, budget=0.05).counts["slower"] == 0


def test_stream_has_its_share_of_the_peak_under_superbenchs_names(gpu, capsys):
    gpu.learn(TRIAD, config={"block": 512})
    line = f"run {TRIAD} --target cuda --ukernels custom --config block=512 --cache warm --loads 2"
    status, out, _ = command(f"{line} --loops 2 --out out", capsys)
    assert status == 0
    assert "of peak" in out
    assert "on the Stand-in GPU" in out
    assert not any(line[0] == "fill" for line in gpu.take_log())
    assert command("export out --format superbench -o out.jsonl", capsys).status == 0
    metrics = json.loads(Path("out.jsonl").read_text())
    name, gbs = (
        "gpu-stream:custom-warm/STREAM_TRIAD_float_buffer_65536_block_512",
        3 * 65.536 / LAUNCH_US,
    )
    assert metrics[f"{name}_bw"] == pytest.approx(gbs)
    # 4000 MHz and 8192 bits are 8192 GB/s.
    assert metrics[f"{name}_ratio"] == round(100 * gbs / 8192, 2)


def test_a_wrong_kernel_and_one_that_writes_nothing_get_no_time(gpu):
    gpu.learn(TRIAD, edit=("b + a", "b - a"))
    rows = ukbench.run(TRIAD, out="out", **{**QUICK, "ukernels": "off,custom"}).rows
    assert [(row.status, row.time_us) for row in rows] == [("wrong", None)] * 2


def test_a_file_whose_result_is_allocated(gpu):
    Path("a.mlir").write_text("""
func.func @main(%a: tensor<8x24xf16>, %b: tensor<24x8xf16>, %c: tensor<8x8xf32>)
    -> tensor<8x8xf32> {
  %d = linalg.matmul ins(%a, %b : tensor<8x24xf16>, tensor<24x8xf16>)
      outs(%c : tensor<8x8xf32>) -> tensor<8x8xf32>
  return %d : tensor<8x8xf32>
}""")
    gpu.learn("a.mlir")
    (row,) = ukbench.run("a.mlir", out="out", **QUICK).rows
    assert (row.status, row.outputs, row.time_us) == ("ok", "allocated", LAUNCH_US), row.message


def test_a_bundle_built_without_a_gpu_runs_on_one_and_an_older_one_refuses_it(monkeypatch):
    ukbench.bundle(TRIAD, target="cuda", ukernels="custom", output="a.ukb")
    with pytest.raises(ukbench.UsageError, match="no usable GPU"):
        ukbench.run("a.ukb")
    StandInGpu(monkeypatch).learn(TRIAD)
    (row,) = ukbench.run("a.ukb", out="out", **QUICK).rows
    assert (row.status, row.device.arch) == ("ok", "sm_90")
    StandInGpu(monkeypatch, capability=75)
    with pytest.raises(ukbench.UsageError, match="built for sm_80, and the Stand-in GPU is sm_75"):
        ukbench.run("a.ukb")


def test_a_driver_without_a_device_and_a_case_too_large_are_unavailable(gpu, monkeypatch):
    (row,) = ukbench.run("stream kernel=copy size=48MiB", out="out", **QUICK).rows
    assert (row.status, "has 64" in row.message) == ("unavailable", True)
    StandInGpu(monkeypatch, capability=80, STAND_IN_HAS_NO_DEVICE="1")
    (row,) = ukbench.run(TRIAD, out="out", **QUICK).rows
    assert (row.status, "CUDA_ERROR_NO_DEVICE" in row.message) == ("unavailable", True)


class HostClock:
    method = "timed on the host"

    def settle(self, is_cold):
        pass

    def wait(self):
        pass

    def span_us(self, call):
        began = time.perf_counter()
        call()
        return 1e6 * (time.perf_counter() - began)


@pytest.mark.parametrize(
    "case",
    [
        TRIAD,
        "matmul B=2 M=9 N=7 K=5 transpose_a=true",
        "attention H=4 Hkv=2 Sq=9 Sk=20 D=8 dtype=bf16 causal=true mask=bool",
        "maximum a=[5,1,33] b=[7,33] dtype=bf16",
    ],
)
def test_the_gpu_baselines_are_right_on_pytorchs_cpu_device(case, monkeypatch):
    monkeypatch.setattr("ukbench.executors.resident.limit_time", lambda _: None)
    op = ukbench.parse_case(case).workload
    baseline = op.gpu_baselines()[0]
    request = LoadRequest(create_dataset(op, op.fills[-1], 0, Path("data")), calls=3, timed=True)
    program = ResidentBaseline(baseline, "cpu", op.signature)
    load = finish(run_load(program, HostClock(), op.signature, request, 0))
    assert [verdict.mismatch for verdict in load.verdicts] == [""]
    assert len(load.device_us) == 3


def test_ukernels_that_are_newer_than_the_driver_name_the_nvrtc_to_install(monkeypatch):
    StandInGpu(monkeypatch)
    monkeypatch.setattr("ukbench.targets.cuda.compiler.nvrtc_version", lambda: "13.2.51")
    (row,) = ukbench.run(TRIAD, out="out", **QUICK).rows
    assert (row.status, "nvrtc==13.0.*" in row.message) == ("unavailable", True)
    StandInGpu(monkeypatch, capability=80, STAND_IN_VERSION="12090")
    (row,) = ukbench.run(TRIAD, out="out", **QUICK).rows
    assert (row.status, "driver is for CUDA 12" in row.message) == ("unavailable", True)


@pytest.mark.parametrize(
    "case",
    [
        "attention H=2 Hkv=1 Sq=3 Sk=520 D=16 dtype=bf16 mask=additive",
        full("paged_attention H=2 D=16 P=16 lengths=[3,530]"),
    ],
)
def test_attention_gets_its_buffers_and_its_scale_from_iree(case, gpu):
    gpu.learn(case)
    for row in ukbench.run(case, runtime="prebuilt,streamed", out="out", **QUICK).rows:
        assert (row.status, len(row.ukernels_used)) == ("ok", 2), row.message


def test_wgmma_runs_on_hopper_alone(gpu, monkeypatch):
    case, config = "matmul M=24 N=16 K=64 dtype=f16", {"mma": "wgmma"}
    gpu.learn(case, config=config)
    (row,) = ukbench.run(case, config=config, out="out", **QUICK).rows
    assert (row.status, row.ukernels_used) == ("ok", ["ukbench_matmul_wgmma_f16_128x128"])
    # CUPTI adds no code to a lone kernel.
    assert {line[1] for line in gpu.take_log() if line[0] == "traced"} == {"3"}
    StandInGpu(monkeypatch, capability=100)
    (row,) = ukbench.run(case, config=config, out="out", **QUICK).rows
    assert (row.status, "only on sm_90" in row.message) == ("unavailable", True)


def products(count):
    """A function of so many matmuls that do not depend on each other."""
    a, c, numbers = "tensor<8x8xf16>", "tensor<8x8xf32>", range(count)
    body = "".join(
        f"%d{i} = linalg.matmul ins(%a{i}, %a{i} : {a}, {a}) outs(%c : {c}) -> {c}\n"
        for i in numbers
    )
    arguments, types = ", ".join(f"%a{i}: {a}" for i in numbers), ", ".join([c] * count)
    results = ", ".join(f"%d{i}" for i in numbers)
    Path("a.mlir").write_text(
        f"func.func @f(%c: {c}, {arguments}) -> ({types}) {{\n{body}return {results} : {types}}}"
    )
    return "a.mlir"


@pytest.mark.parametrize("count", [33, full(32)])
def test_more_independent_dispatches_than_a_graph_holds_take_turns(count, gpu):
    gpu.learn(products(count))
    (row,) = ukbench.run("a.mlir", out="out", **QUICK).rows
    assert (row.status, row.time_us) == ("ok", count * LAUNCH_US), row.message
    assert ("take turns" in row.message) == (count > 32)


def test_building_a_calls_second_graph_is_not_timed(gpu):
    Path("a.mlir").write_text("""
func.func @main(%a: tensor<8x8xf16>, %c: tensor<8x8xf32>) -> tensor<8x8xf32> {
  %d = linalg.matmul ins(%a, %a : tensor<8x8xf16>, tensor<8x8xf16>)
      outs(%c : tensor<8x8xf32>) -> tensor<8x8xf32>
  %e = util.optimization_barrier %d : tensor<8x8xf32>
  %f = linalg.matmul ins(%a, %a : tensor<8x8xf16>, tensor<8x8xf16>)
      outs(%e : tensor<8x8xf32>) -> tensor<8x8xf32>
  return %f : tensor<8x8xf32>
}""")
    gpu.learn("a.mlir")
    (row,) = ukbench.run("a.mlir", out="out", **QUICK).rows
    assert (row.status, row.time_us) == ("ok", 2 * LAUNCH_US), row.message
    log = gpu.take_log()
    assert (log.count(["timed-graph"]), ["traced", "10"] in log) == (2 * 2 * 2, True)


def test_a_gap_counts_unless_a_new_graph_follows_it():
    stream = [Activity(1, 5), Activity(2, 4), Activity(8, 9)]
    graphs = [Activity(20, 22, True, 7), Activity(23, 25, True, 7), Activity(90, 91, True, 8)]
    assert (device_ns(stream), device_ns(graphs), device_ns(graphs + stream)) == (8, 6, 14)
