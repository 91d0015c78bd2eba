"""Takes cases out of one entry of a matrix, and keeps the user's spelling of the rest.

An entry is every combination of its lists. What remains of it may need several entries.
"""

import itertools
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from pathlib import Path

from ..core.errors import UsageError
from ..core.parameters import Parameter, find_parameter
from ..core.ranges import Choices, require_unambiguous
from ..workloads import find_op
from ..workloads.cases import (
    COUNT,
    NAME,
    Case,
    escape_file,
    expand_table,
    expand_text,
    parameters_of,
    split_values,
    split_words,
)
from ..workloads.imported import file_entry
from .editing import Entry

IsRemoved = Callable[[Case], bool]
# Fewer values read better as a list.
_SHORTEST_RANGE = 3


def cases_of(entry: Entry, root: Path) -> list[Case]:
    if isinstance(entry, Mapping):
        return expand_table(entry, root)
    return expand_text(escape_file(entry, root), root)


def without(entry: Entry, is_removed: IsRemoved, root: Path) -> list[Entry]:
    """The entries that hold the other cases of this one."""
    if isinstance(entry, Mapping):
        return [*_table_without(entry, is_removed, root)]
    parts: list[list[str]] = []
    for word in split_words(escape_file(entry, root)):
        parts += [] if "=" in word else [[]]
        parts[-1].append(word)
    return [text for words in parts for text in _text_without(words, is_removed, root)]


class _Axis:
    """The values that an entry gives for one name. Each is known by its position."""

    def __init__(self, op: str, name: str, given: list[object]) -> None:
        parameter = _parameter(op, name)
        self._given, self._parse = given, parameter.parse
        ranges: list[list[object]] = (
            [[given]] if parameter.takes_list else [*map(self._values, given)]
        )
        self._origins = [index for index, values in enumerate(ranges) for _ in values]
        self.values = [*itertools.chain(*ranges)]

    def _values(self, item: object) -> list[object]:
        return [*Choices("", [item], self._parse)]

    def chosen(self, positions: Sequence[int]) -> list[object]:
        """These values, as ranges where they came from one."""
        items: list[object] = []
        runs = itertools.groupby(enumerate(positions), lambda x: (self._origins[x[1]], x[1] - x[0]))
        for (origin, _), run in runs:
            values = [self.values[position] for _, position in run]
            step = str(self._given[origin]).split(":")[2:]
            text = ":".join([str(values[0]), str(values[-1]), *step])
            is_range = len(values) >= _SHORTEST_RANGE and self._values(text) == values
            items += [text] if is_range else values
        return items


def _parameter(op: str, name: str) -> Parameter:
    return find_parameter("parameter", name, (*parameters_of(find_op(op)), NAME, COUNT))


def _text_without(words: Sequence[str], is_removed: IsRemoved, root: Path) -> Iterator[str]:
    head, *pairs = words
    op = file[0] if (file := file_entry(head)) else head
    # In M=N=K=8,16 the last name has the values.
    split = [x.partition("=") if file else x.rpartition("=") for x in pairs]
    axes = [_Axis(op, x.rpartition("=")[2], [*split_values(y)]) for x, _, y in split]

    def text(box: Sequence[Sequence[int]]) -> str:
        changed = (
            pair if len(own) == len(axis.values) else _pair(name, axis.chosen(own))
            for pair, (name, _, _), axis, own in zip(pairs, split, axes, box, strict=True)
        )
        return " ".join([head, *changed])

    return map(text, _remaining(axes, lambda box: is_removed(expand_text(text(box), root)[0])))


def _pair(name: str, values: Sequence[object]) -> str:
    text = ",".join(map(str, values))
    try:
        require_unambiguous(name, text)
    except UsageError:
        return f"{name}=[{text}]"
    return f"{name}={text}"


def _table_without(
    entry: Mapping[str, object], is_removed: IsRemoved, root: Path
) -> Iterator[Mapping[str, object]]:
    op = next(str(value) for name, value in entry.items() if name.lower() == "op")
    axes = {
        name: _Axis(op, name, value if isinstance(value, list) else [value])
        for name, value in entry.items()
        if name.lower() != "op"
    }

    def table(box: Sequence[Sequence[int]]) -> Mapping[str, object]:
        changed = {
            name: axis.chosen(own)
            for (name, axis), own in zip(axes.items(), box, strict=True)
            if len(own) < len(axis.values)
        }
        return {**entry, **{name: x if len(x) > 1 else x[0] for name, x in changed.items()}}

    boxes = _remaining([*axes.values()], lambda box: is_removed(expand_table(table(box), root)[0]))
    return map(table, boxes)


def _remaining(
    axes: Sequence[_Axis], is_removed: Callable[[list[list[int]]], bool]
) -> list[list[list[int]]]:
    points = itertools.product(*(range(len(axis.values)) for axis in axes))
    return _boxes([point for point in points if not is_removed([[x] for x in point])])


def _boxes(points: Collection[tuple[int, ...]]) -> list[list[list[int]]]:
    """Products of lists that together hold just these points."""
    if () in points:
        return [[]]
    rests: dict[int, list[tuple[int, ...]]] = {}
    for point in points:
        rests.setdefault(point[0], []).append(point[1:])
    firsts: dict[tuple[tuple[int, ...], ...], list[int]] = {}
    for first, rest in rests.items():
        firsts.setdefault(tuple(rest), []).append(first)
    return [[own, *box] for rest, own in firsts.items() for box in _boxes(rest)]
