"""What every op provides."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, Self

import numpy as np

from ..errors import UsageError
from ..libraries import Library
from ..parameters import Parameter, Values
from ..tensors import Array, Signature, TensorType

# `integers` are chosen so that every term shows: small enough for sums to be exact, and in
# attention with queries that single keys out. `real` values use the type's full precision.
Fill = Literal["integers", "real"]
FILLS: tuple[Fill, ...] = ("integers", "real")
# How a kernel multiplies: its operands as they are, or rounded to block floating point first.
Arithmetic = Literal["ieee", "bfp16"]

# Writes into a library's output tensors, or else returns results of its own.
BaselineCall = Callable[[Sequence[Any]], Sequence[Any] | None]


@dataclass(frozen=True)
class Expected:
    """A result in a wide type. Floats are not yet rounded to the result's type."""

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
    # Given the library's input tensors, once for each load and untimed.
    prepare: Callable[[Library, Sequence[Any]], BaselineCall]
    # For a library call that cannot write into a given output.
    allocates: bool = False


class Workload(ABC):
    """An op with its parameters filled in."""

    name: ClassVar[str]
    aliases: ClassVar[tuple[str, ...]] = ()
    # Further aliases, each of which also sets some parameters.
    presets: ClassVar[Mapping[str, Values]] = {}
    parameters: ClassVar[tuple[Parameter, ...]]
    # What `case=NAME` stands for.
    named_cases: ClassVar[Mapping[str, Values]] = {}
    case_aliases: ClassVar[Mapping[str, str]] = {}
    has_forms: ClassVar[bool] = False
    # The last is the one that is timed.
    fills: ClassVar[tuple[Fill, ...]] = FILLS

    @classmethod
    def from_named_case(cls, name: str | None, given: Values) -> Self:
        """Parameters that are given replace those of the named case."""
        return cls.create({**(cls.named_cases[name] if name else {}), **given})

    @classmethod
    def require(cls, given: Values, *names: str) -> None:
        if missing := [name for name in names if name not in given]:
            named = f", or one of case={','.join(cls.named_cases)}" if cls.named_cases else ""
            raise UsageError(f"{cls.name} needs {' and '.join(missing)}{named}")

    @property
    def sizes(self) -> Values:
        """The parameters that tell one named case from another."""
        return self.params

    @property
    def time_allowance(self) -> float:
        """How many times --timeout one compile or one call may take."""
        return 1

    @property
    def case_name(self) -> str | None:
        named = self.named_cases.items()
        return next((name for name, x in named if self.create(x).sizes == self.sizes), None)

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

    @property
    def traffic_bytes(self) -> int:
        """What one call has to read and write."""
        return self.signature.nbytes

    @abstractmethod
    def mlir(self, form: str | None = None) -> str:
        """A module whose `main` has this signature. Only an op that has forms is given one."""

    @abstractmethod
    def inputs(self, fill: Fill, rng: np.random.Generator) -> list[Array]: ...

    @abstractmethod
    def reference(self, inputs: Sequence[Array], fill: Fill) -> list[Expected]: ...

    def block_float_reference(self, inputs: Sequence[Array], fill: Fill) -> list[Expected]:
        """The same values, with a bound that allows for products in block floating point."""
        return self.reference(inputs, fill)

    @abstractmethod
    def working_bytes(self, baselines: bool) -> int:
        """The most memory that results, the reference and temporaries take beside the inputs."""

    def known_cause(self, form: str | None, variant: str) -> str:
        """What may explain a wrong result of this row."""
        return ""

    def baselines(self) -> list[Baseline]:
        return []
