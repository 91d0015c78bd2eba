"""The bound passes every right way to compute a program, and fails the wrong ones."""

import ml_dtypes
import numpy as np
import pytest

from support import CHECKOUT
from support.interpreting import function, mapped, mismatch, normal, outcome_of

SAMPLES = CHECKOUT / "tests/importing/samples"
MATMUL = (
    "%zeros = arith.constant dense<0.0> : !r\n"
    "%r = linalg.matmul ins(%a, %b : !a, !b) outs(%zeros : !r) -> !r"
)


def result_of(body, inputs, like):
    return outcome_of(function(body, inputs, [like]), *inputs).results[0]


def summed_in_turn(a, b):
    return np.cumsum(a[:, :, None] * b, axis=1, dtype=a.dtype)[:, -1]


def climbing(*shape):
    """The first half is positive and the second negative, so partial sums far exceed the sum."""
    return np.abs(normal(*shape)) * np.where(np.arange(shape[-1]) < shape[-1] // 2, 1, -1)


@pytest.mark.parametrize("dtype", [np.float32, np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize(
    "data",
    [
        (normal(8, 4096), normal(4096, 8)),
        (np.abs(normal(8, 4096)), np.abs(normal(4096, 8))),
        (np.full((8, 4096), 0.1), np.full((4096, 8), 0.3)),
        (climbing(8, 4096), np.abs(normal(4096, 8))),
    ],
    ids=["signed", "positive", "equal", "climbing"],
)
def test_a_sum_may_be_taken_in_any_order_and_in_a_wider_type(dtype, data):
    a, b = (each.astype(dtype) for each in data)
    wide = (a.astype(float) @ b.astype(float)).astype(dtype)
    result = result_of(MATMUL, [a, b], wide)
    for output in (wide, summed_in_turn(a, b), summed_in_turn(a[:, ::-1], b[::-1])):
        assert mismatch(output, result) == ""


def test_a_dropped_term_and_narrowed_operands_fail():
    a, b = normal(8, 4096), normal(4096, 8)
    result = result_of(MATMUL, [a, b], a @ b)
    assert mismatch(a[:, 1:] @ b[1:], result).startswith("6")
    assert mismatch(a.astype(np.float16).astype(np.float32) @ b, result)


def test_sums_of_small_whole_numbers_are_exact_even_in_f16():
    a, b = (np.sign(normal(*shape)).astype(np.float16) for shape in ((8, 1280), (1280, 8)))
    result = result_of(MATMUL, [a, b], a @ b)
    assert (result.bound, mismatch(summed_in_turn(a, b), result)) == (None, "")


def test_a_value_at_a_step_may_go_either_way_but_no_other():
    a, b = normal(192, 512), normal(512, 256)
    (result,) = outcome_of(
        (SAMPLES / "requantised.mlir").read_text().replace("@requantised", "@main"), a, b
    ).results
    assert mismatch(np.rint(4 * (a @ b)) / 4, result) == ""
    assert 0 < np.mean(result.bound > 0) < 0.01
    assert mismatch(np.rint(4 * (a[:, 1:] @ b[1:])) / 4, result)
    assert mismatch(np.floor(4 * (a @ b)) / 4, result)


def test_an_edge_carries_into_integers_and_booleans():
    x, y = np.float32([1 / 3, 0.4, 0.3]), np.float32([3, 3, 3])
    product = "%p = arith.mulf %x, %y : f32\n"
    to_integer = mapped(product + "%v = arith.fptosi %p : f32 to i8", 2, result="i8")
    result = result_of(to_integer, [x, y], np.int8(x))
    assert (result.values.tolist(), result.bound.tolist()) == ([1, 1, 0], [1, 0, 0])
    above = product + "%one = arith.constant 1.0 : f32\n%v = arith.cmpf ogt, %p, %one : f32"
    result = result_of(mapped(above, 2, result="i1"), [x, y], x > 0)
    assert [
        bool(mismatch(np.array(each, bool), result)) for each in ([0, 1, 0], [1, 1, 0], [0, 0, 0])
    ] == [False, False, True]


@pytest.mark.parametrize(("name", "dtype"), [("f32", np.float32), ("bf16", ml_dtypes.bfloat16)])
def test_a_product_may_be_rounded_or_fused(name, dtype):
    x, y = normal(4000, dtype=dtype), normal(4000, dtype=dtype, seed=1)
    z = -(x * y)
    body = f"%p = arith.mulf %x, %y : {name}\n%v = arith.addf %p, %z : {name}"
    result = result_of(mapped(body, 3, name, name), [x, y, z], x)
    fused = (x.astype(float) * y.astype(float) + z.astype(float)).astype(dtype)
    assert mismatch(x * y + z, result) == mismatch(fused, result) == ""
    assert mismatch(4 * fused.astype(np.float32), result)


def test_a_subnormal_may_be_flushed_in_f16_but_not_in_fp8():
    def trip(name):
        body = f"%q = arith.truncf %x : f32 to {name}\n%v = arith.extf %q : {name} to f32"
        return result_of(mapped(body), [x], x)

    x = np.float32([3e-5, 1])
    assert mismatch(np.float32([0, 1]), trip("f16")) == ""
    x = np.float32([0.0061, 1.05])
    assert mismatch(np.float32([3 / 512, 1]), trip("f8E4M3FN")) == ""
    assert mismatch(np.float32([0, 1]), trip("f8E4M3FN")).startswith("1 of 2")
    assert mismatch(x, trip("f8E4M3FN")).startswith("2 of 2")


@pytest.mark.parametrize(("name", "dtype"), [("f32", np.float32), ("bf16", ml_dtypes.bfloat16)])
def test_masked_values_do_not_widen_the_bound_of_the_others(name, dtype):
    s = normal(4096, dtype=dtype)
    mask = np.where(np.arange(4096) % 8, -10000, 0).astype(dtype)
    body = f"%h = arith.constant 0.5 : {name}\n%p = arith.mulf %x, %h : {name}\n"
    result = result_of(
        mapped(f"{body}%v = arith.addf %p, %y : {name}", 2, name, name), [s, mask], s
    )
    assert mismatch(dtype(0.5) * s + mask, result) == ""
    assert mismatch(np.where(mask == 0, dtype(-0.25), dtype(0.5)) * s + mask, result).startswith(
        "512"
    )


def layers(count):
    step = (
        "%p{0} = linalg.matmul ins(%x{0}, %b : !a, !b) outs(%zeros : !a) -> !a\n"
        "%x{1} = math.tanh %p{0} : !a\n"
    )
    steps = "".join(step.format(index, index + 1) for index in range(count))
    return f"%zeros = arith.constant dense<0.0> : !a\n%x0 = arith.addf %a, %zeros : !a\n{steps}"


@pytest.mark.parametrize("count", [1, 4, 24])
def test_a_deep_model_is_bounded_by_its_spread(count):
    x, weights = normal(16, 128), normal(128, 128) / np.float32(11)
    text = function(f"{layers(count)}%r = arith.negf %x{count} : !a", [x, weights], [x])
    outcome = outcome_of(text, x, weights)
    right = wrong = x
    for index in range(count):
        first = int(index == 0)
        right = np.tanh(summed_in_turn(right, weights))
        wrong = np.tanh(wrong[:, first:] @ weights[first:])
    assert outcome.uses_spread == (count > 1)
    assert (mismatch(-right, outcome.results[0]), outcome.results[0].bound.max() < 1e-3) == (
        "",
        True,
    )
    assert mismatch(-wrong, outcome.results[0])


def test_a_deep_models_discrete_result_is_still_checked():
    x, weights = normal(16, 128), normal(128, 128) / np.float32(11)
    body = f"{layers(12)}%r = arith.cmpf ogt, %x12, %zeros : !a"
    result = result_of(body, [x, weights], x > 0)
    for _ in range(12):
        x = np.tanh(x @ weights)
    assert mismatch(x > 0, result) == ""
    assert result.bound is None or np.mean(result.bound > 0) < 0.01


def test_only_what_reaches_a_result_is_undefined():
    x = normal(4)
    half = "%e = tensor.empty() : !r\n%r = tensor.insert_slice %a into %e[0] [4] [1] : !a into !r"
    result = result_of(half, [x], normal(8))
    assert (result.undefined, mismatch(np.append(x, x * np.nan), result)) == ("", "")
    assert mismatch(np.append(-x, x), result).startswith("4 of 8")
    assert "nothing writes it" in result_of("%r = tensor.empty() : !r", [], x).undefined
    whole = np.arange(4, dtype=np.int32)
    quotient = result_of("%r = arith.divsi %a, %a : !a", [whole], whole)
    assert quotient.undefined == "arith.divsi at line 4 divides by zero"
    guarded = (
        "%q = arith.divsi %a, %a : !a\n%zero = arith.constant dense<0> : !a\n"
        "%c = arith.cmpi eq, %a, %zero : !a\n%r = arith.select %c, %a, %q : tensor<4xi1>, !a"
    )
    result = result_of(guarded, [whole], whole)
    assert (result.undefined, result.values.tolist(), result.bound) == ("", [0, 1, 1, 1], None)
