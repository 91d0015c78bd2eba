"""Finds dispatches whose result IREE may put in the memory of one of their operands.

Where a result is stored into a tensor, IREE has the dispatch write it there (EmplaceAllocations),
even if it also reads that tensor. A kernel then overwrites what it has yet to read.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

from iree.compiler import ir

from ..ir.values import CALLS, FUNCTIONS, find_ops, producer, storage_marks

# For each op that stores into a tensor, the positions of the stored value and of its destination.
_UPDATES = {
    "tensor.insert_slice": (0, 1),
    "tensor.parallel_insert_slice": (0, 1),
    "hal.tensor.alias": (0, -1),
    "flow.tensor.update": (-1, 0),
}
_SLICES = ("tensor.extract_slice", "flow.tensor.slice")


class StorageFlow:
    """Tracks which values may share memory.

    Any op but a dispatch is assumed to pass its operands' memory on, since it may fold away.
    """

    def __init__(self, module: Any) -> None:
        self._later: dict[Any, list[Any]] = defaultdict(list)
        self._earlier: dict[Any, list[Any]] = defaultdict(list)
        self._storage: dict[Any, list[Any]] = defaultdict(list)
        for op in find_ops(module, lambda op: not op.parent or "linalg" not in op.parent.name):
            for source, target in _flows(op):
                self._later[source].append(target)
                self._earlier[target].append(source)
            for value, storage in _stores(op):
                self._storage[value].append(storage)

    def may_overwrite(self, dispatch: Any, result: Any, elementwise: Collection[int]) -> bool:
        """Whether a result may be placed in the memory of an operand of its dispatch.

        That is safe for the operands at the `elementwise` positions, unless they come from a slice.
        """
        stored = _reach([result], self._later) & self._storage.keys()
        storage = _reach((x for value in stored for x in self._storage[value]), self._earlier)
        for index, operand in enumerate(dispatch.operands if storage else ()):
            origins = _reach([operand], self._earlier)
            is_safe = index in elementwise and not any(producer(x, *_SLICES) for x in origins)
            if origins & storage and not is_safe:
                return True
        return False


def tied_operands(dispatch: Any) -> dict[Any, Any]:
    """The operand that each result is written into, for those that have one."""
    arguments = list(dispatch.opview.arguments)
    ties = zip(dispatch.results, dispatch.attributes.get("tied_operands", ()), strict=False)
    return {result: arguments[index.value] for result, index in ties if index.value >= 0}


def _reach(starts: Iterable[Any], edges: Mapping[Any, list[Any]]) -> set[Any]:
    pending = list(starts)
    reached = set(pending)
    while pending:
        new = set(edges.get(pending.pop(), ())) - reached
        reached |= new
        pending += new
    return reached


def _flows(op: Any) -> Iterator[tuple[Any, Any]]:
    """Yield an edge (source, target) for each way that this op may pass memory on.

    A node is a value, an op, a global, or a function's argument or result.
    """
    if op.name == "flow.dispatch":
        yield from ((operand, result) for result, operand in tied_operands(op).items())
    elif op.name in CALLS:
        name = op.attributes["callee"].value
        yield from ((x, (name, "argument", i)) for i, x in _tensors(op.operands))
        yield from (((name, "result", i), x) for i, x in _tensors(op.results))
    elif op.name in FUNCTIONS:
        name = op.attributes["sym_name"].value
        yield from (((name, "argument", i), x) for i, x in _tensors(_arguments(op)))
        yield from ((x, (name, "result", i)) for end in _returns(op) for i, x in _tensors(end))
    else:
        blocks = [*op.successors, *(block for region in op.regions for block in region.blocks)]
        inputs = [*op.operands, *(x for region in op.regions for x in _yields(region))]
        outputs = [*op.results, *(x for block in blocks for x in block.arguments)]
        hub = str(op.attributes["global"]) if "global" in op.attributes else op
        yield from ((x, hub) for _, x in _tensors(inputs))
        yield from ((hub, x) for _, x in _tensors(outputs))


def _stores(op: Any) -> Iterator[tuple[Any, Any]]:
    if op.name in _UPDATES:
        tensors = [x for x in op.operands if _has_memory(x)]
        value, storage = _UPDATES[op.name]
        yield tensors[value], tensors[storage]
    elif op.name in FUNCTIONS:
        marks = storage_marks(op)
        for place, argument in enumerate(_arguments(op)):
            if (index := marks.get(place)) is not None:
                yield from ((x, argument) for end in _returns(op) for x in end[index : index + 1])


def _has_memory(value: Any) -> bool:
    return isinstance(value.type, ir.ShapedType) or str(value.type).startswith("!hal.buffer")


def _tensors(values: Iterable[Any]) -> Iterator[tuple[int, Any]]:
    """Enumerate the values that have memory. A tensor.empty has no contents to lose."""
    for index, value in enumerate(values):
        if _has_memory(value) and not producer(value, "tensor.empty"):
            yield index, value


def _arguments(function: Any) -> list[Any]:
    return [x for block in list(function.regions[0].blocks)[:1] for x in block.arguments]


def _returns(function: Any) -> list[list[Any]]:
    ends = find_ops(function, lambda op: op.name in ("func.return", "util.return"))
    return [list(end.operands) for end in ends]


def _yields(region: Any) -> list[Any]:
    return [
        x for block in region.blocks for end in list(block.operations)[-1:] for x in end.operands
    ]
