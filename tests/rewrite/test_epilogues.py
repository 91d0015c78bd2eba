"""What follows a contraction: what the kernel does itself, and what it must leave alone."""

from functools import partial

import pytest

from support import check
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
    assert (epilogue.dtype, epilogue.shift, epilogue.bias_strides) == ("i8", 3, Strides(1, 1, 40))


@pytest.mark.parametrize(
    "tail",
    [
        "%result = arith.addi %sums, %sums : !sums",
        "%result = arith.shrsi %threes, %sums : !sums",
        "%result = arith.shrsi %sums, %other : !sums",
        "%result = arith.shrui %sums, %threes : !sums",
        "%0 = arith.shrsi %sums, %threes : !sums %result = arith.addi %0, %other : !sums",
        "%result = arith.addi %sums, %other : !sums call @use(%sums) : (!sums) -> ()",
        generic("%r = arith.addi %sum, %x : i32", "#turned, #same, #same"),
        generic("%r = arith.addi %sum, %bits : i32"),
        generic("%r = arith.shrsi %sum, %bits : i32"),
        generic("%r = arith.subi %sum, %x : i32"),
        generic("%s = arith.addi %sum, %x : i32 %r = arith.maxsi %s, %x : i32"),
        generic("%s = arith.addi %sum, %x : i32 %r = arith.addi %x, %x : i32"),
    ],
)
def test_anything_else_stays_behind_the_kernel(tail):
    assert epilogue_of(tail) is None


@pytest.mark.parametrize(
    ("case", "dispatches", "name"),
    [
        ("matmul B=2 M=70 N=45 K=700 dtype=bf16 bias=row out=bf16", 1, "_bf16_bias_to_bf16_"),
        ("matmul M=45 N=1 K=70 dtype=i8 bias=full out=i8", 1, "_i8_bias_to_i8_"),
        ("matmul4d M=128 N=96 K=128 dtype=i8 out=i8", 4, "_i8_"),
    ],
)
@pytest.mark.sampled
def test_a_case_with_an_epilogue_or_with_blocks_runs_on_the_kernel(case, dispatches, name):
    row = check(case, ukernels="custom")["custom"]
    assert (row.status, row.build.dispatches, row.message) == ("ok", dispatches, "")
    assert name in row.ukernels_used[0]
