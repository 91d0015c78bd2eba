"""Finds where a convolution best reads its image: before its padding, with channels innermost."""

from collections.abc import Sequence
from math import prod
from typing import Any

from ..values import constant, producer, yielded
from ..work.interface import LeftToCompilerError
from .elements import Access, Part, access_by, element_at, whole_loop


def find_image(
    value: Any, wanted: Sequence[int], axes: Sequence[int], neutral: float
) -> tuple[Any, list[int], list[tuple[int, int]]]:
    """`wanted` has the value's dimensions in the kernel's order, and `axes` those with a window.

    Returns a tensor, the order that its dimensions must be put in, and for each axis the padding in
    front and the size without any.
    """
    sizes = dict(enumerate(value.type.shape))
    if any(size > 1 and dimension not in wanted for dimension, size in sizes.items()):
        raise LeftToCompilerError("it reads only a slice of its image")
    access, before = access_by(value, [*sizes], sizes), dict.fromkeys(axes, 0)
    earliest = _places(access)[-1]
    if prod(earliest.shape) == prod(access.shape) and (
        unpadded := _unpadded(earliest, axes, neutral)
    ):
        access, own = unpadded
        before |= {axis: low for axis, (low, _) in own.items()}
        sizes |= {axis: size for axis, (_, size) in own.items()}
    places = _places(access)
    # The source of a broadcast is too small.
    orders = [(x, _order(x, wanted)) for x in places[::-1] if prod(x.shape) == prod(access.shape)]
    usable = [(place, order) for place, order in orders if order is not None]
    if not usable:
        raise LeftToCompilerError("its image's dimensions do not merge")
    place, order = max(usable, key=lambda each: each[1] == sorted(each[1]))
    return place.value, order, [(before[axis], sizes[axis]) for axis in axes]


def _places(access: Access) -> list[Access]:
    places = element_at(*access).places or (access,)
    return [place for place in places if place.value.type.has_static_shape]


def _order(place: Access, wanted: Sequence[int]) -> list[int] | None:
    """None if no transpose brings it into that order."""

    def key(part: Part) -> tuple[int, int]:
        return wanted.index(part.loop), -part.weight

    dimensions = place.dimensions
    by_first = sorted(range(len(dimensions)), key=lambda x: [*map(key, dimensions[x][:1])])
    for order in ([*range(len(dimensions))], by_first):
        keys = [key(part) for dimension in order for part in dimensions[dimension]]
        if keys == sorted(keys):
            return order
    return None


def _padding_of(value: Any, neutral: float) -> tuple[Any, list[int]] | None:
    """The source, and the padding in front of each of its dimensions."""
    if op := producer(value, "tensor.pad"):
        fill, lows = constant(yielded(op.regions[0].blocks[0])), op.attributes["static_low"]
    elif (op := producer(value, "tensor.insert_slice")) and {*op.attributes["static_strides"]} == {
        1
    }:
        fill, lows = constant(op.operands[1]), op.attributes["static_offsets"]
    else:
        return None
    source = op.operands[0]
    is_static = source.type.has_static_shape and source.type.rank == len(lows) and min(lows) >= 0
    return (source, [*lows]) if is_static and fill == neutral else None


def _unpadded(
    place: Access, axes: Sequence[int], neutral: float
) -> tuple[Access, dict[int, tuple[int, int]]] | None:
    if not place.is_whole or not (found := _padding_of(place.value, neutral)):
        return None
    (source, lows), dimensions, paddings = found, [], {}
    pieces = [part.loop for part in place.strides]
    for parts, low, size, whole in zip(
        place.dimensions, lows, source.type.shape, place.shape, strict=True
    ):
        if size != whole:
            axis = parts[0].loop
            if (
                len(parts) > 1
                or axis not in axes
                or pieces.count(axis) > 1
                or not 0 < size <= whole - low
            ):
                return None
            paddings[axis] = low, size
        dimensions.append(parts if size == whole else whole_loop(parts[0].loop, size))
    return Access(source, (*dimensions,)), paddings
