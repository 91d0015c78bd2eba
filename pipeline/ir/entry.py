"""A function of a user's module, described without MLIR's bindings."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Port:
    """An argument or a result."""

    mlir_type: str
    dtype: str
    # None for a scalar, and for each dynamic size.
    shape: tuple[int | None, ...] | None
    # The result that an argument is marked as the storage of, and whether it is read too.
    stores: int | None = None
    is_used: bool = True


@dataclass(frozen=True)
class Entry:
    name: str
    arguments: tuple[Port, ...]
    results: tuple[Port, ...]
    # Whether the module has no other public function.
    is_alone: bool


@dataclass(frozen=True)
class Census:
    """What one call does at the least."""

    flops: int = 0
    # The narrowest among the operands of what was counted.
    compute_type: str | None = None
    # A 16-bit float that a contraction keeps its sums in.
    narrow_sums: str | None = None
    # For each result, the narrowest float that a value it depends on is rounded to.
    roughest_floats: tuple[str | None, ...] = ()
    computes_in_f64: bool = False
    # The tensor arguments, counted among themselves, that it reads a part of at most.
    looked_up: frozenset[int] = frozenset()
    changes_globals: bool = False
