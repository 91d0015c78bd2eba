"""Work that has no standard op: a function marked `ukbench.kernel = "<name>"`."""

from dataclasses import dataclass

from ...core.tensors import TensorType
from .interface import Interface, LeftToCompilerError, ValueType


@dataclass(frozen=True)
class Task:
    name: str
    arguments: tuple[ValueType, ...]
    results: tuple[TensorType, ...]
    # The function's other `ukbench.` attributes, without that prefix.
    numbers: tuple[tuple[str, float], ...]

    @property
    def signature_mismatch(self) -> LeftToCompilerError:
        return LeftToCompilerError(f"its types or attributes are not those of {self.name}")

    def require(self, interface: Interface, *attributes: str) -> None:
        """Raise unless the function has exactly the kernel's types and attributes."""
        wanted = ((*interface.arguments.values(),), (*interface.results.values(),), {*attributes})
        if (self.arguments, self.results, set(dict(self.numbers))) != wanted:
            raise self.signature_mismatch
