"""Results that are stored over what their kernel reads."""

import textwrap
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import ukbench
from support.guarded import BEST
from support.stock import run_with_stock_iree
from ukbench.rewrite.dispatching import rewrite
from ukbench.targets.cpu.planning import plan_kernel

# More than one block of K, so that unfinished sums rest in the result.
SIDE = 600
PRELUDE = f"""
!t = tensor<{SIDE}x{SIDE}xf32>
!tall = tensor<{2 * SIDE}x{SIDE}xf32>
util.global private mutable @kept : !t
func.func private @same(%x: !t) -> !t {{ return %x : !t }}
"""
SQUARE = f"[{SIDE}, {SIDE}] [1, 1]"
STORED = "%a: !t, %c: !t {iree.abi.output = 0 : index}"


def module(body, arguments=STORED, result="!t"):
    return f"""{PRELUDE}
    func.func @main({arguments}) -> {result} {{
      %zeros = arith.constant dense<0.0> : !t
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      {textwrap.dedent(body)}
      return %result : {result}
    }}"""


def product(name, left="%a", initial="%zeros"):
    return f"{name} = linalg.matmul ins({left}, %a : !t, !t) outs({initial} : !t) -> !t\n"


def plus(bias, name="%result"):
    return product("%product") + f"{name} = arith.addf %product, {bias} : !t\n"


def barriers(text):
    choose = partial(plan_kernel, family=BEST, threads=2)
    return rewrite(text.encode(), choose, False).text.count("util.optimization_barrier")


def integers(*shape):
    return np.random.default_rng(shape).integers(-3, 4, shape).astype("f")


@pytest.mark.parametrize(
    ("body", "row", "expect"),
    [
        (plus("%top", "%new"), 0, lambda a, top: a @ a + top),
        (product("%new", left="%top"), 0, lambda a, top: top @ a),
        (product("%new", initial="%top"), 100, lambda a, top: a @ a + top),
    ],
    ids=["bias", "factor", "shifted accumulator"],
)
@pytest.mark.sampled
def test_a_slice_may_be_updated_from_itself(body, row, expect):
    text = module(
        f"""%whole = arith.mulf %c, %c : !tall
        %top = tensor.extract_slice %whole[0, 0] {SQUARE} : !tall to !t
        {body}
        %result = tensor.insert_slice %new into %whole[{row}, 0] {SQUARE} : !t into !tall""",
        "%a: !t, %c: !tall",
        "!tall",
    )
    a, c = integers(SIDE, SIDE), integers(2 * SIDE, SIDE)
    expected = c * c
    expected[row : row + SIDE] = expect(a, expected[:SIDE])
    artifact, out = run_with_stock_iree(text, [a, c])
    assert artifact.ukernels_used
    np.testing.assert_array_equal(out, expected)


@pytest.mark.parametrize(
    "body",
    [
        plus("%c"),
        "%x = func.call @same(%c) : (!t) -> !t\n" + plus("%x"),
        "%x = linalg.copy ins(%c : !t) outs(%zeros : !t) -> !t\n" + plus("%x"),
        "%one = arith.constant 1.0 : f32 %x = tensor.insert %one into %c[%c0, %c0] : !t\n"
        + plus("%x"),
        "util.global.store %c, @kept : !t %x = util.global.load @kept : !t\n" + plus("%x"),
        "cf.br ^next(%c : !t) ^next(%x: !t):\n" + plus("%x"),
        "%result = scf.for %i = %c0 to %c1 step %c1 iter_args(%x = %c) -> !t {\n"
        + plus("%x", "%next")
        + "scf.yield %next : !t }",
        product("%x", left="%c") + "%result = func.call @same(%x) : (!t) -> !t",
    ],
    ids=["itself", "call", "copy", "insert", "global", "branch", "loop", "result through a call"],
)
def test_storage_is_followed_wherever_it_is_passed(body):
    assert barriers(module(body)) == 1
    assert barriers(module(body, "%a: !t, %c: !t")) == 0


@pytest.mark.parametrize(
    "text",
    [
        module(product("%result", initial="%c")),
        module(product("%x", left="%c") + product("%result", left="%x")),
        *(
            ukbench.parse_case(case).workload.mlir()
            for case in (
                "matmul M=64 N=64 K=64 bias=full",
                "qwen3_decode layers=2",
                "bgemm case=Bgemm64",
                "alternating_matmul_add case=Case1",
                "batch_paged_attention case=CaseSmall1",
                "stream kernel=triad size=65536",
            )
        ),
    ],
    ids=range(8),
)
def test_what_overwrites_nothing_is_not_copied(text):
    assert barriers(text) == 0


def test_the_reference_reads_storage_before_it_is_overwritten():
    body = f"""%row = tensor.extract_slice %c[0, 0] [1, {SIDE}] [1, 1] : !t to tensor<{SIDE}xf32>
        %rows = linalg.broadcast ins(%row : tensor<{SIDE}xf32>) outs(%zeros : !t) dimensions = [0]
        {plus("%rows")}"""
    Path("in.mlir").write_text(module(body))
    (row,) = ukbench.run("in.mlir", ukernels="custom", check_only=True).rows
    assert row.status == "ok", row.message
