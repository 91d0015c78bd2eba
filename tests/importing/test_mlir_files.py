"""`ukbench run file.mlir`, as users write such files."""

import shutil
import subprocess
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import ukbench
from support import OTHER_IREE, QUICK, TOOLS, check, command, full, reproduce

MATMUL = """\
!a = tensor<40x24xf32>
!b = tensor<24x36xf32>
!c = tensor<40x36xf32>
func.func @product(%a: !a, %b: !b) -> !c {
  %zero = arith.constant 0.0 : f32
  %empty = tensor.empty() : !c
  %zeros = linalg.fill ins(%zero : f32) outs(%empty : !c) -> !c
  %c = linalg.matmul ins(%a, %b : !a, !b) outs(%zeros : !c) -> !c
  return %c : !c
}
"""
DYNAMIC = """\
!t = tensor<?x?xf32>
func.func @main(%a: !t, %b: !t, %c: !t) -> !t {
  %sums = linalg.matmul ins(%a, %b : !t, !t) outs(%c : !t) -> !t
  return %sums : !t
}
"""
SEVERAL = """\
func.func @"odd name-1.0$"(%x: tensor<6xi64>, %n: i32, %y: tensor<f64>, %s: f32)
    -> (tensor<6xi64>, tensor<f64>, tensor<3xf32>) {
  %wide = arith.extsi %n : i32 to i64
  %ns = linalg.fill ins(%wide : i64) outs(%x : tensor<6xi64>) -> tensor<6xi64>
  %sums = arith.addi %x, %ns : tensor<6xi64>
  %square = arith.mulf %y, %y : tensor<f64>
  %empty = tensor.empty() : tensor<3xf32>
  %ss = linalg.fill ins(%s : f32) outs(%empty : tensor<3xf32>) -> tensor<3xf32>
  return %sums, %square, %ss : tensor<6xi64>, tensor<f64>, tensor<3xf32>
}
"""


def saved(text, name="a.mlir"):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text(text)
    return name


def run_off(line, capsys):
    outcome = command(f"run {line} --ukernels off --check-only --check-runs 2 --out out", capsys)
    assert outcome.status == 0, outcome
    return ukbench.load_results("out").rows[0]


def test_a_file_is_checked_and_timed_in_every_variant():
    rows = ukbench.run(saved(MATMUL), out="out", roofline=False, **QUICK).rows
    assert [(row.variant, row.status, row.timing) for row in rows] == [
        (variant, "ok", "measured") for variant in ("off", "builtin", "custom")
    ]
    for row in rows:
        assert (row.case, row.reference, row.outputs) == ("mlir file=a.mlir", "numpy", "allocated")
        assert (row.flops, "not independent" in row.message) == (2 * 40 * 24 * 36, False)
    assert rows[2].ukernels_used[0].startswith("ukbench_matmul")
    assert (rows[2].rewrite.taken, "took 1 of 1" in rows[2].message) == (1, True)
    Path("a.mlir").unlink()
    assert "[SUCCESS]" in reproduce(rows[2]).stdout


def test_the_ways_that_files_are_saved_and_named(capsys):
    saved(MATMUL)
    name = "mes données, M=4/100% [new].MLIR"
    Path(saved("", name)).write_bytes(b"\xef\xbb\xbf" + MATMUL.replace("\n", "\r\n").encode())
    subprocess.run([TOOLS / "iree-opt", "a.mlir", "--emit-bytecode", "-o", "a.mlirbc"], check=True)
    rows = [run_off(x, capsys) for x in ("./a.mlir", f"'{name}'", Path("a.mlirbc").absolute())]
    assert len({str(row.checks) for row in rows}) == 1
    assert (rows[0].case, rows[2].case) == ("mlir file=a.mlir", "mlir file=a.mlirbc")
    assert ukbench.parse_case(rows[1].case) == ukbench.list_jobs(Path(name))[0].case


def test_a_function_among_several_with_scalars_and_several_results(capsys):
    saved(MATMUL + SEVERAL)
    refused = command("run a.mlir", capsys)
    assert (refused.status, "--function: product, odd name-1.0$" in refused.err) == (2, True)
    np.save("x.npy", np.arange(6) + 2**60)
    np.save("y.npy", 1 + 2.0**-25)
    for name, values in enumerate((np.arange(6) + 2**60 - 3, (1 + 2.0**-25) ** 2, [-1.5] * 3)):
        np.save(f"{name}.npy", values)
    inputs = "--input x.npy --input -3 --input @y.npy --input -1.5"
    expected = "--expected 0.npy --expected 1.npy --expected 2.npy --tolerance 0"
    row = run_off(f"a.mlir --function 'odd name-1.0$' {inputs} {expected}", capsys)
    assert (row.reference, row.flops, row.checks[0].fill) == ("given", 0, "given")
    assert "not independent" not in row.message
    assert ukbench.parse_case(row.case).id == row.case
    assert "[SUCCESS]" in reproduce(row).stdout


def test_another_functions_kernels_are_not_this_ones_and_lines_stay_the_files():
    saved(MATMUL + DYNAMIC.replace("f32", "f64"))
    row = check("a.mlir inputs=[4x5,5x6,4x6]", ukernels="custom")["custom"]
    assert (row.status, row.ukernels_used, row.rewrite.taken) == ("ok", [], 0)
    assert "(a.mlir:13): there is no ukernel for f64" in row.message


def test_dynamic_sizes_come_from_options_comments_or_files(capsys):
    saved(DYNAMIC)
    refused = command("run a.mlir", capsys)
    assert (refused.status, "as in --input 8x8" in refused.err) == (2, True)
    np.save("b.npy", np.ones((5, 6), np.float32))
    given = run_off("a.mlir --input 40x5xf32 --input b.npy --input 40x6", capsys)
    saved(f"// input 40x5xf32\r\n// input 5x6xf32\n// input 40x6xf32\n{DYNAMIC}")
    assert run_off("a.mlir", capsys).flops == given.flops == 2 * 40 * 5 * 6
    row = check("a.mlir static=true", ukernels="custom")["custom"]
    assert (row.status, row.rewrite.taken) == ("ok", 1)


def test_given_data_is_used_and_a_wrong_result_fails(capsys):
    saved(MATMUL.replace("x24xf32", "x24xbf16").replace("24x36xf32", "24x36xbf16"))
    rng = np.random.default_rng(0)
    a, b = (rng.standard_normal(x).astype(ml_dtypes.bfloat16) for x in ((40, 24), (24, 36)))
    np.save("a.npy", np.asfortranarray(a.astype(">f8")))
    b.tofile("b.bin")
    c = a.astype(float) @ b.astype(float)
    np.save("c.npy", c)
    line = "a.mlir --input a.npy --input 24x36xbf16=@b.bin --expected c.npy"
    assert run_off(line, capsys).reference == "given"
    c[3, 4] += 0.01
    np.save("c.npy", c)
    failed = command(f"run {line} --ukernels custom --out out", capsys)
    assert (failed.status, "1 of 1440 elements are wrong, in [3:4, 4:5]" in failed.out) == (1, True)


def test_a_masks_huge_constant_does_not_widen_the_bound(capsys):
    saved("func.func @f(%x: tensor<99xf32>) -> tensor<99xf32> { return %x : tensor<99xf32> }")
    x = np.where(np.arange(99) % 4, -1e30, np.arange(99))
    np.save("x.npy", x)
    np.save("y.npy", x + 0.1)
    assert command("run a.mlir --input x.npy --expected y.npy --ukernels off", capsys).status == 1


@pytest.mark.parametrize("body", ["%zeros", "%storage"])
def test_marked_storage_is_poisoned_or_updated(body, capsys):
    text = MATMUL.replace("%b: !b)", "%b: !b, %storage: !c {iree.abi.output = 0 : index})")
    saved(text.replace("outs(%zeros", f"outs({body}"))
    row = check("a.mlir", ukernels="custom")["custom"]
    assert (row.status, row.outputs, row.checks[0].calls) == ("ok", "caller-owned", 10)


@pytest.mark.parametrize(
    "text",
    [
        """func.func @main(%a: tensor<40x24xf32>, %b: tensor<24x36xf32>) -> tensor<40x36xf32> {
          %c = stablehlo.dot %a, %b : (tensor<40x24xf32>, tensor<24x36xf32>) -> tensor<40x36xf32>
          return %c : tensor<40x36xf32>
        }""",
        """!a = !torch.vtensor<[40,24],f32>
        !b = !torch.vtensor<[24,36],f32>
        !c = !torch.vtensor<[40,36],f32>
        func.func @main(%a: !a, %b: !b) -> !c {
          %c = torch.aten.mm %a, %b : !a, !b -> !c
          return %c : !c
        }""",
    ],
    ids=["stablehlo", "torch"],
)
def test_irees_input_dialects_reach_the_ukernels(text):
    row = check(saved(text), ukernels="custom", check_runs=2)["custom"]
    assert (row.status, row.rewrite.taken, row.flops) == ("ok", 1, 2 * 40 * 24 * 36), row.message


@pytest.mark.parametrize(
    ("text", "options", "cause"),
    [
        (MATMUL.replace("%empty : !c", "%emty : !c"), "", "a.mlir:7: use of undeclared SSA"),
        ("", "", "a.mlir has no public function"),
        (MATMUL, "--function main", "no public function 'main'; it has: product"),
        (MATMUL, "--input 40x25", "input 0 of @product is tensor<40x24xf32>: it is given as 40x25"),
        (MATMUL, "--input 40x24xf16", "it is given as 40x24xf16"),
        (MATMUL, "--input 40x24xf32=1", "values come only from a file"),
        (MATMUL, "--input _ --input _ --input _", "3 inputs are given, but @product takes 2"),
        (MATMUL, "--input gone.npy", "cannot read gone.npy"),
        (MATMUL, "--input @a.mlir", "bytes, where 40x24xf32 has 3840"),
        (MATMUL, "--input half.npy", "half.npy has shape [6]"),
        (MATMUL, "--expected half.npy", "give a file for each input"),
        (SEVERAL, "", "input 1 of @odd name-1.0$ is i32: give its value"),
        (SEVERAL, "--input half.npy", "holds float64 values that i64 cannot"),
        ("func.func @f(%x: memref<4xf32>) { return }", "", "must be a ranked tensor"),
        ("func.func @f() { return }", "", "returns nothing"),
    ],
)
def test_bad_input_exits_2_and_names_the_cause(text, options, cause, capsys):
    np.save("half.npy", np.full(6, 0.5))
    outcome = command(f"run {saved(text)} {options}", capsys)
    assert (outcome.status, cause in outcome.err) == (2, True), outcome.err
    assert not Path("ukbench-results").exists()


def test_a_reference_that_checks_nothing_passes_nothing():
    text = """func.func @f(%x: tensor<9xf32>) -> tensor<9xf32> {
      %nan = arith.constant dense<0x7FC00000> : tensor<9xf32>
      %y = arith.addf %x, %nan : tensor<9xf32>
      return %y : tensor<9xf32>
    }"""
    row = check(saved(text), ukernels="off")["off"]
    assert (row.status, "all NaN" in row.message) == ("unsupported", True)


def test_a_tracked_file_runs_from_any_folder_and_is_gated(capsys, monkeypatch):
    saved(DYNAMIC, "my kernels/a.mlir")
    np.save("my kernels/b.npy", np.ones((5, 6), np.float32))
    Path("tracked.toml").write_text("format = 1\n")
    monkeypatch.chdir("my kernels")
    assert command("add a.mlir", capsys).status == 2
    assert command("add a.mlir --input 4x5 --input b.npy --input 4x6", capsys).status == 0
    options = {"ukernels": "off", "roofline": False, **QUICK}
    (base,) = ukbench.run(out="../base", **options).rows
    assert base.case == "mlir file=my%20kernels/a.mlir inputs=[4x5,@my%20kernels/b.npy,4x6]"
    monkeypatch.chdir("..")
    saved(DYNAMIC.replace("%sums : !t\n}", "%c : !t\n}"), "my kernels/a.mlir")
    ukbench.run(out="new", **options)
    shutil.rmtree("my kernels")
    (finding,) = ukbench.compare("base", "new", budget=0.2, threshold=1000).findings
    assert (finding.method, finding.outcome != "broken") == ("re-timed", True), finding.message


def test_another_iree_release_runs_a_file():
    saved(MATMUL + SEVERAL)
    rows = check("a.mlir function=product", iree_dir=OTHER_IREE, check_runs=2)
    assert [row.status for row in rows.values()] == ["ok"] * 3
    assert rows["custom"].rewrite.taken == 1


@pytest.mark.parametrize("cut", ["spmd", full("unroll")])
def test_a_generated_module_that_rounds_its_weights_passes_as_a_file(cut):
    case = ukbench.parse_case(f"paged H=18 Hkv=2 D=33 P=3 lengths=[1,2,201] cut={cut}")
    Path("paged.mlir").write_text(case.workload.mlir())
    row = check("paged.mlir", ukernels="custom")["custom"]
    assert (row.status, row.rewrite.left) == ("ok", []), row.message


def test_attention_with_a_wide_result_has_the_tolerance_of_its_inputs():
    maps = ", ".join(
        f"affine_map<(b,m,d,t,n)->({x})>" for x in ("b,m,d", "b,t,d", "b,t,n", "", "b,m,n")
    )
    Path("wide.mlir").write_text(f"""
!in = tensor<2x33x64xbf16>
!out = tensor<2x33x64xf32>
func.func @main(%q: !in, %k: !in, %v: !in) -> !out {{
  %scale = arith.constant 0.125 : bf16
  %empty = tensor.empty() : !out
  %out = iree_linalg_ext.attention <{{indexing_maps = [{maps}]}}>
      ins(%q, %k, %v, %scale : !in, !in, !in, bf16) outs(%empty : !out) {{
    ^bb0(%score: f32):
      iree_linalg_ext.yield %score : f32
  }} -> !out
  return %out : !out
}}""")
    row = check("wide.mlir", ukernels="custom")["custom"]
    assert (row.status, row.rewrite.taken) == ("ok", 1), row.message
