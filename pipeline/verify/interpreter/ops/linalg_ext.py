"""IREE's extensions of linalg that index or scan."""

import math
from collections.abc import Sequence

import numpy as np

from ....core.tensors import Array
from ..folding import folded
from ..machine import Run, Use, handles, segments
from ..program import BOOL, INDEX, Op
from ..sums import running_sums
from ..tensors import Marks, Tensor, chosen, index_tensor, joined, selected, written
from .linalg import SUMS
from .tensor import generated, looked_up


def _along(x: Tensor, axis: int, start: int, stop: int | None) -> Tensor:
    return x[(slice(None),) * axis + (slice(start, stop),)]


def _columns(op: Op, indices: Tensor, slices: Tensor, table: Tensor) -> list[Tensor]:
    """One tensor of indices for each of the table's first axes."""
    places = op.attributes["dimension_map"]
    if len(indices.shape) == len(slices.shape) - len(table.shape) + len(places):
        return [indices]
    return [indices[..., places.index(axis)] for axis in range(len(places))]


def _is_on(mask: Tensor, rank: int) -> Tensor:
    flags = Tensor(mask.wide & 1 != 0, BOOL, mask.error, mask.marks)
    return flags.reshaped([*mask.shape, *[1] * (rank - len(mask.shape))])


@handles("iree_linalg_ext.gather")
def _gather(run: Run, op: Op, source: Tensor, indices: Tensor, *rest: Tensor) -> Tensor:
    *mask, output = rest
    columns = _columns(op, indices, output, source)
    found = looked_up(run, op, source, columns)[tuple(map(slice, output.shape))]
    return selected(_is_on(mask[0], len(output.shape)), found, output) if mask else found


@handles("iree_linalg_ext.scatter")
def _scatter(run: Run, op: Op, updates: Tensor, indices: Tensor, *rest: Tensor) -> Tensor:
    *mask, target = rest
    columns = _columns(op, indices, updates, target)
    sides, inner = target.shape[: len(columns)], updates.shape[len(columns[0].shape) :]
    is_unique = op.attributes.get("unique_indices", True)
    # Looking up each place's own number checks the indices.
    places = looked_up(run, op, index_tensor(np.arange(math.prod(sides)).reshape(sides)), columns)
    if is_unique:
        run.note(Use(op, "distinct", indices.reshaped([-1, len(columns)])))
    places, updates = places.reshaped([-1]), updates.reshaped([places.values.size, *inner])
    if mask:
        is_on = _is_on(mask[0], 0).values.reshape(-1)
        places, updates = places[is_on], updates[is_on]
    flat = target.reshaped([math.prod(sides), *target.shape[len(columns) :]])
    turns = _turns(places.values)
    for turn in range(turns.max(initial=-1) + 1):
        index = (places.values[turns == turn], *map(slice, inner))
        (new,) = run.region(op.regions[0], [updates[turns == turn], flat[index]])
        flat = written(flat, index, new)
    repeats = f"{op.place} is given an index twice, though it says that they are unique"
    faults: list[Marks] = [{key: x.max(initial=0) for key, x in places.undefined.items()}]
    faults.append(run.undefined_where(np.asarray(is_unique and turns.any()), repeats))
    if places.slack.any() or (mask and mask[0].slack.any()):
        flat = flat.with_error(flat.slack + _may_be_hit(places, flat.shape, bool(mask)))
    return flat.reshaped(target.shape).marked(*faults)


def _turns(places: Array) -> Array:
    """For each update, how many earlier ones go to the same place."""
    order = np.argsort(places, kind="stable")
    turns = np.empty(len(places), np.int64)
    turns[order] = np.arange(len(places)) - np.searchsorted(places[order], places[order])
    return turns


def _may_be_hit(places: Tensor, shape: Sequence[int], is_anywhere: bool) -> Array:
    """An infinite error wherever an update whose index depends on rounding may land."""
    edges, is_open = np.zeros(shape[0] + 1), np.broadcast_to(places.slack > 0, places.shape)
    reach = np.broadcast_to(places.slack, places.shape)
    for sign, ends in ((1, places.values - reach), (-1, places.values + reach + 1)):
        np.add.at(edges, np.clip(ends[is_open], 0, shape[0]).astype(np.int64), sign)
    is_hit = (np.cumsum(edges[:-1]) > 0) | is_anywhere
    return np.where(is_hit, np.inf, 0).reshape([-1, *[1] * (len(shape) - 1)])


@handles("iree_linalg_ext.map_load")
def _map_load(run: Run, op: Op, source: Tensor, output: Tensor) -> Tensor:
    *indices, padding = generated(run, op, output.shape)
    pairs = zip(indices, source.shape, strict=True)
    is_inside = np.all([(x.wide >= 0) & (x.wide < side) for x, side in pairs], axis=0)
    return chosen(is_inside, looked_up(run, op, source, indices), padding)


@handles("iree_linalg_ext.map_store")
def _map_store(run: Run, op: Op, source: Tensor, output: Tensor) -> Tensor:
    *indices, mask = generated(run, op, source.shape)
    return written(output, tuple(x.values[mask.values] for x in indices), source[mask.values])


@handles("iree_linalg_ext.scan")
def _scan(run: Run, op: Op, x: Tensor, _: Tensor, start: Tensor) -> list[Tensor]:
    axis, body = op.attributes["dimension"], op.body
    if not op.attributes["inclusive"]:
        first = start.moved(lambda array: np.expand_dims(array, axis))
        x = joined([first, _along(x, axis, 0, -1)], axis)
    is_sum = len(body.ops) == 2 and body.ops[0].name in SUMS
    if is_sum and {*body.ops[0].operands} == {*body.arguments}:
        result = running_sums(x, axis, run.rounding)
    else:
        steps = [_along(x, axis, 0, 1)]
        for index in range(1, x.shape[axis]):
            (new,) = run.region(op.regions[0], [steps[-1], _along(x, axis, index, index + 1)])
            steps.append(new.broadcast(steps[0].shape))
        result = joined(steps, axis)
    return [result, _along(result, axis, -1, None).reshaped(start.shape)]


@handles("iree_linalg_ext.arg_compare")
def _arg_compare(run: Run, op: Op, *operands: Tensor) -> list[Tensor]:
    (x,), given, (best,), (place,), base = segments(op, operands)
    axis = op.attributes["dimension"]
    counted = np.indices(x.shape, sparse=True)[axis] + sum(map(int, base))
    places = given[0] if given else Tensor(counted, INDEX).broadcast(x.shape)
    places = Tensor(places.values, place.element, places.error, places.marks)

    def step(current: Sequence[Tensor], steps: range) -> list[Tensor]:
        new = [_along(each, axis, steps.start, steps.stop) for each in (x, places)]
        (wins,) = run.region(op.regions[0], [new[0], current[0]])
        return [selected(wins, *pair) for pair in zip(new, current, strict=True)]

    starts = [each.moved(lambda array: np.expand_dims(array, axis)) for each in (best, place)]
    return [each.reshaped(best.shape) for each in folded(step, starts, axis, x.shape[axis])]


@handles("iree_linalg_ext.fft")
def _fft(run: Run, op: Op, stage: Tensor, *operands: Tensor) -> list[Tensor]:
    """One stage of butterflies, on elements in bit-reversed order."""
    *given, real, imaginary = operands
    half, element = 2 ** (int(stage) - 1), op.element
    turns = np.exp(-1j * np.pi * np.arange(half) / half)
    turns = given[0].wide + 1j * given[1].wide if given else turns
    pairs = (real.wide + 1j * imaginary.wide).reshape(-1, 2, half)
    even, odd = pairs[:, 0], turns * pairs[:, 1]
    exact = np.stack([even + odd, even - odd], axis=1).reshape(real.shape)

    def of_pairs(sizes: Array) -> Array:
        grouped = np.broadcast_to(sizes, real.shape).reshape(-1, 2, half)
        return np.asarray(grouped.sum(1, keepdims=True).repeat(2, 1).reshape(real.shape))

    # Both parts keep the same distance in the plane, so it does not double at each stage.
    carried = of_pairs(np.maximum(real.slack, imaginary.slack)) if run.rounding.carries else None
    sizes = of_pairs(np.abs(pairs).reshape(real.shape))
    allowance = (6 if given else 32) * element.roundoff * sizes
    marks = [{key: x.max() for key, x in each.undefined.items()} for each in (real, imaginary)]
    return [
        run.rounding.finish(part, element, carried, allowance).marked(*marks)
        for part in (exact.real, exact.imag)
    ]
