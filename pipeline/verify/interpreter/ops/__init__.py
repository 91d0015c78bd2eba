"""The handlers, a file for each dialect. Importing one registers them."""

from . import (
    affine,
    arith_floats,
    arith_integers,
    attention,
    check,
    complex,
    control,
    linalg,
    linalg_ext,
    math,
    packing,
    quantising,
    runtime,
    sorting,
    tensor,
)

__all__ = [
    "affine",
    "arith_floats",
    "arith_integers",
    "attention",
    "check",
    "complex",
    "control",
    "linalg",
    "linalg_ext",
    "math",
    "packing",
    "quantising",
    "runtime",
    "sorting",
    "tensor",
]
