"""Attention, from its definition and not from any compiler's way of taking it apart."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ....core.tensors import Array
from ..loops import Tile, aligned, grid, in_tiles, loop_sizes, loops_used, part_of, stored, whole
from ..machine import Run, handles
from ..program import BOOL, F32, F64, KEPT_ATTENTION, Element, LackingError, Op
from ..rounding import QUANTISED_BITS
from ..sums import (
    WALK_MARGIN,
    Product,
    Squares,
    carried_through,
    product_errors,
    start_allowance,
    undefined_along,
)
from ..tensors import SUMMED, Tensor, error_sum, selected

_SCORES_AT_ONCE = 1 << 19
# Independent roundings at this many times their worst case are about ten standard deviations.
_MARGIN = 4


@dataclass
class _Attention:
    """Each operand has an axis for each loop."""

    run: Run
    op: Op
    query: Tensor
    key: Tensor
    value: Tensor
    scale: Tensor
    mask: Tensor | None
    sizes: Sequence[int]
    depth: tuple[int, ...]
    keys: tuple[int, ...]
    # Online attention's running output, maximum and sum. Its maximum is in units of `unit`.
    running: Sequence[Tensor] = ()
    unit: float = 1.0

    @property
    def _sums(self) -> Element:
        """The type that scores and sums are kept in."""
        if self.running:
            return self.running[0].element
        return F64 if self.query.element.bits == 64 else F32

    @property
    def _query_roundoff(self) -> float:
        """A kernel may scale the query in its own type, unless that is a quantised one."""
        element = self.query.element
        return element.roundoff if element.bits > QUANTISED_BITS else self._sums.roundoff

    def results(self) -> Sequence[Tensor]:
        summed = (*self.depth, *self.keys)
        sides = zip(self.query.shape, self.key.shape, strict=True)
        scores = {i for i, pair in enumerate(sides) if pair != (1, 1)} - {*self.depth}
        footprints = [frozenset(scores)]
        return in_tiles(self._tile, whole(self.sizes), footprints, summed, _SCORES_AT_ONCE)

    def _full(self, operand: Tensor, tile: Tile, axes: Sequence[int]) -> Tensor:
        part = part_of(operand, tile)
        return part.broadcast([len(tile[i]) if i in axes else x for i, x in enumerate(part.shape)])

    def _scores(self, tile: Tile) -> Tensor:
        query = self._full(self.query, tile, self.depth)
        key = self._full(self.key, tile, (*self.depth, *self.keys))
        scale, rounding = float(self.scale.wide.item()), self.run.rounding
        scaled = query.wide * scale
        if not rounding.carries:
            allowance = np.array(self._scale_error * abs(scale))
            scaled = query.wide * rounding.finish(np.array(scale), F64, None, allowance).wide
            allowance = 2 * self._query_roundoff * np.abs(scaled)
            scaled = rounding.finish(scaled, self._sums, None, allowance).wide
        product = Product(query.shape, key.shape, self.depth)
        rows = product.left(scaled), product.right(key.wide)
        sums = rows[0] @ rows[1].mT
        error: Array | None = None
        if rounding.carries:
            squares = [*map(Squares, rows)]
            walk = WALK_MARGIN * self._sums.roundoff * math.sqrt(rows[0].shape[-1])
            error = (_MARGIN * self._query_roundoff + walk) * np.sqrt(squares[0] @ squares[1])
            error = product.restored(error + walk * np.abs(sums))
            query = query.with_error(None if query.error is None else query.error * abs(scale))
            error = error_sum(error, product_errors(product, (query, key), rows, squares, sums))
        marks = undefined_along(self.depth, query, key)
        return Tensor(product.restored(sums), self._sums, error).marked(marks)

    @property
    def _scale_error(self) -> float:
        """Relative. A kernel may fold log2(e) into the scale, and round that as the query is."""
        given = self.scale.slack.item() / (abs(self.scale.wide.item()) or 1)
        return float(3 * max(self._query_roundoff, self.scale.element.roundoff) + given)

    def _logits(self, scores: Tensor, tile: Tile) -> Tensor:
        """The scores after the op's region and its mask."""
        if self.op.regions:
            outer, self.run.indices = self.run.indices, grid(tile)
            (scores,) = self.run.region(self.op.regions[0], [scores])
            self.run.indices = outer
        if self.mask is None:
            return scores
        mask = part_of(self.mask, tile)
        if mask.element.kind == "integer":
            visible = Tensor(mask.wide & 1 != 0, BOOL, mask.error, mask.marks)
            return selected(visible, scores, Tensor(np.array(-np.inf), scores.element))
        error = error_sum(scores.error, None if mask.error is None else _MARGIN * mask.error)
        values, rounding = scores.wide + mask.wide, self.run.rounding
        if rounding.wants_allowance:
            depth = math.prod(self.sizes[axis] for axis in self.depth)
            allowance = start_allowance(scores, mask, depth)
            if rounding.carries:
                error = error_sum(error, allowance)
            else:
                values = rounding.finish_sum(values, self._sums, None, allowance).wide
        return Tensor(values, scores.element, error).marked(scores.marks, mask.undefined)

    def _tile(self, tile: Tile) -> list[Tensor]:
        rounding, keys, scores = self.run.rounding, self.keys, self._scores(tile)
        # Under a plain softmax, only the differences between scores feel an error in the scale.
        is_plain = not self.running and (not self.op.regions or len(self.op.body.ops) == 1)
        if rounding.carries and not is_plain:
            scores = scores.with_error(scores.slack + self._scale_error * np.abs(scores.wide))
        logits = self._logits(scores, tile)
        logits = logits.broadcast(np.broadcast_shapes(logits.shape, scores.shape))
        old = [part_of(each, tile) for each in self.running]
        peak = logits.wide.max(keys, keepdims=True, initial=-np.inf)
        peak = np.maximum(peak, old[1].wide / self.unit) if old else peak
        # A row that sees no key gives zeros.
        shift = np.where(peak == -np.inf, 0, peak)
        weights = np.exp(logits.wide - shift)
        total = weights.sum(keys, keepdims=True)
        value = self._full(self.value, tile, keys)
        product = Product(weights.shape, value.shape, keys)
        rows, used = product.right(value.wide), weights
        if rounding.wants_allowance and not rounding.carries:
            noise = 2 * value.element.roundoff + 4 * self._sums.roundoff * rows.shape[-1] ** 0.5
            used = rounding.finish(weights, self._sums, None, noise * weights).wide
        mixed = product.left(used) @ rows.mT
        sums, errors = product.restored(mixed), [np.zeros(())] * 3
        if rounding.carries:
            slack = logits.slack + 32 * F32.roundoff * (self._sums.bits < 64)
            slack = slack + _MARGIN * self._sums.roundoff * np.abs(shift)
            if is_plain:
                centre = (weights * scores.wide).sum(keys, keepdims=True) / np.maximum(total, 1)
                slack = slack + self._scale_error * np.abs(scores.wide - centre)
            errors = self._errors(logits.wide - shift, slack, weights, value, product, mixed)
        marks = [undefined_along(keys, logits, value)]
        if not rounding.carries:
            marks.append({SUMMED: np.ones((), np.int32)})
        if not old:
            total = np.maximum(total, 1)
            output = sums / total
            carried = (errors[0] + np.abs(output) * errors[2]) / total if rounding.carries else None
            return [rounding.finish(output, self.op.element, carried).marked(*marks)]
        # All three results are relative to the maximum, and so feel its error.
        kept, peak_error = np.exp(old[1].wide / self.unit - shift), errors[1] + old[1].slack
        results = []
        for new, error, start in ((sums, errors[0], old[0]), (total, errors[2], old[2])):
            size = np.abs(new) + 2 * kept * np.abs(start.wide)
            error = error + kept * start.slack + size * np.expm1(peak_error)
            carried = error if rounding.carries else None
            results.append(rounding.finish(new + kept * start.wide, start.element, carried))
        carried = peak_error * self.unit if rounding.carries else None
        results.insert(1, rounding.finish(peak * self.unit, old[1].element, carried))
        return [results[0].marked(*marks, *(each.undefined for each in old)), *results[1:]]

    def _errors(
        self,
        logits: Array,
        slack: Array,
        weights: Array,
        value: Tensor,
        product: Product,
        mixed: Array,
    ) -> list[Array]:
        """Of the weighted sum of values, of the largest logit, and of the sum of weights."""
        keys, unit, rows = self.keys, self._sums.roundoff, product.right(value.values)
        walk = WALK_MARGIN * unit * math.sqrt(rows.shape[-1])
        highest = logits + slack
        moved = np.fmin(np.exp(np.minimum(highest, 700)) - weights, 1) + walk * weights
        # The weights are rounded to the values' type, and its subnormals may be flushed.
        element = value.element
        rounded = np.where(weights < element.smallest_normal, 1, _MARGIN * element.roundoff)
        squares = Squares(rows)
        spread = np.sqrt(Squares(product.left(moved + rounded * weights)) @ squares)
        # A sum of positive terms may lose all of each small one. Equal ones round the same way.
        total = weights.sum(keys, keepdims=True)
        lost = np.minimum(weights, unit * total).sum(keys, keepdims=True) / np.maximum(total, 1)
        if value.error is not None:
            left = product.left(weights)
            errors = product.right(value.error)
            spread = spread + carried_through(errors, squares, left, Squares(left), mixed.mT).mT
        relative = walk + lost
        sizes = np.abs(product.restored(mixed))
        return [
            product.restored(spread) + (relative + element.roundoff) * sizes,
            np.fmax.reduce(highest, keys, keepdims=True, initial=0),
            np.sqrt(np.square(moved).sum(keys, keepdims=True)) + relative * total,
        ]


@handles("iree_linalg_ext.attention", "iree_linalg_ext.online_attention")
def _attention(run: Run, op: Op, *operands: Tensor) -> list[Tensor]:
    maps, count = op.attributes["indexing_maps"], len(op.results)
    sizes = loop_sizes(op, maps, operands)
    if 0 in sizes:
        raise LackingError("an operand is empty")
    views = [aligned(op, x, indexing, sizes) for x, indexing in zip(operands, maps, strict=True)]
    query, key, value, scale, *mask = views[:-count]
    kept, values = loops_used(maps[-count]), loops_used(maps[2])
    depth = tuple(sorted(loops_used(maps[1]) - kept - values))
    keys = tuple(sorted(values - kept))
    attention = _Attention(
        run, op, query, key, value, scale, mask[0] if mask else None, sizes, depth, keys
    )
    if count > 1:
        uses_exp2 = op.attributes.get("decomposition_config", {}).get("use_exp2", True)
        attention.running, attention.unit = views[-count:], math.log2(math.e) if uses_exp2 else 1
    results = []
    for result, output, indexing in zip(
        attention.results(), operands[-count:], maps[-count:], strict=True
    ):
        # Tiles give the maximum and the sum a copy for each column of the output.
        used = loops_used(indexing)
        index = tuple(slice(None) if loop in used else slice(1) for loop in range(len(sizes)))
        results.append(stored(result[index], output, indexing, sizes))
    return results


@handles(KEPT_ATTENTION)
def _torch_attention(
    run: Run, op: Op, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None = None
) -> Tensor:
    """The loops are the batch's, then queries, keys, the keys' depth and the values' depth."""
    if op.attributes["dropout"]:
        raise LackingError("dropout")
    *batch, rows, depth = query.shape

    def ungrouped(x: Tensor) -> Tensor:
        is_grouped = batch and x.shape[-3] not in (1, batch[-1])
        return x.moved(lambda y: y.repeat(batch[-1] // x.shape[-3], -3)) if is_grouped else x

    if op.attributes["causal"]:
        mask = Tensor(np.tri(rows, key.shape[-2], dtype=bool), BOOL)
    if mask is not None:
        mask = mask.reshaped([*[1] * (len(query.shape) - len(mask.shape)), *mask.shape, 1, 1])
    scale = Tensor(np.array(op.attributes.get("scale", depth**-0.5)), F32)
    sizes, first = [*batch, rows, key.shape[-2], depth, value.shape[-1]], len(batch)
    (result,) = _Attention(
        run,
        op,
        query[..., :, None, :, None],
        ungrouped(key)[..., None, :, :, None],
        ungrouped(value)[..., None, :, None, :],
        scale,
        mask,
        sizes,
        (first + 2,),
        (first + 1,),
    ).results()
    return result[..., 0, 0, :]
