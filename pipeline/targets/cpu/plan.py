"""A kernel that is ready to build: its C source, and how IREE dispatches it."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import ClassVar, NamedTuple

from ...core.assets import render_mlir
from ...core.sizes import ceil_div, round_up
from ...core.tensors import TensorType
from ...core.variants import KernelParameters
from ...ir.work.interface import Interface
from ..tunable import Tunable
from .families import Family

EXECUTABLE_FORMATS = {"x86_64": "embedded-elf-x86_64", "aarch64": "embedded-elf-arm_64"}
# From 8 workgroups for each worker on, IREE hands them out 8 at a time (block_processor.c), so 24
# take two workers as long as 32 do. With 7 empty ones after each, they go out one by one.
_RESERVATION = 8
# With more workgroups than this, a batch of 8 is too small a share to unbalance the workers.
_MAX_SPACED = 4096
# The most scratch memory that any tuning may give a workgroup: 8 MiB, more than any L2.
MAX_SCRATCH_LANES = 1 << 21


class Packing(NamedTuple):
    """A linalg.pack in front of the kernel. IREE moves that of a constant to the module's load."""

    matrix: TensorType
    packed: TensorType
    # The matrix's side for each side of a tile.
    order: list[int]


class Relayout(NamedTuple):
    """A transpose in front of the kernel, of an operand that is first reshaped to `source`."""

    source: TensorType
    result: TensorType
    order: list[int]


class CpuKernelPlan(ABC):
    """Hashable: equal plans share one kernel."""

    family: Family
    # Whether its workgroups are long enough to be worth handing out one by one.
    is_spaced: ClassVar[bool] = False

    @property
    @abstractmethod
    def name(self) -> str: ...

    @property
    @abstractmethod
    def workgroups(self) -> int: ...

    @property
    @abstractmethod
    def interface(self) -> Interface: ...

    @property
    def packings(self) -> Mapping[str, Packing]:
        return {}

    @property
    def relayouts(self) -> Mapping[str, Relayout]:
        return {}

    @abstractmethod
    def c_source(self, symbol: str) -> str: ...

    def definition_mlir(self) -> str | None:
        return None

    def dispatch_mlir(self, symbol: str) -> str:
        is_spaced = self.is_spaced and _RESERVATION <= self.workgroups <= _MAX_SPACED
        return render_mlir(
            "dispatch/cpu_kernel",
            **vars(self.interface),
            packings=self.packings,
            relayouts=self.relayouts,
            symbol=symbol,
            workgroups=self.workgroups,
            spacing=_RESERVATION if is_spaced else 1,
            executable_format=EXECUTABLE_FORMATS[self.family.architecture],
        )


class TunablePlan(CpuKernelPlan, Tunable):
    @property
    def family_name(self) -> str:
        return self.family.name


def scaled(sizes: Mapping[str, int]) -> Iterator[KernelParameters]:
    """Each size a step up and a step down, and then a smaller step."""
    for factor in (2, 1 / 2, 3 / 2, 3 / 4):
        for name, size in sizes.items():
            yield {name: max(int(size * factor), 1)}


def read_sizes(parameters: KernelParameters, names: Sequence[str]) -> list[int] | None:
    """A stored choice may have been edited, or come from another release."""
    sizes = [x for name in names if isinstance(x := parameters.get(name), int) and x > 0]
    return sizes if len(sizes) == len(names) else None


def even_block(size: int, largest: int, multiple: int) -> int:
    return round_up(ceil_div(size, ceil_div(size, largest)), multiple)
