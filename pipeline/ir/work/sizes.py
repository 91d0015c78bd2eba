"""The outline of a contraction, which is known even where no ukernel could take it."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ContractionSizes:
    """Each size is the product of the loops of its kind, and None if one of them is dynamic."""

    batch: int | None
    m: int | None
    n: int | None
    k: int | None
    # Whether an operand is a constant.
    has_weights: bool
    # Whether an earlier op converts B from a narrower type.
    is_widened: bool
