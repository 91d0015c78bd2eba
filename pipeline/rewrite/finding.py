"""Which ops the rewrite looks at, in which order, and what describes each."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from iree.compiler import ir

from ..core.dynamic import has_dynamic_size
from ..ir.matching.attention import describe_attention
from ..ir.matching.contraction import describe_contraction
from ..ir.matching.convolution import describe_convolution
from ..ir.matching.match import Match
from ..ir.matching.products import (
    ATTENTIONS,
    is_contraction,
    is_convolution,
    pooling_of,
    sums_products,
)
from ..ir.matching.quantised import describe_quantised
from ..ir.matching.rowwise import describe_rowwise, reduces
from ..ir.matching.softmax_product import describe_softmax_product
from ..ir.matching.task import describe_task, is_task
from ..ir.modules import line_suffix, parse_module
from ..ir.values import find_ops
from ..ir.work.interface import LeftToCompilerError
from ..ir.work.kinds import Work

# Yields each way for a kernel to take an op, the best first.
Description = Callable[[Any], Iterable[Match]]


class Step(NamedTuple):
    is_candidate: Callable[[Any], bool]
    descriptions: Callable[[Any], Sequence[Description]]
    # Whether the row says why the op was left.
    is_reported: Callable[[Any], bool] = lambda _: False


def _task(op: Any) -> list[Match]:
    return [Match(describe_task(op), list(op.regions[0].blocks[0].arguments), [op])]


def _attention(op: Any) -> list[Match]:
    return [Match(*describe_attention(op), [op])]


def _softmax_product(op: Any) -> Iterable[Match]:
    return filter(None, [describe_softmax_product(op)])


def _products(op: Any) -> list[Description]:
    if op.name in ATTENTIONS:
        return [_attention]
    # A kernel that takes the dequantising too comes first.
    return (
        [describe_convolution] if is_convolution(op) else [describe_quantised, describe_contraction]
    )


# A task takes the ops in its body with it, and attention its two products. A norm comes last, since
# an epilogue does the work in front of it for less.
STEPS = (
    Step(is_task, lambda _: [_task], is_task),
    Step(is_contraction, lambda _: [_softmax_product]),
    Step(lambda op: sums_products(op) or bool(pooling_of(op)), _products, sums_products),
    Step(reduces, lambda _: [describe_rowwise]),
)


def find_work(content: bytes, name: str) -> list[tuple[str, Work | str]]:
    """The place of each op that sums products, and its work or why that cannot be told."""
    found: list[tuple[str, Work | str]] = []
    with ir.Context(), ir.Location.unknown():
        module = parse_module(content, name)
        for op in find_ops(module, sums_products):
            place = f"{op.name} ({name}{line_suffix(op.location)})"
            try:
                work = next(iter(_products(op)[-1](op))).work
                found.append((place, "it has dynamic sizes" if has_dynamic_size(work) else work))
            except LeftToCompilerError as reason:
                found.append((place, str(reason)))
    return found
