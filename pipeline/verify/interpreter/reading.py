"""Reads a module into a `Program`, and stores that for the runs to come."""

import pickle
from collections import defaultdict
from itertools import count
from pathlib import Path
from typing import Any

from iree.compiler import ir
from iree.compiler.dialects import linalg

from ...core.errors import UsageError
from ...ir.modules import first_diagnostic, open_module
from ...ir.values import line_of
from .attributes import read_attribute, read_attributes, read_type
from .calls import Lacking, Summary
from .conversion import convert_input
from .probing import summary_of
from .program import Block, Op, Program


def store(content: bytes, name: str, path: Path) -> Summary | Lacking:
    try:
        program = read_program(content, name)
    except UsageError as error:
        return Lacking(f"could not read {error}")
    with path.open("wb") as file:
        pickle.dump(program, file, pickle.HIGHEST_PROTOCOL)
    return summary_of(program)


def read_program(content: bytes, name: str) -> Program:
    with open_module(content, name) as module:
        try:
            convert_input(module)
        except ir.MLIRError as error:
            raise UsageError(f"{name}{first_diagnostic(error)}") from None
        numbers: dict[Any, int] = defaultdict(count().__next__)
        return Program([_op(each.operation, numbers) for each in module.body.operations])


def _op(op: Any, numbers: dict[Any, int]) -> Op:
    attributes = read_attributes(op)
    if op.name.startswith("linalg.") and (maps := linalg.get_indexing_maps(op)) is not None:
        attributes["indexing_maps"] = read_attribute(maps, op)
    regions = [
        [_block(block, numbers, len(region.blocks) == 1) for block in region.blocks]
        for region in op.regions
    ]
    blocks = [block for region in regions for block in region]
    inner = [each for block in blocks for each in block.ops]
    defined = {x for each in inner for x in each.results}
    defined.update(x for block in blocks for x in block.arguments)
    operands = tuple(numbers[each] for each in op.operands)
    return Op(
        name=op.name,
        operands=operands,
        results=tuple(numbers[each] for each in op.results),
        types=tuple(read_type(each.type) for each in op.results),
        attributes=attributes,
        regions=regions,
        successors=tuple(list(op.block.region.blocks).index(each) for each in op.successors),
        line=line_of(op.location),
        reads=frozenset(operands).union({x for each in inner for x in each.reads} - defined),
    )


def _block(block: Any, numbers: dict[Any, int], is_alone: bool) -> Block:
    arguments = tuple(numbers[each] for each in block.arguments)
    ops = [_op(each.operation, numbers) for each in block.operations]
    # Another block may use this one's values.
    if is_alone:
        unseen = {*arguments, *(x for op in ops for x in op.results)}
        for op in reversed(ops):
            op.frees = [*unseen.intersection([*op.reads, *op.results])]
            unseen.difference_update(op.frees)
    return Block(arguments, tuple(read_type(each.type) for each in block.arguments), ops)
