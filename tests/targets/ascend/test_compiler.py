"""What is read from Huawei's compiler, and the ways in which it could mislead."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import ukbench
from support import CHECKOUT, command
from ukbench.targets import TARGETS
from ukbench.targets.ascend import bisheng, graph
from ukbench.targets.ascend.evidence import SPACES

CASE = "matmul M=512 N=512 K=512 dtype=f16"
TILES = {"tile_m": 128, "tile_n": 128, "tile_k": 128}
CHIPS = ["a2a3-sim", "a5-sim"]
# It looks as if it compiles, to a call of a routine that the library does not have.
UNTILED = (
    """
func.func @matmul(%a: T16, %b: T16) -> T32
    attributes {hacc.entry, hacc.function_kind = #hacc.function_kind<DEVICE>} {
  %empty = tensor.empty() : T32
  %c = linalg.matmul ins(%a, %b : T16, T16) outs(%empty : T32) -> T32
  return %c : T32
}
""".replace("T", "tensor<64x64xf")
    .replace("f16", "f16>")
    .replace("f32", "f32>")
)


def compiled(case=CASE, chip="a2a3-sim", **config):
    options = {"target": chip, "ukernels": "builtin", "config": config}
    (row,) = ukbench.run(case, compile_only=True, out="out", **options).rows
    return row


def test_options_stand_side_by_side(capsys):
    tiles = "tile_m = 128, tile_n = 128, tile_k = 128"
    configs = [tiles, f"{tiles}, multi_buffer = true", f'{tiles}, sync = "barriers"']
    Path("tracked.toml").write_text(
        f'[suites.default]\ntargets = ["a2a3-sim"]\ncases = ["{CASE}"]\n'
        f"configs = [{', '.join(f'{{ {each} }}' for each in configs)}]\n"
    )
    status, out, _ = command("run --ukernels builtin --check-runs 2 --out out", capsys)
    plain, double, barriers = rows = ukbench.load_results("out").rows
    assert (status, [row.status for row in rows]) == (0, ["ok"] * 3)
    assert [row.resources["L1"].used for row in rows] == [64 << 10, 128 << 10, 64 << 10]
    assert plain.resources["L0C"].used == 4 * 128 * 128
    assert [row.counts["flags set"] for row in rows] == [5, 7, 0]
    assert barriers.counts["barriers"] > plain.counts["barriers"] == 1
    assert double.config == {**TILES, "multi_buffer": True}
    assert plain.ukernels_used[0] == "mma_tile_half_to_float"
    assert (plain.counts["cube calls"], plain.counts["vector calls"]) == (4, 0)
    assert re.search(
        r"unvalidated\.\n.*\n.*lower bound.*\n.*\n  builtin +~[\d.]+ us +>= 1.31 us", out
    )
    assert double.time_us < plain.time_us < barriers.time_us


def test_buffer_use_agrees_with_the_compilers_own_report():
    case = "attention S=100 D=40 dtype=bf16 causal=true"
    row = compiled(case, bisheng_flags="--enable-memory-display")
    ends = {}
    for path in Path("out", row.folder).glob("memory_info_*.json"):
        for record in json.loads(path.read_text())["Record"]:
            placed = record["memory_info_array"]
            ends[SPACES[record["scope"]]] = max(max(x["offset"]) + x["extent"] // 8 for x in placed)
    assert {name: usage.used for name, usage in row.resources.items()} == ends


@pytest.mark.parametrize("chip", CHIPS)
def test_an_overflow_gives_both_sizes(chip):
    row, held = compiled(chip=chip, tile_m=512, tile_n=512), TARGETS[chip].chip.buffers["L0C"]
    assert row.status == "compile-error"
    assert row.message == f"matmul: it needs 1048576 bytes of L0C, which holds {held}"
    resources = compiled(chip=chip).resources
    assert {name: x.capacity for name, x in resources.items()} == TARGETS[chip].chip.buffers


def test_a_routine_that_the_library_lacks_is_an_error(monkeypatch):
    monkeypatch.setattr(graph.Kernel, "mlir", lambda _: UNTILED)
    monkeypatch.setattr(bisheng, "_FLAGS", ("--enable-hfusion-compile",))
    row = compiled()
    assert Path("out", row.folder, "kernels/matmul", bisheng.IR_FILE).exists()
    assert row.status == "compile-error"
    assert "would not link: the library has no matmul_" in row.message


@pytest.mark.parametrize("chip", CHIPS)
def test_a_failure_is_not_blamed_on_the_missing_back_end(chip, monkeypatch):
    assert (
        "Unknown command line argument '--nonsense'" in compiled(bisheng_flags="--nonsense").message
    )
    render = graph.Kernel.mlir
    monkeypatch.setattr(graph.Kernel, "mlir", lambda x: render(x).replace("scf.yield", "scf.yeld"))
    row = compiled(chip=chip)
    assert (row.status, "scf.yeld" in row.message) == ("compile-error", True)


def test_a_routine_is_not_taken_for_a_longer_one():
    for chip in CHIPS:
        routines = bisheng.find_compiler(TARGETS[chip].chip).routines
        assert {"mma_tile_half_to_float", "mma_tile_half_to_float_tb"} <= routines
        assert not {"mma_tile", "mma_tile_half_to_f"} & routines


@pytest.mark.parametrize("flag", ["--enable-hivm-compile=false", "--mlir-print-op-generic"])
def test_ir_that_shows_nothing_is_not_a_success(flag):
    row = compiled(bisheng_flags=flag)
    assert (row.status, "no planned memory" in row.message) == ("compile-error", True)


def test_an_error_that_the_compiler_recovers_from_is_no_failure():
    row = compiled("attention S=100 D=32 dtype=bf16 causal=true", "a5-sim", tile_m=64, tile_n=112)
    folder = Path("out", row.folder)
    assert (row.status, row.build.code_bytes) == ("compiled", 0)
    # By itself it gives the same IR, beside an error and a status of 1.
    binaries = bisheng.find_compiler(TARGETS["a5-sim"].chip).package / "bin"
    line = ["bishengir-compile", folder / "kernels/attention/kernel.mlir", *row.build.flags]
    line += ["--save-temps=alone", "-o", "alone.o"]
    alone = subprocess.run(line, env={"PATH": str(binaries)}, capture_output=True, check=False)
    assert (alone.returncode, b"error: could not find" in alone.stderr) == (1, True)
    irs = [(x / bisheng.IR_FILE).read_text() for x in (Path("alone"), folder / "kernels/attention")]
    assert irs[0] == irs[1]


def test_a2a3s_routines_are_those_of_the_files_that_it_links():
    row = compiled(
        "attention S=64 D=64 dtype=f16 causal=true", bisheng_flags="--enable-ubuf-saving"
    )
    assert row.status == "compiled", row.message


def test_a_copy_of_a_reproducer_needs_no_run_bits():
    folder = Path("out", compiled().folder)
    shutil.copytree(folder, "a copy", copy_function=shutil.copyfile)
    subprocess.run(["sh", "a copy/reproduce.sh"], check=True, capture_output=True)


@pytest.mark.parametrize(("chip", "name"), [("a2a3-sim", "hivmc"), ("a5-sim", "hivmc-a5")])
@pytest.mark.parametrize("works", [True, False])
def test_a_back_end_on_the_path_makes_an_object(chip, name, works, monkeypatch):
    body = 'while [ $# -gt 1 ]; do [ "$1" = -o ] && printf object > "$2"; shift; done; exit 0'
    Path(name).write_text(f"#!/bin/sh\n{body if works else 'echo error: no licence >&2; exit 1'}\n")
    Path(name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{Path.cwd()}{os.pathsep}{os.environ['PATH']}")
    row = compiled(chip=chip)
    assert row.status == ("compiled" if works else "compile-error")
    assert Path("out", row.folder, "kernels/matmul/kernel.o").exists() == works
    assert row.build.code_bytes == len("object") if works else "no licence" in row.message


def test_without_the_extra_a_row_names_the_command(monkeypatch, capsys):
    monkeypatch.setattr(bisheng, "installed_version", lambda _: None)
    line = "run matmul M=8 N=8 K=8 --target cpu,a5-sim --ukernels builtin --compile-only --out out"
    status, out, _ = command(f"{line} --require-targets", capsys)
    assert (status, "pip install 'ukbench[ascend]'" in out) == (2, True)
    assert command(f"{line} --require-targets --optional-targets a5sim", capsys).status == 0


def test_the_ci_script_passes_in_an_install_without_the_extra():
    program = f"""
import importlib.metadata, runpy, sys
sys.modules["ascendnpuir"] = None
version = importlib.metadata.version
importlib.metadata.version = lambda name: version(name.replace("ascendnpu-ir", "not-installed"))
sys.argv[1:] = ["-k", "M=4096 bf16", "--ukernels=builtin", "--compile-only", "--out=out"]
runpy.run_path({str(CHECKOUT / "build_tools/ci/run.py")!r}, run_name="__main__")
"""
    subprocess.run([sys.executable, "-c", program], check=True, capture_output=True)
    statuses = {row.target: row.status for row in ukbench.load_results("out").rows}
    assert (statuses["cpu"], statuses["a2a3-sim"]) == ("compiled", "unavailable")


@pytest.mark.parametrize(
    ("case", "published_us", "times"),
    [
        ("paged_attention case=Case1 cut=unroll", 1088.8, 1.6),
        ("paged_attention case=Case1 cut=batch", 3536.4, 5.3),
        ("alternating_matmul_add case=Case1", 773.5, 1.6),
    ],
)
def test_published_runs_lie_where_the_docs_say_above_the_bound(case, published_us, times):
    bound = TARGETS["a2a3-sim"].chip.lower_bound(ukbench.parse_case(case).workload)
    assert published_us / bound.time_us == pytest.approx(times, abs=0.06)


def test_the_bound_counts_what_has_to_be_done():
    def bound(chip, case):
        return TARGETS[chip].chip.lower_bound(ukbench.parse_case(case).workload)

    square = "matmul M=8192 N=8192 K=8192"
    assert 2 * 8192**3 / bound("a2a3-sim", f"{square} dtype=f16").time_us == pytest.approx(
        363.7e6, 1e-3
    )
    assert bound("a5-sim", square).compute_us is None
    few_seen = (f"attention Sq=16 Sk={keys} D=128 causal=true" for keys in (65536, 16))
    assert bound("a5-sim", next(few_seen)) == bound("a5-sim", next(few_seen))
    ragged, even = (
        f"paged_attention H=1 D=64 P=16 B=2 lengths={x}" for x in ("[4000,96]", "[2048]")
    )
    assert bound("a5-sim", ragged) == bound("a5-sim", even)


def test_coverage_gives_a_reason_for_each_gap(capsys):
    table, reasons, _ = command("list --coverage", capsys).out.split("\n\n")
    header, *rows = (re.split(r"  +", line) for line in table.splitlines())
    cells = {row[0]: dict(zip(header, row, strict=True)) for row in rows}
    for chip in CHIPS:
        gaps = {op for op, row in cells.items() if "builtin" not in row[chip]}
        assert gaps == {"conv", "grouped_matmul", "stream", "mlir", "model", "onnx"}
        assert all(f"\n{cells[op][chip][2:]} " in f"\n{reasons}" for op in gaps)
        sizes = {
            tuple(x.case.params[s] for s in "MNK")
            for x in ukbench.list_jobs(suite="ci")
            if x.target == chip
        }
        assert sizes == {(512, 512, 4096), (512, 4096, 512), (4096, 512, 512)}


@pytest.mark.parametrize(
    ("rest", "told"),
    [
        ("matmul M=64 N=64 K=64 dtype=i32", "multiplies i32"),
        ("matmul4d M=64 N=64 K=64", "only plain matrices"),
        ("attention S=64 D=64 form=decomposed", "one fused kernel"),
        (f"{CASE} --config tile_m=24", "must be a multiple of 16"),
    ],
)
def test_what_cannot_be_tiled_exits_2(rest, told, capsys):
    status, _, err = command(f"run {rest} --target a5-sim --ukernels builtin", capsys)
    assert (status, told in err) == (2, True)
