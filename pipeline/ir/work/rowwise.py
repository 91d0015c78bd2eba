"""Elementwise work around reductions along rows, such as a softmax or a norm."""

from dataclasses import dataclass

from .contraction import Epilogue

# The steps that reduce their input along the row.
SUM, MAX = "sum", "max"


@dataclass(frozen=True)
class Rowwise:
    """The result lies as [batch, rows, length]."""

    batch: int
    rows: int
    length: int
    # It has no `sums`.
    program: Epilogue
