"""Tensor types and function signatures, written as in MLIR."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, TypeVar

import numpy as np
from numpy.typing import NDArray

from .dtypes import ELEMENT_TYPES, ElementType
from .dynamic import factors_of, is_dynamic

Array = NDArray[Any]
Outputs = Literal["caller-owned", "allocated"]
T = TypeVar("T")

WEIGHTS_SCOPE = "model"
# The functions that are added to a module whose function changes globals. The first two read and
# write those globals. The third is for IREE's tools, which make one call in a process: it calls the
# function, and then reads them.
READ_STATE, WRITE_STATE, STATE_AFTER = (
    "ukbench_read_state",
    "ukbench_write_state",
    "ukbench_state_after",
)
# iree-benchmark-module resets nothing, so a position in a cache would run off its end. This calls
# the function, and leaves its positions as they were.
KEEPING_POSITIONS = "ukbench_keeping_positions"


@dataclass(frozen=True)
class TensorType:
    shape: tuple[int, ...]
    # The element type's name in MLIR.
    dtype: str

    @property
    def element(self) -> ElementType:
        return ELEMENT_TYPES[self.dtype]

    @property
    def numpy(self) -> np.dtype[Any]:
        return self.element.numpy

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.element.nbytes(self.size)

    def of(self, dtype: str) -> "TensorType":
        return TensorType(self.shape, dtype)

    @property
    def stored(self) -> "TensorType":
        """The type of an array that holds this tensor's buffer."""
        return TensorType((self.nbytes,), "ui8") if self.element.is_packed else self

    @property
    def shape_and_dtype(self) -> str:
        """The type in the form that IREE's tools take: `4x8xf32`."""
        return "x".join([*map(str, self.shape), self.element.tool_name])

    def __str__(self) -> str:
        sides = ("?" if is_dynamic(side) else str(side) for side in self.shape)
        return f"tensor<{'x'.join([*sides, self.dtype])}>"

    @property
    def sides(self) -> list[str]:
        """As operands. For a dynamic one, a template defines %size0, or a product: %size0_1x8."""
        return [size_name(side) if is_dynamic(side) else str(side) for side in self.shape]

    @property
    def dynamic_sides(self) -> list[str]:
        return [size_name(side) for side in self.shape if is_dynamic(side)]


def transposed(tensor: TensorType, order: Sequence[int]) -> TensorType:
    return TensorType(tuple(tensor.shape[i] for i in order), tensor.dtype)


def size_name(size: int) -> str:
    static, numbers = factors_of(size)
    return f"%size{'_'.join(map(str, numbers))}" + f"x{static}" * (static != 1)


@dataclass(frozen=True)
class Signature:
    """A function's inputs and results. Storage for caller-owned results follows the inputs."""

    inputs: tuple[TensorType, ...]
    results: tuple[TensorType, ...]
    outputs: Outputs = "caller-owned"
    # Maps each result that is an updated input to that input. A caller-owned one is written in
    # place, so it has no storage of its own.
    updates: Mapping[int, int] = field(default_factory=dict)
    function: str = "main"
    # The values of the scalar arguments, by their position among all arguments.
    scalars: Mapping[int, int | float] = field(default_factory=dict)
    # The IREE parameter archive of the first of `scopes`. Those of the others lie beside it.
    weights: str | None = None
    scopes: tuple[str, ...] = (WEIGHTS_SCOPE,)
    # The inputs that are no arguments, but parameters that are read when the module loads.
    constants: tuple[int, ...] = ()
    # The inputs that a call may write to, although they are not marked as a result's storage.
    overwritable: tuple[int, ...] = ()
    # How many of the last results were added so that they can be checked. They have no storage.
    added: int = 0
    # How many of those, again the last, are globals. READ_STATE returns them, not the function.
    state: int = 0
    # Whether the module has KEEPING_POSITIONS.
    has_positions: bool = False
    # What messages call a result, if not by its number.
    labels: Mapping[int, str] = field(default_factory=dict)

    @property
    def archives(self) -> dict[str, Path]:
        """The parameter archive of each scope."""
        if not self.weights:
            return {}
        first = Path(self.weights)
        return {x: first.with_stem(f"{first.stem}{i or ''}") for i, x in enumerate(self.scopes)}

    @property
    def repeatable_function(self) -> str:
        """What a tool can call again and again."""
        return KEEPING_POSITIONS if self.has_positions else self.function

    @property
    def checks(self) -> range:
        """The results that stand for check ops."""
        return range(len(self.results) - self.added, self.returned_count)

    @property
    def returned_count(self) -> int:
        return len(self.results) - self.state

    def arguments(self, tensors: Sequence[T]) -> list[T | int | float]:
        """Given an item for each tensor, leave out the constants and insert the scalars."""
        arguments: list[T | int | float] = [
            x for i, x in enumerate(tensors) if i not in self.constants
        ]
        for place, value in sorted(self.scalars.items()):
            arguments.insert(place, value)
        return arguments

    @property
    def has_f64(self) -> bool:
        return any("f64" in (x.dtype, x.element.part) for x in self.inputs + self.results)

    @property
    def stored_results(self) -> list[int]:
        """The results whose storage is an extra argument."""
        owned = range(len(self.results) - self.added) if self.outputs == "caller-owned" else ()
        return [index for index in owned if index not in self.updates]

    @property
    def in_place(self) -> Mapping[int, int]:
        return self.updates if self.outputs == "caller-owned" else {}

    @property
    def nbytes(self) -> int:
        return sum(tensor.nbytes for tensor in self.inputs + self.results)
