"""`custom` takes only whole patterns that it has read, and names every product that it leaves."""

from functools import partial
from pathlib import Path

import pytest

import ukbench
from support.guarded import AVX2
from ukbench.ir.counting import analyse_function
from ukbench.ir.entry_points import read_entry
from ukbench.rewrite.dispatching import rewrite
from ukbench.targets.cpu.planning import plan_kernel

SAMPLES = Path(__file__).parents[1] / "importing" / "samples"
ONLINE = """
!rows = tensor<2x32xf32>
!q = tensor<2x32x16xf32>
!k = tensor<2x48x16xf32>
func.func @main(%q: !q, %k: !k, %scale: f32, %rows: !rows) -> !q {
  %r:3 = iree_linalg_ext.online_attention <{indexing_maps = [MAPS]}>
      ins(%q, %k, %k, %scale : !q, !k, !k, f32) outs(%q, %rows, %rows : !q, !rows, !rows) {
  ^bb0(%score: f32):
    iree_linalg_ext.yield %score : f32
  } -> !q, !rows, !rows
  return %r#0 : !q
}""".replace(
    "MAPS",
    ", ".join(
        f"affine_map<(b,m,d,s,n)->({x})>"
        for x in ("b,m,d", "b,s,d", "b,s,n", "", "b,m,n", "b,m", "b,m")
    ),
)
LOOP = """
!t = tensor<8x8xf64>
func.func @main(%a: !t, %b: !t) -> !t {
  %first, %end, %step = arith.constant 0 : index
  %c = scf.for %i = %first to %end step %step iter_args(%sum = %a) -> !t {
    %next = linalg.matmul ins(%sum, %b : !t, !t) outs(%sum : !t) -> !t
    scf.yield %next : !t
  }
  return %c : !t
}""".replace(
    "%first, %end, %step = arith.constant 0 : index",
    " ".join(
        f"%{x} = arith.constant {y} : index" for x, y in (("first", 0), ("end", 9), ("step", 2))
    ),
)


def sample(name):
    return (SAMPLES / f"{name}.mlir").read_text()


def rewritten(text):
    return rewrite(text.encode(), partial(plan_kernel, family=AVX2, threads=2), False)


def flops(text):
    entry = read_entry(text.encode(), "a.mlir", None)
    shapes = [each.shape for each in entry.arguments]
    return analyse_function(text.encode(), "a.mlir", entry.name, shapes).flops


@pytest.mark.parametrize(
    ("text", "count", "reason"),
    [
        (sample("generic_conv").replace("f32", "f64"), 138_240, "no ukernel for f64"),
        (sample("nibble_weights").replace("x32x", "x12x"), 2 * 48 * 48, "multiple of 8"),
        (sample("nibble_weights").replace("mulf", "divf"), 2 * 48 * 128, "multiplies 4-bit values"),
        (sample("mixed_floats").replace("24x", "1x"), 2 * 160 * 96, "writing its f16 operand"),
        (
            sample("soft_cap").replace("math.tanh", "math.sin"),
            4 * 2 * 32 * 48 * 16,
            "its region does more",
        ),
        (ONLINE, 4 * 2 * 32 * 48 * 16, "online_attention"),
        (LOOP, 5 * 2 * 8**3, "no ukernel for f64"),
    ],
    ids=["convolution", "short groups", "other format", "thin f16", "soft cap", "online", "loop"],
)
def test_what_is_left_is_counted_and_named(text, count, reason):
    _, kernels, (left,), _ = rewritten(text)
    assert (flops(text), kernels, reason in left) == (count, {}, True), left


@pytest.mark.parametrize(("name", "dtype"), [("mixed_floats", "f32"), ("dequantised_pair", "i8")])
def test_a_kernel_that_serves_is_used(name, dtype):
    _, kernels, left, _ = rewritten(sample(name))
    assert ([each.contraction.a.dtype for each in kernels.values()], left) == ([dtype], [])


@pytest.mark.parametrize(
    ("case", "old", "new"),
    [
        ("stream kernel=triad size=4096", "arith.addf", "arith.subf"),
        ("stream kernel=scale size=4096", "ukbench.scalar = 11", "ukbench.scalar = 4"),
        ("paged H=4 Hkv=2 D=16 P=4 lengths=[5,9] cut=spmd", "cmpi slt", "cmpi sle"),
        ("paged H=4 Hkv=2 D=16 P=4 lengths=[5,9] cut=unroll", "cmpf oeq, %old", "cmpf one, %old"),
        ("bgemm case=Case0", "%zero = arith.constant 0.0", "%zero = arith.constant 1.0"),
    ],
)
def test_a_marked_function_is_taken_only_with_its_own_body(case, old, new):
    text = ukbench.parse_case(case).workload.mlir()
    renamed = text.replace("%scaled", "%x_scaled").replace("{\n", "{ // A note.\n")
    assert (old in text, rewritten(renamed).left) == (True, [])
    assert "its body is not the one" in rewritten(text.replace(old, new)).left[0]
