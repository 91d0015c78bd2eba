"""Element types, tensor types and function signatures, spelled as MLIR spells them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypeVar

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Outputs = Literal["caller-owned", "allocated"]
T = TypeVar("T")

WEIGHTS_SCOPE = "model"

# The types that matmul and attention compute in, each with its name in NumPy.
DTYPES = {"f32": "float32", "bf16": "bfloat16", "f16": "float16", "i8": "int8", "i32": "int32"}

# IREE stores it as one byte, as NumPy does.
BOOL = "i1"

# Every type that an input or a result may have.
ELEMENT_TYPES = {
    **DTYPES,
    "f64": "float64",
    BOOL: "bool",
    **{f"i{bits}": f"int{bits}" for bits in (16, 64)},
    **{f"ui{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
}

DTYPE_ALIASES = {
    "float32": "f32",
    "fp32": "f32",
    "float": "f32",
    "bfloat16": "bf16",
    "bfloat": "bf16",
    "float16": "f16",
    "fp16": "f16",
    "half": "f16",
    "int8": "i8",
    "s8": "i8",
    "int32": "i32",
    "s32": "i32",
    "float64": "f64",
    "fp64": "f64",
    "double": "f64",
    "bool": BOOL,
    "int16": "i16",
    "int64": "i64",
    "uint8": "ui8",
}


def is_integer(dtype: str) -> bool:
    return dtype.startswith(("i", "ui"))


def numpy_dtype(dtype: str) -> np.dtype[Any]:
    if dtype != "bf16":
        return np.dtype(ELEMENT_TYPES[dtype])
    # Importing it takes a second, which every child process would otherwise pay.
    import ml_dtypes

    bfloat16: np.dtype[Any] = np.dtype(ml_dtypes.bfloat16)
    return bfloat16


def is_bf16(array: Array) -> bool:
    return bool(array.dtype.type.__name__ == DTYPES["bf16"])


def smallest_normal(dtype: str) -> float:
    # bf16 has the exponents of f32.
    return float(np.finfo(ELEMENT_TYPES["f32" if dtype == "bf16" else dtype]).smallest_normal)


def unit_roundoff(dtype: str) -> float:
    """The largest relative error of rounding to nearest."""
    return {"f32": 2.0**-24, "f16": 2.0**-11, "bf16": 2.0**-8}[dtype]


@dataclass(frozen=True)
class TensorType:
    shape: tuple[int, ...]
    dtype: str

    @property
    def numpy(self) -> np.dtype[Any]:
        return numpy_dtype(self.dtype)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.numpy.itemsize

    def of(self, dtype: str) -> "TensorType":
        return TensorType(self.shape, dtype)

    @property
    def shape_and_dtype(self) -> str:
        """As IREE's tools take it: `4x8xf32`."""
        return "x".join([*map(str, self.shape), self.dtype])

    def __str__(self) -> str:
        return f"tensor<{self.shape_and_dtype}>"


@dataclass(frozen=True)
class Signature:
    """What a function takes and gives. Storage for caller-owned results follows the inputs."""

    inputs: tuple[TensorType, ...]
    results: tuple[TensorType, ...]
    outputs: Outputs = "caller-owned"
    # Results that are a new value of an input, each with that input. A caller-owned one is
    # written in place, so it has no storage of its own.
    updates: Mapping[int, int] = field(default_factory=dict)
    function: str = "main"
    # The arguments that are no tensors, by their place among all arguments.
    scalars: Mapping[int, int | float] = field(default_factory=dict)
    # An archive of IREE's, from which the module loads the parameters of WEIGHTS_SCOPE.
    weights: str | None = None

    def with_scalars(self, tensors: Sequence[T]) -> list[T | int | float]:
        """All arguments in their order, given something for each tensor among them."""
        arguments: list[T | int | float] = [*tensors]
        for place, value in sorted(self.scalars.items()):
            arguments.insert(place, value)
        return arguments

    @property
    def has_f64(self) -> bool:
        return any(tensor.dtype == "f64" for tensor in self.inputs + self.results)

    @property
    def stored_results(self) -> list[int]:
        """The results whose storage is an extra argument."""
        owned = range(len(self.results)) if self.outputs == "caller-owned" else ()
        return [index for index in owned if index not in self.updates]

    @property
    def in_place(self) -> Mapping[int, int]:
        return self.updates if self.outputs == "caller-owned" else {}

    @property
    def nbytes(self) -> int:
        return sum(tensor.nbytes for tensor in self.inputs + self.results)
