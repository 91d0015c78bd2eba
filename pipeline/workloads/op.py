"""What is known of an op from its parameters alone, with no file read."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import ClassVar, Self

from ..core.errors import UsageError
from ..core.parameters import Parameter, Values


class Op(ABC):
    """An op with its parameters filled in."""

    name: ClassVar[str]
    family: ClassVar[str]
    aliases: ClassVar[tuple[str, ...]] = ()
    # Further aliases, each of which also sets some parameters.
    presets: ClassVar[Mapping[str, Values]] = {}
    parameters: ClassVar[tuple[Parameter, ...]]
    # What `case=NAME` stands for.
    named_cases: ClassVar[Mapping[str, Values]] = {}
    case_aliases: ClassVar[Mapping[str, str]] = {}
    has_forms: ClassVar[bool] = False
    # Whether each of its dispatches is timed, unless the user says otherwise.
    times_dispatches: ClassVar[bool] = False
    # The sizes that a soak draws, and the parameters that it takes where the user gives too few.
    soak_sizes: ClassVar[tuple[str, ...]] = ()
    soak_defaults: ClassVar[str] = ""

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
    def needs(self) -> frozenset[str]:
        """What a target must have for these parameters, beyond the op itself."""
        return frozenset()

    @property
    def pitfall(self) -> str:
        """Why nobody means these parameters, and what to write instead. Empty for most."""
        return ""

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
