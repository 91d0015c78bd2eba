"""Makes one size of a module smaller, in every tensor that has to have it."""

import contextlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from iree.compiler import ir
from iree.compiler.dialects import linalg

from .modules import functions_of, open_module
from .slicing import plain_text
from .values import FUNCTIONS, find_ops

_NAME = "the shrunk module"
_SIZE_LISTS = ("static_output_shape", "static_sizes")

# A tensor and one of its axes.
_Side = tuple[Any, int]


class Size(NamedTuple):
    # Negative if it is dynamic.
    value: int
    # The function's arguments that have it, each with the axis.
    arguments: list[tuple[int, int]]


def list_sizes(content: bytes, function: str) -> list[Size]:
    with open_module(content, _NAME) as module:
        arguments = [*functions_of(module)[function].regions[0].blocks[0].arguments]
        return [
            Size(
                _length(sides[0]),
                [(arguments.index(x), axis) for x, axis in sides if x in arguments],
            )
            for sides in _tied_sides(module)
        ]


def resize(content: bytes, number: int, new: int, generic_form: bool) -> bytes | None:
    """`number` is a place in `list_sizes`. None if the ops then do not fit each other."""
    with open_module(content, _NAME) as module:
        sides = _tied_sides(module)[number]
        for value, axis in sides if _length(sides[0]) > 0 else ():
            shape, old = [*value.type.shape], value.type
            shape[axis] = new
            value.set_type(ir.RankedTensorType.get(shape, old.element_type, old.encoding))
            if isinstance(value, ir.OpResult):
                _fit_attributes(value.owner.operation, axis, new)
        for op in functions_of(module).values():
            (block, *_), end = op.regions[0].blocks, [*op.regions[0].blocks][-1].operations[-1]
            types = ([x.type for x in values] for values in (block.arguments, end.operands))
            op.attributes["function_type"] = ir.TypeAttr.get(ir.FunctionType.get(*types))
        try:
            module.operation.verify()
        except ir.MLIRError:
            return None
        return plain_text(module, generic_form)


def _length(side: _Side) -> int:
    return int(side[0].type.shape[side[1]])


def _sides_of(value: Any) -> list[_Side]:
    is_tensor = isinstance(value.type, ir.RankedTensorType)
    return [(value, axis) for axis in range(value.type.rank if is_tensor else 0)]


def _tied_sides(module: Any) -> list[list[_Side]]:
    """The sides that must change together, in an order that resizing does not change."""
    groups: dict[_Side, list[_Side]] = {}
    for op in find_ops(module, lambda op: op.name not in FUNCTIONS):
        for sides in _ties(op):
            first, *others = (groups.setdefault(side, [side]) for side in sides)
            for group in (x for x in others if groups[x[0]] is not first):
                first += group
                groups |= dict.fromkeys(group, first)
    return [*{id(group): group for group in groups.values()}.values()]


def _ties(op: Any) -> Iterator[list[_Side]]:
    """Indexing maps say which sides are one loop. Without them, equal sides are taken to be."""
    maps = linalg.get_indexing_maps(op) if op.name.startswith("linalg.") else None
    maps = maps or op.attributes.get("indexing_maps")
    tied: dict[object, list[_Side]] = {}
    if maps and len(maps) == len(op.operands):
        own = [*maps, *[*maps][len(maps) - len(op.results) :]]
        for value, indexing in zip([*op.operands, *op.results], own, strict=True):
            for side, index in zip(_sides_of(value), indexing.value.results, strict=False):
                tied.setdefault(side if str(index).isdigit() else str(index), []).append(side)
    else:
        inner = [x for region in op.regions for block in region.blocks for x in block.arguments]
        values = [x for x in (*op.operands, *op.results, *inner) if _sides_of(x)]
        is_elementwise = len({tuple(each.type.shape) for each in values}) == 1
        is_free = is_elementwise and "permutation" not in op.attributes
        for side in (side for value in values for side in _sides_of(value)):
            key = side if op.name.endswith(".return") else side[1] if is_free else _length(side)
            tied.setdefault(key, []).append(side)
    yield from tied.values()


def _fit_attributes(op: Any, axis: int, new: int) -> None:
    for name in (name for name in _SIZE_LISTS if name in op.attributes):
        if len(sizes := [*op.attributes[name]]) == op.results[0].type.rank:
            sizes[axis] = new
            op.attributes[name] = ir.DenseI64ArrayAttr.get(sizes)
    if op.name == "arith.constant":
        # The bindings give no values of a type that NumPy lacks, nor of a resource.
        with contextlib.suppress(TypeError, ValueError, AttributeError):
            op.attributes["value"] = _cropped(op.attributes["value"], op.result.type)


def _cropped(values: Any, wanted: Any) -> Any:
    if values.is_splat:
        return ir.DenseElementsAttr.get_splat(wanted, values.get_splat_value())
    corner = np.array(values)[tuple(map(slice, wanted.shape))]
    return ir.DenseElementsAttr.get(np.ascontiguousarray(corner), type=wanted.element_type)
