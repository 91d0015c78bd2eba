"""Attention as a product, a softmax and another product, written by hand."""

from pathlib import Path

import numpy as np
import pytest

from support import check, full
from support.gpu import StandInGpu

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


MODEL = """import torch
class Attention(torch.nn.Module):
    def forward(self, q, k, v, mask):
        return {body}
def build():
    q, k, v = (torch.randn(2, rows, 16).to(torch.{dtype}) for rows in (20, 37, 37))
    hidden = torch.arange(20)[:, None] <= torch.arange(37)
    return Attention(), (q, k, v, hidden.to(q.dtype) * {masked})
"""
WIDE = "((q.float() @ k.float().mT).softmax(-1) @ v.float()).to(q.dtype)"
NARROW = "(q @ k.mT / 4 + mask).float().softmax(-1).to(q.dtype) @ v"


@pytest.mark.parametrize("target", ["cpu", full("cuda")])
@pytest.mark.parametrize(
    ("body", "dtype", "masked"),
    [(WIDE, "bfloat16", 0), (NARROW, "float16", -65504), full(NARROW, "bfloat16", -1e4)],
)
def test_the_kernel_rounds_where_the_program_does(body, dtype, masked, target, monkeypatch):
    """Weights in f32 stay so, and a row's scores vanish in a 16-bit mask that hides them all."""
    Path("m.py").write_text(MODEL.format(body=body, dtype=dtype, masked=masked))
    if target == "cuda":
        StandInGpu(monkeypatch).learn("m.py")
    row = check("m.py", target=target, ukernels="custom", check_runs=2)["custom"]
    assert (row.status, "attention" in row.ukernels_used[0]) == ("ok", True), row.message
