"""Finds the values that suit each input, by watching where its elements go in trial runs.

One run has 0 in every generated integer and another has 1. An index that is a linear function of
an input then shows its offset and its slope, and so the inputs that keep it inside its table. More
runs test those limits, and search for the true ones where the function is not linear.
"""

import itertools
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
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
# An index that is still inside its table at this value is taken to be clamped or wrapped.
_BEYOND_TABLES = 2**24
# The arguments to watch, each with the flat values to try, or None to keep its own.
Trials = Mapping[int, Array | int | None]


def probe_stored(path: Path, call: Call, generated: Collection[int]) -> dict[int, Domain]:
    return probe(load_program(path), call, generated)


def probe(program: Program, call: Call, generated: Collection[int]) -> dict[int, Domain]:
    """`generated` has the positions of the arguments to find values for. They hold random ones."""
    arrays = {place: np.asarray(call.arguments[place]) for place in generated}
    integers = {place for place, array in arrays.items() if "int" in array.dtype.name}
    domains: dict[int, Domain] = {}
    if floats := arrays.keys() - integers:
        for use in _uses(program, call, dict.fromkeys(floats)):
            low, high = _WITHIN.get(use.kind, (-np.inf, np.inf))
            is_outside = (use.operand.wide < low) | (use.operand.wide > high)
            for place, origins in _origins(use):
                if origins[is_outside].any() and use.kind in ("positive", "unit", "above one"):
                    domains[place] = Domain(within=use.kind)
    if integers:
        zeros, ones = (_uses(program, call, dict.fromkeys(integers, x)) for x in (0, 1))
        found = {place: _Range(place, arrays[place], zeros, ones) for place in integers}
        _search(partial(_uses, program, call), found)
        domains |= {place: each.domain() for place, each in found.items()}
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


def _uses(program: Program, call: Call, trials: Trials) -> list[Use]:
    run = new_run(program, call, Rounding())
    uses: list[Use] = []
    run.uses = uses
    arguments: list[Any] = bound_arguments(run, call)
    for place, value in trials.items():
        given = arguments[place]
        tensor: Tensor = given.tensor if isinstance(given, Buffer) else given
        origins = np.ones((), np.int32)
        if value is not None:
            tensor = replace(
                tensor, values=np.broadcast_to(value, tensor.values.size).reshape(tensor.shape)
            )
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


class _Range:
    """What the trials have shown of each element of one integer argument."""

    def __init__(self, place: int, array: Array, zeros: Sequence[Use], ones: Sequence[Use]) -> None:
        import ml_dtypes

        self.place, self.shape, limits = place, array.shape, ml_dtypes.iinfo(array.dtype)
        self.bits, self.largest = limits.bits, min(int(limits.max), _FAR)
        self.distinct: Array | None = None
        self.is_packed = False
        # Marks count from 1, and position 0 takes the elements that came from elsewhere.
        low, high = np.full(array.size + 1, -_FAR), np.full(array.size + 1, _FAR)
        is_index, firsts = np.zeros(array.size + 1, bool), _numbered(zeros)
        for key, use in _numbered(ones).items():
            if (origins := use.operand.marks.get(place)) is None or key not in firsts:
                continue
            offset = firsts[key].operand.wide
            slope = use.operand.wide - offset
            self.is_packed |= use.kind == "bits"
            if use.kind == "distinct" and origins.all():
                self.distinct = origins - 1
            elif use.kind == "divisor":
                np.maximum.at(low, origins[(offset == 0) & (slope != 0)], 1)
            elif use.kind == "below":
                is_index[origins], moves = True, slope != 0
                origins, offset, slope = origins[moves], offset[moves], slope[moves]
                ends = np.sort([-offset / slope, (use.limit - 1 - offset) / slope], axis=0)
                np.maximum.at(low, origins, np.ceil(ends[0]).astype(np.int64))
                np.minimum.at(high, origins, np.floor(ends[1]).astype(np.int64))
        self.low, self.high, self.is_index = low[1:], high[1:], is_index[1:]

    @property
    def least(self) -> Array:
        """The trials say nothing of negative values, which a program may read as unsigned."""
        return np.where(self.high < 0, self.low, np.clip(self.low, 0, self.largest))

    def misses(self, uses: Sequence[Use]) -> Array:
        """Which elements took an index outside its table."""
        found = np.zeros(len(self.low) + 1, bool)
        for use in uses:
            if use.kind == "below" and (origins := use.operand.marks.get(self.place)) is not None:
                found[origins[(use.operand.wide < 0) | (use.operand.wide >= use.limit)]] = True
        return found[1:]

    def domain(self) -> Domain:
        is_seen = (self.low > -_FAR) | (self.high < _FAR)
        if not is_seen.any():
            return Domain(is_packed=self.is_packed)
        # An element that the trials did not reach, as in a table of pages, is used as the rest are.
        low = np.where(is_seen, self.least, self.least.max())
        high = np.where(is_seen, self.high, self.high.min())
        if self.bits >= 32:
            high = np.where(high == _FAR, low + PLAIN_RANGE[1] - PLAIN_RANGE[0], high)
        high = np.clip(high, low, self.largest)
        return Domain(low.reshape(self.shape), high.reshape(self.shape), self.distinct)


def _search(try_values: Callable[[Trials], Sequence[Use]], ranges: Mapping[int, _Range]) -> None:
    """Bisect for the largest value of each index that stays inside, starting at the linear guess.

    The arguments rise together, so indices that add up stay inside as well.
    """
    if not any(each.is_index.any() for each in ranges.values()):
        return
    tops = {place: min(each.largest, _BEYOND_TABLES) for place, each in ranges.items()}
    good = {place: each.least for place, each in ranges.items()}
    bad = {k: np.where(x.is_index, tops[k] + 1, good[k] + 1) for k, x in ranges.items()}
    for step in itertools.count():
        if not any((bad[place] - good[place] > 1).any() for place in ranges):
            break
        trials = {}
        for place, each in ranges.items():
            guesses = (each.high, each.high + 1, tops[place])
            guess = guesses[step] if step < len(guesses) else (good[place] + bad[place]) // 2
            trials[place] = np.clip(guess, good[place], bad[place] - 1)
        uses = try_values({k: np.where(x.is_index, trials[k], 1) for k, x in ranges.items()})
        for place, each in ranges.items():
            misses = each.misses(uses)
            bad[place] = np.where(misses, trials[place], bad[place])
            good[place] = np.where(misses, good[place], trials[place])
    for place, each in ranges.items():
        each.high = np.where(each.is_index & (good[place] < tops[place]), good[place], each.high)
