"""Finds the values that suit each input, by watching where its elements go in trial runs.

One run has 0 in every generated integer and another has 1. An index that is a linear function of
an input then shows its offset and its slope, and so the inputs that keep it inside its table.
"""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ...core.errors import RowError
from ...core.tensors import Array
from ..domains import PLAIN_RANGE, Domain
from .calls import Call, Summary
from .evaluation import bound_arguments, load_program, new_run, run_function
from .machine import Use
from .ops.math import FUNCTIONS
from .program import LackingError, Op, Program
from .rounding import Rounding
from .tensors import Buffer, Tensor

_CHOOSY = {name for name, each in FUNCTIONS.items() if each.domain} | {"math.powf"}
_WITHIN = {"positive": (0, np.inf), "unit": (-1, 1), "above one": (1, np.inf)}
_FAR = 2**62


def probe_stored(path: Path, call: Call, generated: Collection[int]) -> dict[int, Domain]:
    return probe(load_program(path), call, generated)


def probe(program: Program, call: Call, generated: Collection[int]) -> dict[int, Domain]:
    """`generated` has the positions of the arguments to find values for. They hold random ones."""
    arrays = {place: np.asarray(call.arguments[place]) for place in generated}
    integers = {place for place, array in arrays.items() if "int" in array.dtype.name}
    domains: dict[int, Domain] = {}
    if floats := arrays.keys() - integers:
        for use in _uses(program, call, floats, None):
            low, high = _WITHIN.get(use.kind, (-np.inf, np.inf))
            is_outside = (use.operand.wide < low) | (use.operand.wide > high)
            for place, origins in _origins(use):
                if origins[is_outside].any() and use.kind in ("positive", "unit", "above one"):
                    domains[place] = Domain(within=use.kind)
    if integers:
        zeros, ones = (_uses(program, call, integers, value) for value in (0, 1))
        for place in integers:
            domains[place] = _integer_domain(place, arrays[place], zeros, ones)
    return domains


def summary_of(program: Program) -> Summary:
    restricts_floats = any(op.name in _CHOOSY for op in program.walk())
    return Summary(any(map(_sums_narrowly, program.walk())), restricts_floats)


def _sums_narrowly(op: Op) -> bool:
    maps = op.attributes.get("indexing_maps")
    if (
        not op.name.startswith("linalg.")
        or not maps
        or len(maps[-1].results) >= maps[-1].dimensions
    ):
        return False
    return any(x.name in ("arith.addf", "math.fma") and x.element.bits < 32 for x in op.walk())


def _uses(program: Program, call: Call, places: Collection[int], value: int | None) -> list[Use]:
    run = new_run(program, call, Rounding())
    uses: list[Use] = []
    run.uses = uses
    arguments: list[Any] = bound_arguments(run, call)
    for place in places:
        given = arguments[place]
        tensor: Tensor = given.tensor if isinstance(given, Buffer) else given
        origins = np.ones((), np.int32)
        if value is not None:
            tensor = replace(tensor, values=np.full_like(tensor.values, value))
            origins = np.arange(1, tensor.values.size + 1, dtype=np.int32).reshape(tensor.shape)
        tensor = tensor.marked({place: origins})
        arguments[place] = Buffer(tensor) if isinstance(given, Buffer) else tensor
    try:
        run_function(run, call, arguments)
    except (LackingError, RowError):
        # The run on real inputs reports it, if it happens there too.
        return uses
    return uses


def _origins(use: Use) -> Iterator[tuple[int, Array]]:
    return ((key, x) for key, x in use.operand.marks.items() if isinstance(key, int))


def _numbered(uses: Sequence[Use]) -> dict[tuple[object, ...], Use]:
    seen: Counter[tuple[Op, str]] = Counter()
    found: dict[tuple[object, ...], Use] = {}
    for use in uses:
        seen[use.op, use.kind] += 1
        found[use.op, use.kind, seen[use.op, use.kind], use.operand.shape] = use
    return found


def _integer_domain(place: int, array: Array, zeros: Sequence[Use], ones: Sequence[Use]) -> Domain:
    import ml_dtypes

    # Position 0 stands for the elements that came from elsewhere.
    low, high = np.full(array.size + 1, -_FAR), np.full(array.size + 1, _FAR)
    firsts, distinct, is_packed = _numbered(zeros), None, False
    for key, use in _numbered(ones).items():
        if (origins := use.operand.marks.get(place)) is None or key not in firsts:
            continue
        offset = firsts[key].operand.wide
        slope = use.operand.wide - offset
        is_packed |= use.kind == "bits"
        if use.kind == "distinct" and origins.all():
            distinct = origins - 1
        elif use.kind == "divisor":
            np.maximum.at(low, origins[(offset == 0) & (slope != 0)], 1)
        elif use.kind == "below":
            moves = slope != 0
            origins, offset, slope = origins[moves], offset[moves], slope[moves]
            ends = np.sort([-offset / slope, (use.limit - 1 - offset) / slope], axis=0)
            np.maximum.at(low, origins, np.ceil(ends[0]).astype(np.int64))
            np.minimum.at(high, origins, np.floor(ends[1]).astype(np.int64))
    low, high = low[1:], high[1:]
    if not (low > -_FAR).any():
        return Domain(is_packed=is_packed)
    # An element that the trials did not reach, as in a table of pages, is used as the others are.
    is_unseen = low == -_FAR
    low[is_unseen], high[is_unseen] = low.max(), high.min()
    limits = ml_dtypes.iinfo(array.dtype)
    if limits.bits >= 32:
        high = np.where(high == _FAR, low + PLAIN_RANGE[1] - PLAIN_RANGE[0], high)
    # The trials say nothing of negative values, which a program may wrap or read as unsigned.
    largest = min(int(limits.max), _FAR)
    low = np.clip(low, 0 if (high >= 0).all() else int(limits.min), largest)
    high = np.clip(high, low, largest)
    return Domain(low.reshape(array.shape), high.reshape(array.shape), distinct)
