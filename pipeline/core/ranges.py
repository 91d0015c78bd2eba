"""Lists of values as users type them, with ranges that are counted before they are expanded."""

import contextlib
import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence

from .errors import UsageError
from .parameters import number

_HOW = "write FIRST:LAST:STEP as in 64:256:64, or FIRST:LAST:xFACTOR as in 1:1024:x2"
# A smaller factor would take thousands of steps to go anywhere.
_parse_factor = number(1.01, 1e9)


class Choices:
    """The values of one name. A range among them stands for all its numbers."""

    def __init__(self, name: str, given: Iterable[object], parse: Callable[[object], object]):
        self._parts: list[Sequence[object]] = []
        for entry in given:
            try:
                self._parts.append(_range(entry, parse) or [entry])
            except UsageError as error:
                raise UsageError(f"{name}={entry!s:.200}: {error}") from None

    def __len__(self) -> int:
        return sum(map(len, self._parts))

    def __iter__(self) -> Iterator[object]:
        return itertools.chain(*self._parts)


def _range(entry: object, parse: Callable[[object], object]) -> Sequence[int] | None:
    if not isinstance(entry, str) or ":" not in entry or _is_text(entry, parse):
        return None
    first, last, step, *rest = [*map(str.strip, entry.split(":")), "1"]
    if len(rest) > 1 or not (first and last and step):
        raise UsageError(_HOW)
    low, high = parse(first), parse(last)
    if type(low) is not int or type(high) is not int:
        raise UsageError("only a whole number takes a range; list the values with commas")
    if low > high:
        raise UsageError(f"the range is empty, since {low} is above {high}; {_HOW}")
    if step[0] in "xX*":
        return _geometric(low, high, step[1:])
    return range(low, high + 1, _step(step, parse))


def _is_text(entry: str, parse: Callable[[object], object]) -> bool:
    """A path, for one, may hold a colon."""
    with contextlib.suppress(UsageError):
        parse(entry)
        return True
    return False


def _step(text: str, parse: Callable[[object], object]) -> int:
    """A step is free of the size's own bounds, but may have its unit, as in 4MiB."""
    with contextlib.suppress(UsageError):
        step = int(text) if re.fullmatch(r"\+?[0-9]{1,20}", text) else parse(text)
        if type(step) is int and step > 0:
            return step
    raise UsageError(f"the step must be a whole number above 0; {_HOW}")


def _geometric(low: int, high: int, text: str) -> list[int]:
    try:
        factor = _parse_factor(text)
    except UsageError:
        raise UsageError(f"the factor must be 1.01 or more; {_HOW}") from None
    if low < 1:
        raise UsageError("a range with a factor starts at 1 or above")
    values = (round(low * factor**power) for power in itertools.count())
    return list(dict.fromkeys(itertools.takewhile(lambda value: value <= high, values)))


def require_unambiguous(name: str, text: str) -> None:
    """Refuse what may be one number with a thousands separator, such as 14,336."""
    has_zeros = re.fullmatch(r"[0-9]{1,3}(,[0-9]{3})*,0[0-9]{2}(,[0-9]{3})*", text)
    pair = re.fullmatch(r"([0-9]{1,2}),([0-9]{3})", text)
    if has_zeros or (pair and not _is_two_sizes(int(pair[1]), int(pair[2]))):
        listed = f", or {name}=[{text}] for a list in brackets" * (not has_zeros)
        raise UsageError(
            f"{name}={text} is ambiguous: write {name}={text.replace(',', '')} for one number"
            f"{listed}"
        )


def _is_two_sizes(first: int, second: int) -> bool:
    """1,512 and 64,192 are. 8,192 is not, since 8192 is a rounder size than 192."""
    return second.bit_count() == 1 or (second % 64 == 0 and (1000 * first + second) % 128 != 0)
