"""A function of a user's module, described without MLIR's bindings."""

from dataclasses import dataclass
from typing import NamedTuple

from msgspec import Struct, field

from ..core.tensors import TensorType
from ..workloads.base import Expected

BUFFER = "!hal.buffer"


@dataclass(frozen=True)
class DeclaredValue:
    """The declared type of one of a function's arguments or results."""

    mlir_type: str
    dtype: str
    # The shape is None for a scalar, and holds None for each dynamic size.
    shape: tuple[int | None, ...] | None
    # The result that this argument is the storage of, by its iree.abi.output attribute.
    stores: int | None = None
    # Whether the function's body reads the argument.
    is_used: bool = True


class NamedParameter(NamedTuple):
    scope: str
    key: str
    tensor: TensorType


@dataclass(frozen=True)
class EntryPoint:
    name: str
    arguments: tuple[DeclaredValue, ...]
    # What it returns, and then the `updated` arguments.
    results: tuple[DeclaredValue, ...]
    # Whether the module has no other public function.
    is_alone: bool
    # The arguments that it writes to and does not return, by their position.
    updated: tuple[int, ...] = ()
    # The globals that a call may store to.
    state: tuple[str, ...] = ()
    has_checks: bool = False
    parameters: tuple[NamedParameter, ...] = ()


class AddedResult(NamedTuple):
    """A result that a function was given, so that its checks or its state can be seen."""

    label: str
    declared: DeclaredValue
    # What a check op expects. For a global, only the reference knows.
    expected: Expected | None = None


class FunctionAnalysis(Struct, frozen=True):
    """What is known of one call of a user's function without running it.

    Bundles store this, so a field keeps the name that it was first stored under.
    """

    flops: int = 0
    # The narrowest element type among the operands of the ops that `flops` counts.
    compute_type: str | None = None
    # A float narrower than f32 that some contraction accumulates in.
    narrow_accumulator: str | None = field(default=None, name="narrow_sums")
    # For each result, the least precise float that a value it depends on is rounded to.
    narrowest_floats: tuple[str | None, ...] = field(default=(), name="roughest_floats")
    computes_in_f64: bool = False
    # The inputs that are only indexed or sliced, and so may not be read in full. They are numbered
    # among the tensor arguments.
    lookup_tables: frozenset[int] = field(default=frozenset(), name="looked_up")
    # The inputs, numbered in the same way, that IREE may compute a result in.
    overwritable: tuple[int, ...] = ()
    # The arguments, numbered among all, that may hold a position which a call moves on.
    positions: tuple[int, ...] = ()
