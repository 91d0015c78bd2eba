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

    # The arguments, in the order of the op's operands.
    arguments: Mapping[str, ValueType]
    # A result with the name of an argument is written in place.
    results: Mapping[str, TensorType]
    # The names of the C function's parameters before its workgroup. A tensor is passed as a base
    # and an offset in elements, an index as a size_t, and any float as a float.
    passed: Sequence[str]
    # Arguments of which a workgroup reads only what it then writes, so a result may overwrite them.
    elementwise: Sequence[str] = ()
    # Turns the op's last operands into the last argument: at load, if they are constants.
    packer: "Kernel | None" = None


class Kernel(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def interface(self) -> Interface: ...

    def dispatch_mlir(self, symbol: str) -> str:
        """An executable, and a function `call` that dispatches it on the op's operands."""
        ...

    def definition_mlir(self) -> str | None:
        """For a task's kernel: the marked function that it computes, and so may replace."""
        ...


K = TypeVar("K", bound=Kernel)


class Rewritten(NamedTuple, Generic[K]):
    text: str
    # The kernels to build, by symbol.
    kernels: dict[str, K]
    # The reason for each piece of work that was left to the compiler.
    left: list[str]
    taken: list[str]
