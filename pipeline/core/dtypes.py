"""The element types of tensors: one table entry for each, from which the rest is derived.

Case parameters, stored files and `TensorType.dtype` hold a type's MLIR name, such as "bf16".
An entry lets users' programs take and return the type. It does not claim that a ukernel can
compute with it: each op and each planner lists the types that it supports.
"""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from .sizes import ceil_div


@dataclass(frozen=True)
class ElementType:
    # The name in MLIR.
    name: str
    bits: int
    kind: Literal["float", "signed", "unsigned", "bool", "complex"]
    # The name in NumPy or ml_dtypes, and in PyTorch.
    numpy_name: str
    # A member of IREE's HalElementType of the same kind, and of the same width if there is one.
    hal_name: str
    # Other names that users may type.
    aliases: tuple[str, ...] = ()
    # Whether NumPy lacks the type, so that it comes from the ml_dtypes package.
    from_ml_dtypes: bool = False
    # The C type with the same arithmetic, if standard C has one.
    c_name: str | None = None
    # The types that a matmul of this type may accumulate in, the default first. A type with none
    # cannot be an operand of the matmul op.
    accumulators: tuple[str, ...] = ()
    # The narrower types that a matmul may convert an accumulator of this type to.
    narrows_to: tuple[str, ...] = ()
    # A float's significand bits, including the implicit one.
    precision: int | None = None
    # A float's smallest normal value is 2 to this power.
    min_exponent: int | None = None
    # The relative error allowed to a program that rounds to this float, if no bound is derived.
    # docs/your-own.md has the reasoning.
    tolerance: float | None = None

    # The type of a complex number's real and imaginary parts.
    part: str | None = None

    @property
    def is_float(self) -> bool:
        return self.kind == "float"

    @property
    def is_integer(self) -> bool:
        """Booleans count as integers, as they do in MLIR."""
        return self.kind in ("signed", "unsigned", "bool")

    @property
    def storage_bits(self) -> int:
        """The bits that one element takes in a buffer. IREE stores a boolean as a byte."""
        return 8 if self.kind == "bool" else self.bits

    @property
    def is_packed(self) -> bool:
        """Whether a buffer holds several in a byte. An array still has a byte for each."""
        return self.storage_bits < 8

    @property
    def tool_name(self) -> str:
        """The name that IREE's tools take."""
        return f"cf{self.bits}" if self.part else self.name

    @property
    def storage_name(self) -> str:
        """The MLIR element type of a memref that holds this type."""
        return f"i{self.storage_bits}" if self.kind == "bool" else self.name

    def nbytes(self, count: int) -> int:
        """The bytes that `count` densely packed elements take, rounded up to a whole byte."""
        return ceil_div(count * self.storage_bits, 8)

    def count_in(self, nbytes: int) -> int:
        """How many whole elements fit in `nbytes`."""
        return nbytes * 8 // self.storage_bits

    @property
    def numpy(self) -> np.dtype[Any]:
        if not self.from_ml_dtypes:
            return np.dtype(self.numpy_name)
        # Importing it takes a second, which every child process would otherwise pay.
        import ml_dtypes

        dtype: np.dtype[Any] = np.dtype(getattr(ml_dtypes, self.numpy_name))
        return dtype

    @property
    def unit_roundoff(self) -> float:
        """The largest relative error of rounding to the nearest value of this float."""
        assert self.precision is not None, f"{self.name} is not a float"
        return 2.0**-self.precision

    @property
    def smallest_normal(self) -> float:
        assert self.min_exponent is not None, f"{self.name} is not a float"
        return 2.0**self.min_exponent

    @property
    def zero_literal(self) -> str:
        """Zero as MLIR's arith.constant takes it."""
        return "0" if self.is_integer else "0.0"

    def bit_pattern(self, value: float | str) -> int:
        """The encoding of a value. MLIR can write NaN and the infinities only this way."""
        return int(np.array(float(value), self.numpy).view(f"u{self.numpy.itemsize}"))


def _fp8(name: str, numpy: str, hal: str, precision: int, min_exponent: int) -> ElementType:
    return ElementType(
        name,
        8,
        "float",
        f"float8_{numpy}",
        f"FLOAT_8_{hal}",
        from_ml_dtypes=True,
        precision=precision,
        min_exponent=min_exponent,
        tolerance=1.5 * 2.0**-precision,
    )


# Messages list the types in this order.
_TABLE = (
    ElementType(
        "f32",
        32,
        "float",
        "float32",
        "FLOAT_32",
        aliases=("float32", "fp32", "float"),
        c_name="float",
        accumulators=("f32",),
        narrows_to=("bf16", "f16"),
        precision=24,
        min_exponent=-126,
        tolerance=1e-4,
    ),
    ElementType(
        "bf16",
        16,
        "float",
        "bfloat16",
        "BFLOAT_16",
        aliases=("bfloat16", "bfloat"),
        from_ml_dtypes=True,
        accumulators=("f32",),
        precision=8,
        min_exponent=-126,
        tolerance=3e-2,
    ),
    ElementType(
        "f16",
        16,
        "float",
        "float16",
        "FLOAT_16",
        aliases=("float16", "fp16", "half"),
        accumulators=("f32", "f16"),
        precision=11,
        min_exponent=-14,
        tolerance=5e-3,
    ),
    ElementType(
        "i8", 8, "signed", "int8", "INT_8", ("int8", "s8"), c_name="int8_t", accumulators=("i32",)
    ),
    ElementType(
        "i32",
        32,
        "signed",
        "int32",
        "INT_32",
        aliases=("int32", "s32"),
        c_name="int32_t",
        accumulators=("i32",),
        narrows_to=("i8",),
    ),
    ElementType(
        "f64",
        64,
        "float",
        "float64",
        "FLOAT_64",
        aliases=("float64", "fp64", "double"),
        c_name="double",
        precision=53,
        min_exponent=-1022,
        tolerance=1e-10,
    ),
    ElementType("i1", 1, "bool", "bool", "BOOL_8", ("bool",)),
    ElementType("i16", 16, "signed", "int16", "INT_16", ("int16",), c_name="int16_t"),
    ElementType("i64", 64, "signed", "int64", "INT_64", ("int64",), c_name="int64_t"),
    ElementType("ui8", 8, "unsigned", "uint8", "UINT_8", ("uint8",), c_name="uint8_t"),
    ElementType("ui16", 16, "unsigned", "uint16", "UINT_16", c_name="uint16_t"),
    ElementType("ui32", 32, "unsigned", "uint32", "UINT_32", c_name="uint32_t"),
    ElementType("ui64", 64, "unsigned", "uint64", "UINT_64", c_name="uint64_t"),
    _fp8("f8E4M3FN", "e4m3fn", "E4M3_FN", 4, -6),
    _fp8("f8E5M2", "e5m2", "E5M2", 3, -14),
    _fp8("f8E4M3FNUZ", "e4m3fnuz", "E4M3_FNUZ", 4, -7),
    _fp8("f8E5M2FNUZ", "e5m2fnuz", "E5M2_FNUZ", 3, -15),
    _fp8("f8E8M0FNU", "e8m0fnu", "E8M0_FNU", 1, -127),
    ElementType("i4", 4, "signed", "int4", "INT_4", from_ml_dtypes=True),
    ElementType("ui4", 4, "unsigned", "uint4", "UINT_4", from_ml_dtypes=True),
    ElementType("i2", 2, "signed", "int2", "INT_4", from_ml_dtypes=True),
    ElementType("ui2", 2, "unsigned", "uint2", "UINT_4", from_ml_dtypes=True),
    ElementType("complex<f32>", 64, "complex", "complex64", "COMPLEX_64", part="f32"),
    ElementType("complex<f64>", 128, "complex", "complex128", "COMPLEX_128", part="f64"),
)

ELEMENT_TYPES = {each.name: each for each in _TABLE}
DTYPE_ALIASES = {alias: each.name for each in _TABLE for alias in each.aliases}
BOOL = "i1"
_BY_NUMPY_NAME = {each.numpy_name: each for each in _TABLE}


def element_of(dtype: np.dtype[Any]) -> ElementType:
    """The entry for an array's type."""
    return _BY_NUMPY_NAME[dtype.name]
