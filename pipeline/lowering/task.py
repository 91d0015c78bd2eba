"""Work that has no standard op: a function marked `ukbench.kernel = "<name>"`."""

from dataclasses import dataclass

from ..tensors import TensorType
from .kernel import ValueType


@dataclass(frozen=True)
class Task:
    name: str
    arguments: tuple[ValueType, ...]
    results: tuple[TensorType, ...]
    # The function's other `ukbench.` attributes, without that prefix.
    numbers: tuple[tuple[str, float], ...]
