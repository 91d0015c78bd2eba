"""Cuts a function down to some of its ops, or to smaller sizes."""

import contextlib
from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

from iree.compiler import ir

from .effects import parameter_attributes
from .modules import functions_of, open_module, run_passes
from .values import constant, find_ops

_NAME = "the shrunk module"
_CONSTANTS = (".constant", ".literal", ".load", ".global_load")
_FILLERS = ("tensor.empty", "linalg.fill")


class Slice(NamedTuple):
    # Its function is `main`.
    module: bytes
    # For each argument, the number of the argument that it was, or None if it was computed.
    origins: list[int | None]
    # A `main` that computes those from the arguments in `probe_origins`.
    probe: bytes
    probe_origins: list[int]
    has_parameters: bool
    probe_has_parameters: bool


def list_ops(content: bytes, function: str) -> list[str]:
    """The ops that compute a tensor. None are listed for a function of several blocks."""
    with open_module(content, _NAME) as module:
        blocks = functions_of(module)[function].regions[0].blocks
        return [op.name for op in _counted(blocks[0])] if len(blocks) == 1 else []


def inlined(content: bytes, generic_form: bool) -> bytes:
    with open_module(content, _NAME) as module:
        with contextlib.suppress(ir.MLIRError):
            run_passes(module, "inline{default-pipeline=},symbol-dce")
        return plain_text(module, generic_form)


def slice_function(
    content: bytes, function: str, kept: Collection[int], lifts_constants: bool, generic_form: bool
) -> Slice:
    """What the `kept` ops take from the others becomes arguments, and what they give results."""
    with open_module(content, _NAME) as module:
        old = functions_of(module)[function]
        block = old.regions[0].blocks[0]
        counted = _counted(block)
        own = [op for index, op in enumerate(counted) if index in kept]
        cut = {*counted} - {*own}
        cut |= {op for op in _ops(block) if lifts_constants and _is_data(op)}
        ops, arguments = _needed(block, own, cut)
        results = [x for op in own for x in op.results if _is_tensor(x) and _escapes(x, block, ops)]
        origins = [x.arg_number if isinstance(x, ir.BlockArgument) else None for x in arguments]
        computed = [x for x, origin in zip(arguments, origins, strict=True) if origin is None]
        probe_ops, probe_arguments = _needed(block, [x.owner.operation for x in computed], ())
        probe = _with_function(module, old, probe_ops, probe_arguments, computed)
        sliced = _with_function(module, old, ops, arguments, results or [*own[-1].results])
        return Slice(
            plain_text(sliced, generic_form),
            origins,
            plain_text(probe, generic_form),
            [each.arg_number for each in probe_arguments],
            *(any(True for _ in parameter_attributes(each)) for each in (sliced, probe)),
        )


def _ops(block: Any) -> list[Any]:
    return [each.operation for each in block.operations]


def _is_tensor(value: Any) -> bool:
    return str(value.type).startswith(("tensor<", "!torch.vtensor<"))


def _counted(block: Any) -> list[Any]:
    """The others come along wherever they are needed."""
    ops = (op for op in _ops(block) if any(map(_is_tensor, op.results)))
    return [op for op in ops if not (op.name.endswith(_CONSTANTS) or op.name in _FILLERS)]


def _is_data(op: Any) -> bool:
    is_tensor = len(op.results) == 1 and _is_tensor(op.result)
    return is_tensor and op.name.endswith(_CONSTANTS) and constant(op.result) is None


def _reads(op: Any, block: Any) -> Iterator[Any]:
    """The values of `block` that the op or its regions use."""
    for value in (x for inner in find_ops(op, lambda _: True) for x in inner.operands):
        if (
            value.owner if isinstance(value, ir.BlockArgument) else value.owner.operation.block
        ) == block:
            yield value


def _needed(block: Any, roots: Sequence[Any], cut: Collection[Any]) -> tuple[list[Any], list[Any]]:
    """The ops that the roots need, and the values that come from outside those, each in order."""
    ops, outside, pending = {*roots}, set(), [*roots]
    for value in (x for op in pending for x in _reads(op, block)):
        maker = None if isinstance(value, ir.BlockArgument) else value.owner.operation
        if maker is None or maker in cut:
            outside.add(value)
        elif maker not in ops:
            ops.add(maker)
            pending.append(maker)
    values = [*block.arguments, *(x for op in _ops(block) for x in op.results)]
    return [op for op in _ops(block) if op in ops], [x for x in values if x in outside]


def _escapes(value: Any, block: Any, ops: Collection[Any]) -> bool:
    def outermost(op: Any) -> Any:
        return op if op.block == block else outermost(op.parent)

    return any(outermost(use.owner.operation) not in ops for use in value.uses)


def _with_function(
    module: Any, old: Any, ops: Sequence[Any], arguments: Sequence[Any], results: Sequence[Any]
) -> Any:
    """A copy of the module in which `main`, made of these ops, is the only public symbol."""
    copy = ir.Module.create()
    for name in module.operation.attributes:
        copy.operation.attributes[name] = module.operation.attributes[name]
    for op in (op for op in _ops(module.body) if op != old):
        other = op.clone(ir.InsertionPoint(copy.body))
        other.attributes["sym_visibility"] = ir.StringAttr.get("private")
    types = [each.type for each in arguments]
    attributes = {x: old.attributes[x] for x in old.attributes if x.startswith("torch.")}
    attributes["sym_name"] = ir.StringAttr.get("main")
    attributes["function_type"] = ir.TypeAttr.get(
        ir.FunctionType.get(types, [each.type for each in results])
    )
    place = ir.InsertionPoint(copy.body)
    function = ir.Operation.create(old.name, attributes=attributes, regions=1, ip=place)
    body = function.regions[0].blocks.append(*types)
    values = dict(zip(arguments, body.arguments, strict=True))
    for op in ops:
        clone = op.clone(ir.InsertionPoint(body))
        for inner in find_ops(clone, lambda _: True):
            for index, operand in enumerate(inner.operands):
                inner.operands[index] = values.get(operand, operand)
        values |= zip(op.results, clone.results, strict=True)
    end = f"{old.name.partition('.')[0]}.return"
    ir.Operation.create(end, [], [values[each] for each in results], ip=ir.InsertionPoint(body))
    with contextlib.suppress(ir.MLIRError):
        run_passes(copy, "symbol-dce")
    return copy


def plain_text(module: Any, generic_form: bool) -> bytes:
    return str(module.operation.get_asm(print_generic_op_form=generic_form)).encode()
