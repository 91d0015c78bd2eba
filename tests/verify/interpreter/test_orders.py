"""Right kernels that order their work in ways of their own, and loops that differ by element."""

import numpy as np
import pytest

from support.interpreting import function, mapped, mismatch, normal, outcome_of

PRODUCT = """\
%zero = arith.constant dense<0.0> : !r
%sums = linalg.matmul ins(%a, %b : !a, !b) outs(%zero : !r) -> !r
%r = arith.addf %sums, %c : !r"""
ATTENTION = """\
%scale = arith.constant 1.0 : f32
%room = tensor.empty() : !r
%r = iree_linalg_ext.attention <{indexing_maps = [
    affine_map<(m, d, s, n) -> (m, d)>, affine_map<(m, d, s, n) -> (s, d)>,
    affine_map<(m, d, s, n) -> (s, n)>, affine_map<(m, d, s, n) -> ()>,
    affine_map<(m, d, s, n) -> (m, s)>, affine_map<(m, d, s, n) -> (m, n)>]}>
    ins(%a, %b, %c, %scale, %d : !a, !b, !c, f32, !d) outs(%room : !r) {
^bb0(%score: f32):
  iree_linalg_ext.yield %score : f32
} -> !r"""
TRIANGLE = """\
%zero = arith.constant 0 : i32
%one = arith.constant 1 : i32
%v = scf.for %i = %x to %y step %one iter_args(%sum = %zero) -> i32 : i32 {
  %next = arith.addi %sum, %i : i32
  scf.yield %next : i32
}"""
HALVINGS = """\
%zero = arith.constant 0 : i32
%one = arith.constant 1 : i32
%left, %v = scf.while (%n = %x, %count = %zero) : (i32, i32) -> (i32, i32) {
  %goes_on = arith.cmpi ne, %n, %one : i32
  scf.condition(%goes_on) %n, %count : i32, i32
} do {
^bb0(%n: i32, %count: i32):
  %half = arith.shrui %n, %one : i32
  %next = arith.addi %count, %one : i32
  scf.yield %half, %next : i32, i32
}"""


def started_from(start, a, b):
    for column, row in zip(a.T, b, strict=True):
        start = start + np.outer(column, row)
    return start


def result_of(body, inputs, like):
    return outcome_of(function(body, inputs, [like]), *inputs).results[0]


@pytest.mark.parametrize("depth", [8, 200])
def test_a_sum_may_start_from_its_bias_but_not_drop_a_term(depth):
    a, b, bias = normal(16, depth), normal(depth, 32), 1000 * normal(16, 32)
    result = result_of(PRODUCT, [a, b, bias], bias)
    assert mismatch(started_from(bias, a, b), result) == ""
    assert mismatch(started_from(bias, a[:, 1:], b[1:]), result)


def test_whole_numbers_with_a_bias_stay_exact():
    inputs = [np.sign(normal(*x, dtype=np.float16)) for x in ((4, 300), (300, 8), (4, 8))]
    assert result_of(PRODUCT, inputs, inputs[2]).bound is None


def test_the_least_float_as_a_mask_swallows_the_sum_exactly():
    mask = np.full((4, 8), np.finfo(np.float32).min)
    result = result_of(PRODUCT, [normal(4, 16), normal(16, 8), mask], mask)
    assert mismatch(mask, result) == ""
    assert mismatch(np.nextafter(mask, 0), result)


def test_a_score_may_start_from_its_mask():
    q, k, v = normal(8, 128) / 8, normal(32, 128), normal(32, 16)
    mask = np.full((8, 32), -10000, np.float32)
    result = result_of(ATTENTION, [q, k, v, mask], normal(8, 16))

    def attended(scores):
        weights = np.exp(scores - scores.max(-1, keepdims=True))
        return weights @ v / weights.sum(-1, keepdims=True)

    assert mismatch(attended(started_from(mask, q, k.T)), result) == ""
    assert mismatch(attended(started_from(mask, q[:, 1:], k.T[1:])), result)


def test_each_element_has_its_own_count_of_turns():
    low, high = np.array([[0, 2, 5, 7], [4, 3, 5, 1]], np.int32)
    result = result_of(mapped(TRIANGLE, 2, "i32", "i32"), [low, high], low)
    assert result.values.tolist() == [6, 2, 0, 0]


def test_each_element_leaves_a_while_loop_in_its_own_time():
    x = np.array([1, 2, 9, 1000], np.int32)
    assert result_of(mapped(HALVINGS, 1, "i32", "i32"), [x], x).values.tolist() == [0, 1, 3, 9]
