"""What is read from a user's module, and what follows from it."""

from pathlib import Path

import numpy as np
import pytest

import ukbench
from support import check, command
from ukbench.ir.counting import analyse_function


def saved(text):
    Path("a.mlir").write_text(text)
    return "a.mlir"


def census(text, *shapes):
    return analyse_function(text.encode(), "a.mlir", "main", shapes)


@pytest.mark.parametrize("option", ["", "--static"])
def test_sizes_that_do_not_fit_each_other_exit_2_with_the_line(option, capsys):
    saved("""!t = tensor<?x?xf32>
func.func @main(%a: !t, %b: !t, %c: !t) -> !t {
  %sums = linalg.matmul ins(%a, %b : !t, !t) outs(%c : !t) -> !t
  return %sums : !t
}""")
    outcome = command(f"run a.mlir --input 8x4 --input 5x6 --input 8x6 {option}", capsys)
    assert (outcome.status, "do not fit each other: a.mlir:3" in outcome.err) == (2, True), outcome


def test_f64_inside_a_function_of_f32_is_not_narrowed():
    saved("""func.func @main(%x: tensor<4xf32>, %y: tensor<4xf32>) -> tensor<4xf32> {
  %a = arith.extf %x : tensor<4xf32> to tensor<4xf64>
  %b = arith.extf %y : tensor<4xf32> to tensor<4xf64>
  %sum = arith.addf %a, %b : tensor<4xf64>
  %back = arith.subf %sum, %b : tensor<4xf64>
  %out = arith.truncf %back : tensor<4xf64> to tensor<4xf32>
  return %out : tensor<4xf32>
}""")
    np.save("in@1.npy", np.ones(4))
    np.save("y.npy", np.full(4, 1e9))
    line = "a.mlir inputs=[in@1.npy,y.npy] expected=[in@1.npy]"
    assert check(line, ukernels="off")["off"].status == "ok"
    built = ukbench.compile_mlir("a.mlir", "a.vmfb", ukernels="off").build
    assert any("demote-f64-to-f32=false" in flag for flag in built.flags)


def test_each_result_has_the_tolerance_of_its_own_roundings():
    text = """func.func @main(%x: tensor<4xf32>, %i: tensor<4xi32>)
    -> (tensor<4xf32>, tensor<4xf32>, tensor<4xi32>) {
  %narrow = arith.truncf %x : tensor<4xf32> to tensor<4xbf16>
  %wide = arith.extf %narrow : tensor<4xbf16> to tensor<4xf32>
  %square = arith.mulf %x, %x : tensor<4xf32>
  %sum = arith.addf %wide, %square : tensor<4xf32>
  %twice = arith.addi %i, %i : tensor<4xi32>
  return %sum, %square, %twice : tensor<4xf32>, tensor<4xf32>, tensor<4xi32>
}"""
    assert census(text, (4,), (4,)).narrowest_floats == ("bf16", "f32", None)


def test_a_tolerance_reaches_integers_that_come_from_floats():
    saved("""func.func @main(%x: tensor<3xf32>) -> tensor<3xi8> {
  %square = arith.mulf %x, %x : tensor<3xf32>
  %out = arith.fptosi %square : tensor<3xf32> to tensor<3xi8>
  return %out : tensor<3xi8>
}""")
    np.save("x.npy", [2.0, 7.0, 11.25])
    np.save("near.npy", [4, 50, 127])
    line = "a.mlir inputs=[x.npy] expected=[near.npy]"
    statuses = [
        check(f"{line} {tolerance}", ukernels="off")["off"].status
        for tolerance in ("", "tolerance=0.002", "tolerance=0.02")
    ]
    assert statuses == ["wrong", "wrong", "ok"]


def test_a_quantised_matmul_is_counted_and_left_with_its_reason():
    saved("""!c = tensor<4x6xi32>
func.func @main(%a: tensor<4x8xi8>, %b: tensor<8x6xi8>, %c: !c) -> !c {
  %z = arith.constant 3 : i32
  %sums = linalg.quantized_matmul ins(%a, %b, %z, %z : tensor<4x8xi8>, tensor<8x6xi8>, i32, i32)
      outs(%c : !c) -> !c
  return %sums : !c
}""")
    row = check("a.mlir", ukernels="custom")["custom"]
    assert (row.status, row.flops) == ("ok", 2 * 4 * 8 * 6)
    assert "zero points" in row.rewrite.left[0]


def test_a_table_that_is_only_looked_up_in_is_no_traffic():
    text = """func.func @main(%n: index, %table: tensor<999x4xf32>, %x: tensor<4xf32>)
    -> tensor<4xf32> {
  %row = tensor.extract_slice %table[%n, 0] [1, 4] [1, 1] : tensor<999x4xf32> to tensor<4xf32>
  %sum = arith.addf %row, %x : tensor<4xf32>
  return %sum : tensor<4xf32>
}"""
    assert census(text, None, (999, 4), (4,)).lookup_tables == {0}


def test_a_matmul_that_sums_into_its_operand_has_a_reference():
    saved("""!t = tensor<48x48xf32>
func.func @main(%a: !t, %b: !t) -> !t {
  %sums = linalg.matmul ins(%a, %b : !t, !t) outs(%a : !t) -> !t
  return %sums : !t
}""")
    row = check("a.mlir", ukernels="custom", check_runs=2)["custom"]
    assert row.status == "ok", row.message
