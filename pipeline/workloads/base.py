"""What every op provides."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, Self

import numpy as np

from ..libraries import Library
from ..parameters import Parameter, Values
from ..tensors import Array, Signature, TensorType

# `integers` are small enough for every sum to be exact. `real` values use the type's full
# precision: normal for floats, the whole range for integers.
Fill = Literal["integers", "real"]

# Takes a library's inputs and outputs, and writes the outputs.
BaselineCall = Callable[[Sequence[Any], Sequence[Any]], None]


@dataclass(frozen=True)
class Expected:
    """A result in float64 or int64. Floats are not yet rounded to the result's type."""

    values: Array
    # The absolute error allowed in each element before that rounding; None means none.
    bound: Array | None = None


@dataclass(frozen=True)
class Baseline:
    """The same work done by a library. `prepare` must be picklable: it runs in a child process."""

    variant: str
    library: str
    method: str
    results: tuple[TensorType, ...]
    prepare: Callable[[Library], BaselineCall]


class Workload(ABC):
    """An op with its parameters filled in."""

    name: ClassVar[str]
    aliases: ClassVar[tuple[str, ...]] = ()
    parameters: ClassVar[tuple[Parameter, ...]]

    @classmethod
    @abstractmethod
    def create(cls, given: Values) -> Self:
        """Fill in defaults, and raise UsageError for what is missing or impossible."""

    @property
    @abstractmethod
    def params(self) -> Values:
        """The canonical parameters. Defaults are left out, so a new one changes no case's id."""

    @property
    @abstractmethod
    def signature(self) -> Signature: ...

    @property
    @abstractmethod
    def flops(self) -> int: ...

    @abstractmethod
    def mlir(self) -> str:
        """A module whose `main` has this signature."""

    @abstractmethod
    def inputs(self, fill: Fill, rng: np.random.Generator) -> list[Array]: ...

    @abstractmethod
    def reference(self, inputs: Sequence[Array], fill: Fill) -> list[Expected]: ...

    def baselines(self) -> list[Baseline]:
        return []
