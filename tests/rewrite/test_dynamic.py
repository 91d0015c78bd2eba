"""Dynamic sizes, as cases and in users' files, and modules that run on other machines' cores."""

import subprocess
from pathlib import Path

import numpy as np
import pytest

import ukbench
from support import TOOLS, check, full
from ukbench.core.dynamic import SYMBOLS, factors_of

LAYER = """
#all = affine_map<(b, s, n) -> (b, s, n)>
!x = tensor<?x?x48xf32>
!y = tensor<?x?x40xf32>
func.func @main(%x: !x, %w: tensor<40x48xf32>, %bias: tensor<40xf32>) -> !y {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %zero = arith.constant 0.0 : f32
  %b = tensor.dim %x, %c0 : !x
  %s = tensor.dim %x, %c1 : !x
  %empty = tensor.empty(%b, %s) : !y
  %zeros = linalg.fill ins(%zero : f32) outs(%empty : !y) -> !y
  %y = linalg.contract indexing_maps = [affine_map<(b, s, n, k) -> (b, s, k)>,
      affine_map<(b, s, n, k) -> (n, k)>, affine_map<(b, s, n, k) -> (b, s, n)>]
      ins(%x, %w : !x, tensor<40x48xf32>) outs(%zeros : !y) -> !y
  %rows = tensor.dim %y, %c1 : !y
  %other = tensor.empty(%b, %rows) : !y
  %z = linalg.generic {indexing_maps = [#all, affine_map<(b, s, n) -> (n)>, #all],
      iterator_types = ["parallel", "parallel", "parallel"]}
      ins(%y, %bias : !y, tensor<40xf32>) outs(%other : !y) {
  ^bb0(%sum: f32, %offset: f32, %out: f32):
    %added = arith.addf %sum, %offset : f32
    linalg.yield %added : f32
  } -> !y
  %p = linalg.softmax dimension(2) ins(%z : !y) outs(%other : !y) -> !y
  return %p : !y
}"""
ATTENTION = """
!q = tensor<?x2x?x32xf32>
!kv = tensor<?x?x32xf32>
func.func @main(%q: !q, %k: !kv, %v: !kv, %mask: tensor<?x?xf32>) -> !q {
  %c0 = arith.constant 0 : index
  %c2 = arith.constant 2 : index
  %heads = tensor.dim %q, %c0 : !q
  %rows = tensor.dim %q, %c2 : !q
  %empty = tensor.empty(%heads, %rows) : !q
  %scale = arith.constant 0.25 : f32
  %out = iree_linalg_ext.attention <{indexing_maps = [
      affine_map<(h, g, m, d, t, n) -> (h, g, m, d)>, affine_map<(h, g, m, d, t, n) -> (h, t, d)>,
      affine_map<(h, g, m, d, t, n) -> (h, t, n)>, affine_map<(h, g, m, d, t, n) -> ()>,
      affine_map<(h, g, m, d, t, n) -> (m, t)>, affine_map<(h, g, m, d, t, n) -> (h, g, m, n)>]}>
      ins(%q, %k, %v, %scale, %mask : !q, !kv, !kv, f32, tensor<?x?xf32>) outs(%empty : !q) {
  ^bb0(%score: f32):
    iree_linalg_ext.yield %score : f32
  } -> !q
  return %out : !q
}"""


def taken(case, **options):
    row = check(case, ukernels="custom", check_runs=2, **options)["custom"]
    assert (row.status, row.rewrite and row.rewrite.left) == ("ok", []), row.message
    return row


def test_a_product_of_symbols_gives_its_factors_back():
    assert all(pow(2, symbol - 1, symbol) == 1 for symbol in SYMBOLS)
    assert factors_of(12 * SYMBOLS[0] * SYMBOLS[3] ** 2) == (12, [0, 3, 3])


def test_a_sweep_compiles_once_and_is_checked_around_each_switch():
    options = {"ukernels": "off,custom", "check_only": True, "check_runs": 2}
    results = ukbench.run("matmul M=5,70 N=40 K=300 dynamic=M", **options)
    assert {row.message for row in results.rows if row.status != "ok"} == set()
    off, custom, _, again = results.rows
    assert custom.build.binary_sha256 == again.build.binary_sha256
    assert off.message.endswith("also checked at M=0, M=1")
    ends = [int(name.rpartition("_")[2]) for name in custom.ukernels_used if "_up_to_" in name]
    assert len(ends) > 2
    assert all(f"M={end}, M={end + 1}" in custom.message for end in ends)


@pytest.mark.parametrize(
    "words",
    [
        "dynamic=M constant_b=true transpose_b=true bias=row",
        full("dynamic=M weights=i4"),
        full("dynamic=M weights=i4 activations=i8 zero_points=true"),
        full("dynamic=BMNK B=2 dtype=bf16"),
        full("dynamic=NK dtype=i8 transpose_b=true"),
    ],
)
def test_cases(words):
    assert "_dynamic" in taken(f"matmul M=37 N=70 K=96 {words}").ukernels_used[0]


def test_a_fault_at_another_size_fails_the_row_and_is_what_the_script_shows():
    text = ukbench.parse_case("matmul M=5 N=8 K=8 dynamic=M").workload.mlir()
    # It gives zeros for one row.
    fault = """%one = arith.constant 1 : index
      %is_one = arith.cmpi eq, %size0, %one : index
      %chosen = arith.select %is_one, %zeros, %sums : tensor<?x8xf32>
      return %chosen"""
    Path("m.mlir").write_text(text.replace("return %sums", fault))
    row = check("matmul M=5 N=8 K=8 dynamic=M", mlir="m.mlir", ukernels="off")["off"]
    assert (row.status, row.message[:7]) == ("wrong", "at M=1:")
    assert "1x8xf32" in next(Path().rglob("reproduce.sh")).read_text()


def test_a_layer_with_two_dynamic_sides_is_fused():
    Path("m.mlir").write_text(LAYER)
    row = taken("m.mlir inputs=[3x21x48]")
    assert row.build.dispatches == 2
    assert all("_bias_" in name or "softmax" in name for name in row.ukernels_used)
    assert "0 for 21" in row.message


def test_attention_has_a_path_for_decode():
    Path("m.mlir").write_text(ATTENTION)
    row = taken("m.mlir inputs=[3x2x41x32,3x131x32,3x131x32,41x131]")
    assert len(row.ukernels_used) == 2
    assert "1 for 41, " in row.message


@pytest.mark.parametrize("workers", [3, 24])
def test_a_module_is_right_on_more_workers_than_it_was_built_for_or_has_cores(workers):
    op = ukbench.parse_case("matmul M=300 N=500 K=400").workload
    Path("m.mlir").write_text(op.mlir())
    ukbench.compile_mlir("m.mlir", "m.vmfb", threads=1)
    inputs = op.inputs("integers", np.random.default_rng(0))
    for name, array in zip("ab", inputs, strict=True):
        np.save(name, array)
    flags = ["--input=@a.npy", "--input=@b.npy", "--input=300x500xf32", "--output=@c.npy"]
    flags += ["--device=local-task", f"--task_topology_group_count={workers}"]
    subprocess.run(
        [TOOLS / "iree-run-module", "--module=m.vmfb", *flags], check=True, capture_output=True
    )
    np.testing.assert_array_equal(np.load("c.npy"), inputs[0] @ inputs[1])
