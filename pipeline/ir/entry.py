"""A function of a user's module, described without MLIR's bindings."""

from dataclasses import dataclass

from msgspec import Struct, field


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


@dataclass(frozen=True)
class EntryPoint:
    name: str
    arguments: tuple[DeclaredValue, ...]
    results: tuple[DeclaredValue, ...]
    # Whether the module has no other public function.
    is_alone: bool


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
    changes_globals: bool = False
