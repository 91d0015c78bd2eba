"""The simulated targets, through the real compiler and runtime."""

import dataclasses
import json
import re
import subprocess
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import ukbench
from support import OTHER_IREE, TOOLS, check, command, reproduce
from support.fakes import softmax_mean
from ukbench.targets.aie import planning, simulated
from ukbench.verify.checking import compare
from ukbench.workloads import block_float

CASE = "matmul M=256 N=256 K=256 dtype=bf16"


@pytest.mark.parametrize(
    ("target", "case", "config", "kinds"),
    [
        ("npu1-sim", "matmul M=256 N=384 K=256 dtype=bf16", {}, ["matmul", "zero"]),
        ("npu1-sim", "matmul M=64 N=64 K=64 dtype=i8", {"ukernel_set": "matmul"}, ["matmul"]),
        (
            "npu1-sim",
            "matmul M=128 N=256 K=256 dtype=bf16 bias=row out=bf16",
            {},
            ["matmul", "zero"],
        ),
        ("npu1-sim", "matmul4d M=512 N=256 K=192 dtype=bf16", {}, ["matmul", "zero"]),
        (
            "npu4-sim",
            "matmul M=512 N=256 K=256 dtype=i8",
            {"pipeline": "4-level"},
            ["matmul", "zero"],
        ),
        ("npu4-sim", "matmul4d M=128 N=256 K=256 dtype=i8 out=i8 M0=64", {}, None),
        ("npu4-sim", "matmul M=256 N=512 K=128 dtype=i8 out=i8", {}, ["matmul", "trunci", "zero"]),
        ("npu4-sim", "matmul M=256 N=256 K=128 dtype=i8 bias=full", {}, ["matmul", "zero"]),
        ("npu1-sim", "matmul M=96 N=160 K=64 dtype=bf16 transpose_a=true B=3", {}, None),
        ("npu1-sim", "matmul M=96 N=160 K=64 dtype=i8 transpose_b=true", {"rows": 3}, None),
        ("npu1-sim", "matmul M=21 N=36 K=9 dtype=i32 bias=full", {}, None),
        ("npu1-sim", "matmul M=32 N=32 K=64 dtype=f16 acc=f16", {}, None),
        ("npu4-sim", "bgemm tasks=6 T=64 L=2 Gk=3", {}, None),
        ("npu1-sim", "attention H=2 Sq=256 Sk=128 D=64 dtype=bf16 mask=bool", {}, ["matmul"]),
        ("npu1-sim", "attention B=2 H=4 Hkv=2 S=256 D=64 dtype=bf16 causal=true", {}, ["matmul"]),
        ("npu4-sim", "attention Sq=32 Sk=64 D=32 mask=additive causal=bottom_right", {}, None),
    ],
)
@pytest.mark.sampled
def test_both_variants_pass(target, case, config, kinds):
    """No `kinds` means that there is no ukernel for it."""
    off, builtin = check(case, target=target, config=config, check_runs=2).values()
    assert (off.status, off.checked, off.ukernels_used) == ("ok", "simulation", []), off.message
    assert builtin.status == ("ok" if kinds else "unsupported"), builtin.message
    assert sorted({name.split("_")[2] for name in builtin.ukernels_used}) == (kinds or [])
    assert (off.timing, builtin.timing) == (None, None)


@pytest.mark.parametrize("variant", ["off", "builtin"])
@pytest.mark.parametrize(
    ("field", "change", "region"),
    [
        ("array", {"m": 96}, "[192:256, 0:256]"),
        ("array", {"n": 112}, "[0:256, 192:256]"),
        ("core", {"k": 96}, "[0:256, 0:256]"),
    ],
)
def test_a_wrong_plan_gives_a_wrong_result(variant, field, change, region, monkeypatch):
    right = planning.Planner.product

    def wrong(*arguments):
        product = right(*arguments)
        tile = getattr(product.tiling, field)._replace(**change)
        return dataclasses.replace(
            product, tiling=dataclasses.replace(product.tiling, **{field: tile})
        )

    monkeypatch.setattr(planning.Planner, "product", wrong)
    (row,) = ukbench.run(CASE, target="npu1-sim", ukernels=variant, out="out").rows
    assert (row.status, row.time_us, row.model) == ("wrong", None, None)
    assert region in row.message


def test_npu4s_kernel_is_block_floating_point_rounded_down():
    (row,) = check(CASE, target="npu4-sim", ukernels="on").values()
    assert (row.arithmetic, row.checks[0].max_error) == ("bfp16", 0)
    assert 0.01 < row.checks[1].relative_error < 0.02
    assert reproduce(row).returncode == 0

    # Over many binades, with blocks of zeros.
    rng = np.random.default_rng(0)
    a, b = rng.standard_normal((2, 256, 256)) * 2.0 ** rng.integers(-12, 12, (2, 256, 256))
    a[:, 8:16] = 0
    a, b = (each.astype(ml_dtypes.bfloat16) for each in (a, b))
    a.tofile("a.bin"), b.tofile("b.bin")
    line = [TOOLS / "iree-run-module", f"--module=out/{row.folder}/module.vmfb", "--output=@c.bin"]
    line += ["--input=256x256xbf16=@a.bin", "--input=256x256xbf16=@b.bin", "--input=256x256xf32"]
    subprocess.run(line, check=True, capture_output=True)
    left, right = (block_float.rounded_down(x).astype(np.float64) for x in (a, b.T))
    error = np.fromfile("c.bin", np.float32).reshape(256, 256) - left @ right.T
    assert (np.abs(error) <= 1e-6 * (np.abs(left) @ np.abs(right.T))).all()


def test_the_wider_bound_is_only_for_the_kernel_that_needs_it(monkeypatch):
    real = simulated.arithmetic_of
    monkeypatch.setattr(simulated, "arithmetic_of", lambda *_: "ieee")
    assert check(CASE, target="npu4-sim", ukernels="on")["builtin"].status == "wrong"
    monkeypatch.setattr(simulated, "arithmetic_of", real)
    for row in check(CASE, target="npu1-sim").values():
        assert (row.arithmetic, row.checks[1].relative_error < 1e-6) == ("truncating", True)


def test_npu4s_ukernels_run_attention_a_head_at_a_time():
    case = "attention B=2 H=4 Hkv=2 S=256 D=64 dtype=bf16 causal=true"
    (row,) = check(case, target="npu4-sim", ukernels="on", check_runs=2).values()
    assert (row.status, [x["launches"] % 4 for x in row.plan]) == ("ok", [0, 0]), row.message


@pytest.mark.parametrize(("a", "expected"), [(101, 302), (-101, -304), (100, 300)])
def test_a_bf16_result_is_rounded_down(a, expected):
    """iree-amd-aie's run.py:1728 expects 302 for 101 x 3."""
    (row,) = check(
        "matmul M=N=K=16 dtype=bf16 out=bf16", target="npu1-sim", ukernels="off"
    ).values()
    (3 * np.eye(16)).astype(ml_dtypes.bfloat16).tofile("b.bin")
    line = [TOOLS / "iree-run-module", f"--module=out/{row.folder}/module.vmfb", "--output=@c.bin"]
    line += [f"--input=16x16xbf16={x}" for x in (a, "@b.bin", 0)]
    subprocess.run(line, check=True, capture_output=True)
    assert (row.status, {*np.fromfile("c.bin", ml_dtypes.bfloat16).tolist()}) == ("ok", {expected})


@pytest.mark.parametrize(
    ("draw", "rounding", "documented"),
    [
        ("normal", np.round, 0.0094),
        ("normal", np.floor, 0.0152),
        ("uniform", np.round, 0.0063),
        ("uniform", np.floor, 0.0086),
    ],
)
def test_the_format_has_the_documented_error(draw, rounding, documented):
    rng, shape = np.random.default_rng(0), (2, 2048, 1024)
    values = rng.standard_normal(shape) if draw == "normal" else rng.uniform(-1, 1, shape)
    a, b = values.astype(ml_dtypes.bfloat16).astype(np.float32)
    left, right = (rounding(x / block_float.steps(x)) * block_float.steps(x) for x in (a, b))
    error = np.linalg.norm(left @ right.T - a @ b.T) / np.linalg.norm(a @ b.T)
    assert error == pytest.approx(documented, rel=0.02)


@pytest.mark.parametrize("depth", [8, 128, 4096])
def test_the_bound_passes_the_format_but_not_one_two_bits_shorter(depth):
    op = ukbench.parse_case(f"matmul M=96 N=96 K={depth} dtype=bf16").workload
    a, b = op.inputs("real", np.random.default_rng(depth))
    (expected,) = op.block_float_reference([a, b], "real")

    def is_caught(rounding, coarser):
        steps = [coarser * block_float.steps(x) for x in (a, b.T)]
        left, right = (rounding(x / step) * step for x, step in zip((a, b.T), steps, strict=True))
        return bool(compare((left @ right.T).astype(np.float32), expected).mismatch)

    assert not any(is_caught(rounding, 1) for rounding in (np.floor, np.round, np.trunc, np.ceil))
    assert is_caught(np.floor, 4)


@pytest.mark.parametrize("fault", ["mean of V", "mask off by one", "no scale"])
def test_attentions_wider_bound_still_catches_faults(fault):
    op = ukbench.parse_case("attention S=2048 D=64 dtype=bf16 causal=true").workload
    caught = []
    for fill in op.fills:
        inputs = op.inputs(fill, np.random.default_rng(0))
        q, k, v = (x[0, 0].astype(np.float32) for x in inputs)
        scale = {"mean of V": 0, "no scale": 1}.get(fault, op.scale)
        visible = np.tri(2048, k=int(fault == "mask off by one"), dtype=bool)
        output = softmax_mean(np.where(visible, q @ k.T * scale, -np.inf), v)
        (expected,) = op.block_float_reference(inputs, fill)
        late = dataclasses.replace(
            expected, values=expected.values[0, 0, 1024:], bound=expected.bound[0, 0, 1024:]
        )
        caught.append(bool(compare(output[1024:].astype(inputs[0].dtype), late).mismatch))
    assert any(caught)


def test_one_report_keeps_measured_and_modelled_apart(capsys):
    line = f"run {CASE} --target cpu,npu1-sim,npu4-sim --ukernels off,builtin --baselines --loads 2"
    line += " --loops 2 --warmup 1"
    status, out, _ = command(f"{line} --config cpu=host --config peano_level=2 --out out", capsys)
    measured, modelled = out.split("Simulated on the host")
    assert status == 0
    assert (" on cpu" in measured, "-sim" in measured, "~" in measured) == (True, False, False)
    assert " on cpu" not in modelled
    assert len(re.findall(r"~[\d.]+ us +extrapolated", modelled)) == 2
    assert re.search(r"block floating point \(bfp16\): relative error 1\.\d\d%", modelled)
    rows = {(row.target, row.variant): row for row in ukbench.load_results("out").rows}
    assert {variant for target, variant in rows if target != "cpu"} == {"off", "builtin"}
    for (target, _), row in rows.items():
        timing = {"cpu": "measured"}.get(target, "modelled")
        assert row.timing == (None if target == "npu4-sim" else timing)
        assert row.config == ({} if target == "cpu" else {"peano_level": 2})
        assert (row.samples is None) == (row.host_total_us is None) == (target != "cpu")
    npu1 = rows["npu1-sim", "builtin"]
    assert npu1.speedup.ratio == rows["npu1-sim", "off"].time_us / npu1.time_us
    assert (npu1.speedup.interval, rows["npu4-sim", "builtin"].speedup) == (None, None)
    assert ukbench.speedup(npu1, over=rows["cpu", "off"]) is None
    assert "benchmark" not in Path("out", npu1.folder, "reproduce.sh").read_text()
    stored = json.loads(Path("out/results.json").read_text())["rows"][-3]
    assert (stored["model"]["extrapolated"], stored["model"]["band_us"]) == (True, None)


def test_a_users_build_is_not_used_for_the_simulation():
    rows = check(CASE, target="npu1-sim", iree_dir=OTHER_IREE).values()
    assert [(row.status, row.engine) for row in rows] == [("ok", "IREE runtime 3.14.0")] * 2


def test_compile_only_gives_the_plan_and_no_time():
    (row,) = ukbench.run(CASE, target="npu1-sim", ukernels="on", compile_only=True).rows
    assert (row.status, row.time_us, row.plan[0]["core_tile"]) == ("compiled", None, "32x32x128")
    assert row.resources["L1"].used == 2 * (2 * 2 * 32 * 128 + 4 * 32 * 32) + 1024


@pytest.mark.parametrize(
    ("line", "told"),
    [
        ("run paged_attention case=CaseVarSeq4", "takes only matmul, bgemm, attention"),
        ("run attention S=64 D=64 form=fused", "no fused attention"),
        (f"run {CASE} --mlir a.mlir", "takes no MLIR file"),
        ("compile a.mlir -o a.vmfb", "takes no MLIR file"),
        (f"run {CASE} --ukernels custom", "npu1-sim has no custom variant"),
        (f"run {CASE} --config cols=8", "cols=8: must be at most 4"),
        (f"run {CASE} --config cpu=host", "unknown npu1-sim option 'cpu'"),
        (f"run {CASE} --config clock_ghz=nan", "must be a number from 0.1 to 10"),
        (
            f"run {CASE} --compile-flag=--iree-opt-level=O3",
            "npu1-sim takes no flags for iree-compile",
        ),
        ("run attention B=4000 S=4096 D=32 dtype=bf16 --ukernels off", "GiB is free"),
    ],
)
def test_what_cannot_be_simulated_exits_2(line, told, capsys):
    Path("a.mlir").write_text(ukbench.parse_case(CASE).workload.mlir())
    status, _, err = command(f"{line} --target npu1-sim", capsys)
    assert (status, told in err) == (2, True), err


def test_a_shape_that_is_too_large_for_the_host_still_gets_its_rule():
    case = "matmul M=1000003 N=64 K=1000003 dtype=bf16"
    (row,) = ukbench.run(case, target="npu1-sim", ukernels="off").rows
    assert (row.status, "not a multiple of 4" in row.message) == ("unsupported", True)
