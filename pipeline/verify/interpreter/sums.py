"""Sums and sums of products, with the error that any order of adding may have."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ...core.tensors import Array
from .bits import wrapped
from .program import Element
from .rounding import Rounding
from .tensors import TERMS, UNDEFINED, Marks, Tensor, error_sum, merged_marks

# A sum's roundings add up as a random walk, and this is about ten of its standard deviations.
WALK_MARGIN = 6
# Independent errors, each at its bound, pass this many times their root sum of squares once in
# 10^11 sums.
_CARRIED_MARGIN = 7
# Partial sums of terms with random signs stray this many times their root sum of squares from a
# straight line once in 10^13 sums.
_STRAY = 4
# A contraction is summed in up to this many parts, whose totals show if the partial sums climb.
_PARTS, _SHORTEST_PART = 8, 512
_SAMPLED = 1024


class TooWideError(Exception):
    """The bound has grown past the values themselves, so carrying it further is of no use."""


def sum_allowance(squares: Array, peak: Array, count: int | Array, element: Element) -> Array:
    """`squares` is the sum of the squared terms, and `peak` the largest partial sum seen."""
    walk = WALK_MARGIN * np.sqrt(count) * (np.sqrt(squares) + peak)
    # Equal terms all round the same way. The ratio is their number, or about 1 for random signs.
    alike = np.minimum(np.square(peak) / np.maximum(squares, 1e-300), count)
    return np.asarray(element.roundoff * (walk + peak * alike / 2))


def _counted(marks: Marks, count: int) -> Marks:
    return {**marks, TERMS: np.array(min(count, 2**30), np.int32)}


def start_allowance(sums: Tensor, addend: Tensor, count: int) -> Array:
    """A kernel may start sums from what is added to them, and so round each term at that size."""
    size, unit = np.abs(addend.wide), sums.element.roundoff
    allowance = unit * min(count, WALK_MARGIN * math.sqrt(count)) * size
    if (is_small_whole := (size == np.rint(size)) & (_STRAY * size <= 1 / unit)).any():
        is_exact = is_small_whole & (sums.slack == 0) & (sums.wide == np.rint(sums.wide))
        allowance = np.where(is_exact, 0, allowance)
    # Beside a mask's huge constant every term is lost, in any order.
    if (is_huge := size + 1 == size).any():
        allowance = np.where(is_huge & (size + np.abs(sums.wide) == size), 0, allowance)
    return np.asarray(allowance)


def _unless_exact(allowance: Array, squares: Array, peak: Array, element: Element) -> Array:
    """Sums of whole numbers are exact while every partial sum fits the significand."""
    return np.where(_STRAY * np.sqrt(squares) + peak <= 1 / element.roundoff, 0, allowance)


def _are_whole(*tensors: Tensor) -> bool:
    def is_whole(values: Array) -> bool:
        return bool((values == np.rint(values)).all())

    if any(each.error is not None and each.error.any() for each in tensors):
        return False
    starts = (each.values.flat[:16] for each in tensors)
    return all(map(is_whole, starts)) and all(is_whole(each.values) for each in tensors)


def undefined_along(axes: Sequence[int], *tensors: Tensor) -> Marks:
    return merged_marks(
        {UNDEFINED: each.marks[UNDEFINED].max(tuple(axes), keepdims=True, initial=0)}
        for each in tensors
        if UNDEFINED in each.marks
    )


def running_sums(terms: Tensor, axis: int, rounding: Rounding) -> Tensor:
    element, values = terms.element, terms.wide
    sums = np.cumsum(values, axis)
    carried = None if terms.error is None else np.cumsum(terms.error, axis)
    marks: Marks = {k: np.maximum.accumulate(x, axis) for k, x in terms.undefined.items()}
    if element.kind == "integer":
        return Tensor(wrapped(sums, element), element, carried, marks)
    squares = np.cumsum(np.square(np.abs(values)), axis)
    peak = np.maximum.accumulate(np.abs(sums), axis)
    allowance = sum_allowance(squares, peak, np.cumsum(values != 0, axis), element)
    if _are_whole(terms):
        allowance = _unless_exact(allowance, squares, peak, element)
    return rounding.finish_sum(sums, element, carried, allowance).marked(marks)


def total(terms: Tensor, start: Tensor, axes: tuple[int, ...], rounding: Rounding) -> Tensor:
    """The summed axes are kept, with a size of 1, as `start` has them."""
    element, values = start.element, terms.wide
    sums = values.sum(axes, keepdims=True) + start.wide
    summed = None if terms.error is None else terms.error.sum(axes, keepdims=True)
    carried, marks = error_sum(summed, start.error), undefined_along(axes, terms, start)
    if element.kind == "integer":
        return Tensor(wrapped(sums, element), element, carried).marked(marks)
    allowance = None
    if rounding.wants_allowance:
        sizes, first = np.abs(values), np.abs(start.wide)
        squares = np.square(sizes).sum(axes, keepdims=True) + np.square(first)
        partial = np.abs(np.cumsum(values, max(axes, key=values.shape.__getitem__)))
        peak = np.maximum(partial.max(axes, keepdims=True, initial=0) + first, np.abs(sums))
        count = math.prod(values.shape[x] for x in axes)
        allowance, marks = sum_allowance(squares, peak, count, element), _counted(marks, count)
        # A term under half a step of the sum is lost whole.
        lost = np.where(sizes < element.roundoff * peak, values, 0).sum(axes, keepdims=True)
        allowance = allowance + np.abs(lost)
        if _are_whole(terms, start):
            allowance = _unless_exact(allowance, squares, peak, element)
    return rounding.finish_sum(sums, element, carried, allowance).marked(marks)


@dataclass(frozen=True)
class Product:
    """Lays out two factors, which have an axis for each loop, as batches of rows for BLAS."""

    left_shape: tuple[int, ...]
    right_shape: tuple[int, ...]
    axes: tuple[int, ...]

    def _kept(self, in_left: bool, in_right: bool) -> list[int]:
        sides = enumerate(zip(self.left_shape, self.right_shape, strict=True))
        wanted = (in_left, in_right)
        return [i for i, (x, y) in sides if i not in self.axes and (x != 1, y != 1) == wanted]

    def _rows(self, array: Array, own: list[int]) -> Array:
        groups = (self._kept(True, True), own, self.axes)
        order = [axis for group in groups for axis in group]
        order += [axis for axis in range(array.ndim) if axis not in order]
        return array.transpose(order).reshape(
            [math.prod(array.shape[x] for x in g) for g in groups]
        )

    def left(self, array: Array) -> Array:
        return self._rows(array, self._kept(True, False))

    def right(self, array: Array) -> Array:
        return self._rows(array, self._kept(False, True))

    def restored(self, array: Array) -> Array:
        """A batch of matrices, with an axis for each loop again."""
        order = [*self._kept(True, True), *self._kept(True, False), *self._kept(False, True)]
        sides = np.broadcast_shapes(self.left_shape, self.right_shape)
        rest = [axis for axis in range(len(sides)) if axis not in order]
        shape = [sides[axis] for axis in order] + [1] * len(rest)
        return array.reshape(shape).transpose(np.argsort(order + rest))


class Squares:
    """The squares of rows, scaled so that BLAS can sum their products in f32."""

    def __init__(self, rows: Array) -> None:
        is_double = rows.dtype in (np.float64, np.complex128, np.complex64)
        sizes = np.abs(rows) if is_double else np.abs(rows, dtype=np.float32, casting="unsafe")
        largest = sizes.max(-1, keepdims=True, initial=0)
        self.scale = largest.astype(np.float64)
        sizes /= np.where(largest > 0, largest, 1)
        # Subnormal squares would be slow.
        scaled = np.maximum(sizes, 1e-9, dtype=np.float32)
        self.scaled = np.square(scaled, out=scaled)

    def __matmul__(self, other: "Squares") -> Array:
        """The sum of the squared products of each of its rows with each of the other's."""
        return np.asarray((self.scaled @ other.scaled.mT) * np.square(self.scale * other.scale.mT))

    @property
    def sums(self) -> Array:
        return np.asarray(self.scaled.sum(-1, keepdims=True) * np.square(self.scale))


def carried_through(
    errors: Array, own: Squares, other: Array, squares: Squares, sums: Array
) -> Array:
    """What errors in one factor's rows do to `sums`, their products with the rows of `other`."""
    squared = Squares(errors)
    margin = np.minimum(np.sqrt(np.count_nonzero(errors, -1, keepdims=True)), _CARRIED_MARGIN)
    independent = margin * np.sqrt(squared @ squares)
    # A row's errors may share a cause, as when it was divided by one sum or had one mean taken off.
    common_factor = np.sqrt(squared.sums / np.maximum(own.sums, 1e-300)) * np.abs(sums)
    other_sums = other.sum(-1, np.result_type(sums, np.float64), keepdims=True)
    common_offset = errors.mean(-1, keepdims=True) * np.abs(other_sums).mT
    return np.asarray(independent + (margin == _CARRIED_MARGIN) * (common_factor + common_offset))


def product_errors(
    product: Product,
    factors: Sequence[Tensor],
    rows: Sequence[Array],
    squares: Sequence[Squares],
    sums: Array,
) -> Array | None:
    left, right = factors
    first = second = both = None
    if left.error is not None:
        errors = product.left(left.error)
        first = carried_through(errors, squares[0], rows[1], squares[1], sums)
    if right.error is not None:
        others = product.right(right.error)
        second = carried_through(others, squares[1], rows[0], squares[0], sums.mT).mT
        if left.error is not None:
            norms = [np.linalg.norm(each, axis=-1, keepdims=True) for each in (errors, others)]
            both = norms[0] * norms[1].mT
    carried = error_sum(first, second, both)
    return None if carried is None else product.restored(carried)


def contraction(
    left: Tensor, right: Tensor, start: Tensor, axes: tuple[int, ...], rounding: Rounding
) -> Tensor:
    """`start` plus the sum of products. Both factors have the full size along each summed axis."""
    element, product = start.element, Product(left.shape, right.shape, axes)
    rows = product.left(left.values), product.right(right.values)
    marks = undefined_along(axes, left, right, start)
    if element.kind == "integer":
        sums, carried = _integer_products(*rows), None
        if left.error is not None or right.error is not None:
            carried = product_errors(product, (left, right), rows, [*map(Squares, rows)], sums)
        values = wrapped(product.restored(sums) + start.wide, element)
        return Tensor(values, element, error_sum(carried, start.error)).marked(marks)
    sums, peak = _float_products(*rows, element, rounding)
    exact, count = product.restored(sums) + start.wide, rows[0].shape[-1]
    if not rounding.wants_allowance:
        return rounding.finish_sum(exact, element, None, None).marked(marks)
    carried = None
    if rounding.carries:
        squared = [*map(Squares, rows)]
        squares = squared[0] @ squared[1]
        carried = error_sum(
            product_errors(product, (left, right), rows, squared, sums), start.error
        )
        _require_useful(exact, carried)
    else:
        squares = _row_squares(rows[0]) * _row_squares(rows[1]).mT / max(count, 1)
    first = np.abs(start.wide)
    squares, peak = product.restored(squares), product.restored(peak)
    if first.any():
        squares, peak = squares + np.square(first), peak + first
    allowance = sum_allowance(squares, peak, count, element)
    if left.element.bits < element.bits:
        # Each product is rounded to the factors' type.
        allowance = allowance + left.element.roundoff * (_STRAY * np.sqrt(squares) + peak)
    elif _are_whole(left, right, start):
        allowance = _unless_exact(allowance, squares, peak, element)
    return rounding.finish_sum(exact, element, carried, allowance).marked(_counted(marks, count))


def _row_squares(rows: Array) -> Array:
    if rows.dtype.kind == "c":
        rows = np.abs(rows)
    elif rows.itemsize < 4:
        rows = rows.astype(np.float32)
    return np.asarray(np.einsum("...k,...k", rows, rows)[..., None], np.float64)


def _float_products(
    left: Array, right: Array, element: Element, rounding: Rounding
) -> tuple[Array, Array]:
    """Return the sums, and the largest size that each had on the way."""
    is_sample = rounding.wants_allowance and not rounding.carries
    dtype = np.dtype(np.float32) if is_sample and element.bits <= 32 else element.wide
    count = left.shape[-1]
    step = max(_SHORTEST_PART, -(-count // _PARTS)) if rounding.wants_allowance else count
    sums = peak = None
    for start in range(0, count or 1, step or 1):
        a, b = (each[..., start : start + step].astype(dtype, copy=False) for each in (left, right))
        sums = a @ b.mT if sums is None else sums + a @ b.mT
        peak = np.abs(sums) if peak is None else np.maximum(peak, np.abs(sums))
    assert sums is not None and peak is not None
    return sums.astype(element.wide, copy=False), peak.astype(np.float64, copy=False)


def _integer_products(left: Array, right: Array) -> Array:
    """Exact modulo 2^64. NumPy's integer matmul has no BLAS behind it, so this uses float64."""

    def largest(array: Array) -> int:
        return max(int(array.max(initial=0)), -int(array.min(initial=0)))

    def product(a: Array, b: Array) -> Array:
        return np.asarray(a.astype(np.float64) @ b.astype(np.float64).mT).astype(np.int64)

    if largest(left) * largest(right) * left.shape[-1] < 2**53:
        return product(left, right)
    if left.shape[-1] >= 2**21:
        return np.asarray(left.astype(np.int64) @ right.astype(np.int64).mT)
    shifts = range(0, 64, 16)
    a, b = ([(x.astype(np.int64) >> shift) & 0xFFFF for shift in shifts] for x in (left, right))
    parts = (product(a[i], b[j]) << 16 * (i + j) for i in range(4) for j in range(4 - i))
    return np.asarray(sum(parts))


def _require_useful(exact: Array, carried: Array | None) -> None:
    if carried is not None and exact.size:
        stride = exact.size // _SAMPLED | 1
        errors = np.broadcast_to(carried, exact.shape).flat[::stride]
        if np.median(np.nan_to_num(errors, nan=np.inf)) > np.abs(exact.flat[::stride]).mean():
            raise TooWideError
