"""What every op provides."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, get_args

import numpy as np

from ..core.tensors import Array, Signature, TensorType
from ..core.variants import Role
from .libraries import Library
from .op import Op

# `integers` are chosen so that every term shows: small enough for sums to be exact, and in
# attention with queries that single keys out. `real` values use the type's full precision.
# `special` ones are a type's specials, and `given` ones are the user's own.
Fill = Literal["integers", "real", "special", "given"]
FILLS: tuple[Fill, ...] = get_args(Fill)
# Where the expected results come from.
Reference = Literal["numpy", "torch", "onnxruntime", "iree", "given", "checks"]
# How a device computes, from the tightest bound to the widest. `tensor-core` rounds a sum toward
# zero after each few terms. `truncating` may drop the low bits of every term, and rounds a narrowed
# result down. `bfp16` does both, and first rounds its operands to block floating point.
Arithmetic = Literal["ieee", "tensor-core", "truncating", "bfp16"]

# Writes into a library's output tensors, or else returns results of its own.
BaselineCall = Callable[[Sequence[Any]], Sequence[Any] | None]


@dataclass(frozen=True)
class Expected:
    """A result in a wide type. Floats are not yet rounded to the result's type."""

    values: Array
    # The absolute error allowed in each element before that rounding; None means none.
    bound: Array | None = None
    # Whether that rounding may be downwards, and not only to the nearest.
    rounds_down: bool = False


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
    # False where the library leaves the sign of a zero open.
    signed_zeros: bool = True


class Workload(Op):
    """An op that is ready to compile and check."""

    # Whether its rate is told in bytes rather than in operations.
    measures_bandwidth: ClassVar[bool] = False
    # Whether -0 and +0 are different results.
    signed_zeros: ClassVar[bool] = False
    # The last is the one that is timed.
    fills: tuple[Fill, ...] = ("integers", "real")
    reference_kind: Reference = "numpy"

    @property
    def compute_type(self) -> str | None:
        """The element type of the operands whose arithmetic `flops` counts."""
        return self.signature.inputs[0].dtype

    @property
    @abstractmethod
    def signature(self) -> Signature: ...

    @property
    def declared(self) -> Signature:
        """As its module states it, with a symbol for each dynamic size."""
        return self.signature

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

    def tensor_core_reference(self, inputs: Sequence[Array], fill: Fill) -> list[Expected]:
        """The same values, with a bound that allows for how a GPU sums 16-bit products."""
        return self.reference(inputs, fill)

    def truncating_reference(self, inputs: Sequence[Array], fill: Fill) -> list[Expected]:
        """The same values, with a bound that allows for sums whose terms are truncated."""
        return self.reference(inputs, fill)

    def block_float_reference(self, inputs: Sequence[Array], fill: Fill) -> list[Expected]:
        """The same values, with a bound that allows for products in block floating point."""
        return self.reference(inputs, fill)

    @abstractmethod
    def working_bytes(self, baselines: bool) -> int:
        """The most memory that results, the reference and temporaries take beside the inputs."""

    def at_other_sizes(self, switches: Sequence[int] | None) -> Iterator[tuple[str, "Workload"]]:
        """The same module at other dynamic sizes, with labels. `switches` is the artifact's."""
        return iter(())

    def known_cause(self, form: str | None, role: Role) -> str:
        """What may explain a wrong result of this row."""
        return ""

    def baselines(self) -> list[Baseline]:
        return []

    def gpu_baselines(self) -> list[Baseline]:
        """PyTorch's, with every tensor on the device."""
        return []
