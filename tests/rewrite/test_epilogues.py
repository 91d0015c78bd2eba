"""What follows a contraction: what the kernel does itself, and what it must leave alone."""

from functools import partial
from pathlib import Path

import pytest

from support import check, full
from support.guarded import AVX2
from ukbench.ir.work.contraction import Strides
from ukbench.rewrite.dispatching import rewrite
from ukbench.targets.cpu.matmul_plan import plan_matmul

MODULE = """
!sums = tensor<40x40xi32>
!bytes = tensor<40x40xi8>
#same = affine_map<(m, n) -> (m, n)>
#turned = affine_map<(m, n) -> (n, m)>
func.func private @use(!sums)
func.func @f(%a: !bytes, %other: !sums, %bits: i32) -> RESULT {{
  %zeros = arith.constant dense<0> : !sums
  %threes = arith.constant dense<3> : !sums
  %sums = linalg.matmul ins(%a, %a : !bytes, !bytes) outs(%zeros : !sums) -> !sums
  {}
  return %result : RESULT
}}"""


def generic(body, maps="#same, #same, #same"):
    return f"""%result = linalg.generic
        {{indexing_maps = [{maps}], iterator_types = ["parallel", "parallel"]}}
        ins(%sums, %other : !sums, !sums) outs(%zeros : !sums) {{
      ^bb0(%sum: i32, %x: i32, %out: i32):
        {body}
        linalg.yield %r : i32
    }} -> !sums"""


def epilogue_of(tail):
    text = MODULE.format(tail).replace("RESULT", "!bytes" if "trunci" in tail else "!sums")
    choose = partial(plan_matmul, family=AVX2, threads=2)
    (plan,) = rewrite(text.encode(), choose, False).kernels.values()
    return plan.contraction.epilogue


def test_ops_in_a_row_make_one_epilogue():
    epilogue = epilogue_of(
        generic("%r = arith.addi %x, %sum : i32", "#same, #turned, #same").replace("%result", "%0")
        + "%1 = arith.shrsi %0, %threes : !sums %result = arith.trunci %1 : !sums to !bytes"
    )
    ops = [step.name for step in epilogue.steps if step.inputs]
    assert ops == ["arith.addi", "arith.shrsi", "arith.trunci"]
    assert (epilogue.result.dtype, epilogue.operands[0][1]) == ("i8", Strides(1, 1, 40))


@pytest.mark.parametrize(
    "tail",
    [
        "%result = arith.shrui %sums, %threes : !sums",
        "%result = arith.addi %sums, %other : !sums call @use(%sums) : (!sums) -> ()",
        generic("%r = arith.addi %sum, %x : i32", "#turned, #same, #same"),
        generic("%r = arith.addi %sum, %bits : i32"),
        generic("%r = arith.shrsi %sum, %bits : i32"),
    ],
)
def test_anything_else_stays_behind_the_kernel(tail):
    assert epilogue_of(tail) is None


@pytest.mark.parametrize(
    ("case", "dispatches", "name"),
    [
        ("matmul B=2 M=70 N=45 K=700 dtype=bf16 bias=row out=bf16", 1, "_bf16_bias_to_bf16_"),
        ("matmul M=45 N=1 K=70 dtype=i8 bias=full out=i8", 1, "_i8_bias_to_i8_"),
        ("matmul4d M=128 N=96 K=128 dtype=i8 out=i8", 3, "_i8_"),
        ("matmul4d M=40 N=640 K=1100 M0=8 N0=128 K0=4 dtype=bf16", 2, "_bf16_"),
        ("matmul4d M=128 N=96 K=128 N0=12", 4, "_f32_"),
    ],
)
@pytest.mark.sampled
def test_a_case_with_an_epilogue_or_with_blocks_runs_on_the_kernel(case, dispatches, name):
    row = check(case, ukernels="custom")["custom"]
    assert (row.status, row.build.dispatches, row.message) == ("ok", dispatches, "")
    assert name in row.ukernels_used[0]


FLOATS = """
!c = tensor<MxNxf32>
#same = affine_map<(m, n) -> (m, n)>
func.func @main(%a: tensor<Mx40xf32>, %b: tensor<Nx40xf32>, %row: tensor<Nxbf16>, %old: !c) -> !r {
  %zeros = arith.constant dense<0.0> : !c
  %sums = linalg.contract indexing_maps = [affine_map<(m, n, k) -> (m, k)>,
      affine_map<(m, n, k) -> (n, k)>, affine_map<(m, n, k) -> (m, n)>]
      ins(%a, %b : tensor<Mx40xf32>, tensor<Nx40xf32>) outs(%zeros : !c) -> !c
  %empty = tensor.empty() : !r
  %result = linalg.generic {indexing_maps = [#same, affine_map<(m, n) -> (n)>, #same, #same],
      iterator_types = ["parallel", "parallel"]}
      ins(%sums, %row, %old : !c, tensor<Nxbf16>, !c) outs(%empty : !r) {
  ^bb0(%sum: f32, %narrow: bf16, %residual: f32, %out: TYPE):
    %one = arith.constant 1.0 : f32
    %bias = arith.extf %narrow : bf16 to f32
    %x = arith.addf %sum, %bias : f32
    BODY
    linalg.yield %r : TYPE
  } -> !r
  return %result : !r
}"""
BODIES = {
    "silu": "%n = arith.negf %x : f32 %e = math.exp %n : f32 %d = arith.addf %e, %one : f32 "
    "%q = arith.divf %x, %d : f32 %r = arith.mulf %q, %residual : f32",
    "requantise": "%top = arith.constant 7.0 : f32 %n = math.roundeven %x : f32 "
    "%low = arith.negf %top : f32 %u = arith.minimumf %n, %top : f32 "
    "%v = arith.maxnumf %u, %low : f32 %r = arith.fptosi %v : f32 to i8",
    "erf": "%s = arith.mulf %residual, %bias : f32 %t = math.erf %s : f32 "
    "%r = arith.mulf %t, %x : f32",
    "exp": "%e = math.exp %x : f32 %r = arith.subf %e, %residual : f32",
    "tanh": "%c = arith.constant 3 : i64 %p = math.fpowi %x, %c : f32, i64 %r = math.tanh %p : f32",
    "relu": "%is = arith.cmpf ugt, %x, %one : f32 %s = arith.select %is, %x, %one : f32 "
    "%r = arith.truncf %s : f32 to bf16",
}


@pytest.mark.parametrize("name", ["silu", "requantise", *map(full, list(BODIES)[2:])])
@pytest.mark.parametrize(("m", "n"), [(43, 70), full(1, 21), full(70, 3)])
def test_elementwise_work_runs_in_the_kernel(name, m, n):
    dtype = {"requantise": "i8", "relu": "bf16"}.get(name, "f32")
    text = f"!r = tensor<MxNxTYPE>{FLOATS}".replace("BODY", BODIES[name]).replace("TYPE", dtype)
    Path("m.mlir").write_text(text.replace("<Mx", f"<{m}x").replace("Nx", f"{n}x"))
    row = check("m.mlir", ukernels="custom")["custom"]
    assert (row.status, row.build and row.build.dispatches) == ("ok", 1), row.message
    assert "_fused" in row.ukernels_used[0]
