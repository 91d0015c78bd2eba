"""Calls a function of a program, and gives each thing that it produces with its bound."""

import contextlib
import pickle
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from ...core.errors import RowError
from ...core.tensors import Array, TensorType
from . import spread
from .bits import wrapped
from .calls import Argument, Bounded, Call, Lacking, Outcome
from .machine import FIRST_FAULT, Run, maker_of, never_written
from .ops.runtime import GLOBALS, initialise
from .program import BOOL, Element, LackingError, Program, Type
from .rounding import Bounding, Rounding, Sampling
from .sums import TooWideError
from .tensors import UNDEFINED, Buffer, Tensor

# A discrete result changes only at a near tie, so several runs with louder noise look for those.
_DISCRETE_RUNS, _DISCRETE_GAIN = 8, 8.0


def load_program(path: Path) -> Program:
    """Only for a file that `reading.store` wrote in this run."""
    with path.open("rb") as file:
        program: Program = pickle.load(file)
    return program


def evaluate_stored(path: Path, call: Call) -> Outcome | Lacking:
    try:
        return evaluate(load_program(path), call)
    except LackingError as error:
        return Lacking(f"lacks {error}")


@np.errstate(all="ignore")
def evaluate(program: Program, call: Call) -> Outcome:
    """Raises LackingError for what it cannot run, and RowError for a fault of the program."""
    carried = None
    with contextlib.suppress(TooWideError):
        run = new_run(program, call, Bounding())
        carried = _outcome(run, call)
        if not any(spread.is_too_wide(each, run.roundoff) for each in _flat(carried)):
            return carried
    centre = _outcome(new_run(program, call, Rounding()), call)

    @cache
    def sample(seed: int, gain: float) -> list[Bounded]:
        return _flat(_outcome(new_run(program, call, Sampling(seed, gain)), call))

    found, before = [], _flat(carried) if carried else []
    for index, each in enumerate(_flat(centre)):
        old = before[index] if before else None
        if old and (old.bound is None or old.values.shape != each.values.shape):
            found.append(old)
            continue
        count, gain = min(-(-spread.ENOUGH // (each.values.size or 1)), _DISCRETE_RUNS), 1.0
        if each.values.dtype.kind in "ib":
            count, gain = _DISCRETE_RUNS, _DISCRETE_GAIN
        found.append(spread.narrowed(old, each, [sample(x, gain)[index] for x in range(count)]))
    uses_spread = not before or any(x is not y for x, y in zip(found, before, strict=True))
    return replace(_with_values(carried or centre, iter(found)), uses_spread=uses_spread)


def _flat(outcome: Outcome) -> list[Bounded]:
    return [*outcome.results, *outcome.globals.values(), *outcome.arguments.values()]


def _with_values(outcome: Outcome, values: Iterator[Bounded]) -> Outcome:
    return replace(
        outcome,
        results=[next(values) for _ in outcome.results],
        globals={name: next(values) for name in outcome.globals},
        arguments={place: next(values) for place in outcome.arguments},
    )


def new_run(program: Program, call: Call, rounding: Rounding) -> Run:
    return Run(program, rounding, partial(_parameter, call))


def bound_arguments(run: Run, call: Call) -> list[Any]:
    types = run.symbol(call.function).body.types
    return [_argument(*pair) for pair in zip(call.arguments, types, strict=True)]


def run_function(run: Run, call: Call, arguments: Sequence[Any]) -> list[Any]:
    with np.errstate(all="ignore"):
        initialise(run)
        return run.call(run.symbol(call.function), arguments)


def _outcome(run: Run, call: Call) -> Outcome:
    arguments = bound_arguments(run, call)
    results = run_function(run, call, arguments)
    marks = (op.attributes for op in run.program.ops if op.name in GLOBALS)
    state = {x["sym_name"]: run.globals[x["sym_name"]] for x in marks if "is_mutable" in x}
    buffers = {place: x for place, x in enumerate(arguments) if isinstance(x, Buffer)}
    return Outcome(
        [_bounded(run, each) for each in results],
        {name: _bounded(run, each) for name, each in state.items() if each is not None},
        {place: _bounded(run, each) for place, each in buffers.items() if each.is_written},
        run.checks,
    )


def _element_of(dtype: np.dtype[Any]) -> Element:
    import ml_dtypes

    if dtype.kind == "b":
        return BOOL
    if "int" in dtype.name:
        return Element("integer", ml_dtypes.iinfo(dtype).bits)
    if dtype.kind == "c":
        return Element("complex", 8 * dtype.itemsize, dtype.name)
    return Element("float", ml_dtypes.finfo(dtype).bits, dtype.name)


def _argument(given: Argument, declared: Type) -> Tensor | Buffer:
    if isinstance(given, TensorType):
        tensor = never_written(given.shape, declared.element or _element_of(given.numpy))
    else:
        values = np.asarray(given)
        element = declared.element or _element_of(values.dtype)
        if element.kind == "integer":
            tensor = Tensor(wrapped(values, element), element)
        else:
            tensor = Tensor(values.astype(element.numpy, copy=False), element)
    return tensor if declared.element else Buffer(tensor)


def _bounded(run: Run, value: Tensor | Buffer | None) -> Bounded:
    if value is None:
        raise LackingError("a result that is no tensor")
    tensor = value.tensor if isinstance(value, Buffer) else value
    element, bound, reason = tensor.element, tensor.error, ""
    values = tensor.values.astype(element.numpy if element.kind == "integer" else element.wide)
    if UNDEFINED in tensor.marks and (marks := tensor.marks[UNDEFINED]).any():
        if (worst := int(marks.max())) >= FIRST_FAULT:
            reason = [*run.reasons][worst - FIRST_FAULT]
        elif marks.all():
            reason = f"it comes from {maker_of(worst)}, and nothing writes it"
        bound = np.where(marks > 0, np.inf, tensor.slack)
    if bound is None or not bound.any():
        return Bounded(values.copy(order="C"), None, reason)
    return Bounded(values.copy(order="C"), bound.astype(np.float64, order="C"), reason)


def _parameter(call: Call, scope: str, key: str) -> Array:
    if (scope, key) in call.parameters:
        return call.parameters[scope, key]
    for path in (path for name, path in call.archives if name == scope):
        if entry := _archive(path).get(key):
            if entry.is_splat:
                pattern = np.frombuffer(entry.splat_pattern, np.uint8)
                return np.tile(pattern, entry.length // len(pattern))
            return np.frombuffer(entry.file_view, np.uint8)
    raise RowError("unsupported", f"there is no parameter {key!r} in the scope {scope!r}")


@cache
def _archive(path: str) -> dict[str, Any]:
    import iree.runtime

    index = iree.runtime.ParameterIndex()
    index.load(path)
    return dict(index.items())
