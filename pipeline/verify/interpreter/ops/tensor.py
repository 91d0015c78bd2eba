"""The tensor dialect, and constants."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ....core.errors import RowError
from ..bits import unpacked, wrapped
from ..loops import grid, whole
from ..machine import Run, Use, handles, misfit, mixed, never_written, segments
from ..program import Constant, LackingError, Op, Type
from ..tensors import Tensor, combined, distance, index_tensor, joined, written


def constant(run: Run, value: Any, declared: Type) -> Tensor:
    """The value of an attribute."""
    element = value.type.element if isinstance(value, Constant) else declared.element
    if element is None or isinstance(value, str):
        raise LackingError(f"{value!s:.60}")
    if not isinstance(value, Constant):
        if element.kind == "integer":
            return Tensor(wrapped(np.array(int(value) % 2**64, np.uint64), element), element)
        return Tensor(np.array(value).astype(element.numpy), element)
    shape, values = [side or 0 for side in value.type.shape], value.values
    if value.parameter:
        values, count = run.parameter(*value.parameter), math.prod(shape)
        if values.dtype == np.uint8 and (values.size != count or element.bits > 8):
            if 8 * values.size < count * element.bits:
                raise RowError("unsupported", f"the parameter {value.parameter[1]} is too short")
            values = unpacked(values.reshape(-1), element, count)
        elif values.dtype == np.uint8 and element.kind == "float":
            values = values.view(element.numpy)
        elif element.kind == "integer":
            values = wrapped(values, element)
    if values is None:
        return never_written(shape, element)
    is_splat = values.size == 1
    return Tensor(values.reshape(() if is_splat else shape), element).broadcast(shape)


@handles("arith.constant", "util.unfoldable_constant", "flow.tensor.constant")
@handles("flow.tensor.dynamic_constant")
def _constant(run: Run, op: Op) -> Tensor:
    return constant(run, op.attributes["value"], op.types[0])


@handles("tensor.empty", "flow.tensor.empty", "flow.tensor.alloca")
def _empty(run: Run, op: Op, *sizes: Tensor) -> Tensor:
    return never_written(mixed(op.types[0].shape, sizes), op.element, op.line)


@handles("tensor.splat", "flow.tensor.splat")
def _splat(run: Run, op: Op, value: Tensor, *sizes: Tensor) -> Tensor:
    return value.broadcast(mixed(op.types[0].shape, sizes))


@handles("tensor.from_elements")
def _from_elements(run: Run, op: Op, *elements: Tensor) -> Tensor:
    shape = mixed(op.types[0].shape, ())
    if not elements:
        return never_written(shape, op.element)
    return combined(lambda *arrays: np.stack(arrays).reshape(shape), *elements)


@handles("tensor.dim")
def _dim(run: Run, op: Op, x: Tensor, axis: Tensor) -> Tensor:
    return index_tensor(x.shape[int(axis)])


@handles("tensor.rank")
def _rank(run: Run, op: Op, x: Tensor) -> Tensor:
    return index_tensor(len(x.shape))


@handles("tensor.cast")
def _cast(run: Run, op: Op, x: Tensor) -> Tensor:
    if any(
        want not in (None, side) for want, side in zip(op.types[0].shape, x.shape, strict=False)
    ):
        raise misfit(op, f"its operand has shape {list(x.shape)}")
    return x


def reshaped(op: Op, x: Tensor, shape: Sequence[int]) -> Tensor:
    if math.prod(shape) != x.values.size:
        raise misfit(op, f"{list(x.shape)} cannot become {list(shape)}")
    return x.reshaped(shape)


@handles("tensor.collapse_shape")
def _collapse(run: Run, op: Op, x: Tensor) -> Tensor:
    groups = op.attributes["reassociation"]
    return x.reshaped([math.prod(x.shape[axis] for axis in group) for group in groups])


@handles("tensor.expand_shape")
def _expand(run: Run, op: Op, x: Tensor, *sizes: Tensor) -> Tensor:
    return reshaped(op, x, mixed(op.attributes["static_output_shape"], sizes))


@handles("tensor.reshape")
def _reshape(run: Run, op: Op, x: Tensor, shape: Tensor) -> Tensor:
    return reshaped(op, x, shape.values.tolist())


@handles("tensor.concat")
def _concat(run: Run, op: Op, *parts: Tensor) -> Tensor:
    return joined(parts, op.attributes["dim"])


def looked_up(run: Run, op: Op, table: Tensor, indices: Sequence[Tensor]) -> Tensor:
    """Index the first axes of `table`. The indices broadcast against each other."""
    sides, rest = table.shape[: len(indices)], (None,) * (len(table.shape) - len(indices))
    if 0 in sides:
        shape = np.broadcast_shapes(*(each.shape for each in indices))
        return never_written((*shape, *table.shape[len(indices) :]), table.element)
    is_outside = np.zeros((), bool)
    for index, side in zip(indices, sides, strict=True):
        run.note(Use(op, "below", index, side))
        is_outside = is_outside | (index.wide < -index.slack) | (index.wide - index.slack >= side)

    def at(shifts: Sequence[int]) -> Tensor:
        places = [
            np.clip(index.wide + shift * (index.slack >= 1), 0, side - 1)
            for index, shift, side in zip(indices, shifts, sides, strict=True)
        ]
        return table[(*places, ...)]

    result = at([0] * len(indices))
    if any(each.error is not None for each in indices):
        # An index that came from a float may be the next one. Beyond that, anything goes.
        error = result.slack
        for shifts in itertools.product(*([0] if x.error is None else [-1, 0, 1] for x in indices)):
            other = at(shifts)
            error = np.maximum(error, distance(result, other) + other.slack)
        for index in indices:
            error = np.where(np.asarray(index.slack >= 2)[(..., *rest)], np.inf, error)
        result = result.with_error(error)
    outside = run.undefined_where(is_outside, f"{op.place} reads outside its table")
    marks = [outside, *(each.undefined for each in indices)]
    return result.marked(*({k: np.asarray(x)[(..., *rest)] for k, x in m.items()} for m in marks))


@handles("tensor.extract")
def _extract(run: Run, op: Op, x: Tensor, *indices: Tensor) -> Tensor:
    return looked_up(run, op, x, indices)


@handles("tensor.gather")
def _gather(run: Run, op: Op, source: Tensor, indices: Tensor) -> Tensor:
    axes = op.attributes["gather_dims"]
    table = source.moved(lambda x: np.moveaxis(x, axes, range(len(axes))))
    found = looked_up(run, op, table, [indices[..., i] for i in range(len(axes))])
    if len(found.shape) == len(op.types[0].shape):
        return found
    return found.moved(lambda x: np.expand_dims(x, [len(indices.shape) - 1 + i for i in axes]))


def window(
    run: Run,
    op: Op,
    shape: Sequence[int],
    offsets: Sequence[Tensor],
    sizes: Sequence[int],
    strides: Sequence[int],
) -> tuple[slice, ...]:
    found = []
    for side, offset, size, stride in zip(shape, offsets, sizes, strides, strict=True):
        span = (size - 1) * stride + 1 if size else 0
        run.note(Use(op, "below", offset, side - span + 1))
        start = int(offset)
        if size and not (0 <= start < side and 0 <= start + span - 1 < side):
            if run.uses is None:
                raise misfit(op, f"it takes {size} elements from {start} on, of {side}")
            start = 0
        stop = start + size * stride
        found.append(slice(start, stop if stop >= 0 else None, stride or 1))
    return tuple(found)


def _slice_of(
    run: Run, op: Op, x: Tensor, dynamic: Sequence[Sequence[Tensor]]
) -> tuple[slice, ...]:
    given = iter(dynamic[0])
    offsets = [next(given) if n < 0 else index_tensor(n) for n in op.attributes["static_offsets"]]
    sizes = mixed(op.attributes["static_sizes"], dynamic[1])
    return window(
        run, op, x.shape, offsets, sizes, mixed(op.attributes["static_strides"], dynamic[2])
    )


@handles("tensor.extract_slice")
def _extract_slice(run: Run, op: Op, *operands: Tensor) -> Tensor:
    (source,), *dynamic = segments(op, operands)
    part: Tensor = source[(*_slice_of(run, op, source, dynamic), ...)]
    # Axes of a static size of 1 may be dropped.
    wanted, shape = list(op.types[0].shape), []
    for side, static in zip(part.shape, op.attributes["static_sizes"], strict=True):
        if static != 1 or wanted[:1] == [1]:
            shape.append(side)
            wanted.pop(0)
    return part.reshaped(shape)


@handles("tensor.insert_slice", "tensor.parallel_insert_slice")
def _insert_slice(run: Run, op: Op, *operands: Tensor) -> Tensor:
    (source,), (target,), *dynamic = segments(op, operands)
    place = _slice_of(run, op, target, dynamic)
    return written(target, place, reshaped(op, source, target.values[place].shape))


@handles("tensor.insert")
def _insert(run: Run, op: Op, value: Tensor, target: Tensor, *indices: Tensor) -> Tensor:
    ones = [1] * len(indices)
    return written(target, window(run, op, target.shape, indices, ones, ones), value)


def generated(run: Run, op: Op, shape: Sequence[int]) -> list[Tensor]:
    """Run a region that takes an element's indices, for all elements at once."""
    found = run.region(op.regions[0], [*map(index_tensor, grid(whole(shape)))])
    return [each.broadcast(shape) for each in found]


@handles("tensor.generate")
def _generate(run: Run, op: Op, *sizes: Tensor) -> list[Tensor]:
    return generated(run, op, mixed(op.types[0].shape, sizes))


@handles("tensor.pad")
def _pad(run: Run, op: Op, *operands: Tensor) -> Tensor:
    (source,), low, high = segments(op, operands)
    before = mixed(op.attributes["static_low"], low)
    after = mixed(op.attributes["static_high"], high)
    sides = list(zip(before, source.shape, after, strict=True))
    (padding,) = generated(run, op, [sum(each) for each in sides])
    # Negative padding crops.
    kept = source[tuple(slice(max(-x, 0), side - max(-y, 0)) for x, side, y in sides)]
    starts = [max(each, 0) for each in before]
    place = tuple(slice(x, x + side) for x, side in zip(starts, kept.shape, strict=True))
    return written(padding, place, kept)
