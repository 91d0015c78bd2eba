"""Named values that users type: an op's parameters and a target's options."""

import contextlib
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from .errors import UsageError, look_up

Values = Mapping[str, Any]

# IREE counts workgroups in 32 bits, and no single side of a real tensor comes near this.
MAX_SIZE = 2**31 - 1
_MAX_RANK = 8
_MAX_BYTES = 1 << 40


@dataclass(frozen=True)
class Parameter:
    name: str
    parse: Callable[[object], Any]
    aliases: tuple[str, ...] = ()
    # A list is then one value, and does not multiply out into several cases.
    takes_list: bool = False


def integer(low: int = 1, high: int = MAX_SIZE) -> Callable[[object], int]:
    def parse(given: object) -> int:
        text = str(given).strip()
        if not re.fullmatch(r"[-+]?[0-9]{1,20}(_[0-9]{3}){0,6}(\.0)?", text):
            raise UsageError(f"must be a whole number from {low} to {high}")
        value = int(text.removesuffix(".0"))
        if not low <= value <= high:
            raise UsageError(
                f"must be at least {low}" if value < low else f"must be at most {high}"
            )
        return value

    return parse


def number(low: float, high: float) -> Callable[[object], float]:
    def parse(given: object) -> float:
        with contextlib.suppress(ValueError):
            if low <= (value := float(str(given))) <= high:
                return value
        raise UsageError(f"must be a number from {low:g} to {high:g}")

    return parse


def integers(longest: int, low: int = 1) -> Callable[[object], list[int]]:
    def parse(given: object) -> list[int]:
        values = given if isinstance(given, list) else [given]
        if len(values) > longest:
            raise UsageError(f"has {len(values)} entries; the limit is {longest}")
        return [*map(integer(low), values)]

    return parse


def shape(given: object) -> list[int]:
    """Parse a shape that is given as a list, or as text such as 4x8."""
    parts = given if isinstance(given, list) else [given]
    return integers(_MAX_RANK)([side for part in parts for side in str(part).lower().split("x")])


def byte_count(given: object) -> int:
    found = re.fullmatch(r"(.*?)(?:([KMG])(i?)B)?", str(given).strip(), re.IGNORECASE | re.DOTALL)
    assert found is not None
    count, prefix, is_binary = found.groups()
    try:
        unit = (1024 if is_binary else 1000) ** (1 + "KMG".index(prefix.upper())) if prefix else 1
        return int(integer(1, _MAX_BYTES // unit)(count) * unit)
    except UsageError:
        raise UsageError("must be a whole number of bytes up to 1024GiB, as in 256MiB") from None


def boolean(given: object) -> bool:
    aliases = dict.fromkeys(("1", "yes", "on"), "true") | dict.fromkeys(("0", "no", "off"), "false")
    return look_up("value", given, {"true": True, "false": False}, aliases)


def choice(
    kind: str, names: Iterable[str], aliases: Mapping[str, str] | None = None
) -> Callable[[object], str]:
    table = {name: name for name in names}
    return lambda given: look_up(kind, given, table, aliases)


def find_parameter(kind: str, name: str, parameters: Sequence[Parameter]) -> Parameter:
    aliases = {alias: each.name for each in parameters for alias in each.aliases}
    return look_up(kind, name, {each.name: each for each in parameters}, aliases)


def parse_values(
    kind: str, given: Iterable[tuple[str, object]], parameters: Sequence[Parameter]
) -> dict[str, Any]:
    """Parse name and value pairs into canonical names, in the parameters' order."""
    values: dict[str, Any] = {}
    for name, value in given:
        parameter = find_parameter(kind, name, parameters)
        if parameter.name in values:
            raise UsageError(f"{parameter.name} is given twice")
        try:
            values[parameter.name] = parameter.parse(value)
        except UsageError as error:
            raise UsageError(f"{name}={format_value(value):.200}: {error}") from None
    return {each.name: values[each.name] for each in parameters if each.name in values}


def format_value(value: object) -> str:
    if isinstance(value, list):
        words = [*map(format_value, value)]
        # Numbers as a case takes them, and flags as a shell does.
        has_flags = any(re.match(r"-[^0-9]", word) for word in words)
        return " ".join(words) if has_flags else f"[{','.join(words)}]"
    return str(value).lower() if isinstance(value, bool) else str(value)


def format_values(values: Values) -> str:
    return " ".join(f"{name}={format_value(value)}" for name, value in values.items())
