import math
import subprocess
import sys

import iree.runtime
import ml_dtypes
import numpy as np
import pytest
from iree.compiler import ir

from ukbench.core.buffers import to_buffer, widened
from ukbench.core.dtypes import DTYPE_ALIASES, ELEMENT_TYPES
from ukbench.core.tensors import Signature, TensorType
from ukbench.verify.checking import compare, poison
from ukbench.verify.datasets import map_tensor, write_tensor
from ukbench.workloads.base import Expected
from ukbench.workloads.fills import real_values


def each_of(elements):
    return pytest.mark.parametrize("element", list(elements), ids=lambda each: each.name)


every_type = each_of(ELEMENT_TYPES.values())
every_float = each_of(each for each in ELEMENT_TYPES.values() if each.is_float)


@every_type
def test_an_entry_agrees_with_mlir(element):
    with ir.Context():
        parsed = ir.Type.parse(element.name)
        if element.part:
            assert (str(parsed), str(parsed.element_type)) == (element.name, element.part)
            assert 2 * parsed.element_type.width == element.bits
            return
        assert (str(parsed), parsed.width) == (element.name, element.bits)
        assert isinstance(parsed, ir.IntegerType) == element.is_integer
        assert ir.Type.parse(element.storage_name).width == element.storage_bits
        ir.Attribute.parse(f"{element.zero_literal} : {element.name}")


@every_type
def test_an_entry_agrees_with_irees_runtime(element):
    hal_type = getattr(iree.runtime.HalElementType, element.hal_name)
    # The low byte of an iree_hal_element_type_t is its number of bits.
    assert int(hal_type) & 0xFF == max(element.storage_bits, 4)
    assert ("FLOAT" in element.hal_name) == element.is_float
    assert element.hal_name.startswith("UINT") == (element.kind == "unsigned")


@every_type
def test_an_entry_agrees_with_numpy(element):
    assert element.numpy.name == element.numpy_name
    assert element.numpy.itemsize == element.nbytes(1)
    assert element.from_ml_dtypes == (not hasattr(np, element.numpy_name))
    if element.kind in ("signed", "unsigned"):
        limits = ml_dtypes.iinfo(element.numpy)
        assert (limits.bits, limits.min < 0) == (element.bits, element.kind == "signed")


@every_float
def test_a_float_has_the_precision_and_range_of_its_numpy_type(element):
    limits = ml_dtypes.finfo(element.numpy)
    assert element.unit_roundoff == float(limits.eps) / 2
    assert element.smallest_normal == float(limits.smallest_normal)
    assert element.unit_roundoff < element.tolerance < 1


@every_type
def test_an_entry_names_only_types_of_the_table(element):
    for name in element.accumulators:
        assert ELEMENT_TYPES[name].bits >= element.bits
    for name in element.narrows_to:
        assert ELEMENT_TYPES[name].bits < element.bits


def test_no_name_stands_for_two_types():
    aliases = [alias for each in ELEMENT_TYPES.values() for alias in each.aliases]
    assert sorted(aliases) == sorted(DTYPE_ALIASES.keys() - ELEMENT_TYPES.keys())


def test_a_boolean_takes_a_byte():
    assert TensorType((3, 5), "i1").nbytes == 15


def test_a_type_narrower_than_a_byte_is_packed():
    weights, odd = TensorType((64, 32), "i4"), TensorType((3, 5), "i4")
    assert (weights.nbytes, odd.nbytes) == (1024, 8)
    assert Signature((weights, odd), (odd.of("f32"),)).nbytes == 1024 + 8 + 60
    assert ELEMENT_TYPES["i4"].count_in(64) == 128
    values = np.array([1, -2, 7], ELEMENT_TYPES["i4"].numpy)
    assert to_buffer(values).tolist() == [0xE1, 0x07]


@every_type
@pytest.mark.parametrize("shape", [(), (0, 3), (3, 5)])
def test_values_survive_a_file_and_a_changed_one_is_wrong(element, shape, tmp_path):
    tensor = TensorType(shape, element.name)
    values = np.asarray(real_values(tensor, np.random.default_rng(0)))
    write_tensor(tmp_path / "raw", values)
    assert (tmp_path / "raw").stat().st_size == tensor.nbytes
    read, expected = map_tensor(tmp_path / "raw", tensor), Expected(widened(values))
    assert not compare(read, expected).mismatch
    poison(poisoned := np.empty_like(values), expected)
    assert bool(compare(poisoned, expected).mismatch) == bool(tensor.size)


def test_a_float_without_infinity_overflows_to_nan():
    fp8, expected = ELEMENT_TYPES["f8E4M3FN"].numpy, Expected(np.array([460.0]), np.array([10.0]))
    verdicts = [compare(np.array([x], fp8), expected).mismatch for x in (448, np.nan, 416)]
    assert [*map(bool, verdicts)] == [False, False, True]


def test_bit_patterns_are_those_that_mlir_takes():
    assert ELEMENT_TYPES["bf16"].bit_pattern(-math.inf) == 0xFF80
    assert ELEMENT_TYPES["f16"].bit_pattern(math.nan) == 0x7E00


def test_sizes_do_not_import_ml_dtypes():
    program = (
        "import sys; from ukbench.core.tensors import TensorType; "
        "assert TensorType((4,), 'bf16').nbytes == 8; assert 'ml_dtypes' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
