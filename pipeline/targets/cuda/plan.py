"""A CUDA kernel that is ready to build: its source, and the launches that make one call."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

from ...core.assets import render_mlir
from ...core.tensors import TensorType
from ...ir.work.interface import Interface, LeftToCompilerError

# The most blocks in a grid's first dimension.
MAX_BLOCKS = 2**31 - 1
FIRST_WITH_MMA, HOPPER = 80, 90
# This is an H100's count. It is used for every chip, so that one bundle serves them all.
MULTIPROCESSORS = 132
# In elements, at the end of each row of a tile in shared memory, as tiles.cuh has it.
PADDING = 8


class Launch(NamedTuple):
    """The kernel takes a pointer for each tensor that it reads, one for its result, and then the
    bits of each float, as an f32."""

    suffix: str
    reads: Sequence[str]
    writes: str
    result: TensorType
    blocks: int
    threads: int
    shared_bytes: int = 0
    floats: Sequence[str] = ()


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

    @property
    def is_hopper_only(self) -> bool:
        return False

    def definition_mlir(self) -> str | None:
        return None

    def dispatch_mlir(self, symbol: str) -> str:
        values = {"arguments": self.interface.arguments, "launches": self.launches}
        return render_mlir("dispatch/cuda_kernel", symbol=symbol, **values)


def require_tensor_cores(capability: int) -> None:
    if capability < FIRST_WITH_MMA:
        raise LeftToCompilerError(f"the CUDA ukernel needs sm_{FIRST_WITH_MMA}")
