"""Replaces each piece of work that a target has a ukernel for with a dispatch of it."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any, Generic, cast

from iree.compiler import ir

from ..core.dynamic import has_dynamic_size
from ..ir.constants import compute_at_load, enclosing_module, identity_of, is_constant
from ..ir.matching.elements import DEQUANTISE
from ..ir.matching.match import Match
from ..ir.matching.task import is_task
from ..ir.modules import line_suffix, parse_module, run_passes
from ..ir.snippets import inline
from ..ir.values import FUNCTIONS, add_barrier, find_ops, yielded
from ..ir.work.interface import Interface, K, LeftToCompilerError, Rewritten
from ..ir.work.kinds import Dynamic, Work
from .aliasing import Aliasing
from .definitions import require_definition
from .finding import STEPS, Step
from .replacing import replace_body, replace_ops
from .storage import StorageFlow, tied_operands
from .unrolling import unroll_around

# IREE multiplies dequantised operands as integers, and scales the sums. It would do so only after
# the rewrite, which would by then have taken a product of floats.
_TO_INTEGERS = (
    "iree-global-opt-propagate-affine-quantization,iree-global-opt-convert-qdq-to-integer-math"
)


def rewrite(content: bytes, choose: Callable[[Work], K], generic_form: bool) -> Rewritten[K]:
    with ir.Context(), ir.Location.unknown():
        module = parse_module(content, "source.mlir")
        if find_ops(module, lambda op: op.name == DEQUANTISE):
            run_passes(module, ",".join(f"{name}({_TO_INTEGERS})" for name in FUNCTIONS))
        # A result whose size is asked for could not be fused away.
        if find_ops(module, lambda op: op.name == "tensor.dim"):
            run_passes(module, "resolve-ranked-shaped-type-result-dims")
        rewriter = _Rewriter(module, choose)
        for step in STEPS:
            rewriter.take_all(step)
        _keep_results_apart(module, rewriter.dispatches)
        unroll_around([dispatch for dispatch, _ in rewriter.dispatches])
        module.operation.verify()
        text = module.operation.get_asm(print_generic_op_form=generic_form)
    kernels = {symbol: kernel for (_, kernel), symbol in rewriter.symbols.items()}
    return Rewritten(text, kernels, rewriter.left, rewriter.taken)


class _Rewriter(Generic[K]):
    def __init__(self, module: Any, choose: Callable[[Work], K]) -> None:
        self._module, self._choose = module, choose
        self.symbols: dict[tuple[Any, K], str] = {}
        self.left: list[str] = []
        self.taken: list[str] = []
        self.dispatches: list[tuple[Any, set[int]]] = []
        # What is packed so far, so that ops which share weights share their packing.
        self._loads: dict[tuple[Any, ...], Any] = {}

    def take_all(self, step: Step) -> None:
        # The last is the next.
        pending = dict.fromkeys(find_ops(self._module, step.is_candidate)[::-1])
        while pending:
            op, _ = pending.popitem()
            place = f"{op.name} (source.mlir{line_suffix(op.location)})"
            try:
                kernel, match = self._first_kernel(op, step)
            except LeftToCompilerError as reason:
                if step.is_reported(op):
                    self.left.append(f"{place}: {reason}")
                continue
            self.taken.append(f"{place}: {kernel.name}")
            if packer := cast(K | None, kernel.interface.packer):
                match = self._packed(match, packer)
            wrapper = self._wrapper_of(kernel, op)
            call = wrapper.body.operations[1]
            if is_task(op):
                dispatch = replace_body(match, call)
            else:
                dispatch = replace_ops(match, call, lambda erased: pending.pop(erased, None))
            self.dispatches.append((dispatch, _elementwise_positions(call, kernel.interface)))

    def _first_kernel(self, op: Any, step: Step) -> tuple[K, Match]:
        """The reason for none is the last one that the first description gives."""
        reasons: list[LeftToCompilerError] = []
        for describe in step.descriptions(op):
            reason = None
            try:
                for match in describe(op):
                    try:
                        return self._kernel_for(op, match.work), match
                    except LeftToCompilerError as error:
                        reason = error
            except LeftToCompilerError as error:
                reason = error
            reasons += filter(None, [reason])
        raise next(iter(reasons), LeftToCompilerError())

    def _kernel_for(self, op: Any, work: Any) -> K:
        kernel = self._choose(Dynamic(work) if has_dynamic_size(work) else work)
        if is_task(op):
            require_definition(op, kernel)
            Aliasing(self._module).require_own_buffers(op, kernel.interface)
        return kernel

    def _wrapper_of(self, kernel: K, op: Any) -> Any:
        """A module that ends with the kernel's `call`. Its executable joins the op's module."""
        scope, symbols = enclosing_module(op), self.symbols
        is_new = (scope, kernel) not in symbols
        if is_new:
            symbols[scope, kernel] = _free_symbol(kernel.name, scope, set(symbols.values()))
        wrapper = ir.Module.parse(kernel.dispatch_mlir(symbols[scope, kernel]))
        if is_new:
            start = ir.InsertionPoint.at_block_begin(scope.regions[0].blocks[0])
            wrapper.body.operations[0].clone(start)
        return wrapper

    def _packed(self, match: Match, packer: K) -> Match:
        """Constants are packed when the module loads."""
        first, count = match.ops[0], len(packer.interface.arguments)
        weights, wrapper = [*match.operands[-count:]], self._wrapper_of(packer, first)
        is_fixed = all(map(is_constant, weights))
        key = (packer, enclosing_module(first), *map(identity_of, weights * is_fixed))
        if key in self._loads:
            packed = self._loads[key].owner.clone(ir.InsertionPoint(first)).result
        else:
            (packed,) = inline(wrapper.body.operations[1], weights, before=first)
            if is_fixed:
                packed = self._loads[key] = compute_at_load(packed.owner.operation)
        return match._replace(operands=[*match.operands[:-count], packed])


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
                kept = add_barrier(value, ir.InsertionPoint.after(dispatch))
                value.replace_all_uses_except(kept, kept.owner.operation)
