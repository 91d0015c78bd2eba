"""What `ukbench tune` needs to know of a kernel."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Self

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
