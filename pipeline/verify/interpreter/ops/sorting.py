"""Sorting and top-k, under any comparator."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from ....core.tensors import Array
from ..folding import taken_along
from ..machine import Run, handles
from ..program import Op
from ..sums import undefined_along
from ..tensors import Tensor, joined

# Whether each of the first elements belongs before the matching one of the second.
Precedes = Callable[[Sequence[Tensor], Sequence[Tensor]], Tensor]


def _network(count: int) -> Iterator[tuple[Array, Array]]:
    """The pairs that each pass of Knuth's merge exchange compares."""
    places, top = np.arange(count), 1 << max((count - 1).bit_length() - 1, 0)
    bit = top
    while bit:
        span, wanted, gap = top, 0, bit
        while gap:
            lows = places[: max(count - gap, 0)]
            lows = lows[lows & bit == wanted]
            yield lows, lows + gap
            gap, span, wanted = span - bit, span // 2, bit
        bit //= 2


def _sorted(precedes: Precedes, operands: Sequence[Tensor], axis: int) -> list[Tensor]:
    """Elements that tie, or that rounding may put in either order, may change places."""
    rows = [each.moved(lambda x: np.moveaxis(x, axis, -1)) for each in operands]
    exact = [Tensor(each.values, each.element) for each in rows]
    order = np.broadcast_to(np.arange(rows[0].shape[-1]), rows[0].shape).copy()
    for lows, highs in _network(order.shape[-1]):
        first, second = order[..., lows], order[..., highs]
        a, b = ([taken_along(each, x, -1) for each in exact] for x in (first, second))
        forward, backward = precedes(a, b).values, precedes(b, a).values
        swaps = np.where(forward == backward, first > second, backward)
        order[..., lows] = np.where(swaps, second, first)
        order[..., highs] = np.where(swaps, first, second)
    rows = [taken_along(each, order, -1) for each in rows]
    if order.size and order.shape[-1] > 1:
        a, b = [each[..., :-1] for each in rows], [each[..., 1:] for each in rows]
        ahead, behind = precedes(a, b), precedes(b, a)
        is_open = (ahead.values == behind.values) | (ahead.slack + behind.slack > 0)
        starts = np.ones(order.shape, bool)
        starts[..., 1:] = ~is_open
        marks = undefined_along([-1], ahead)
        rows = [_within_runs(each, starts).marked(marks) for each in rows]
    return [each.moved(lambda x: np.moveaxis(x, -1, axis)) for each in rows]


def _within_runs(x: Tensor, starts: Array) -> Tensor:
    """Let each element be any in its run."""
    if starts.all():
        return x
    values, firsts = x.values.astype(np.float64), np.flatnonzero(starts)
    runs = np.cumsum(starts).reshape(x.shape) - 1
    high = np.maximum.reduceat((values + x.slack).reshape(-1), firsts)[runs]
    low = np.minimum.reduceat((values - x.slack).reshape(-1), firsts)[runs]
    error = np.maximum(high - values, values - low)
    return x.with_error(np.where(np.isnan(error), np.where(high == low, 0, np.inf), error))


@handles("iree_linalg_ext.sort")
def _sort(run: Run, op: Op, *operands: Tensor) -> list[Tensor]:
    def precedes(first: Sequence[Tensor], second: Sequence[Tensor]) -> Tensor:
        arguments = [each for pair in zip(first, second, strict=True) for each in pair]
        result: Tensor = run.region(op.regions[0], arguments)[0]
        return result

    return _sorted(precedes, operands[: len(op.results)], op.attributes["dimension"])


@handles("iree_linalg_ext.topk", "iree_linalg_ext.topk_v2")
def _top(run: Run, op: Op, *operands: Tensor) -> list[Tensor]:
    def precedes(first: Sequence[Tensor], second: Sequence[Tensor]) -> Tensor:
        result: Tensor = run.region(op.regions[0], [first[0], second[0]])[0]
        return result

    axis, outputs = op.attributes["dimension"], operands[-len(op.results) :]
    x, *given = operands[: -len(op.results)]
    counted = Tensor(np.indices(x.shape, sparse=True)[axis], outputs[-1].element)
    candidates = [x, given[0] if given else counted.broadcast(x.shape)][: len(outputs)]
    if op.name == "iree_linalg_ext.topk":
        # What the outputs start with competes too.
        candidates = [joined(pair, axis) for pair in zip(outputs, candidates, strict=True)]
    best = (slice(None),) * axis + (slice(outputs[0].shape[axis]),)
    results = [each[best] for each in _sorted(precedes, candidates, axis)]
    if op.name == "iree_linalg_ext.topk" or "is_sorted" in op.attributes:
        return results
    # Their order is left open.
    starts = np.zeros(np.moveaxis(results[0].values, axis, -1).shape, bool)
    starts[..., 0] = True
    rows = (each.moved(lambda x: np.moveaxis(x, axis, -1)) for each in results)
    return [_within_runs(each, starts).moved(lambda x: np.moveaxis(x, -1, axis)) for each in rows]
