"""Element types, tensor types and function signatures, spelled as MLIR spells them."""

import math
from dataclasses import dataclass
from typing import Any, Literal

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Outputs = Literal["caller-owned", "allocated"]

DTYPES: dict[str, np.dtype[Any]] = {
    "f32": np.dtype(np.float32),
    "bf16": np.dtype(ml_dtypes.bfloat16),
    "f16": np.dtype(np.float16),
    "i8": np.dtype(np.int8),
    "i32": np.dtype(np.int32),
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
}


def is_integer(dtype: str) -> bool:
    return DTYPES[dtype].kind == "i"


@dataclass(frozen=True)
class TensorType:
    shape: tuple[int, ...]
    dtype: str

    @property
    def numpy(self) -> np.dtype[Any]:
        return DTYPES[self.dtype]

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.numpy.itemsize

    @property
    def spelling(self) -> str:
        """As IREE's tools take it: `4x8xf32`."""
        return "x".join([*map(str, self.shape), self.dtype])

    def __str__(self) -> str:
        return f"tensor<{self.spelling}>"


@dataclass(frozen=True)
class Signature:
    """What `main` takes and gives. Caller-owned results are passed after the inputs."""

    inputs: tuple[TensorType, ...]
    results: tuple[TensorType, ...]
    outputs: Outputs = "caller-owned"

    @property
    def nbytes(self) -> int:
        return sum(tensor.nbytes for tensor in self.inputs + self.results)
