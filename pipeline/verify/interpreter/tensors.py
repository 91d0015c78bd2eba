"""The interpreter's values: numbers, with how far a right kernel's may be from each."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

import numpy as np

from ...core.tensors import Array
from .program import INDEX, Element, LackingError

# Marks are numbers that travel with elements, where 0 is none. This one numbers the reason why an
# element is undefined.
UNDEFINED = "undefined"
# This one says that an element comes from a sum of floats, and so varies between right kernels.
SUMMED = "summed"
# This one counts the terms of an element that is itself a sum of floats. Arithmetic drops it.
TERMS = "terms"
# A mark whose key is an argument's position says which of its elements a value came from.
Marks = Mapping[str | int, Array]


@dataclass(slots=True)
class Tensor:
    """A scalar has no dimensions, except in a loop's body, where it has one for each loop.

    Nothing writes to the arrays, so they may be views. `values` has any type that holds them.
    """

    values: Array
    element: Element
    # None where every element is exact. Infinity allows any value.
    error: Array | None = None
    marks: Marks = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.values = np.asarray(self.values)
        if self.error is not None:
            self.error = _spread_over(self.error, self.shape)
        if self.marks:
            self.marks = {key: _spread_over(x, self.shape) for key, x in self.marks.items()}

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape

    @property
    def wide(self) -> Array:
        """In float64, complex128 or int64. True is 1."""
        return self.values.astype(self.element.wide, copy=False)

    @property
    def slack(self) -> Array:
        """The error, or zero."""
        return np.zeros(()) if self.error is None else self.error

    @property
    def arrays(self) -> list[Array]:
        return [self.values, *self.marks.values(), *([] if self.error is None else [self.error])]

    def moved(self, move: Callable[[Array], Any]) -> "Tensor":
        """Apply a function that only rearranges or picks elements."""
        error = None if self.error is None else move(self.error)
        marks = {key: move(each) for key, each in self.marks.items()}
        return Tensor(move(self.values), self.element, error, marks)

    def __getitem__(self, index: Any) -> "Tensor":
        return self.moved(lambda x: x[index])

    def reshaped(self, shape: Sequence[int]) -> "Tensor":
        return self.moved(lambda x: x.reshape(shape))

    def broadcast(self, shape: Sequence[int]) -> "Tensor":
        return self.moved(lambda x: _spread_over(x, tuple(shape)))

    def marked(self, *marks: Marks) -> "Tensor":
        if not any(marks):
            return self
        merged = merged_marks([self.marks, *marks])
        shape = np.broadcast_shapes(self.shape, *(each.shape for each in merged.values()))
        return Tensor(_spread_over(self.values, shape), self.element, self.error, merged)

    def with_error(self, error: Array | None) -> "Tensor":
        return Tensor(self.values, self.element, error, self.marks)

    @property
    def undefined(self) -> Marks:
        return {UNDEFINED: self.marks[UNDEFINED]} if UNDEFINED in self.marks else {}

    def __int__(self) -> int:
        """For a size, an offset or a loop's bound."""
        if self.values.size != 1 or self.slack.any():
            raise LackingError("a size or a count that varies by element or with rounding")
        return int(self.values.item())


@dataclass
class Buffer:
    """A buffer view, which a function may write to."""

    tensor: Tensor
    is_written: bool = False


def _spread_over(array: Any, shape: tuple[int, ...]) -> Array:
    return np.asarray(array) if np.shape(array) == shape else np.broadcast_to(array, shape)


def index_tensor(values: Any) -> Tensor:
    return Tensor(np.asarray(values, np.int64), INDEX)


def merged_marks(all_marks: Iterable[Marks]) -> Marks:
    merged: dict[str | int, Array] = {}
    for marks in all_marks:
        for key, each in marks.items():
            # A mark that is the same for all elements stays a single number.
            mark = each if any(each.strides) or not each.size else each[(slice(1),) * each.ndim]
            merged[key] = np.maximum(merged[key], mark) if key in merged else mark
    return merged


def combined(move: Callable[..., Any], *tensors: Tensor) -> Tensor:
    """Apply a function that builds one array from the elements of several."""
    element, error, marks = tensors[0].element, None, {}
    types = {each.values.dtype for each in tensors}
    common = element.wide if element.wide in types else element.numpy
    values = move(*(each.values.astype(common, copy=False) for each in tensors))
    if any(each.error is not None for each in tensors):
        error = move(*(_spread_over(each.slack, each.shape) for each in tensors))
    for key in {key for each in tensors for key in each.marks}:
        mark = move(*(_spread_over(x.marks.get(key, np.int32(0)), x.shape) for x in tensors))
        if mark.any():
            marks[key] = mark
    return Tensor(values, element, error, marks)


def joined(tensors: Sequence[Tensor], axis: int) -> Tensor:
    return combined(lambda *arrays: np.concatenate(arrays, axis), *tensors)


def written(target: Tensor, index: Any, source: Tensor) -> Tensor:
    def write(old: Array, new: Array) -> Array:
        result = old.copy()
        result[index] = new
        return result

    return combined(write, target, source)


def chosen(condition: Array, yes: Tensor, no: Tensor) -> Tensor:
    return combined(lambda x, y: np.where(condition, x, y), yes, no)


def selected(condition: Tensor, yes: Tensor, no: Tensor) -> Tensor:
    """Where a right kernel may find the condition either way, either value is right."""
    result = chosen(condition.values, yes, no).marked(condition.undefined)
    if condition.error is None or not condition.error.any():
        return result
    other = chosen(condition.values, no, yes)
    either = np.maximum(result.slack, distance(result, other) + other.slack)
    return result.with_error(np.where(condition.error > 0, either, result.slack))


def distance(first: Tensor, second: Tensor) -> Array:
    x, y = first.wide, second.wide
    gap = np.abs(x.astype(np.float64) - y if x.dtype.kind == "i" else x - y)
    is_same = (x == y) | ((x != x) & (y != y))
    return np.where(is_same, 0, np.where(np.isnan(gap), np.inf, gap))


def error_sum(*errors: Array | None) -> Array | None:
    present = [each for each in errors if each is not None]
    return reduce(np.add, present) if present else None


def unknown_where(condition: Array) -> Array | None:
    return np.where(condition, np.inf, 0) if condition.any() else None
