"""Reductions with any combiner, such as argmax, taken in the program's own order."""

from collections.abc import Callable, Sequence

import numpy as np

from ...core.tensors import Array
from .tensors import Tensor, chosen, joined

# Given the accumulators and some steps, it gives what each step alone would make of them.
Step = Callable[[Sequence[Tensor], range], Sequence[Tensor]]


def folded(step: Step, start: Sequence[Tensor], axis: int, count: int) -> Sequence[Tensor]:
    """`start` has the full shape of the results, with a size of 1 along `axis`.

    Most steps of a search leave its accumulators as they are. So a block of steps is tried at once,
    and only those that change something are taken one after another.
    """
    current, done, length = start, 0, 1
    while done < count:
        steps = range(done, min(done + length, count))
        current, rounds = _through_block(step, current, axis, steps)
        done, length = steps.stop, 2 * length if rounds <= 8 else max(length // 4, 1)
    return current


def _through_block(
    step: Step, current: Sequence[Tensor], axis: int, steps: range
) -> tuple[Sequence[Tensor], int]:
    shape = list(current[0].shape)
    shape[axis] = len(steps)
    places = np.arange(len(steps)).reshape([-1 if x == axis else 1 for x in range(len(shape))])
    reached, rounds = np.zeros(current[0].shape, np.int64), 0
    while (reached < len(steps)).any():
        tried = [each.broadcast(shape) for each in step(current, steps)]
        changes = np.any([*map(_differs, tried, current)], axis=0) & (places >= reached)
        first, is_changed = changes.argmax(axis, keepdims=True), changes.any(axis, keepdims=True)
        current = [
            chosen(is_changed, taken_along(new, first, axis), old)
            for new, old in zip(tried, current, strict=True)
        ]
        reached, rounds = np.where(is_changed, first + 1, len(steps)), rounds + 1
    return current, rounds


def taken_along(tensor: Tensor, indices: Array, axis: int) -> Tensor:
    return tensor.moved(lambda x: np.take_along_axis(x, indices, axis))


def _differs(new: Tensor, old: Tensor) -> Array:
    x, y = new.wide, old.wide
    differs = ((x != y) & ((x == x) | (y == y))) | (new.slack != old.slack)
    for key, mark in new.undefined.items():
        differs = differs | (mark != old.marks.get(key, 0))
    return np.asarray(differs)


def in_pairs(combine: Callable[[Tensor, Tensor], Tensor], terms: Tensor, axis: int) -> Tensor:
    """Reduce with a combiner whose order does not matter, by halving."""

    def part(start: int, stop: int) -> Tensor:
        return terms[(slice(None),) * axis + (slice(start, stop),)]

    while (count := terms.shape[axis]) > 1:
        half = count // 2
        pairs = combine(part(0, half), part(half, 2 * half))
        terms = joined([pairs, part(2 * half, count)], axis) if count % 2 else pairs
    return terms
