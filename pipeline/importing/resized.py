"""A user's function at other dynamic sizes than those that it was given."""

from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import replace
from functools import partial

import numpy as np

from ..core.errors import RowError
from ..core.tensors import TensorType
from ..ir.entry import EntryPoint
from ..verify.interpreter.calls import Lacking
from ..workloads.base import Workload
from ..workloads.memory import require_memory
from .answers import Answers
from .arguments import storage_of
from .opened import UserProgram
from .reference import call_of


def at_sizes(
    program: UserProgram, entry: EntryPoint, answers: Answers, sizes: Sequence[int]
) -> Iterator[tuple[str, Workload]]:
    """Dynamic sides that were given one size are taken to belong together, and change together."""
    declared = [each.shape for each in storage_of(entry)[0] if each.shape is not None]
    sides = [
        [*zip(x.shape, y, strict=True)] for x, y in zip(program.entry.inputs, declared, strict=True)
    ]
    given = dict.fromkeys(side for own in sides for side, stated in own if stated is None)
    for new, old in ((new, old) for new in sizes for old in given if new != old):
        inputs = tuple(
            TensorType(tuple(new if each == (old, None) else each[0] for each in own), tensor.dtype)
            for own, tensor in zip(sides, program.entry.inputs, strict=True)
        )
        if other := _with_inputs(program, inputs, answers):
            yield f"{new} for {old}", other


def _with_inputs(
    program: UserProgram, inputs: tuple[TensorType, ...], answers: Answers
) -> UserProgram | None:
    """None if the function does not allow these sizes, or the interpreter cannot tell."""
    # An interpreter remembers what it lacks, which may hold only for these sizes.
    signature, interpreter = replace(program.entry, inputs=inputs), copy(answers.interpreter)
    arrays = zip(program.given, inputs, strict=True)
    kept = [x if x is not None and x.shape == tensor.shape else None for x, tensor in arrays]
    domains = partial(interpreter.domains, signature)
    other = replace(program, entry=signature, given=kept, find_domains=domains)
    try:
        require_memory(other)
        outcome = interpreter.outcome(
            call_of(signature, other.inputs("real", np.random.default_rng(0)))
        )
    except RowError:
        return None
    if isinstance(outcome, Lacking):
        return None
    pairs = zip(signature.results, outcome.results, strict=True)
    other.entry = replace(
        signature, results=tuple(replace(x, shape=y.values.shape) for x, y in pairs)
    )
    other.compute = partial(replace(answers, interpreter=interpreter).compute, other.entry)
    return other
