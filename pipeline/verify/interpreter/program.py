"""A module as plain data, which can be stored and run without MLIR's bindings."""

import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any, Literal

import numpy as np

from ...core.tensors import Array

# PyTorch's attention, as an op of no dialect, which the input conversion therefore leaves alone.
KEPT_ATTENTION = "ukbench.scaled_dot_product_attention"


class LackingError(Exception):
    """The program holds something that the interpreter has no rule for."""


@dataclass(frozen=True)
class Element:
    """Any scalar type of MLIR. Those that a function may take are listed in core.dtypes."""

    kind: Literal["float", "integer", "complex"]
    bits: int
    # For a float or a complex type, its name in NumPy or ml_dtypes.
    numpy_name: str = ""

    @property
    def numpy(self) -> np.dtype[Any]:
        if self.kind != "integer":
            return _float_type(self.numpy_name)
        size = next(size for size in (1, 2, 4, 8) if 8 * size >= self.bits)
        return np.dtype(bool if self.bits == 1 else f"i{size}")

    @property
    def wide(self) -> np.dtype[Any]:
        """The type that the interpreter computes in."""
        return np.dtype({"float": "f8", "integer": "i8", "complex": "c16"}[self.kind])

    @property
    def roundoff(self) -> float:
        return float(_float_limits(self.numpy_name).eps) / 2

    @property
    def smallest_normal(self) -> float:
        return float(_float_limits(self.numpy_name).smallest_normal)

    @property
    def largest(self) -> float:
        return float(_float_limits(self.numpy_name).max)


@cache
def _float_type(name: str) -> np.dtype[Any]:
    import ml_dtypes

    return np.dtype(getattr(ml_dtypes, name, name))


@cache
def _float_limits(name: str) -> Any:
    import ml_dtypes

    return ml_dtypes.finfo(_float_type(name))


BOOL = Element("integer", 1)
INDEX = Element("integer", 64)
F32 = Element("float", 32, "float32")
F64 = Element("float", 64, "float64")


@dataclass(frozen=True)
class Type:
    # None for a type that holds no numbers of its own, such as a fence or a buffer view.
    element: Element | None
    # Empty for a scalar. A dynamic size is None.
    shape: tuple[int | None, ...] = ()


@dataclass(frozen=True)
class Expression:
    """An affine expression: a dimension, a symbol, a constant, or an operation on two others."""

    kind: str
    number: int = 0
    operands: tuple["Expression", ...] = ()

    def at(self, dimensions: Sequence[Any], symbols: Sequence[Any] = ()) -> Any:
        if self.operands:
            return _AFFINE[self.kind](*(each.at(dimensions, symbols) for each in self.operands))
        if self.kind == "constant":
            return self.number
        return (dimensions if self.kind == "dimension" else symbols)[self.number]

    @property
    def is_linear(self) -> bool:
        parts = self.operands
        return not parts or (self.kind in ("add", "mul") and all(x.is_linear for x in parts))


_AFFINE: dict[str, Callable[[Any, Any], Any]] = {
    "add": operator.add,
    "mul": operator.mul,
    "mod": operator.mod,
    "floordiv": operator.floordiv,
    "ceildiv": lambda x, y: -(-x // y),
}


@dataclass(frozen=True)
class AffineMap:
    dimensions: int
    results: tuple[Expression, ...]

    @property
    def loops(self) -> list[int | None]:
        """For each result, the loop that it is, or None if it is anything else."""
        return [x.number if x.kind == "dimension" else None for x in self.results]


@dataclass(frozen=True)
class Constant:
    """A tensor attribute. It has values, or names a parameter, or else is uninitialised."""

    type: Type
    # A splat has a single one.
    values: Array | None = None
    parameter: tuple[str, str] | None = None


@dataclass(eq=False)
class Op:
    """Values are numbered across the module."""

    name: str
    operands: tuple[int, ...]
    results: tuple[int, ...]
    types: tuple[Type, ...]
    attributes: Mapping[str, Any]
    regions: Sequence[Sequence["Block"]]
    successors: tuple[int, ...]
    line: int | None
    # Its operands, and the values from outside that its regions use.
    reads: frozenset[int] = frozenset()
    # The values of its block that nothing after it needs.
    frees: list[int] = field(default_factory=list)

    @property
    def place(self) -> str:
        return self.name if self.line is None else f"{self.name} at line {self.line}"

    @property
    def element(self) -> Element:
        """Of its first result."""
        if (element := self.types[0].element) is None:
            raise LackingError(f"the type of {self.place}")
        return element

    @property
    def body(self) -> "Block":
        return self.regions[0][0]

    def walk(self) -> Iterator["Op"]:
        yield self
        for block in (block for region in self.regions for block in region):
            for op in block.ops:
                yield from op.walk()


@dataclass(eq=False)
class Block:
    arguments: tuple[int, ...]
    types: tuple[Type, ...]
    ops: Sequence[Op]


@dataclass(frozen=True)
class Program:
    # Functions, globals and initialisers, in the module's order.
    ops: Sequence[Op]

    def walk(self) -> Iterator[Op]:
        return (inner for op in self.ops for inner in op.walk())
