"""Replaces each piece of work that a target has a ukernel for with a dispatch of it."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, cast

from iree.compiler import ir

from ..core.assets import render_mlir
from ..ir.constants import compute_at_load, enclosing_module, identity_of
from ..ir.matching import attention as attention_matching
from ..ir.matching.contraction import describe_contraction
from ..ir.matching.elements import DEQUANTISE
from ..ir.matching.match import Match
from ..ir.matching.products import ATTENTIONS, sums_products
from ..ir.matching.quantised import describe_quantised
from ..ir.matching.task import describe_task, is_task
from ..ir.modules import line_suffix, parse_module, run_passes
from ..ir.snippets import inline
from ..ir.values import FUNCTIONS, find_ops, tensor_type, yielded
from ..ir.work.attention import Attention
from ..ir.work.contraction import Contraction
from ..ir.work.interface import Interface, K, Kernel, LeftToCompilerError, Rewritten
from ..ir.work.kinds import Work
from ..ir.work.regrouping import transposed
from .aliasing import Aliasing
from .definitions import require_definition
from .storage import StorageFlow, tied_operands

_BARRIER = "util.optimization_barrier"
# IREE multiplies dequantised operands as integers, and scales the sums. It would do so only after
# the rewrite, which would by then have taken a product of floats.
_TO_INTEGERS = (
    "iree-global-opt-propagate-affine-quantization,iree-global-opt-convert-qdq-to-integer-math"
)


def rewrite(content: bytes, choose: Callable[[Work], K], generic_form: bool) -> Rewritten[K]:
    symbols: dict[tuple[Any, K], str] = {}
    left, dispatches = [], []
    packed: dict[tuple[Any, ...], Any] = {}
    with ir.Context(), ir.Location.unknown():
        module = parse_module(content, "source.mlir")
        if find_ops(module, lambda op: op.name == DEQUANTISE):
            run_passes(module, ",".join(f"{name}({_TO_INTEGERS})" for name in FUNCTIONS))
        for op in _candidates(module):
            try:
                kernel, match = _first_kernel(op, choose)
                if is_task(op):
                    require_definition(op, kernel)
                    Aliasing(module).require_own_buffers(op, kernel.interface)
            except LeftToCompilerError as reason:
                left.append(f"{op.name} (source.mlir{line_suffix(op.location)}): {reason}")
                continue
            if packer := cast(K | None, kernel.interface.packer):
                match = _packed_at_load(match, packer, _wrapper_of(packer, op, symbols), packed)
            wrapper = _wrapper_of(kernel, op, symbols)
            call = wrapper.body.operations[1]
            dispatch = (_replace_body if is_task(op) else _replace_ops)(match, call)
            dispatches.append((dispatch, _elementwise_positions(call, kernel.interface)))
        _keep_results_apart(module, dispatches)
        module.operation.verify()
        text = module.operation.get_asm(print_generic_op_form=generic_form)
    kernels = {symbol: kernel for (_, kernel), symbol in symbols.items()}
    return Rewritten(text, kernels, left, len(dispatches))


def find_work(content: bytes, name: str) -> list[tuple[str, Contraction | Attention | str]]:
    """The place of each op that sums products, and its work or why that cannot be told."""
    found: list[tuple[str, Contraction | Attention | str]] = []
    with ir.Context(), ir.Location.unknown():
        module = parse_module(content, name)
        for op in find_ops(module, sums_products):
            place = f"{op.name} ({name}{line_suffix(op.location)})"
            try:
                work = next(iter(_matches(op))).work
                assert isinstance(work, Contraction | Attention)
                found.append((place, work))
            except LeftToCompilerError as reason:
                found.append((place, str(reason)))
    return found


def _candidates(module: Any) -> Iterator[Any]:
    """Tasks come first, since one that is replaced takes the ops in its body with it."""
    yield from find_ops(module, is_task)
    yield from find_ops(module, sums_products)


def _matches(op: Any) -> Iterable[Match]:
    if is_task(op):
        return [Match(describe_task(op), list(op.regions[0].blocks[0].arguments), [op])]
    if op.name in ATTENTIONS:
        return [Match(*attention_matching.describe_attention(op), [op])]
    return describe_contraction(op)


def _first_kernel(op: Any, choose: Callable[[Work], K]) -> tuple[K, Match]:
    """A kernel that takes the dequantising too comes first, as does the reason for none."""
    reasons: list[LeftToCompilerError] = []
    is_product = not is_task(op) and op.name not in ATTENTIONS
    for describe in (describe_quantised, _matches)[not is_product :]:
        reason = None
        try:
            for match in describe(op):
                try:
                    return choose(match.work), match
                except LeftToCompilerError as error:
                    reason = error
        except LeftToCompilerError as error:
            reason = error
        reasons += filter(None, [reason])
    raise reasons[0]


def _wrapper_of(kernel: K, op: Any, symbols: dict[tuple[Any, K], str]) -> Any:
    """A module that ends with the kernel's `call`. Its executable is added to the op's module."""
    scope = enclosing_module(op)
    is_new = (scope, kernel) not in symbols
    if is_new:
        symbols[scope, kernel] = _free_symbol(kernel.name, scope, set(symbols.values()))
    wrapper = ir.Module.parse(kernel.dispatch_mlir(symbols[scope, kernel]))
    if is_new:
        start = ir.InsertionPoint.at_block_begin(scope.regions[0].blocks[0])
        wrapper.body.operations[0].clone(start)
    return wrapper


def _packed_at_load(
    match: Match, packer: Kernel, wrapper: Any, loads: dict[tuple[Any, ...], Any]
) -> Match:
    """`loads` holds what is packed so far, so that ops which share weights share their packing."""
    call = wrapper.body.operations[1]
    count = len(call.regions[0].blocks[0].arguments)
    key = (packer, enclosing_module(match.ops[0]), *map(identity_of, match.operands[-count:]))
    if key in loads:
        load = loads[key].owner.clone(ir.InsertionPoint(match.ops[0])).result
    else:
        (packed,) = inline(call, match.operands[-count:], before=match.ops[0])
        load = loads[key] = compute_at_load(packed.owner.operation)
    return match._replace(operands=[*match.operands[:-count], load])


def _free_symbol(name: str, scope: Any, taken: set[str]) -> str:
    table = ir.SymbolTable(scope)
    candidates = itertools.chain([name], (f"{name}_{index}" for index in itertools.count(2)))
    return next(
        each for each in candidates if each not in taken and f"{each}_executable" not in table
    )


def _elementwise_positions(call: Any, interface: Interface) -> set[int]:
    """The positions of the interface's elementwise arguments among the dispatch's operands."""
    block = call.regions[0].blocks[0]
    names = dict(zip(block.arguments, interface.arguments, strict=True))
    operands = yielded(block).owner.operands
    return {i for i, operand in enumerate(operands) if names.get(operand) in interface.elementwise}


def _keep_results_apart(module: Any, dispatches: Sequence[tuple[Any, set[int]]]) -> None:
    """Put a barrier after each result that could overwrite an operand of its own dispatch.

    The result then gets a buffer of its own, and is copied to its destination afterwards.
    """
    flow = StorageFlow(module)
    for dispatch, elementwise in dispatches:
        tied = tied_operands(dispatch)
        for value in dispatch.results:
            if value not in tied and flow.may_overwrite(dispatch, value, elementwise):
                place = ir.InsertionPoint.after(dispatch)
                barrier = ir.Operation.create(_BARRIER, [value.type], [value], ip=place)
                value.replace_all_uses_except(barrier.result, barrier)


def _replace_ops(match: Match, call: Any) -> Any:
    """Replace the matched ops with the body of `call`, and return the dispatch."""
    last, operands = match.ops[-1], list(match.operands)
    for index in match.widened:
        widen = render_mlir("dispatch/widen", source=tensor_type(operands[index].type))
        wrapper = ir.Module.parse(widen)
        (operands[index],) = inline(wrapper.body.operations[0], [operands[index]], before=last)
    for index, order in match.orders.items():
        operands[index] = _transpose(operands[index], order, before=last)
    results = inline(call, operands, before=last)
    dispatch = results[0].owner.operation
    if order := match.orders.get(2, ()):
        results = [_transpose(results[0], [*map(order.index, range(len(order)))], before=last)]
    for old, new in zip(last.results, results, strict=True):
        old.replace_all_uses_with(new)
    for op in reversed(match.ops):
        op.erase()
    return dispatch


def _transpose(value: Any, order: Sequence[int], before: Any) -> Any:
    source = tensor_type(value.type)
    types = {"source": source, "result": transposed(source, order)}
    wrapper = ir.Module.parse(render_mlir("dispatch/transpose", **types, order=list(order)))
    return inline(wrapper.body.operations[0], [value], before)[0]


def _replace_body(match: Match, call: Any) -> Any:
    (function,) = match.ops
    *body, terminator = function.regions[0].blocks[0].operations
    for index, result in enumerate(inline(call, match.operands, before=terminator)):
        terminator.operands[index] = result
    for op in reversed(body):
        op.erase()
    # The body is now the kernel, which a second rewrite must leave alone.
    del function.attributes["ukbench.kernel"]
    return terminator.operands[0].owner.operation
