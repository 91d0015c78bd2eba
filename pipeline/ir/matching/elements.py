"""Follows one element of a tensor back through reshapes and elementwise ops, as an expression."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Any, NamedTuple

from iree.compiler import ir
from iree.compiler.dialects import linalg

from ..values import constant, producer, yielded

DEQUANTISE = "iree_linalg_ext.dequantize_affine"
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
    def strides(self) -> dict[Part, int]:
        """Of each part, in elements."""
        strides, whole = {}, 1
        for parts, size in zip(self.dimensions[::-1], self.value.type.shape[::-1], strict=True):
            step = whole
            for part in parts[::-1]:
                strides[part], step = step, step * part.size
            whole *= size
        return strides


def access_by(value: Any, loops: Sequence[int]) -> Access:
    """Of a tensor whose dimensions these loops index."""
    pairs = zip(loops, value.type.shape, strict=True)
    return Access(value, tuple((Part(loop, 1, size),) * (size > 1) for loop, size in pairs))


def reshaped(access: Access, value: Any) -> Access | None:
    """The same element of a tensor of another shape."""
    moved = _split([part for parts in access.dimensions for part in parts], value.type.shape)
    is_whole = all(map(_covers, access.dimensions, access.value.type.shape))
    return Access(value, moved) if is_whole and moved is not None else None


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
    if not (isinstance(value.type, ir.RankedTensorType) and value.type.has_static_shape):
        return Element("", dtype)
    is_result = isinstance(value, ir.OpResult) and copies < _COPY_LIMIT
    found = _computed(value.owner.operation, index, dtype, copies + 1) if is_result else None
    found = found or Element("", dtype)
    return replace(found, places=(Access(value, index), *found.places))


def _computed(op: Any, index: Index, dtype: str, copies: int) -> Element | None:
    if len(op.results) != 1:
        return None
    if op.name in RESHAPES:
        source = op.operands[0]
        moved = source.type.has_static_shape and reshaped(Access(op.result, index), source)
        return element_at(source, moved.dimensions, copies) if moved else None
    if op.name == "tensor.concat":
        return _concatenated(op, index, dtype)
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


def _covers(parts: Sequence[Part], size: int) -> bool:
    for part in parts:
        size //= part.size
    return size == 1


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
    indices = [index_through(each, loops) for each in maps]
    if None in indices:
        return None
    pairs = zip(op.operands, indices, strict=True)
    return [cache(partial(element_at, x, own or (), copies)) for x, own in pairs]


def index_through(indexing_map: Any, loops: Mapping[int, tuple[Part, ...]]) -> Index | None:
    """Each index must be a loop, 0, or a loop's quotient or remainder by a constant."""
    index: list[tuple[Part, ...]] = []
    for expression in indexing_map.results:
        if isinstance(expression, ir.AffineDimExpr):
            index.append(loops[expression.position])
        elif isinstance(expression, ir.AffineConstantExpr) and expression.value == 0:
            index.append(())
        elif isinstance(expression, ir.AffineFloorDivExpr | ir.AffineModExpr):
            loop, divisor = expression.lhs, expression.rhs
            if not (
                isinstance(loop, ir.AffineDimExpr) and isinstance(divisor, ir.AffineConstantExpr)
            ):
                return None
            if (halves := _split(loops[loop.position], [0, divisor.value])) is None:
                return None
            index.append(halves[isinstance(expression, ir.AffineModExpr)])
        else:
            return None
    return tuple(index)


def _split(parts: Sequence[Part], shape: Sequence[int]) -> Index | None:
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
    halves = _split(index[dimension], [0, op.operands[0].type.shape[dimension]])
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
