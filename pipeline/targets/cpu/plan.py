"""A kernel that is ready to build: its C source, and how IREE dispatches it."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import ClassVar, NamedTuple

from ...core.assets import render_mlir
from ...core.dynamic import SYMBOLS, factors_of, is_dynamic
from ...core.sizes import ceil_div, round_up
from ...core.tensors import TensorType
from ...core.variants import KernelParameters
from ...ir.work.interface import Interface, LeftToCompilerError
from ..tunable import Tunable
from .families import Family

EXECUTABLE_FORMATS = {"x86_64": "embedded-elf-x86_64", "aarch64": "embedded-elf-arm_64"}
# From 8 workgroups for each worker on, IREE hands them out 8 at a time (block_processor.c), so 24
# take two workers as long as 32 do. With 7 empty ones after each, they go out one by one.
_RESERVATION = 8
# With more workgroups than this, a batch of 8 is too small a share to unbalance the workers.
_MAX_SPACED = 4096
# This many multiply-adds take about as long as waking another worker.
WORK_PER_THREAD = 1 << 19
ALL_ROWS = range(1, 1 << 62)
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


class Staging(NamedTuple):
    """An operand is reshaped to `source`, widened, and padded with zeros to `result`."""

    source: TensorType
    before: tuple[int, ...]
    result: TensorType


class Launch(NamedTuple):
    """For a kernel that cuts its work anew if it is given more workgroups, as in blocks.h."""

    threads: int
    # In multiply-adds.
    work: int
    # 0 if its sizes are dynamic.
    planned: int
    work_per_worker: int = WORK_PER_THREAD
    # Enough for each block to have its own, in most calls.
    workgroups_per_worker: int = 8

    @property
    def workers_served(self) -> int:
        """For so many workers, the planned workgroups are enough."""
        return max(self.threads, self.planned // 2) if self.planned else 1

    @property
    def may_grow(self) -> bool:
        return self.work > self.workers_served * self.work_per_worker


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

    @property
    def stagings(self) -> Mapping[str, Staging]:
        return {}

    @property
    def launch(self) -> Launch | None:
        return None

    @property
    def sizes(self) -> list[int]:
        """The symbols of its dynamic sizes, which are passed after its interface's parameters."""
        tensors = (x for x in self.interface.arguments.values() if isinstance(x, TensorType))
        return sorted(
            {side for each in tensors for side in each.shape if side in SYMBOLS}, reverse=True
        )

    @property
    def switches(self) -> list[int]:
        """The values of a dynamic size after which another kernel takes over."""
        return []

    def launch_macros(self) -> dict[str, object]:
        """Those of blocks.h, and the dynamic sizes."""
        assert self.launch is not None
        numbers = [SYMBOLS.index(symbol) for symbol in self.sizes]
        return {
            "WORKGROUPS": f"{self.launch.planned}ul",
            "WORKGROUPS_PER_WORKER": self.launch.workgroups_per_worker,
            "SIZES": max(numbers, default=-1) + 1,
            "SIZE_PARAMETERS": "".join(f"size_t size{x}, " for x in numbers),
            "SIZE_VALUES": ", ".join(f"[{x}] = size{x}" for x in numbers),
        }

    @abstractmethod
    def c_source(self, symbol: str) -> str: ...

    def c_sources(self, symbol: str) -> dict[str, str]:
        """By the name of its function. Each workgroup calls them all."""
        return {symbol: self.c_source(symbol)}

    def definition_mlir(self) -> str | None:
        return None

    def dispatch_mlir(self, symbol: str) -> str:
        is_spaced = self.is_spaced and _RESERVATION <= self.workgroups <= _MAX_SPACED
        interface = self.interface
        tensors = (*map(interface.arguments.get, interface.passed), *interface.results.values())
        sides = {x for each in tensors if isinstance(each, TensorType) for x in each.shape}
        return render_mlir(
            "dispatch/cpu_kernel",
            **{**vars(interface), "passed": [*interface.passed]},
            sizes=[f"size{SYMBOLS.index(symbol)}" for symbol in self.sizes],
            products=sorted(x for x in sides if is_dynamic(x) and x not in SYMBOLS),
            entries=[*self.c_sources(symbol)],
            launch=self.launch,
            reservation=_RESERVATION,
            stagings=self.stagings,
            packings=self.packings,
            relayouts=self.relayouts,
            symbol=symbol,
            workgroups=self.workgroups,
            spacing=_RESERVATION if is_spaced else 1,
            executable_format=EXECUTABLE_FORMATS[self.family.architecture],
        )


def require_known_sizes(plan: CpuKernelPlan) -> None:
    interface = plan.interface
    tensors = (*interface.arguments.values(), *interface.results.values())
    sides = (x for each in tensors if isinstance(each, TensorType) for x in each.shape)
    if any(SYMBOLS[x] not in plan.sizes for side in sides for x in factors_of(side)[1]):
        raise LeftToCompilerError("one of its dynamic sizes is no side of any operand")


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


def rounds_of(blocks: int, threads: int) -> float:
    """A call's time, in blocks. With many workers one is likely to be slow, and to end late."""
    return ceil_div(blocks, threads) + min(0.04 * (threads - 1), 0.5)
