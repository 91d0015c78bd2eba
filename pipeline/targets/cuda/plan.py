"""A CUDA kernel that is ready to build: its source, and the launches that make one call."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

from ...core.assets import render_mlir
from ...core.tensors import TensorType
from ...ir.work.interface import Interface

# The most blocks in a grid's first dimension.
MAX_BLOCKS = 2**31 - 1


class Launch(NamedTuple):
    """The kernel takes a pointer for each tensor that it reads, then one for its result."""

    suffix: str
    reads: Sequence[str]
    writes: str
    result: TensorType
    blocks: int
    threads: int
    shared_bytes: int = 0


class CudaKernelPlan(ABC):
    """Hashable: equal plans share one kernel."""

    @property
    @abstractmethod
    def name(self) -> str: ...

    @property
    @abstractmethod
    def interface(self) -> Interface: ...

    @property
    @abstractmethod
    def launches(self) -> list[Launch]: ...

    @abstractmethod
    def cuda_source(self, symbol: str) -> str: ...

    def definition_mlir(self) -> str | None:
        return None

    def dispatch_mlir(self, symbol: str) -> str:
        values = {"arguments": self.interface.arguments, "launches": self.launches}
        return render_mlir("dispatch/cuda_kernel", symbol=symbol, **values)
