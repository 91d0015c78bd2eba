"""Attention as a product, a softmax and another product, written by hand."""

from pathlib import Path

import numpy as np
import pytest

from support import check, full

TEXT = """
#all = affine_map<(m, n) -> (m, n)>
!q = tensor<ROWSx64xf32>
!kv = tensor<?x64xf32>
!s = tensor<ROWSx?xf32>
func.func @main(%q: !q, %k: !kv, %v: !kv, %mask: tensor<?xi1>) -> !q {
  %c0 = arith.constant 0 : index
  %zero = arith.constant 0.0 : f32
  %cap = arith.constant 9.0 : f32
  %fill = arith.constant FILL : f32
  %keys = tensor.dim %k, %c0 : !kv
  %empty = tensor.empty(%keys) : !s
  %zeros = linalg.fill ins(%zero : f32) outs(%empty : !s) -> !s
  %dots = linalg.matmul indexing_maps = [affine_map<(m, n, k) -> (m, k)>,
      affine_map<(m, n, k) -> (n, k)>, affine_map<(m, n, k) -> (m, n)>]
      ins(%q, %k : !q, !kv) outs(%zeros : !s) -> !s
  %scores = linalg.generic {indexing_maps = [#all, affine_map<(m, n) -> (n)>, #all],
      iterator_types = ["parallel", "parallel"]}
      ins(%dots, %mask : !s, tensor<?xi1>) outs(%empty : !s) {
  ^bb0(%dot: f32, %test: i1, %out: f32):
    %scaled = arith.divf %dot, %cap : f32
    %bent = math.tanh %scaled : f32
    %capped = arith.mulf %bent, %cap : f32
    %score = arith.select %test, CHOICES : f32
    linalg.yield %score : f32
  } -> !s
  %weights = linalg.softmax dimension(1) ins(%scores : !s) outs(%empty : !s) -> !s
  %start = arith.constant dense<0.0> : !q
  %out = linalg.matmul ins(%weights, %v : !s, !kv) outs(%start : !q) -> !q
  return %out : !q
}"""


@pytest.mark.parametrize(
    ("rows", "choices", "fill"),
    [("1", "%scaled, %fill", "-2.0"), full("40", "%fill, %capped", "0xFF800000")],
)
def test_a_fill_hides_a_nan_and_no_keys_give_zeros(rows, choices, fill):
    text = TEXT.replace("ROWS", rows).replace("CHOICES", choices).replace("FILL", fill)
    Path("m.mlir").write_text(text)
    keys = np.random.default_rng(0).standard_normal((23, 64), np.float32)
    keys[18:] = np.nan
    np.save("k.npy", keys)
    np.save("mask.npy", (np.arange(23) < 18) != choices.startswith("%fill"))
    case = "m.mlir inputs=[_,@k.npy,23x64,@mask.npy]"
    row = check(case, ukernels="custom", check_runs=2)["custom"]
    assert (row.status, row.build.dispatches) == ("ok", 1), row.message
    assert "0 for 23" in row.message
