"""The error bound, against a model of how tensor cores sum.

The model follows the figures of microsoft/MMA-Sim (c785138, simulator/nv_ptx.py): a group of
products and the sum so far are cut to so many bits below the largest, added, and cut to an f32.
"""

from pathlib import Path

import numpy as np
import pytest

import ukbench
from support import full
from support.interpreting import function, normal
from ukbench.importing.opening import open_case
from ukbench.toolchain.context import Settings, open_context
from ukbench.verify.checking import compare

# The terms in a group, and the bits kept after the point.
CHIPS = {"A100": (8, 24), "H100": (16, 25)}


def cut(values, exponents, bits):
    return np.ldexp(np.trunc(np.ldexp(values, bits - exponents)), exponents - bits)


def exponent(values):
    return np.where(values == 0, -200, np.frexp(values)[1] - 1)


def tensor_core_product(a, b, chip):
    (group, bits), a, b = CHIPS[chip], a.astype(float), b.astype(float)
    total = np.zeros((len(a), b.shape[1]))
    for k in range(0, len(b), group):
        left, right = a.T[k : k + group, :, None], b[k : k + group, None]
        top = np.maximum((exponent(left) + exponent(right)).max(0), exponent(total))
        total = cut(left * right, top, bits).sum(0) + cut(total, top, bits)
        total = cut(total, exponent(total), 23)
    return total.astype(np.float32)


@pytest.fixture(scope="module")
def long_sums():
    op = ukbench.parse_case("matmul M=16 N=16 K=57344 dtype=f16").workload
    inputs = op.inputs("real", np.random.default_rng(0))
    return op, inputs, op.tensor_core_reference(inputs, "real")[0]


@pytest.mark.parametrize("chip", ["A100", full("H100")])
def test_it_holds_tensor_cores_with_room_to_spare(chip, long_sums):
    op, inputs, expected = long_sums
    result = tensor_core_product(*inputs, chip)
    # The bound for rounding to nearest does not.
    assert chip != "A100" or compare(result, op.reference(inputs, "real")[0]).mismatch
    assert (np.abs(result - expected.values) / expected.bound).max() < 0.5


@pytest.mark.parametrize("chip", ["A100", full("H100")])
def test_a_files_bound_holds_terms_of_one_sign_and_of_both(chip):
    a, b = np.abs(normal(4, 8192, dtype="f2")), normal(8192, 4, dtype="f2")
    b[:, :2] = np.abs(b[:, :2])
    body = """%zero = arith.constant dense<0.0> : !r
        %r = linalg.matmul ins(%a, %b : !a, !b) outs(%zero : !r) -> !r"""
    Path("a.mlir").write_text(function(body, [a, b], [result := tensor_core_product(a, b, chip)]))
    with open_context(Settings()) as context:
        program = open_case(ukbench.parse_case("a.mlir"), (), Path(), context)
        (expected,) = program.tensor_core_reference([a, b], "given")
    assert compare(result, expected).mismatch == ""
    assert compare(tensor_core_product(a[:, 8:], b[8:], chip), expected).mismatch


def test_it_still_catches_a_dropped_term_narrow_sums_and_narrowed_inputs(long_sums):
    _, (a, b), expected = long_sums
    wide_a, wide_b = a.astype(np.float32), b.astype(np.float32)
    narrow = np.zeros((16, 16), np.float16)
    for k in range(0, len(b), 64):
        narrow += wide_a[:, k : k + 64] @ wide_b[k : k + 64]
    as_bf16 = wide_a.astype("bfloat16").astype(np.float32)
    faults = (wide_a[:, 1:] @ wide_b[1:], narrow.astype(np.float32), as_bf16 @ wide_b)
    assert all(compare(each, expected).mismatch for each in faults)
    assert compare(wide_a @ wide_b, expected).mismatch == ""


def test_f32_keeps_the_bound_for_rounding_to_nearest():
    op = ukbench.parse_case("matmul M=2 N=2 K=64 dtype=f32").workload
    inputs = op.inputs("real", np.random.default_rng(0))
    bounds = (x(inputs, "real")[0].bound for x in (op.reference, op.tensor_core_reference))
    assert np.array_equal(*bounds)
