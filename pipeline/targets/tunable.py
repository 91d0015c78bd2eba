"""What `ukbench tune` needs to know of a kernel."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Self

from ..core.errors import RowError
from ..core.parameters import format_values
from ..core.variants import KernelParameters


class Tunable(ABC):
    """A kernel with parameters that change its speed, and nothing else. Hashable."""

    @property
    @abstractmethod
    def family_name(self) -> str:
        """The instruction set that it is built for."""

    @property
    @abstractmethod
    def problem(self) -> str:
        """The key that its tuning is stored under, so this text is part of that file's format."""

    @property
    @abstractmethod
    def parameters(self) -> KernelParameters: ...

    @abstractmethod
    def adjusted(self, parameters: KernelParameters) -> Self | None:
        """The same kernel with the nearest parameters that it can have, or None."""

    @abstractmethod
    def changes(self) -> Iterator[KernelParameters]:
        """New values to try for some of the parameters, the most promising first."""

    def neighbours(self) -> list[Self]:
        plans = (self.adjusted(self.parameters | change) for change in self.changes())
        return [each for each in dict.fromkeys(plans) if each and each != self]

    def set_by_hand(self, given: KernelParameters) -> Self:
        """With those of `given` that it has. Another `kernel` brings its own defaults."""
        own = {name: value for name, value in given.items() if name in self.parameters}
        if not own:
            return self
        kernels = {x["kernel"]: x for x in self.changes() if "kernel" in x}
        start = kernels.get(own.get("kernel", ""), self.parameters)
        if plan := self.adjusted(start | own):
            return plan
        plans = [self, *self.neighbours()]
        choices = dict.fromkeys(
            format_values({y: x.parameters[y] for y in own if "block" not in y}) for x in plans
        )
        raise RowError(
            "unsupported",
            f"no kernel for {self.problem} has {format_values(own)}; try {' or '.join(choices)}",
        )
