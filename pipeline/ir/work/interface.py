"""What the rewrite asks of a target: a kernel for some work, or the reason that there is none."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Generic, NamedTuple, Protocol, TypeVar

from ...core.tensors import TensorType

# A scalar's type is its name in MLIR.
ValueType = TensorType | str


class LeftToCompilerError(Exception):
    """No ukernel takes this op. The message says why."""


@dataclass(frozen=True)
class Interface:
    """How the values of an op reach its kernel."""

    # In the op's order.
    arguments: Mapping[str, ValueType]
    # One with the name of an argument is written in place.
    results: Mapping[str, TensorType]
    # What the C function takes before its workgroup: a base and an offset in elements for a
    # tensor, a size_t for an index, and a float for any float.
    passed: Sequence[str]
    # Arguments of which a workgroup reads only what it then writes, so a result may overwrite them.
    elementwise: Sequence[str] = ()


class Kernel(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def interface(self) -> Interface: ...

    def dispatch_mlir(self, symbol: str) -> str:
        """An executable, and a function `call` that dispatches it on the op's operands."""
        ...


K = TypeVar("K", bound=Kernel)


class Rewritten(NamedTuple, Generic[K]):
    text: str
    # By symbol.
    kernels: dict[str, K]
    # Why each other piece of work was left.
    left: list[str]
    taken: int
