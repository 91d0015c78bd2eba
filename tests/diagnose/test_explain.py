"""Samples choose the hot loop here, but no test judges a time."""

import json
import platform
from pathlib import Path

import pytest
from msgspec.structs import replace

import ukbench
from support import CHECKOUT, QUICK, command
from support.records import made_up_row
from ukbench.diagnose.explain.causes import find_causes
from ukbench.diagnose.explain.evidence import Evidence, Padding, Profile
from ukbench.diagnose.explain.gathering import read_evidence
from ukbench.gate.findings import Change
from ukbench.gate.retiming import Side
from ukbench.results.rows import DispatchTime, Roofline, Speedup

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="it reads only x86 code")

TILE = (CHECKOUT / "examples/tile.c").read_text()
KERNELS = {
    "tile": TILE,
    "spill": TILE.replace("UK_M0 6", "UK_M0 20"),
    "naive": (CHECKOUT / "examples/naive.c").read_text(),
}


def run(case, *kernels, out="out", **options):
    for name in kernels:
        Path(f"{name}.c").write_text(KERNELS[name])
    options = {"ukernels": kernels, "kernels": [f"{name}.c" for name in kernels], **options}
    return ukbench.run(case, out=out, **QUICK, **options)


def read(results):
    return {row.variant: (row, read_evidence(Side(results, row))) for row in results.rows}


def kinds(row, evidence):
    return [cause.kind for cause in find_causes(row, evidence)]


def test_a_loop_is_counted_as_its_source_says():
    found = read(run("matmul M=60 N=1024 K=256", *KERNELS))
    (tile,), (naive,) = (found[name][1].loops for name in ("tile", "naive"))
    # Four steps of six rows, each with a load of A for each row and of B for each vector.
    vectors = tile.multiply_adds // (4 * 6)
    assert (tile.multiply_adds % 24, tile.loads) == (0, 4 * (6 + vectors))
    assert (tile.stores, tile.spills, tile.stride, tile.allowed_share) == (0, 0, None, 1)
    assert (naive.vector_bits, naive.bound, naive.stride.bytes, naive.stride.sets) == (
        (0, "latency", 4 * 1024, 1)
    )
    assert {name: kinds(*each) for name, each in found.items()} == {
        "tile": [],
        "spill": ["spills"],
        "naive": ["scalar"],
    }

    row, evidence = found["naive"]
    for low, is_cause in ((2.5, True), (0.9, False)):
        gain = Speedup(ratio=3, interval=(low, 4), loads=6)
        padded = replace(evidence, padding=Padding(case="matmul", gain=gain))
        assert ("stride" in kinds(row, padded)) == is_cause


def test_the_command_samples_a_row_and_the_report_keeps_that(capsys):
    run("matmul M=120 N=1024 K=200", "spill", "naive")
    (found,) = json.loads(command("explain out -k 'naive N=1024' --json", capsys).out)
    evidence = found["evidence"]
    assert (evidence["gaps"], evidence["loops"][0]["share"] > 0.5) == ([], True)
    assert evidence["padding"]["case"] == "matmul M=120 N=1040 K=200 dtype=f32"
    assert any(
        "linalg.matmul (source.mlir:9)" in x for x in found["sections"]["What the compiler chose"]
    )
    assert command("report out -o a.html", capsys).status == 0
    page = Path("a.html").read_text()
    assert ("of the samples" in page, "Its widest loop of multiply-adds spills" in page) == (
        True,
        True,
    )
    assert "no row of out matches" in command("explain out -k custom", capsys).err


def test_the_generic_mmt4d_is_named_with_its_tiles_and_its_line():
    run("matmul M=128 N=128 K=128 dtype=bf16", ukernels="builtin", config={"cpu": "x86-64-v3"})
    (found,) = ukbench.explain("out")
    assert "iree_uk_mmt4d_tile_bf16bf16f32_generic" in found.causes[0].sentence
    assert ("linalg.mmt4d", 9) in [(each.op, each.line) for each in found.evidence.choices]


@pytest.mark.parametrize(
    ("call_us", "times", "samples", "wanted"),
    [
        (20, {"main_dispatch_0_matmul": 0.5}, 0, ["launch"]),
        (1000, {"_encoding_1_encode": 800, "main_dispatch_0_matmul": 150}, 900, ["packing"]),
        (1000, {"_encoding_1_encode": 100, "main_dispatch_0_matmul": 850}, 900, []),
        # The threads were in the kernel all along, so the gap is the noise between two runs.
        (90_000, {"main_dispatch_0_matmul": 40_000}, 990, []),
    ],
)
def test_a_cause_needs_its_share_of_the_time(call_us, times, samples, wanted):
    fields = {"case": "matmul", "op": "matmul", "params": {}, "target": "cpu", "variant": "off"}
    row = made_up_row(**fields, threads=2, config={}, status="ok", timing="measured", flops=1)
    dispatches = [DispatchTime(name=x, calls=1, time_us=y) for x, y in times.items()]
    profile = Profile(call_us=call_us, dispatches=dispatches, samples=samples, all_samples=1000)
    assert kinds(row, Evidence(profile=profile)) == wanted
    near = Roofline(**{**dict.fromkeys(Roofline.__struct_fields__), "percent": 90})
    assert kinds(replace(row, roofline=near), Evidence(profile=profile)) == []


def test_two_variants_part_at_the_pass_that_lowers_to_ukernels():
    run("matmul M=64 N=64 K=64", ukernels="off,builtin", config={"data_tiling": True})
    (found,) = ukbench.explain("out", against="off")
    sentence, *diff = found.sections["The first difference"]
    assert "CPULowerToUKernels" in sentence
    assert any(line.startswith("+") and "iree_uk_mmt4d" in line for line in diff)
    with pytest.raises(ukbench.UsageError, match="--against is no folder"):
        ukbench.explain("out", against="missing")


def test_a_confirmed_slowdown_gets_its_cause(monkeypatch, capsys):
    for out, name in (("base", "tile"), ("new", "spill")):
        Path("mine.c").write_text(KERNELS[name])
        run("matmul M=240 N=520 K=500", out=out, kernels="mine.c", ukernels="mine")
    slower = Change(metric="device wall", verdict="slower", percent=200, interval=(190, 210))
    monkeypatch.setattr("ukbench.gate.retiming.Retimer.retime", lambda *_: [slower])
    compared = command("compare base new", capsys)
    assert (compared.status, "spills: each pass stores" in compared.out) == (3, True)
    assert "+#define UK_M0 20" in command("explain new --against base", capsys).out


def test_a_row_without_its_binary_or_its_machine_says_what_is_not_known():
    results = run("matmul M=8 N=8 K=8", ukernels="off,custom")
    Path("out", results.rows[0].folder, "module.vmfb").write_bytes(b"other")
    file = Path("out/results.json")
    file.write_text(file.read_text().replace(results.machine["cpu"], "Another CPU"))
    off, custom = (" ".join(each.evidence.gaps) for each in ukbench.explain("out"))
    assert ("is not the binary that was timed" in off, "another kind of machine" in custom) == (
        True,
        True,
    )


def test_other_devices_show_their_plan_and_what_they_use():
    ukbench.run("matmul M=128 N=128 K=256 dtype=bf16", target="npu1-sim", ukernels="off", out="aie")
    ukbench.run("matmul M=128 N=128 K=256 dtype=f16", target="cuda", compile_only=True, out="cuda")
    (aie,), (cuda,) = ukbench.explain("aie"), ukbench.explain("cuda", keyword="custom")
    assert (
        "The limit that binds is" in aie.sentences[0] and "core_tile" in aie.sections["The plan"][0]
    )
    assert aie.sections["What it uses"][0].startswith("L1: ")
    names = [line.partition(":")[0] for line in cuda.sections["What it uses"]]
    assert names == ["registers", "spilled bytes", "shared bytes"]
