"""What the export of a model hands back to the process that asked for it."""

from dataclasses import dataclass
from typing import NamedTuple

from ..core.tensors import TensorType
from ..ir.entry import DeclaredValue

WEIGHTS_FILE = "weights.irpa"


@dataclass(frozen=True)
class Exported:
    # For each form, torch-mlir's text and the weights that it takes before the inputs.
    modules: dict[str | None, tuple[str, dict[str, TensorType]]]
    inputs: tuple[TensorType, ...]
    results: tuple[TensorType, ...]
    # Of the weights: all of them, and those that every call reads in full.
    weight_bytes: int
    read_bytes: int
    note: str


class OnnxInput(NamedTuple):
    name: str
    declared: DeclaredValue
    # The name of each dynamic axis. Axes of one name have one size.
    axes: tuple[str | None, ...]
