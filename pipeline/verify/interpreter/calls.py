"""What the interpreter is asked, and what it answers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from ...core.tensors import Array, TensorType

# A tensor's values, a scalar, or only the type of a result's storage.
Argument = Array | int | float | TensorType


@dataclass(frozen=True)
class Call:
    function: str
    arguments: Sequence[Argument]
    # Named parameters, by scope and key.
    parameters: Mapping[tuple[str, str], Array] = field(default_factory=dict)
    # The scope and path of each archive that holds further parameters.
    archives: Sequence[tuple[str, str]] = ()


@dataclass(frozen=True)
class Bounded:
    """Floats are float64 or complex128. Integers are signed, whatever their use, or booleans."""

    values: Array
    # The absolute error allowed in each element, or None for none. It is infinite where the
    # program allows any value.
    bound: Array | None
    # Why some elements have no defined value, if that is a fault of the program or its inputs.
    undefined: str = ""


@dataclass(frozen=True)
class CheckOutcome:
    """Of one op of the check dialect."""

    place: str
    holds: bool


@dataclass(frozen=True)
class Outcome:
    results: Sequence[Bounded]
    # The final value of each mutable global, by its name.
    globals: Mapping[str, Bounded]
    # The final value of each buffer that the function wrote to, by its place among the arguments.
    arguments: Mapping[int, Bounded]
    checks: Sequence[CheckOutcome]
    # Whether some bound is the spread between two precisions, as the carried one grew too wide.
    uses_spread: bool = False


@dataclass(frozen=True)
class Lacking:
    """The interpreter cannot run the program."""

    # What follows "the interpreter" in a message, as in "lacks vector.print at line 4".
    what: str


@dataclass(frozen=True)
class Summary:
    """What reading a program shows about the data that suits it."""

    # Whether it adds in a type so narrow that the bound could hide a dropped term.
    has_narrow_sums: bool
    # Whether it has a function, such as a root, that only some floats suit.
    restricts_floats: bool
