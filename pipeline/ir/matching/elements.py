"""Follows one element of a tensor back through reshapes and elementwise ops, as an expression."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from math import inf, prod
from typing import Any, NamedTuple

import numpy as np
from iree.compiler import ir
from iree.compiler.dialects import linalg

from ...core.tensors import TensorType
from ..values import constant, producer, tensor_type, yielded

DEQUANTISE = "iree_linalg_ext.dequantize_affine"
SOFTMAX = "linalg.softmax"
RESHAPES = ("tensor.expand_shape", "tensor.collapse_shape", "flow.tensor.reshape", "tensor.cast")
_COPY_LIMIT = 32


class Part(NamedTuple):
    """The index (i // weight) % size, where i counts one of a contraction's loops."""

    loop: int
    weight: int
    size: int


# For each dimension, the parts that make up its index, outermost first.
Index = tuple[tuple[Part, ...], ...]


class Access(NamedTuple):
    value: Any
    dimensions: Index

    @property
    def shape(self) -> list[int]:
        """A dynamic dimension is always indexed in full."""
        pairs = zip(self.dimensions, self.value.type.shape, strict=True)
        return [size_of(parts) if side < 0 else side for parts, side in pairs]

    @property
    def is_whole(self) -> bool:
        return [*map(size_of, self.dimensions)] == self.shape

    def tensor_type(self, dtypes: Collection[str]) -> TensorType:
        return tensor_type(self.value.type, dtypes, self.shape)

    @property
    def strides(self) -> dict[Part, int]:
        """Of each part, in elements."""
        strides, whole = {}, 1
        for parts, size in zip(self.dimensions[::-1], self.shape[::-1], strict=True):
            step = whole
            for part in parts[::-1]:
                strides[part], step = step, step * part.size
            whole *= size
        return strides


def size_of(parts: Iterable[Part]) -> int:
    return prod(part.size for part in parts)


def whole_loop(loop: int, size: int) -> tuple[Part, ...]:
    return (Part(loop, 1, size),) * (size > 1)


def access_by(value: Any, loops: Sequence[int], sizes: Mapping[int, int]) -> Access:
    """Of a tensor whose dimensions these loops index."""
    return Access(value, tuple(whole_loop(loop, sizes[loop]) for loop in loops))


def reshaped(access: Access, value: Any) -> Access | None:
    """The same element of a tensor of another shape."""
    if not isinstance(value.type, ir.RankedTensorType) or not access.is_whole:
        return None
    moved = _regrouped(access.dimensions, value.type.shape)
    return None if moved is None else Access(value, moved)


def _regrouped(dimensions: Index, shape: Sequence[int]) -> Index | None:
    parts = [part for each in dimensions for part in each]
    known = prod(side for side in shape if side >= 0)
    if sum(side < 0 for side in shape) > 1 or not known or size_of(parts) % known:
        return None
    sides = [size_of(parts) // known if side < 0 else side for side in shape]
    return split(parts, sides) if prod(sides) == size_of(parts) else None


def through_reshape(op: Any, access: Access, value: Any) -> Access | None:
    """From one side of a reshape to the other. Only its groups tell several dynamic sizes apart."""
    if (
        (moved := reshaped(access, value))
        or not access.is_whole
        or "reassociation" not in op.attributes
    ):
        return moved
    groups = [[x.value for x in group] for group in op.attributes["reassociation"]]
    if len(groups) == value.type.rank:
        return Access(value, tuple(sum((access.dimensions[x] for x in y), ()) for y in groups))
    pairs = zip(access.dimensions, groups, strict=True)
    pieces = [_regrouped((parts,), [value.type.shape[x] for x in group]) for parts, group in pairs]
    return None if None in pieces else Access(value, sum(filter(None, pieces), ()))


@dataclass(frozen=True)
class Element:
    """The result of a scalar op. With no `name`, it is only known to be in a tensor."""

    name: str
    dtype: str
    # The tensors that hold it, the latest first.
    places: tuple[Access, ...] = ()
    number: float | None = None
    predicate: int = 0
    # For `concat`: the part that picks among its operands.
    choice: Part | None = None
    # For `softmax`: the parts that it runs along.
    along: tuple[Part, ...] = ()
    _operands: Sequence[Callable[[], "Element"]] = field(default=(), repr=False)

    @property
    def operands(self) -> list["Element"]:
        return [operand() for operand in self._operands]


Scope = Mapping[Any, Callable[[], Element]]


def element_at(value: Any, index: Index, copies: int = 0) -> Element:
    dtype = str(getattr(value.type, "element_type", value.type))
    if (number := constant(value)) is not None:
        return Element("constant", dtype, number=number)
    if not isinstance(value.type, ir.ShapedType):
        return element_in(value, {})
    if not isinstance(value.type, ir.RankedTensorType):
        return Element("", dtype)
    is_result = isinstance(value, ir.OpResult) and copies < _COPY_LIMIT
    found = _computed(value.owner.operation, index, dtype, copies + 1) if is_result else None
    found = found or Element("", dtype)
    return replace(found, places=(Access(value, index), *found.places))


def _computed(op: Any, index: Index, dtype: str, copies: int) -> Element | None:
    if len(op.results) != 1:
        return None
    if op.name in RESHAPES:
        moved = through_reshape(op, Access(op.result, index), op.operands[0])
        return element_at(*moved, copies) if moved else None
    if op.name == "tensor.concat":
        return _concatenated(op, index, dtype) if op.result.type.has_static_shape else None
    if op.name == SOFTMAX:
        along, source = (
            index[op.attributes["dimension"].value],
            partial(element_at, op.operands[0], index),
        )
        return Element(SOFTMAX, dtype, along=along, _operands=[cache(source)])
    if op.name.startswith(("arith.", "math.")) and op.operands:
        own = [cache(partial(element_at, each, index)) for each in op.operands]
        return _applied(op, dtype, own)
    if op.name == DEQUANTISE:
        operands = _mapped(op, [each.value for each in op.attributes["indexing_maps"]], index, 0)
        return (operands and _dequantised(op, operands[:-1], dtype)) or None
    maps = linalg.get_indexing_maps(op) if op.name.startswith("linalg.") and op.regions else None
    if maps and (operands := _mapped(op, [each.value for each in maps], index, copies)):
        body = op.regions[0].blocks[0]
        return element_in(yielded(body), dict(zip(body.arguments, operands, strict=False)))
    return None


def _applied(op: Any, dtype: str, operands: Sequence[Callable[[], Element]]) -> Element:
    if not op.name.startswith(("arith.", "math.")) or "roundingmode" in op.attributes:
        return Element("", dtype)
    predicate = op.attributes["predicate"].value if "predicate" in op.attributes else 0
    return Element(op.name, dtype, predicate=predicate, _operands=operands)


def element_in(value: Any, scope: Scope) -> Element:
    """Of a scalar in an op's body, whose arguments are in `scope`."""
    if value in scope:
        return scope[value]()
    if (number := constant(value)) is not None:
        return Element("constant", str(value.type), number=number)
    op = value.owner.operation if isinstance(value, ir.OpResult) else None
    if op is None or len(op.results) != 1:
        return Element("", str(value.type))
    # torch-mlir spells Python's floats this way.
    if (
        op.name == "arith.truncf"
        and str(value.type) == "f32"
        and "roundingmode" not in op.attributes
    ):
        number = constant(op.operands[0])
        if number is not None and not float(np.finfo(np.float32).max) < abs(number) < inf:
            return Element("constant", "f32", number=float(np.float32(number)))
    if op.name == "tensor.extract" and {*op.operands[0].type.shape} <= {1}:
        return element_at(op.operands[0], ((),) * op.operands[0].type.rank)
    operands = [cache(partial(element_in, each, scope)) for each in op.operands]
    return _applied(op, str(value.type), operands)


def _mapped(
    op: Any, maps: Sequence[Any], index: Index, copies: int
) -> list[Callable[[], Element]] | None:
    """The operands of an op that computes each element of its result by itself."""
    if not maps[-1].is_permutation or len(maps) != len(op.operands):
        return None
    loops = {
        ir.AffineDimExpr(x).position: own for x, own in zip(maps[-1].results, index, strict=True)
    }
    indices = [index_through(x, y, loops) for x, y in zip(op.operands, maps, strict=True)]
    if None in indices:
        return None
    pairs = zip(op.operands, indices, strict=True)
    return [cache(partial(element_at, x, own or (), copies)) for x, own in pairs]


def index_through(
    value: Any, indexing_map: Any, loops: Mapping[int, tuple[Part, ...]]
) -> Index | None:
    """Each index must be a loop, 0, or a loop's quotient or remainder by a constant."""
    index: list[tuple[Part, ...]] = []
    for expression, side in zip(
        indexing_map.results, getattr(value.type, "shape", ()), strict=True
    ):
        if isinstance(expression, ir.AffineDimExpr):
            index.append(loops[expression.position])
        elif side < 0:
            return None
        elif isinstance(expression, ir.AffineConstantExpr) and expression.value == 0:
            index.append(())
        elif isinstance(expression, ir.AffineFloorDivExpr | ir.AffineModExpr):
            loop, divisor = expression.lhs, expression.rhs
            if not (
                isinstance(loop, ir.AffineDimExpr) and isinstance(divisor, ir.AffineConstantExpr)
            ):
                return None
            if (halves := split(loops[loop.position], [0, divisor.value])) is None:
                return None
            index.append(halves[isinstance(expression, ir.AffineModExpr)])
        else:
            return None
    return tuple(index)


def split(parts: Sequence[Part], shape: Sequence[int]) -> Index | None:
    """Deal the parts out to dimensions. The first takes what the others leave."""
    left, index = [*parts], list[tuple[Part, ...]]()
    for size in shape[:0:-1]:
        own: list[Part] = []
        while size != 1:
            if size < 1 or not left or (size % left[-1].size and left[-1].size % size):
                return None
            part = left.pop()
            if part.size > size:
                left.append(Part(part.loop, part.weight * size, part.size // size))
            own.insert(0, part._replace(size=min(part.size, size)))
            size //= own[0].size
        index.insert(0, (*own,))
    return ((*left,), *index) if shape else ()


def _concatenated(op: Any, index: Index, dtype: str) -> Element | None:
    dimension, shapes = op.attributes["dim"].value, {(*x.type.shape,) for x in op.operands}
    halves = split(index[dimension], [0, op.operands[0].type.shape[dimension]])
    if len(shapes) != 1 or halves is None or len(halves[0]) != 1:
        return None
    own = (*index[:dimension], halves[1], *index[dimension + 1 :])
    operands = [cache(partial(element_at, each, own)) for each in op.operands]
    return Element("concat", dtype, choice=halves[0][0], _operands=operands)


def _dequantised(op: Any, operands: Sequence[Callable[[], Element]], dtype: str) -> Element:
    """The op's arithmetic is in the scale's type."""
    codes, scale, *zero = operands
    inner = scale().dtype

    def applied(name: str, *own: Callable[[], Element]) -> Callable[[], Element]:
        return lambda: Element(name, inner, _operands=own)

    def converted(value: Callable[[], Element], flag: str) -> Callable[[], Element]:
        return applied("arith.uitofp" if flag in op.attributes else "arith.sitofp", value)

    steps = converted(codes, "input_unsigned")
    steps = applied("arith.subf", steps, converted(zero[0], "zp_unsigned")) if zero else steps
    product = applied("arith.mulf", steps, scale)
    cast = "arith.extf" if dtype == "f32" else "arith.truncf"
    return product() if inner == dtype else Element(cast, dtype, _operands=[product])


def is_same(one: Element, other: Element) -> bool:
    if one is other or {*one.places} & {*other.places}:
        return True
    is_alike = replace(one, places=(), _operands=()) == replace(other, places=(), _operands=())
    return is_alike and bool(one.name) and all(map(is_same, one.operands, other.operands))


def widenings_of(element: Element) -> Iterator[Element]:
    """The element, and each narrower float that it is an exact copy of."""
    yield element
    while element.name == "arith.extf":
        yield (element := element.operands[0])


def table_of(element: Element) -> tuple[list[int], Access] | None:
    """The numbers of a small constant tensor of integers."""
    for place in element.places[-1:]:
        op = producer(place.value, "arith.constant")
        numbers = op and op.attributes["value"]
        if isinstance(numbers, ir.DenseIntElementsAttr) and len(numbers) <= 8:
            return [*numbers], place
    return None
