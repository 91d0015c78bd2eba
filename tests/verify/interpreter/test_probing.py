"""Generated inputs suit their use."""

import numpy as np
import pytest

from support.interpreting import function, mapped, normal, outcome_of
from ukbench.core.dtypes import element_of
from ukbench.core.tensors import TensorType
from ukbench.verify.domains import Domain, generated
from ukbench.verify.interpreter.calls import Call
from ukbench.verify.interpreter.probing import probe
from ukbench.verify.interpreter.reading import read_program

COUNT = 400


def drawn(text, *arrays):
    """Inputs of these arrays' types, on which the program's results are all defined."""
    domains = probe(read_program(text.encode(), "test"), Call("main", arrays), range(len(arrays)))
    rng, types = (
        np.random.default_rng(0),
        [TensorType(x.shape, element_of(x.dtype).name) for x in arrays],
    )
    inputs = [generated(x, domains.get(i, Domain()), "real", rng) for i, x in enumerate(types)]
    for result in outcome_of(text, *inputs).results:
        assert result.undefined == ""
        assert np.isfinite(result.values).all()
    return inputs


def lookup(index):
    return mapped(
        "%x0 = arith.index_cast %x : i32 to index\n%k = arith.constant 16 : index\n"
        f"{index}\n%v = tensor.extract %b[%i, %j] : !b",
        elements="i32",
    )


ZERO = "%j = arith.constant 0 : index\n"


@pytest.mark.parametrize(
    ("index", "low", "high"),
    [
        (ZERO + "%i = arith.addi %x0, %j : index", 0, 99),
        (ZERO + "%i = arith.addi %x0, %k : index", 0, 83),
        (ZERO + "%i = arith.subi %x0, %k : index", 16, 115),
        (ZERO + "%i = arith.muli %x0, %k : index", 0, 6),
        (ZERO + "%i = arith.muli %x0, %x0 : index", 0, 9),
        (ZERO + "%i = arith.minui %x0, %k : index", 0, 99),
        ("%i = arith.divui %x0, %k : index\n%j = arith.remui %x0, %k : index", 0, 1599),
    ],
    ids=["plain", "raised", "lowered", "strided", "squared", "clamped", "paged"],
)
def test_an_index_spans_its_table_and_stays_inside(index, low, high):
    arrays = np.zeros(COUNT, np.int32), normal(100, 16)
    indices, _ = drawn(function(lookup(index), arrays, [normal(COUNT)]), *arrays)
    assert (indices.min(), indices.max()) == (low, high)


def test_each_column_of_a_scatters_indices_has_its_own_range_and_no_row_repeats():
    arrays = normal(70), np.zeros((70, 2), np.int64), normal(3, 25)
    body = (
        "%r = iree_linalg_ext.scatter dimension_map = [0, 1] unique_indices(true) "
        "ins(%a, %b : !a, !b) outs(%c : !c) {\n^bb0(%x: f32, %y: f32):\n"
        "iree_linalg_ext.yield %x : f32\n} -> !r"
    )
    _, indices, _ = drawn(function(body, arrays, arrays[2:]), *arrays)
    assert (indices.max(0).tolist(), len(np.unique(indices, axis=0))) == ([2, 24], 70)


def test_a_slices_offset_leaves_room_for_the_slice():
    arrays = np.zeros((), np.int64), normal(9)
    body = (
        "%n = tensor.extract %a[] : !a\n%i = arith.index_cast %n : i64 to index\n"
        "%r = tensor.extract_slice %b[%i] [4] [1] : !b to !r"
    )
    program = read_program(function(body, arrays, [normal(4)]).encode(), "test")
    domain = probe(program, Call("main", arrays), [0])[0]
    assert (domain.low, domain.high) == (0, 5)


def test_divisors_shifts_and_packed_words():
    arrays = np.zeros(4000, np.int8), np.zeros(4000, np.int32), np.zeros(4000, np.int32)
    body = "%r = arith.divsi %a, %a : !a\n%s = arith.shrui %b, %c : !b"
    divisors, words, shifts = drawn(function(body, arrays, arrays[:2]), *arrays)
    assert (divisors.min(), shifts.min(), shifts.max(), words.max() > 2**30) == (1, 0, 31, True)


def test_only_the_floats_under_a_root_are_made_positive():
    arrays = normal(COUNT), normal(COUNT, seed=1), normal(COUNT, seed=2)
    body = (
        "%root = math.rsqrt %a : !a\n%square = arith.mulf %b, %b : !a\n"
        "%r = arith.mulf %root, %b : !a\n"
        "%s = math.log %square : !a\n%t = math.acos %c : !a"
    )
    variance, signed, cosine = drawn(function(body, arrays, arrays), *arrays)
    assert variance.min() > 0 > signed.min()
    assert -1 < cosine.min() < 0 < cosine.max() < 1
