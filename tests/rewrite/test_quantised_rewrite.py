"""Quantised weights as cases, and as IREE's tests, ONNX and PyTorch spell them."""

import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import ukbench
from support import OTHER_IREE, TOOLS, check, full, reproduce

GROUPED = """
#all = affine_map<(n, g, k) -> (n, g, k)>
#group = affine_map<(n, g, k) -> (n, g)>
!w = tensor<40x3x32xT>
func.func @main(%a: tensor<Mx3x32xT>, %bytes: tensor<40x48xi8>, %s: tensor<40x3xT>,
    %z: tensor<40x3xT>) -> tensor<Mx40xf32> {
  %q = flow.tensor.bitcast %bytes : tensor<40x48xi8> -> tensor<40x3x32xi4>
  %empty = tensor.empty() : !w
  %w = linalg.generic {indexing_maps = [#all, #group, #group, #all],
      iterator_types = ["parallel", "parallel", "parallel"]}
      ins(%q, %s, %z : tensor<40x3x32xi4>, tensor<40x3xT>, tensor<40x3xT>) outs(%empty : !w) {
  ^bb0(%code: i4, %scale: T, %zero: T, %out: T):
    %whole = arith.extui %code : i4 to i32
    %float = arith.uitofp %whole : i32 to T
    %steps = arith.subf %float, %zero : T
    %weight = arith.mulf %steps, %scale : T
    linalg.yield %weight : T
  } -> !w
  %zeros = arith.constant dense<0.0> : tensor<Mx40xf32>
  %c = linalg.contract indexing_maps = [affine_map<(m, n, g, k) -> (m, g, k)>,
      affine_map<(m, n, g, k) -> (n, g, k)>, affine_map<(m, n, g, k) -> (m, n)>]
      ins(%a, %w : tensor<Mx3x32xT>, !w) outs(%zeros : tensor<Mx40xf32>) -> tensor<Mx40xf32>
  return %c : tensor<Mx40xf32>
}"""
# The weights are the first operand, lie as [K, N], and are dequantised in the product's own body.
FUSED = """
func.func @main(%q: tensor<96x40xCODE>, %s: tensor<3x40xf32>, %a: tensor<96xMxf32>,
    %c: tensor<40xMxf32>) -> tensor<40xMxf32> {
  %r = linalg.generic {indexing_maps = [affine_map<(n, m, k) -> (k, n)>,
      affine_map<(n, m, k) -> (k floordiv 32, n)>, affine_map<(n, m, k) -> (k, m)>,
      affine_map<(n, m, k) -> (n, m)>], iterator_types = ["parallel", "parallel", "reduction"]}
      ins(%q, %s, %a : tensor<96x40xCODE>, tensor<3x40xf32>, tensor<96xMxf32>)
      outs(%c : tensor<40xMxf32>) {
  ^bb0(%code: CODE, %scale: f32, %x: f32, %sum: f32):
    %float = arith.sitofp %code : CODE to f32
    %weight = arith.mulf %scale, %float : f32
    %product = arith.mulf %weight, %x : f32
    %next = arith.addf %product, %sum : f32
    linalg.yield %next : f32
  } -> tensor<40xMxf32>
  return %r : tensor<40xMxf32>
}"""
MODEL = """
import torch

class Linear(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("bytes", torch.randint(0, 256, (40, 3, 16), dtype=torch.uint8))
        self.register_buffer("words", torch.randint(-2**31, 2**31, (12, 40), dtype=torch.int32))
        self.register_buffer("codes", torch.randint(-128, 128, (40, 96), dtype=torch.int8))
        self.register_buffer("scales", torch.rand(40, 3, 1) / 8)

    def forward(self, x):
        b, s = self.bytes, self.scales
        return torch.nn.functional.silu(torch.nn.functional.linear(x, WEIGHTS))

def build():
    torch.manual_seed(0)
    return Linear(), (torch.randn(2, 3, 96),)
"""
SPELLINGS = {
    "pairs": "((torch.stack([b & 15, b >> 4], -1).flatten(2).float() - 8) * s).flatten(1)",
    "halves": "((torch.cat([b & 15, b >> 4], -1).int() - 8) * s).flatten(1)",
    "words": "(((self.words[:, None].bitwise_right_shift(torch.arange(0, 32, 4).int()[:, None])"
    " & 15).reshape(3, 32, 40) - 8) * s.permute(1, 2, 0)).reshape(96, 40).T",
    "bytes": "self.codes.float() * s[:, 0]",
}


def taken(case, **options):
    row = check(case, ukernels="custom", check_runs=2, **options)["custom"]
    assert row.status == "ok", row.message
    assert "quantised" in row.ukernels_used[0], row.message
    return row


@pytest.mark.parametrize(("dtype", "rows"), [("f16", 2), full("f32", 1), full("bf16", 50)])
def test_groups_with_zero_points_are_read_where_they_lie(dtype, rows):
    Path("m.mlir").write_text(GROUPED.replace("T", dtype).replace("Mx", f"{rows}x"))
    assert taken("m.mlir").build.dispatches == 1


@pytest.mark.parametrize(("dtype", "rows"), [("f32", 1), full("bf16", 3), full("f16", 50)])
def test_an_offset_may_follow_the_scale(dtype, rows):
    text = GROUPED.replace("arith.subf %float, %zero", "arith.mulf %float, %scale")
    text = text.replace("arith.mulf %steps, %scale", "arith.addf %zero, %steps")
    Path("m.mlir").write_text(text.replace("T", dtype).replace("Mx", f"{rows}x"))
    assert taken("m.mlir").build.dispatches == 1


def test_a_shift_by_nothing_leaves_the_sign():
    shift = "%none = arith.constant 0 : CODE\n%same = arith.shrui %code, %none : CODE\n"
    text = FUSED.replace("%float = arith.sitofp %code", f"{shift}%float = arith.sitofp %same")
    Path("m.mlir").write_text(text.replace("CODE", "i8").replace("xMx", "x3x"))
    taken("m.mlir")


@pytest.mark.parametrize("group", [2, 4])
def test_weights_that_no_kernel_reads_are_not_written_out(group):
    row = check(f"matmul M=1 N=64 K=64 weights=i4 group={group}", ukernels="custom")["custom"]
    assert (row.status, row.ukernels_used) == ("ok", [])
    assert f"its groups have {group} values" in row.message


def test_weights_of_two_functions_are_packed_once_and_may_be_edited():
    text = ukbench.parse_case("matmul M=2 N=32 K=64 weights=i4").workload.mlir()
    Path("m.mlir").write_text(text + text[text.index("func.func") :].replace("@main", "@other"))
    row = taken("matmul M=2 N=32 K=64 weights=i4", mlir="m.mlir")
    assert row.rewrite.taken == 2
    assert next(Path().rglob("lowered.mlir")).read_text().count("util.global.store") == 1


@pytest.mark.parametrize(("code", "rows"), [("i4", 3), full("i8", 3), full("i4", 40)])
def test_one_op_may_dequantise_and_multiply(code, rows):
    Path("m.mlir").write_text(FUSED.replace("CODE", code).replace("xMx", f"x{rows}x"))
    assert "left to IREE" not in taken("m.mlir").message


@pytest.mark.full
@pytest.mark.parametrize("name", SPELLINGS)
def test_a_pytorch_models_weights_are_packed_at_load(name):
    Path("m.py").write_text(MODEL.replace("WEIGHTS", SPELLINGS[name]))
    kernel, packer = taken("m.py:build").ukernels_used
    assert f"_i{8 if name == 'bytes' else 4}_fused" in kernel
    assert packer.startswith("ukbench_pack")


@pytest.mark.parametrize("name", ["MatMulNBits", full("DequantizeLinear")])
def test_onnx(name):
    rng, (n, k) = np.random.default_rng(0), (40, 128)
    if name == "MatMulNBits":
        shapes, sizes = ((n, 4, 16), 4 * n, 2 * n), {"K": k, "N": n, "bits": 4, "block_size": 32}
        nodes = [helper.make_node(name, [*"absz"], ["y"], domain="com.microsoft", **sizes)]
    else:
        shapes = ((k, n), n, n)
        nodes = [
            helper.make_node(name, [*"bsz"], ["w"]),
            helper.make_node("MatMul", [*"aw"], ["y"]),
        ]
    arrays = {x: rng.integers(0, 256, y, np.uint8) for x, y in zip("bsz", shapes, strict=True)}
    arrays["s"] = (arrays["s"] / 256).astype(np.float32)
    a, y = (
        helper.make_tensor_value_info(x, onnx.TensorProto.FLOAT, [1, 3, size])
        for x, size in (("a", k), ("y", n))
    )
    graph = helper.make_graph(
        nodes, "main", [a], [y], [numpy_helper.from_array(y, x) for x, y in arrays.items()]
    )
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=10), "m.onnx")
    subprocess.run([TOOLS / "iree-import-onnx", "m.onnx", "-o", "m.mlir"], check=True)
    kernel, packer = taken("m.mlir").ukernels_used
    assert (f"_i{4 if name == 'MatMulNBits' else 8}_" in kernel, "pack" in packer) == (True, True)


@pytest.mark.parametrize(
    "words",
    [
        "weights=i4 activations=i8 zero_points=true bias=row",
        full("weights=i8 group=row dtype=bf16 scales=bf16 out=bf16"),
        full("weights=i4 group=64 constant_b=false"),
        full("dtype=i8 constant_b=true"),
        full("transpose_b=true constant_b=true"),
    ],
)
def test_a_case_passes_in_every_variant_and_baseline_and_can_be_reproduced(words):
    rows = check(f"matmul M=13 N=40 K=128 {words}", baselines=True, check_runs=2)
    assert {name: row.message for name, row in rows.items() if row.status != "ok"} == {}
    assert "[SUCCESS]" in reproduce(rows["custom"]).stdout


@pytest.mark.full
def test_constants_reach_another_builds_tools():
    taken("matmul M=3 N=40 K=128 weights=i4", iree_dir=OTHER_IREE)


@pytest.mark.parametrize(
    ("words", "told"),
    [
        ("K=100 weights=i4", "group=32 must divide K=100"),
        ("K=33 weights=i4 group=row", "a group must be even"),
        ("K=64 group=32", "give weights=i4 or i8 too"),
        ("K=64 weights=i4 dtype=i8", "activations=i8 rounds them"),
        ("K=64 weights=i8 transpose_b=false", r"are \[N, K\]"),
    ],
)
def test_a_rule_that_is_broken_is_named(words, told):
    with pytest.raises(ukbench.UsageError, match=told):
        ukbench.parse_case(f"matmul M=1 N=8 {words}")


def test_other_targets_say_what_they_lack():
    row = check("matmul M=64 N=64 K=64 weights=i8", target="npu4-sim", ukernels="off")["off"]
    assert (row.status, "no quantised weights" in row.message) == ("unsupported", True)
