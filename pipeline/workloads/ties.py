"""Parameters that follow another, as in `M=N=K=512` or `M=64,128 N=4*M`."""

import contextlib
import re
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

from ..core.errors import UsageError
from ..core.parameters import Parameter, find_parameter

_NUMBER = "[1-9][0-9]{0,9}"
_TIE = re.compile(
    rf"(?:(?P<before>{_NUMBER})\*)?(?P<name>[A-Za-z]\w*)"
    rf"(?:\*(?P<after>{_NUMBER}))?(?:/(?P<divisor>{_NUMBER}))?"
)


@dataclass(frozen=True)
class Tie:
    """Stands for the value of the parameter `to`, times `factor`."""

    to: str
    factor: Fraction
    text: str

    def __str__(self) -> str:
        return self.text


def as_tie(value: object, own: Parameter, parameters: Sequence[Parameter]) -> object:
    """The value as it is, unless it names another parameter and means nothing else."""
    found = _TIE.fullmatch(value) if isinstance(value, str) else None
    if found is None or _parses(own, value):
        return value
    with contextlib.suppress(UsageError):
        times = int(found["before"] or 1) * int(found["after"] or 1)
        to = find_parameter("parameter", found["name"], parameters).name
        return Tie(to, Fraction(times, int(found["divisor"] or 1)), found[0])
    return value


def _parses(parameter: Parameter, value: object) -> bool:
    with contextlib.suppress(UsageError):
        parameter.parse(value)
        return True
    return False


def tied_values(ties: Sequence[tuple[str, Tie]], given: dict[str, Any]) -> dict[str, Any]:
    """The values that follow from those given. A tie holds both ways, as an equation does."""
    known, waiting = dict(given), [*ties]
    while ready := [(name, tie) for name, tie in waiting if {name, tie.to} & known.keys()]:
        for name, tie in ready:
            if tie.to not in known:
                known[tie.to] = _scaled(known[name], 1 / tie.factor, name, tie)
            value = _scaled(known[tie.to], tie.factor, name, tie)
            if known.setdefault(name, value) != value:
                raise UsageError(f"{name}={tie} gives {value}, but {name} is also {known[name]}")
            waiting.remove((name, tie))
    if waiting:
        name, tie = waiting[0]
        raise UsageError(f"{name}={tie}, but {tie.to} has no value; write as in M=N=K=512")
    return {name: value for name, value in known.items() if name not in given}


def _scaled(value: Any, factor: Fraction, name: str, tie: Tie) -> Any:
    if factor == 1:
        return value
    if type(value) is not int or (value * factor).denominator != 1:
        raise UsageError(f"{name}={tie} gives no whole number from {value}")
    return int(value * factor)
